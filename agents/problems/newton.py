"""Minimising a smooth convex function to full precision, which library solvers stop short of."""

from collections.abc import Callable
from typing import Any

import numpy as np

_ITERATIONS = 100


def minimise(
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], hessian: Callable[[np.ndarray], Any], size: int
) -> np.ndarray | None:
    """Damped Newton from zero. None if the minimum is not attained, or not unique."""
    point, previous, unit = np.zeros(size), np.inf, 0.0
    (loss,), (gradient,) = evaluate(point[None])
    for _ in range(_ITERATIONS):
        step = _solve(hessian(point), gradient)
        if step is None:
            return None
        length, decrement = np.abs(step).max(), gradient @ step
        if decrement <= 0:
            return point
        unit = unit or length * np.sqrt(loss / decrement)  # a change in θ that matters, whatever the data's units
        scale = max(np.abs(point).max(), 1e-3 * unit)
        if length <= 4e-16 * scale or (length < 1e-7 * scale and length > previous / 2):  # rounding has taken over
            return point
        previous, damping = length, 1.0
        while True:
            (trial,), (trial_gradient,) = evaluate((point - damping * step)[None])
            if trial <= loss - 1e-4 * damping * decrement + 1e-11 * abs(loss) or damping < 1e-10:
                break
            damping /= 2
        point, loss, gradient = point - damping * step, trial, trial_gradient
        if length < 1e-11 * scale:  # what is left is a small share of a step this short
            return point
    return None


def _solve(hessian: Any, gradient: np.ndarray) -> np.ndarray | None:
    if callable(hessian):
        from scipy.sparse import linalg

        operator: Any = linalg.LinearOperator
        size = len(gradient)
        return linalg.cg(operator((size, size), hessian, dtype=float), gradient, rtol=1e-5, maxiter=5000)[0]
    scales = np.sqrt(hessian.diagonal())
    if not (scales > 1e-150).all():
        return None
    values, vectors = np.linalg.eigh(hessian / scales / scales[:, None])
    return vectors @ (vectors.T @ (gradient / scales) / values) / scales if values[0] > 1e-14 * values[-1] else None
