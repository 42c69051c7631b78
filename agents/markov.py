"""Finite Markov chains: checking one, its stationary law, and drawing its steps."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..network.errors import InputError
from ..network.randomness import Bits, uniform
from ..network.stages import bisect, piece


def stationary_law(transition: Any, what: str) -> np.ndarray:
    """The law of an irreducible, aperiodic chain. Any other matrix is refused."""
    from scipy.sparse import csgraph

    matrix = sparse.csr_array(transition, dtype=float)
    matrix.eliminate_zeros()
    sums, size = matrix.sum(axis=1), len(matrix.indptr) - 1
    if matrix.min() < 0:
        raise InputError(f"{what} has a negative entry in row {matrix.argmin() // size}; entries are probabilities")
    if abs(sums[row := int(np.abs(sums - 1).argmax())] - 1) > 1e-9:
        raise InputError(f"{what}: row {row} sums to {sums[row]:.12g}; each row must sum to 1")
    classes, labels = csgraph.connected_components(matrix, connection="strong")
    if classes > 1:
        raise InputError(
            f"{what} is reducible: states 0 and {np.flatnonzero(labels != labels[0])[0]} cannot reach each other "
            "both ways; add transitions between them"
        )
    depth = csgraph.shortest_path(matrix, unweighted=True, indices=0).astype(np.int64)
    start, end = matrix.nonzero()
    if (period := np.gcd.reduce(depth[start] + 1 - depth[end])) > 1:
        raise InputError(f"{what} is periodic, with period {period}; give some state a chance to stay where it is")
    return _fixed_vector(sparse.csc_array(matrix.T / sums), what)


def _fixed_vector(forward: Any, what: str) -> np.ndarray:
    """By inverse iteration. Pinning one state's mass and solving for the rest fails where that state is very rare."""
    from scipy import linalg
    from scipy.sparse.linalg import splu

    size = forward.shape[0]
    system = sparse.csc_array((1 + 1e-12) * sparse.eye_array(size) - forward)
    dense = size <= 5000 and (size <= 500 or forward.nnz > 4 * size)  # a random sparse chain fills in completely
    solve: Any = partial(linalg.lu_solve, linalg.lu_factor(system.toarray())) if dense else splu(system).solve
    law = np.full(size, 1 / size)
    for _ in range(100):
        previous, law = law, np.maximum(solve(law), 0)
        law /= law.sum()
        if np.abs(law - previous).sum() < 1e-13:
            return law
    raise InputError(f"{what} mixes too slowly for its stationary law to be found; raise its smallest probabilities")


def chain_table(transition: Any, law: np.ndarray) -> list[np.ndarray]:
    """What `follow` reads. The law is one more row, so a chain in the state `len(law)` steps to a stationary start."""
    rows: Any = sparse.vstack([sparse.csr_array(transition, dtype=float), sparse.csr_array(law[None])], format="csr")
    rows.eliminate_zeros()
    cumulative = np.concatenate([np.cumsum(row) for row in np.split(rows.data, rows.indptr[1:-1])])
    return [rows.indptr.astype(np.int64), rows.indices.astype(np.int64), cumulative]


@piece
def follow(table: Any, state: int, bits: Bits) -> int:
    starts, successors, cumulative = table
    return successors[bisect(cumulative, starts[state], starts[state + 1] - 1, uniform(bits))]
