"""Rows of data, sorted by the agent that holds them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...network.errors import InputError
from ...network.graphs import Graph
from ...network.names import listing
from ...network.settings import Choice

KEY = "problem.data"

# What a problem wants of the targets: −1 and +1, real numbers, or class numbers from 0 up.
Task = Literal["binary", "real", "classes"]


@dataclass
class Dataset:
    features: Any  # float64: a C-ordered array, or a csr_array
    targets: np.ndarray  # float64, encoded for the task
    bounds: np.ndarray  # agent k holds the rows bounds[k] to bounds[k + 1] − 1
    labels: list[str] | None = None  # what each class is called; for "binary", −1 and then +1
    held_out: tuple[Any, np.ndarray] | None = None  # the features and targets that no agent holds
    names: list[str] | None = None  # what each agent is called, where the data names them
    files: list[str] | None = None  # the stem of each agent's file, where each has one

    def line_up(self, graph: Graph) -> None:
        """Refuse a graph that calls the agents something else, and name the agents of one that has no names."""
        ours, theirs = self.names or self.files, graph.names
        if ours is None or theirs is None:
            graph.names = theirs or ours
        elif self.names and set(ours) != set(theirs):
            strangers, idle = sorted(set(ours) - set(theirs)), sorted(set(theirs) - set(ours))
            raise InputError(
                f"the data has rows for {listing(strangers)}, which the graph lacks, and none for its nodes "
                f"{listing(idle)}; call the agents the same in both",
                KEY,
            )
        elif ours != theirs and self.names:
            raise InputError(
                f"the data's agents are in natural order; put the graph's `names` in the order {listing(ours, 20)}", KEY
            )
        elif misplaced := {file for file, node in zip(ours, theirs, strict=True) if file != node} & set(theirs):
            raise InputError(
                f"the file named {min(misplaced)} would go to another node than {min(misplaced)}; "
                f"put `paths` in the order {listing(theirs, 20)}, and name each file for its node or for none",
                KEY,
            )


class Data(Choice):
    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and "features" in value:
            return {"kind": "arrays", **value}
        return super().expand(value)

    def load(self, agents: int | None, seed: int, task: Task) -> Dataset:
        raise NotImplementedError


def required(agents: int | None) -> int:
    if agents is None:
        raise InputError(
            "is missing, and no file decides it; put agents = 12, say, at the top, or give `network.graph` a file",
            "agents",
        )
    return agents
