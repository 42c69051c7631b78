"""Rows of data, sorted by the agent that holds them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...network.errors import InputError
from ...network.settings import Choice

# What a problem wants of the targets: −1 and +1, real numbers, or class numbers from 0 up.
Task = Literal["binary", "real", "classes"]


@dataclass
class Dataset:
    features: Any  # float64: a C-ordered array, or a csr_array
    targets: np.ndarray  # float64, encoded for the task
    bounds: np.ndarray  # agent k holds the rows bounds[k] to bounds[k + 1] − 1
    labels: list[str] | None = None  # what each class is called; for "binary", −1 and then +1
    held_out: tuple[Any, np.ndarray] | None = None  # the features and targets that no agent holds


class Data(Choice):
    def load(self, agents: int | None, seed: int, task: Task) -> Dataset:
        raise NotImplementedError


def required(agents: int | None) -> int:
    if agents is None:
        raise InputError("is missing, and no file decides it; add a line such as agents = 12 at the top", "agents")
    return agents
