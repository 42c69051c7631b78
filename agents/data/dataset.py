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
        elif ours != theirs and set(ours) == set(theirs):
            what = "the graph's `names`" if self.names else "`paths`"
            raise InputError(
                f"the data and the graph list their agents in different orders; "
                f"put {what} in the order {listing(self.names or theirs, 20)}",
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
        raise InputError("is missing, and no file decides it; add a line such as agents = 12 at the top", "agents")
    return agents
