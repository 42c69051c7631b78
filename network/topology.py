"""The `[network]` table, the network that it describes, and each group's share of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from .blame import blaming
from .errors import InputError
from .faults import Faults
from .graphs import Graph, GraphKind
from .lanes import offsets, ranges
from .links import Rows, Share
from .schedules import Cycle, FreshRegular, Schedule, Static
from .settings import Count, Settings
from .weights import Matrix, Metropolis, WeightRule, Weights


class Network(Settings):
    graph: GraphKind | None = None
    weights: WeightRule = Field(default_factory=Metropolis)
    schedule: Schedule = Field(default_factory=Static)
    every: Count = 1
    faults: Faults = Field(default_factory=Faults)

    @property
    def fixed(self) -> bool:
        """Whether every exchange uses the base W."""
        return self.schedule.static and not self.faults.change_links

    def size(self) -> int | None:
        """The number of agents, where the network decides it."""
        implied = self.weights.graph()
        return implied.size if implied else self.graph.size() if self.graph else self.schedule.size()

    def build(self, agents: int, seed: int) -> "Topology":
        if isinstance(self.weights, Matrix) and self.schedule.replans:
            raise InputError(
                f"the schedule `{self.schedule.kind}` weighs each round's graph by a rule; give one, not a matrix",
                "network.weights",
            )
        graph = self._graph(agents, seed)
        # A rule such as `laplacian` may suit every round's graph and not their union, whose W is then never used.
        rule = Metropolis(lazy=self.weights.lazy) if self.schedule.replans else self.weights
        with blaming("network.faults"):
            spells, slow = self.faults.offline.spells(graph), self.faults.slow.among(graph)
        return Topology(self, rule.build(graph), self.schedule.cycle(graph), spells, slow)

    def _graph(self, agents: int, seed: int) -> Graph:
        graph = None
        if self.graph:
            if (size := self.graph.size()) not in (None, agents):
                raise InputError(f"the graph has {size} agents and the scenario {agents}; make them agree", "agents")
            graph = self.graph.build(agents, seed)
            graph.require_connected("the graph", self.graph.mend, "network.graph")
        for implied, what, key in (
            (self.weights.graph(), "the graph of W", "network.weights"),
            (self.schedule.union(graph or Graph(agents, [])), "the union of the schedule's graphs", "network.schedule"),
        ):
            if implied is not None:
                if implied.size != agents:
                    raise InputError(f"W is for {implied.size} agents and the scenario has {agents}", key)
                implied.require_connected(what, "every agent needs a path to every other", key)
                if graph is not None:
                    _require_within(implied, graph, what, key)
                    implied.names = graph.names
                graph = implied
        if graph is None and agents > 1:
            raise InputError('is missing; choose one, such as graph = "ring"', "network.graph")
        return graph or Graph(1)


def _require_within(implied: Graph, graph: Graph, what: str, key: str) -> None:
    if graph.complete:
        return
    allowed = graph.adjacency() if graph.directed else graph.adjacency() + graph.adjacency().T
    used: Any = implied.adjacency() if implied.directed else implied.adjacency() + implied.adjacency().T
    for start, end in zip(*(used > allowed).nonzero(), strict=True):
        raise InputError(f"{what} has the edge {start}–{end}, which `network.graph` lacks; leave `graph` out", key)


@dataclass
class Topology:
    network: Network
    weights: Weights  # on the base graph, which is the union of all the rounds' graphs
    cycle: Cycle | None
    spells: np.ndarray | None  # (agent, start, stop) for each time that a trace takes an agent offline
    slow: np.ndarray

    def __post_init__(self) -> None:
        self.graph, self.size = self.weights.graph, self.weights.size
        self.phases = self.cycle.rows(self.graph, self.network.weights) if self.cycle else None
        schedule = self.network.schedule
        self.fresh_degree = schedule.degree if isinstance(schedule, FreshRegular) else 0
        self.fresh_weight = self.network.weights.of_regular(self.fresh_degree) if self.fresh_degree else 0.0
        self.uniform = self.weights.uniform if self.network.fixed else None
        self.implicit = self.uniform is not None or bool(self.fresh_degree and not self.network.faults.delayed)

    @cached_property
    def rows(self) -> Rows:
        """The base W without its diagonal. Where everyone may hear everyone, no link is listed."""
        if self.implicit:
            return Rows.of(*np.zeros((3, 0)))
        matrix = self.weights.matrix.tocoo()
        links = matrix.row != matrix.col
        return Rows.of(matrix.row[links], matrix.col[links], matrix.data[links])

    @cached_property
    def bounds(self) -> np.ndarray:
        return offsets(np.bincount(self.rows.agents, minlength=self.size))

    @cached_property
    def room(self) -> np.ndarray:
        """The most links that each agent has in one round."""
        if self.phases is None:
            return np.full(self.size, self.fresh_degree) if self.fresh_degree else np.diff(self.bounds)
        names, degrees = np.unique(self.phases.agents, return_counts=True)
        room = np.zeros(self.size, np.int64)
        np.maximum.at(room, names % self.size, degrees)
        return room

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return np.zeros(self.size) if self.implicit else self.weights.matrix.diagonal()

    def stochastic(self, axis: int) -> bool:
        """Whether, before any failure, the columns (axis 0) or the rows (axis 1) of every W_t sum to one."""
        return self.network.schedule.replans or self.weights.stochastic(axis)

    def all_keep_a_share(self) -> bool:
        """Whether the diagonal of every W_t is above 0."""
        if self.phases is not None:
            given = np.bincount(np.unique(self.phases.agents, return_inverse=True)[1], self.phases.given).max(initial=0)
        else:
            given = self.fresh_degree * self.fresh_weight or 1 - self.weights.matrix.diagonal().min()
        return bool(given < 1 - 1e-12)

    def share(self, members: np.ndarray, group_of: np.ndarray, conserve: bool) -> Share:
        """What the group of the sorted `members` needs. `group_of` gives every agent's group."""
        links = ranges(self.bounds, members)
        neighbours, group = self.rows.neighbours[links], group_of[members[0]]
        if self.implicit:
            outside = np.flatnonzero(group_of != group)
        else:
            outside = np.unique(neighbours[group_of[neighbours] != group])
        ids = np.concatenate([members, outside[np.argsort(group_of[outside], kind="stable")]])
        slot_of = np.full(self.size, -1)
        slot_of[ids] = np.arange(len(ids))
        share: dict[str, Any] = {
            "every": self.network.every,
            "conserve": conserve,
            "uniform": self.uniform,
            "fresh_weight": self.fresh_weight,
            "ids": ids,
            "groups": group_of[ids],
            "bounds": offsets(np.diff(self.bounds)[members]),
            "room": offsets(self.room[members]),
            "slots": slot_of[neighbours],
            "taken": self.rows.taken[links],
            "given": self.rows.given[links],
            "own": self._diagonal[members],
            "slow": self.slow[members],
        }
        if self.cycle and self.phases:
            phases, agents = np.divmod(self.phases.agents, self.size)
            mine = group_of[agents] == group
            starts = offsets(np.bincount(phases[mine], minlength=self.cycle.length))
            ends = slot_of[agents[mine]], slot_of[self.phases.neighbours[mine]]
            share["cycle"] = [self.cycle.length, starts, *ends, self.phases.taken[mine], self.phases.given[mine]]
        if self.spells is not None:
            spells = self.spells[slot_of[self.spells[:, 0]] >= 0]
            share["spells"] = np.column_stack([slot_of[spells[:, 0]], spells[:, 1:]])
        return share
