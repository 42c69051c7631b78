"""Data from the user's files."""

import numpy as np

from ...network.archives import read_archive
from ...network.lanes import offsets
from ...network.settings import InputFile
from .dataset import Data, Dataset, Task


class File(Data):
    kind = "file"
    path: InputFile

    def load(self, agents: int | None, seed: int, task: Task) -> Dataset:
        arrays = read_archive(self.path, ["features"], ["targets", "agent"])
        order = np.argsort(arrays["agent"], kind="stable")
        targets = arrays.get("targets", -np.ones(len(order))).astype(float)
        return Dataset(arrays["features"][order], targets[order], offsets(np.bincount(arrays["agent"])))
