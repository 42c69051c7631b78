"""[W] H9: the fewest rounds B in which every stretch of the schedule shrinks the agents' disagreement."""

from collections.abc import Callable

import numpy as np

from ...network.topology import Topology
from .budget import CALL, Budget, Withheld
from .mixing import Mixing, drawn_afresh

_CONTRACTS = 1 - 1e-12


def window(topology: Topology, mixing: Callable[[], Mixing], budget: Budget) -> tuple[int, float]:
    """B, and the largest ‖W_{t+B−1} ⋯ W_t − 11ᵀ/m‖ over t."""
    network = topology.network
    if network.faults.change_links or drawn_afresh(topology) or not (network.schedule.static or topology.cycle):
        raise Withheld("links come and go at random or by a fault, so no window of rounds is sure to contract")
    if network.schedule.static:
        if not mixing().doubly:
            raise Withheld("W does not keep the agents' mean, which the window's contraction is measured from")
        if mixing().symmetric:
            if mixing().rho > 1 - 1e-14:
                raise Withheld("W has the eigenvalue −1, so no window contracts")
            return network.every, mixing().rho
    size, length = topology.size, topology.cycle.length if topology.cycle else 1
    cost, what = length * (0.6 * size**3 + 100 * size**2 + CALL), "multiplying the schedule's matrices"
    budget.require(cost, what, length * size**2)
    cycle = _matrices(topology, length) if topology.cycle else mixing().dense()[None]
    products = np.eye(size) - 1 / size
    for exchanges in range(1, length * size + 1):
        budget.require(exchanges * cost, what)
        products = np.roll(cycle, 1 - exchanges, axis=0) @ products
        if (norm := float(np.linalg.matrix_norm(products, ord=2).max())) < _CONTRACTS:
            return exchanges * network.every, norm if norm > 1e-14 else 0.0
    raise Withheld("no window of this schedule contracts; set `lazy` above 0")


def _matrices(topology: Topology, length: int) -> np.ndarray:
    size, rows = topology.size, topology.phases
    assert rows is not None
    cycle = np.zeros((length, size, size))
    cycle[*np.divmod(rows.agents, size), rows.neighbours] = rows.taken
    return cycle + np.eye(size) * (1 - cycle.sum(axis=1, keepdims=True))
