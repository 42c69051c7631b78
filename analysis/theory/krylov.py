"""SciPy's iterative solvers, for functions on arrays of any shape, with fixed starts and bounded effort."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .budget import Withheld

Operator = Callable[[np.ndarray], np.ndarray]


def _flat(operator: Operator, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import linalg

    size, wrap = int(np.prod(shape)), getattr(linalg, "LinearOperator")  # noqa: B009 - its stubs lack this signature
    return wrap((size, size), lambda vector: operator(vector.reshape(shape)).ravel(), dtype=float)


def solve(
    operator: Operator, target: np.ndarray, rough_inverse: Operator, tolerance: float, products: float
) -> tuple[np.ndarray, bool]:
    """GMRES, with about this many products at most. Also says whether it met the tolerance."""
    from scipy.sparse import linalg

    restart = int(np.clip(3e7 / target.size, 10, 100))
    solution, failed = linalg.gmres(
        _flat(lambda values: operator(rough_inverse(values)), target.shape), target.ravel(), rtol=tolerance,
        restart=restart, maxiter=int(np.clip(products / restart, 1, 100)),
    )  # fmt: skip
    return rough_inverse(solution.reshape(target.shape)), not failed


def largest_eigenvalue(operator: Operator, size: int, products: float, what: str) -> float:
    """Of a symmetric operator."""
    from scipy.sparse import linalg

    start, lanczos = np.random.default_rng(0).standard_normal(size), getattr(linalg, "eigsh")  # noqa: B009
    if not operator(start).any():
        return 0.0
    try:
        options = {"tol": 1e-7, "maxiter": int(np.clip(products / 20, 3, 1000)), "return_eigenvectors": False}
        return float(lanczos(_flat(operator, (size,)), 1, which="LA", v0=start, **options)[0])
    except linalg.ArpackNoConvergence:
        raise Withheld(f"the iteration for {what} did not converge in the effort allowed at this size") from None
