"""W, or E[W_t], as theory uses it: products, solves and the ends of its spectrum."""

from typing import Any

import numpy as np
from scipy import sparse

from ...network.schedules import Dropout, Planned
from ...network.topology import Topology
from .budget import CALL, Budget, Withheld, optional, remembered
from .krylov import Operator, largest_eigenvalue, solve

_DENSE = 200  # agents up to which W is a dense matrix
_WIDEST = 3e5  # the mean squared width of W's envelope up to which a sparse factorisation beats iterating


class Mixing:
    def __init__(self, size: int, weights: Any, symmetric: bool, doubly: bool, budget: Budget) -> None:
        """`weights` is a sparse matrix, or the one weight of every edge of a complete graph."""
        self.size, self.symmetric, self.doubly, self.budget = size, symmetric, doubly, budget
        self.uniform = weights if isinstance(weights, float) else None
        self._matrix: Any = weights
        self.cost = CALL + 2.0 * (size if self.uniform is not None else self._matrix.nnz)  # of a product with a vector
        if self.uniform is None and size <= _DENSE:
            self._matrix = self._matrix.toarray()

    def blended(self, share: float) -> "Mixing":
        """(1 − share) I + share × W."""
        if self.uniform is not None:
            weights = share * self.uniform
        else:
            weights = (1 - share) * sparse.eye_array(self.size, format="csr") + share * sparse.csr_array(self._matrix)
        return Mixing(self.size, weights, self.symmetric, self.doubly, self.budget)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        if self.uniform is None:
            return self._matrix @ values
        return (1 - self.size * self.uniform) * values + self.uniform * values.sum(axis=0)

    def dense(self) -> np.ndarray:
        return self._matrix.toarray() if sparse.issparse(self._matrix) else self @ np.eye(self.size)

    @property
    def averages(self) -> bool:
        """Whether one exchange gives every agent the mean."""
        return self.size == 1 or (self.uniform is not None and abs(1 - self.size * self.uniform) < 1e-14)

    @remembered
    def _envelope(self) -> float:
        """A bound on the work of a factorisation, which on an expander fills in completely."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        self.budget.require(50 * self.cost, "solving with W")
        pattern = sparse.csr_array(self._matrix + self._matrix.T + sparse.eye_array(self.size))
        if pattern.nnz <= 3 * self.size:  # a tree, or one cycle
            return 0.0
        place = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
        return float(((place - np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1])) ** 2.0).sum())

    @property
    def _factorable(self) -> bool:
        return self.size <= _DENSE or self._envelope <= _WIDEST * self.size

    def _inverse(self, diagonal: np.ndarray) -> Operator:
        """Of diag(diagonal) − W."""
        if self.size <= _DENSE:
            return np.linalg.inv(np.diag(diagonal) - self._matrix).__matmul__
        from scipy.sparse import linalg

        self.budget.require(1000 * self.size + 0.1 * self._envelope, "factorising W")
        try:
            return linalg.splu(sparse.csc_array(sparse.diags_array(diagonal) - self._matrix), diag_pivot_thresh=0).solve
        except RuntimeError as singular:  # what the dense branch raises, too
            raise np.linalg.LinAlgError from singular

    def rough_resolvent(self, shift: float) -> Operator:
        """((1 + shift) I − W)⁻¹ on values that sum to zero; just a scaling on a graph that mixes fast anyway."""
        if self.uniform is None and self._factorable:
            return self._inverse(np.full(self.size, 1 + shift))
        return lambda values: values / (shift + (1 if self.uniform is None else self.size * self.uniform))

    @remembered
    def _grounded(self) -> Operator:
        """I − W is singular. Pinning the first agent to zero mends that, and changes no solution but by a shift."""
        return self._inverse(1.0 + (np.arange(self.size) == 0))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A solution of (I − W)X = values − their mean, which for a doubly stochastic W is (I − W)† values."""
        values = values - values.mean(axis=0)
        if self.uniform is not None:
            return values / (self.size * self.uniform or 1)
        if self._factorable:
            solution = self._grounded(values)
            return solution - solution.mean(axis=0) if self.doubly else solution
        product = (self.cost + 30 * self.size) * values[0].size
        self.budget.require(100 * product, "solving with W")
        solution, converged = solve(
            lambda x: x - self @ x + x.mean(axis=0), values, np.asarray, 1e-11, self.budget.allowance / product
        )
        if not converged:
            raise Withheld("the iteration for (I − W)† did not converge in the effort allowed at this size")
        return solution

    @remembered
    def mass(self) -> np.ndarray:
        """The limit of push-sum's w, as a column: Ww = w, with the mean 1."""
        ones = np.ones((self.size, 1))
        if self.doubly:
            return ones
        mass = ones + self.spread(self @ ones - ones) if not self._factorable else self._grounded(np.eye(self.size, 1))
        if not (mass * mass.mean() > 0).all():
            raise Withheld("this graph is so unbalanced that some agents' share of the mass is lost to rounding")
        return mass / mass.mean()

    @remembered
    def _eigenvalues(self) -> np.ndarray:
        """All but the one at 1; sorted, where W is symmetric."""
        if self.size == 1:
            return np.zeros(1)
        if self.uniform is not None:
            return np.array([0.0 if self.averages else 1 - self.size * self.uniform])
        if self.symmetric:
            return np.linalg.eigvalsh(self.dense())[:-1]
        self.budget.require(3.0 * self.size**3, "the spectrum of an asymmetric W")
        values = np.linalg.eigvals(self.dense())
        return np.delete(values, np.abs(values - 1).argmin())

    def _listed(self) -> bool:
        if not self.symmetric:
            raise Withheld("W is not symmetric, so its eigenvalues are complex; ρ is their second largest size")
        return self.uniform is not None or self.size <= _DENSE

    def _largest(self, operator: Operator, what: str) -> float:
        product = 3 * self.cost + 40 * self.size + 10 * CALL
        self.budget.require(40 * product, what)
        try:
            return largest_eigenvalue(operator, self.size, self.budget.allowance / product, what)
        except Withheld:
            if 0.15 * self.size**3 > self.budget.allowance:
                raise
            return np.nan  # a cluster of eigenvalues defeats the iteration, but listing them all is affordable

    @remembered
    def gap(self) -> float:
        """1 − λ₂, to full relative precision even on a long ring."""
        if self._listed():
            gap = np.nan
        elif self._factorable:
            gap = 1 / self._largest(self.spread, "λ₂")
        else:
            gap = 2 - self._largest(lambda x: self @ x + x - 2 * x.mean(), "λ₂")
        return float(1 - self._eigenvalues[-1]) if np.isnan(gap) else gap

    @property
    def floor(self) -> float:
        """Gershgorin's bound below λ_min."""
        own = self._matrix.diagonal().min() if self.uniform is None else 1 - (self.size - 1) * self.uniform
        return float(2 * own - 1)

    @remembered
    def lowest(self) -> float:
        if self._listed():
            lowest = np.nan
        elif self._factorable:
            inverse = self._inverse(np.full(self.size, shift := self.floor - 1e-10))
            lowest = shift + 1 / self._largest(lambda x: -inverse(x), "λ_min")
        else:
            lowest = 1 - self._largest(lambda x: x - self @ x, "λ_min")
        return float(self._eigenvalues[0]) if np.isnan(lowest) else lowest

    @property
    def lowest_or_floor(self) -> float:
        return self.floor if (lowest := optional(lambda: self.lowest)) is None else lowest

    @property
    def rho(self) -> float:
        if not self.symmetric:
            return float(np.abs(self._eigenvalues).max())
        second = 1 - self.gap
        return second if second >= abs(self.floor) else max(abs(second), abs(self.lowest))

    @remembered
    def amplification(self) -> float:
        """Λ = 2‖(I − W)†W‖."""
        if not self.doubly:
            raise Withheld("Λ is defined for a doubly stochastic W")
        if not self.symmetric:
            self.budget.require(2.0 * self.size**3, "Λ of an asymmetric W")
            return 2 * float(np.linalg.norm(self.spread(self.dense()), 2))
        upper = abs(1 - self.gap) / self.gap
        return 2 * (upper if upper >= 0.5 else max(upper, abs(self.lowest) / (1 - self.lowest)))


