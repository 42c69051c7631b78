"""Measured sizes with their uncertainty, from independent samples: replicates, or batches of one run's tail."""

import math
from typing import Any, NamedTuple

import numpy as np


def quantile(freedom: int) -> float:
    """The half-width of Student's 95% interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def mean_square(array: np.ndarray) -> np.ndarray:
    """The mean over agents of the squared norm, for the shape (..., agent, coordinate)."""
    return np.einsum("...kd,...kd->...", array, array) / array.shape[-2]


class Estimate(NamedTuple):
    """A size that cannot be negative. Noise adds `floor` to the square of `plain`, and `value` is free of that."""

    plain: float
    spread: float | None = None  # the standard error of `plain`
    freedom: int = 0
    floor: float = 0.0
    doubt: float = 0.0  # how far off the correction for `floor` may itself be

    def _shifted(self, errors: float) -> float:
        plain = max(self.plain + errors * (self.spread or 0.0), 0.0)
        return math.sqrt(max(plain * plain - self.floor, 0.0)) if self.floor else plain

    @property
    def value(self) -> float:
        return self._shifted(0)

    @property
    def standard_error(self) -> float | None:
        if self.spread is None:
            return None
        return math.hypot(max(self.spread, self._shifted(1) - self.value, self.value - self._shifted(-1)), self.doubt)

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.spread is None:
            return None, None
        errors, value = quantile(self.freedom), self.value
        # A mean can be shorter than its own noise by chance, which is no proof of an exact zero.
        below, above = value - self._shifted(-errors), max(self._shifted(errors) - value, errors * self.spread)
        return max(value - math.hypot(below, 2 * self.doubt), 0.0), value + math.hypot(above, 2 * self.doubt)

    @property
    def resolved(self) -> bool:
        """Whether its interval is clear of zero. Student's widest is 12.7 standard errors, which spares an import."""
        return self.value > 13 * (self.standard_error or 0.0) or bool(self.interval[0])

    def root(self) -> "Estimate":
        root = math.sqrt(self.value)
        return Estimate(root, self.spread / (2 * root) if self.spread and root else self.spread, self.freedom)


def columns(name: str, estimate: Estimate | None) -> dict[str, Any]:
    values = (estimate.value, estimate.standard_error, *estimate.interval) if estimate else (None,) * 4
    return dict(zip((name, f"{name}_se", f"{name}_low", f"{name}_high"), values, strict=True))


def around(value: float, samples: np.ndarray | None) -> Estimate:
    """`value`, with the standard error that the mean of `samples` has."""
    if samples is None or len(samples) < 2:
        return Estimate(float(value))
    return Estimate(float(value), float(samples.std(ddof=1)) / math.sqrt(len(samples)), len(samples) - 1)


def distance(offset: np.ndarray, deviations: np.ndarray | None) -> Estimate:
    """The mean over agents of the norm of the true `offset`, which was measured as the mean of several samples.

    `deviations` are the samples less their mean. The squared norm of a noisy mean is too large by the trace of its
    covariance. That is taken off the mean square over agents, where it is unbiased, and all agents shrink alike.
    """
    norms = np.sqrt(np.einsum("kd,kd->k", offset, offset))
    plain, square = float(norms.mean()), float(norms @ norms) / len(norms)
    if deviations is None:
        return Estimate(plain)
    count = len(deviations)
    along = np.einsum("nkd,kd->nk", deviations, offset) / np.where(norms > 0, norms, 1.0)
    squares = np.einsum("nkd,nkd->nk", deviations, deviations) / (count - 1)
    estimate, noise = around(plain, along.mean(axis=1)), around(squares.mean(), squares.mean(axis=1))
    if not (square and noise.plain):
        return estimate
    estimate = estimate._replace(floor=noise.plain * plain * plain / square)
    # Averaging over agents shrinks the standard error, but not what the correction gets wrong. Agents need not shrink
    # alike, noise along an offset does not lengthen it, and the noise is itself estimated.
    singly = float(np.sqrt(np.maximum(norms**2 - squares.mean(axis=0), 0)).mean())
    unsure = math.hypot(float((along**2).mean()) / (count - 1), noise.spread or 0.0) / noise.plain
    return estimate._replace(doubt=abs(estimate.value - singly) + min(unsure, 1.0) * (plain - estimate.value))


def grouped(samples: np.ndarray, count: int) -> np.ndarray:
    """The means of at most `count` stretches of consecutive samples."""
    return np.stack([part.mean(axis=0) for part in np.array_split(samples, min(count, len(samples)))])


def resemblance(deviations: np.ndarray) -> float:
    """The correlation of each sample with the next."""
    return float(np.vdot(deviations[1:], deviations[:-1]) / (np.vdot(deviations, deviations) or 1.0))


def uncorrelated(batches: np.ndarray) -> np.ndarray:
    """Batch means less their mean, joined in pairs while neighbours resemble each other and at least five remain."""
    deviations = batches - batches.mean(axis=0)
    while len(deviations) >= 10 and resemblance(deviations) > 0.1:
        deviations = grouped(deviations, len(deviations) // 2)
    return deviations - deviations.mean(axis=0)


def slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The least-squares slope of `y` along its last axis."""
    centred = x - x.mean()
    return y @ centred / (centred @ centred)
