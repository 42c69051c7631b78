"""Pieces for vectors whose length is a constant. Their order of operations depends on that length alone."""

from functools import cache
from typing import Any

from ..network.intrinsics import fma, load, power_of_two, store, times, total
from ..network.stages import Pointer, piece


@cache
def dot_of(length: int) -> Any:
    width = min(length, 16 if length >= 48 else 4)
    body, rest = length - length % width, length % width or 1

    @piece
    def dot(left: Pointer, right: Pointer) -> float:
        sums = times(load(left, 0, width), load(right, 0, width))
        for run in range(1, body // width):
            sums = fma(load(left, run * width, width), load(right, run * width, width), sums)
        if body == length:
            return total(sums)
        return total(sums) + total(times(load(left, body, rest), load(right, body, rest)))

    return dot


@cache
def blend_of(length: int) -> Any:
    width = min(length, 16)
    body, rest = length - length % width, length % width or 1

    @piece
    def blend(out: Pointer, weight: float, values: Pointer, other_weight: float, others: Pointer) -> None:
        """out ← weight × values + other_weight × others."""
        for run in range(body // width):
            start = run * width
            store(out, start, fma(weight, load(values, start, width), times(other_weight, load(others, start, width))))
        if body < length:
            store(out, body, fma(weight, load(values, body, rest), times(other_weight, load(others, body, rest))))

    return blend


@piece
def exponential_ratio(value: float) -> tuple[float, float]:
    """Two numbers whose ratio is exp(value) to rounding, for |value| ≤ 700, in operations that vectorise."""
    value = -700.0 if value < -700.0 else value  # not min and max, which could lose a NaN
    value = 700.0 if value > 700.0 else value
    shift = 1.5 * 2.0**52 + 1023
    rounded = fma(value, 1.4426950408889634, shift)
    whole = rounded - shift
    x = fma(whole, -1.9082149292705877e-10, fma(whole, -0.6931471803691238, value))
    # Padé's approximant of degree 6, which is exact to 2e-19 on |x| ≤ ½ log 2.
    square = x * x
    even = fma(fma(fma(square, 1 / 665280, 1 / 792), square, 5 / 44), square, 1.0)
    odd = fma(fma(square, 1 / 15840, 1 / 66), square, 1 / 2)
    return fma(x, odd, even) * power_of_two(rounded), fma(-x, odd, even)


@piece
def exponential(value: float) -> float:
    above, below = exponential_ratio(value)
    return above / below


@piece
def falling_sigmoid(value: float) -> float:
    """1 / (1 + exp(value)), with one division."""
    above, below = exponential_ratio(value)
    return below / (below + above)


@piece
def softplus(value: float) -> float:
    """log(1 + exp(value)), through log(1 + u) = 2 artanh(u / (2 + u)), whose series vectorises."""
    small = exponential(-abs(value))
    ratio = small / (2 + small)
    square, series = ratio * ratio, 1 / 33
    for term in range(16):
        series = fma(series, square, 1 / (31 - 2 * term))
    return 2 * ratio * series + (value if value > 0 else 0.0)
