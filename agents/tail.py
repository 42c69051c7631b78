"""What agents keep of their own trajectory: running moments of its tail, and the iterate at a random time."""

from functools import cache
from typing import Any

import numpy as np

from ..network.intrinsics import at, fma, load, store, times
from ..network.lanes import Lanes
from ..network.stages import Kernel, Pointer, Stage, aligned_zeros, copy, piece
from .extrapolation import COEFFICIENTS


def tail_moments(lanes: Lanes, theta: np.ndarray, start: int) -> Stage:
    """Welford's moments of Θ_t for t > `start`: each chain's mean, and each series' sum of squared deviations."""
    means = lanes.keep("tail_mean", aligned_zeros(*lanes.shape), 1)
    squares = lanes.keep("tail_squares", aligned_zeros(lanes.chains + (lanes.chains > 1), *lanes.shape[1:]), 1)
    return Stage(_accumulating(lanes.chains), **lanes.sizes, theta=theta, start=start, means=means, squares=squares)


@cache
def _welford(levels: int, width: int) -> Any:
    coarse, middle, fine = (*COEFFICIENTS[levels], 0.0, 0.0, 0.0)[:3]

    @piece
    def square(deviation: Any, share: float, squares: Pointer, index: int) -> None:
        store(squares, index, fma(times(1 - share, deviation), deviation, load(squares, index, width)))

    @piece
    def deviate(theta: Pointer, share: float, means: Pointer, squares: Pointer, index: int) -> Any:
        mean = load(means, index, width)
        deviation = fma(-1.0, mean, load(theta, index, width))
        store(means, index, fma(share, deviation, mean))
        square(deviation, share, squares, index)
        return deviation

    @piece
    def update(theta: Pointer, share: float, means: Pointer, squares: Pointer, plane: int, index: int, end: int) -> int:
        """As many runs of `width` as fit. Extrapolation is linear, so its deviation combines those of the chains."""
        while index + width <= end:
            combined = times(coarse, deviate(theta, share, means, squares, index))
            if levels > 1:
                combined = fma(middle, deviate(theta, share, means, squares, plane + index), combined)
                if levels > 2:
                    combined = fma(fine, deviate(theta, share, means, squares, 2 * plane + index), combined)
                square(combined, share, squares, levels * plane + index)
            index += width
        return index

    return update


@cache
def _accumulating(levels: int) -> Kernel:
    wide, narrow = _welford(levels, 8), _welford(levels, 1)

    def accumulate(
        round: int, first: int, last: int, replicates: int, cells: int, dimension: int, theta: Pointer, start: int,
        means: Pointer, squares: Pointer,
    ) -> None:  # fmt: skip
        if round >= start:
            share, plane, span = 1 / (round + 1 - start), cells * dimension, replicates * dimension
            rest = wide(theta, share, means, squares, plane, first * span, last * span)
            narrow(theta, share, means, squares, plane, rest, last * span)

    return accumulate


def keeping_at_tau(lanes: Lanes, theta: np.ndarray, tau: np.ndarray) -> Stage:
    return Stage(_keep_at_tau, **lanes.sizes, theta=theta, tau=tau, kept=lanes.keep("at_tau", theta.copy(), 1))


def _keep_at_tau(
    round: int, first: int, last: int, replicates: int, chains: int, cells: int, dimension: int, theta: Pointer,
    tau: Pointer, kept: Pointer,
) -> None:  # fmt: skip
    for replicate in range(replicates):
        for chain in range(chains if tau[replicate] == round + 1 else 0):
            for row in range(first, last):
                start = (chain * cells + row * replicates + replicate) * dimension
                copy(at(theta, start), at(kept, start), dimension)
