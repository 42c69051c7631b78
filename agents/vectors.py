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
def exponential(value: float) -> float:
    """exp within two units in the last place, for |value| ≤ 700, in operations that vectorise."""
    value = -700.0 if value < -700.0 else value  # not min and max, which could lose a NaN
    value = 700.0 if value > 700.0 else value
    shift = 1.5 * 2.0**52 + 1023
    rounded = fma(value, 1.4426950408889634, shift)
    whole = rounded - shift
    x = fma(whole, -1.9082149292705877e-10, fma(whole, -0.6931471803691238, value))
    x2 = x * x
    x4 = x2 * x2
    # Taylor's polynomial of degree 13 on |x| ≤ ½ log 2, in Estrin's form for a short chain of dependencies.
    low = fma(fma(x, 1 / 120, 1 / 24), x2, fma(x, 1 / 6, 1 / 2))
    middle = fma(fma(x, 1 / 362880, 1 / 40320), x2, fma(x, 1 / 5040, 1 / 720))
    high = fma(fma(x, 1 / 6227020800, 1 / 479001600), x2, fma(x, 1 / 39916800, 1 / 3628800))
    return (fma(fma(fma(high, x4, middle), x4, low), x2, x) + 1.0) * power_of_two(rounded)


@piece
def softplus(value: float) -> float:
    """log(1 + exp(value)), through log(1 + u) = 2 artanh(u / (2 + u)), whose series vectorises."""
    small = exponential(-abs(value))
    ratio = small / (2 + small)
    square, series = ratio * ratio, 1 / 33
    for term in range(16):
        series = fma(series, square, 1 / (31 - 2 * term))
    return 2 * ratio * series + (value if value > 0 else 0.0)
