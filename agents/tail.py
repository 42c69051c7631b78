"""What agents keep of their own trajectory: running moments of its tail, and the iterate at a random time."""

from functools import cache

import numpy as np

from ..network.intrinsics import at, fma
from ..network.lanes import Lanes
from ..network.stages import Kernel, Pointer, Stage, aligned_zeros, copy, piece
from .extrapolation import COEFFICIENTS


def tail_moments(lanes: Lanes, theta: np.ndarray, start: int) -> Stage:
    """Welford's mean and sum of squared deviations of Θ_t for t > `start`, for each series."""
    shape = (lanes.chains + (lanes.chains > 1), *lanes.shape[1:])
    means, squares = (lanes.keep(name, aligned_zeros(*shape), 1) for name in ("tail_mean", "tail_squares"))
    return Stage(_accumulating(lanes.chains), **lanes.sizes, theta=theta, start=start, means=means, squares=squares)


@piece
def _welford(value: float, share: float, means: Pointer, squares: Pointer, index: int) -> None:
    deviation = value - means[index]
    mean = fma(share, deviation, means[index])
    means[index], squares[index] = mean, fma(deviation, value - mean, squares[index])


@cache
def _accumulating(levels: int) -> Kernel:
    coarse, middle, fine = (*COEFFICIENTS[levels], 0.0, 0.0, 0.0)[:3]

    def accumulate(
        round: int, first: int, last: int, replicates: int, cells: int, dimension: int, theta: Pointer, start: int,
        means: Pointer, squares: Pointer,
    ) -> None:  # fmt: skip
        if round < start:
            return
        share, plane, span = 1 / (round + 1 - start), cells * dimension, replicates * dimension
        for chain in range(levels):
            for index in range(chain * plane + first * span, chain * plane + last * span):
                _welford(theta[index], share, means, squares, index)
        if levels > 1:
            for index in range(first * span, last * span):
                value = coarse * theta[index] + middle * theta[plane + index]
                if levels > 2:
                    value += fine * theta[2 * plane + index]
                _welford(value, share, means, squares, levels * plane + index)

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
