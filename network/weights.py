"""The mixing matrix W, and the rules that derive it from a graph."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .blame import blaming
from .errors import InputError
from .graphs import Graph
from .matrix_files import read_matrix
from .settings import Choice, Fraction, InputFile, Numbers, Positive

KEY = "network.weights"
TOLERANCE = 1e-12


class Weights:
    """W on a graph. Row k holds the weights that agent k gives to the values that it receives."""

    def __init__(self, graph: Graph, values: np.ndarray | float, matrix: sparse.csr_array | None = None) -> None:
        """`values` holds a weight for each edge, or one number for all the edges of a complete graph."""
        self.graph, self.size, self._values = graph, graph.size, values
        self.uniform = values if isinstance(values, float) else None
        self.symmetric = not graph.directed
        if matrix is not None:
            self.matrix = matrix
            self.symmetric = bool(abs(matrix - matrix.T).max() <= TOLERANCE)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """A sender keeps what it does not give away, so columns sum to one. Avoid this where `uniform` is set."""
        senders, receivers = self.graph.edges.T
        values = np.broadcast_to(self._values, len(senders))
        links = sparse.csr_array((values, (receivers, senders)), shape=(self.size, self.size))
        if not self.graph.directed:
            links = links + links.T
        return sparse.csr_array(links + sparse.diags_array(np.maximum(1 - links.sum(axis=0), 0)))

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        if self.uniform is None:
            return self.matrix @ values
        return (1 - self.size * self.uniform) * values + self.uniform * values.sum(axis=0)

    def stochastic(self, axis: int) -> bool:
        """Whether columns (axis 0) or rows (axis 1) sum to one."""
        if self.uniform is not None:
            return True
        return bool(np.abs(self.matrix.sum(axis=axis) - 1).max() <= max(TOLERANCE, 4e-16 * self.size))


class WeightRule(Choice):
    default_kind = "metropolis"
    lazy: Fraction = 0.0

    def rule(self, senders: np.ndarray, receivers: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """Each edge's weight, from the degrees at its ends and the largest degree in its graph."""
        raise NotImplementedError

    def from_degrees(self, senders: Any, receivers: Any, largest: Any, directed: bool = False) -> np.ndarray:
        if directed and not isinstance(self, Metropolis):
            raise InputError(
                f"`{self.kind}` has no meaning on a directed graph, where each sender splits its mass evenly; "
                "leave `weights` out, or give a matrix",
                KEY,
            )
        weights = 1 / (1 + senders) if directed else self.rule(senders, receivers, largest)
        return (1 - self.lazy) * np.asarray(weights)

    def of_regular(self, degree: int) -> float:
        return float(self.from_degrees(degree, degree, np.array([degree])).item())

    def graph(self) -> Graph | None:
        """The graph, where the weights imply it."""
        return None

    def build(self, graph: Graph) -> Weights:
        if graph.complete:
            return Weights(graph, self.of_regular(graph.size - 1))
        senders, receivers = graph.edges.T
        degrees = np.bincount(senders if graph.directed else graph.edges.ravel(), minlength=graph.size)
        largest = np.full(len(senders), degrees.max())
        return Weights(graph, self.from_degrees(degrees[senders], degrees[receivers], largest, graph.directed))


class Metropolis(WeightRule):
    kind = "metropolis"

    def rule(self, senders: np.ndarray, receivers: np.ndarray, largest: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.maximum(senders, receivers))


class MaxDegree(WeightRule):
    kind = "max_degree"

    def rule(self, senders: np.ndarray, receivers: np.ndarray, largest: np.ndarray) -> np.ndarray:
        return 1 / (1 + largest)


class Laplacian(WeightRule):
    """I − tL. Without `t` it is 1 / (2 × the largest degree), which leaves no negative eigenvalue."""

    kind = "laplacian"
    t: Positive | None = None

    def rule(self, senders: np.ndarray, receivers: np.ndarray, largest: np.ndarray) -> np.ndarray:
        if self.t is None:
            return 0.5 / np.maximum(largest, 1)
        if self.t * (degree := largest.max(initial=0)) > 1 + TOLERANCE:
            raise InputError(
                f"t = {self.t:g} gives an agent with {degree} neighbours a negative weight on itself, "
                f"so W is not stochastic; use t ≤ 1/{degree}",
                KEY,
            )
        return np.full(len(largest), self.t)


class Matrix(WeightRule):
    kind = "matrix"
    values: Numbers | None = None
    path: InputFile | None = None

    def read(self) -> Any:
        if (self.values is None) == (self.path is None):
            raise InputError("give either `values` or `path`", KEY)
        with blaming(KEY):
            return read_matrix(self.path, "weights") if self.path else self.values

    @property
    def _title(self) -> str:
        return f"W in {self.path}" if self.path else "W"

    @cached_property
    def matrix(self) -> sparse.csr_array:
        values = self.read()
        if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.shape[0]:
            raise InputError(f"{self._title} has the shape {values.shape}; it should be agents × agents", KEY)
        matrix = sparse.csr_array(values, dtype=float)
        matrix.eliminate_zeros()
        if matrix.min() < 0:
            row, column = divmod(int(matrix.argmin()), values.shape[0])
            raise InputError(f"{self._title} is not stochastic: W[{row}, {column}] is negative; make it 0 or more", KEY)
        return sparse.csr_array(self.lazy * sparse.eye_array(values.shape[0]) + (1 - self.lazy) * matrix)

    def graph(self) -> Graph:
        pattern: Any = self.matrix > 0
        receivers, senders = pattern.nonzero()
        size = len(self.matrix.indptr) - 1
        return Graph(size, np.column_stack([senders, receivers]), bool((pattern != pattern.T).sum()))

    def build(self, graph: Graph) -> Weights:
        weights = Weights(graph, np.empty(0), self.matrix)
        if not weights.stochastic(0) and not weights.stochastic(1):
            sums = self.matrix.sum(axis=1)
            row = int(np.abs(sums - 1).argmax())
            raise InputError(
                f"{self._title} is not stochastic: row {row} sums to {sums[row]:.15g}; "
                "make each sum 1, to full precision",
                KEY,
            )
        return weights
