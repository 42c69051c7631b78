"""What a run should do, from its problem and its weights."""

from typing import Any, NamedTuple

import numpy as np

from ...agents.algorithms import Algorithm
from ...agents.problems import Objective
from ...network.topology import Topology


class Theory(NamedTuple):
    table: dict[str, Any]  # plain values: the content of theory.json
    fixed_points: np.ndarray | None  # Θ_det, of the shape (series, agent, coordinate)


def predict(
    objective: Objective,
    topology: Topology,
    algorithm: Algorithm,
    rounds: int,
    thorough: bool = False,
    accuracy: float | None = None,
) -> Theory:
    optimum = objective.optimum
    table = {
        "agents": objective.agents,
        "edges": topology.graph.edge_count,
        "dimension": objective.dimension,
        "optimum": None if optimum is None else optimum.tolist(),
        "broken_assumptions": algorithm.broken_assumptions(topology),
        "reasons": {"optimum": objective.solution} if optimum is None else {},
    }
    return Theory(table, None)