def drawn_afresh(topology: Topology) -> bool:
    """Whether the schedule draws each round's edges independently of earlier rounds'."""
    schedule = topology.network.schedule
    random = isinstance(schedule, Dropout) or (isinstance(schedule, Planned) and schedule.random)
    return (random or topology.fresh_degree > 0) and not schedule.static


def expected_mixing(topology: Topology, budget: Budget) -> Mixing:
    """E[W_t] where edges are drawn afresh, and otherwise the base W, before any failure."""
    size, weights, schedule = topology.size, topology.weights, topology.network.schedule
    if topology.fresh_degree:
        return Mixing(size, topology.fresh_weight * topology.fresh_degree / (size - 1), True, True, budget)
    if topology.cycle and topology.phases:
        if not drawn_afresh(topology):
            raise Withheld(f"the schedule `{schedule.kind}` cycles through graphs, so there is no one W")
        rows = topology.phases
        links = sparse.csr_array(
            (rows.taken / topology.cycle.length, (rows.agents % size, rows.neighbours)), (size,) * 2
        )
        return Mixing(size, sparse.csr_array(links + sparse.diags_array(1 - links.sum(axis=1))), True, True, budget)
    doubly = weights.symmetric or weights.stochastic(1)
    base = Mixing(
        size, weights.matrix if weights.uniform is None else weights.uniform, weights.symmetric, doubly, budget
    )
    return base.blended(1 - schedule.probability) if isinstance(schedule, Dropout) else base
