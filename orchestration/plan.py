"""A scenario with its data and its graph built, and checked against each other and against this machine."""

from typing import Any

import numpy as np

from ..agents.tile import Recipe
from ..analysis.theory import Theory, predict
from ..network.blame import blaming
from ..network.links import Share
from ..network.machine import require_memory
from .placement import Layout
from .scenario import Scenario

_LISTED_EDGES = 20_000  # a complete graph with more is saved without its list of edges


class Plan:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.algorithm = scenario, scenario.algorithm
        with blaming("network"):
            agents = scenario.agents or scenario.network.size()
        with blaming("problem"):
            self.objective = scenario.problem.build(agents, scenario.seed)
        self.agents, self.dimension = self.objective.agents, self.objective.dimension
        self.series = self.algorithm.richardson_romberg.series
        lanes = self.algorithm.richardson_romberg.levels * scenario.replicates
        self.row_bytes = (
            8 * lanes * self.algorithm.message_width(self.dimension)
        )  # one agent's message, with all its lanes
        self._require_memory(0)
        with blaming("network"):
            self.topology = scenario.network.build(self.agents, scenario.seed)
            if dataset := getattr(self.objective, "dataset", None):
                dataset.line_up(self.topology.graph)
        with blaming("algorithm"):
            self.algorithm.require_suitable(self.topology, self.dimension)
            self.algorithm.share(np.arange(1), self.agents, self.dimension)
        self._require_memory(0 if scenario.network.fixed else max(self.topology.room.sum(), self.topology.bounds[-1]))
        self.layout(scenario.placement.workers).require_sockets(self.row_bytes)

    def _require_memory(self, links: int) -> None:
        scenario, form = self.scenario, self.algorithm.specialised()
        chains, series, record = form.richardson_romberg.levels, len(self.series), scenario.record
        vectors = chains * (2 * len(form.state) + 2 * len(form.channels) + 1) + 7 * series
        vectors += 3 * series * min(record.points, scenario.rounds + 1) * (record.iterates is True)
        stream = getattr(scenario.problem, "stream", None)
        samples = getattr(stream, "batch", 1) * float(self.agents)
        if stream and stream.kind == "shuffled":
            samples += self.objective.holdings()["rows"].sum()
        delay = scenario.network.faults.delay.span[1]
        shelves = 2 * (delay + 2) * (chains * form.message_width(self.dimension) + 1) if delay else 0
        doubles = (
            vectors * self.agents * self.dimension + chains * (samples + 2 * self.agents) + links * (3.0 + shelves)
        )
        doubles += 40 * series * min(record.points, scenario.rounds + 1)
        mend = "lower `replicates`, `agents`, the dimension or `record.points`"
        require_memory(8.0 * scenario.replicates * doubles, "this run", mend)

    def layout(self, workers: Any) -> Layout:
        return Layout(self.topology, 1 if workers == "auto" else workers, self.scenario.placement.group_size)

    def predict(self, thorough: bool = False, accuracy: float | None = None) -> Theory:
        rounds, replicates = self.scenario.rounds, self.scenario.replicates
        return predict(self.objective, self.topology, self.algorithm, rounds, thorough, accuracy, replicates)

    def recipe(self, tail_start: int) -> Recipe:
        scenario = self.scenario
        return Recipe(
            seed=scenario.seed,
            replicates=scenario.replicates,
            dimension=self.dimension,
            tail_start=tail_start if tail_start < scenario.rounds else None,
            network=scenario.network,
            problem=scenario.problem,
            algorithm=scenario.algorithm,
        )

    def share(self, members: np.ndarray, group_of: np.ndarray, tau: np.ndarray | None) -> Share:
        return {
            "network": self.topology.share(members, group_of, self.algorithm.needs == "column"),
            "problem": self.objective.share(members),
            "algorithm": self.algorithm.share(members, self.agents, self.dimension),
            "samples": int(self.objective.samples[members].mean()),
        } | ({} if tau is None else {"tau": tau})

    def setup(self) -> dict[str, Any]:
        """The content of setup.npz."""
        graph, weights = self.topology.graph, self.topology.weights
        arrays: dict[str, Any] = {"agents": self.agents, "directed": graph.directed, **self.objective.holdings()}
        if graph.names:
            arrays["names"] = np.array(graph.names)
        if weights.uniform is not None:
            arrays["uniform_weight"] = weights.uniform
        if weights.uniform is None or graph.edge_count <= _LISTED_EDGES:
            matrix = weights.matrix.tocoo()
            arrays |= {"edges": graph.edges, "weights": matrix.data, "weight_entries": np.column_stack(matrix.coords)}
        return arrays

    def safer_step(self) -> float:
        """A first step below the bound 1 / L on one sample's step, with the margins that W and momentum take."""
        step = self.algorithm.step.at(0) / 4
        if smoothness := self.objective.sample_smoothness():
            margin = 1 - getattr(self.algorithm, "momentum", 0.0)
            if self.algorithm.kind != "dsgd" and self.topology.weights.uniform is None:
                margin *= np.clip(self.topology.weights.matrix.diagonal().min(), 0.05, 0.5)
            step = min(step, margin / smoothness)
        return float(f"{step:.1g}")
