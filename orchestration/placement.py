"""Who lives where: agents in groups, and groups on workers."""

from functools import cached_property
from typing import Any

import numpy as np

from ..network.errors import InputError
from ..network.machine import require_descriptors, require_memory
from ..network.topology import Topology

MOST_CONNECTIONS = 500_000
_CONNECTION_BYTES = 80_000  # ZeroMQ's two pipes and our two lines


class Layout:
    def __init__(self, topology: Topology, workers: int, group_size: Any) -> None:
        self.topology, self.group_size = topology, group_size
        self.workers = min(workers, topology.size)
        self.groups: list[np.ndarray] = []  # the sorted members of each
        self.worker_of: list[int] = []  # of each group
        for worker, agents in enumerate(np.array_split(self._order(), self.workers)):
            size = len(agents) if group_size == "auto" else group_size
            parts = [np.sort(agents[start : start + size]) for start in range(0, len(agents), size)]
            self.groups += parts
            self.worker_of += [worker] * len(parts)
        self.group_of = np.empty(topology.size, np.int64)
        for group, members in enumerate(self.groups):
            self.group_of[members] = group

    def _order(self) -> np.ndarray:
        """The agents' own order or Cuthill and McKee's, whichever cuts fewer edges when it is split evenly."""
        graph, order = self.topology.graph, np.arange(self.topology.size)
        if self.workers == 1 or graph.complete:
            return order
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        def cut(order: np.ndarray) -> int:
            ends = (np.argsort(order) * self.workers // graph.size)[graph.edges]
            return int((ends[:, 0] != ends[:, 1]).sum())

        return min(order, reverse_cuthill_mckee(graph.adjacency()).astype(np.int64), key=cut)

    @cached_property
    def _traffic(self) -> tuple[int, np.ndarray, int]:
        """The connected pairs of groups, each worker's TCP connections, and the rows that cross borders in a round."""
        groups, worker_of = len(self.groups), np.array(self.worker_of)
        if groups == 1:
            return 0, np.zeros(1), 0
        if self.topology.implicit:
            held = np.bincount(worker_of)
            return groups * (groups - 1) // 2, held * (groups - held), (groups - 1) * self.topology.size
        rows = self.topology.rows
        here, there = self.group_of[rows.agents], self.group_of[rows.neighbours]
        start, end = np.divmod(np.unique((here * groups + there)[here != there]), groups)
        remote = np.bincount(worker_of[start][worker_of[start] != worker_of[end]], minlength=1)
        return len(start) // 2, remote, int((here != there).sum())

    @property
    def crossing(self) -> int:
        return self._traffic[2]

    def require_sockets(self, row_bytes: int) -> None:
        connections, remote, crossing = self._traffic
        if not connections:
            return
        key, mend = "placement.group_size", "use a larger group size"
        if connections > MOST_CONNECTIONS:
            raise InputError(f"needs {connections:,} connections, and the limit is {MOST_CONNECTIONS:,}; {mend}", key)
        require_memory(connections * _CONNECTION_BYTES + 6.0 * crossing * row_bytes, "the sockets", mend, key)
        require_descriptors(3 * int(np.bincount(self.worker_of).max()) // (1 + (self.workers == 1)) + int(remote.max()))

    def describe(self) -> dict[str, Any]:
        return {"workers": self.workers, "group_size": self.group_size, "groups": len(self.groups)}
