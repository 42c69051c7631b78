"""Generated data. Each agent's rows are keyed by the agent, so they do not change with the number of agents."""

import numpy as np

from ...network.errors import InputError
from ...network.lanes import offsets, ranges
from ...network.machine import require_memory
from ...network.randomness import keys, normals
from ...network.settings import Count, NonNegative, Positive
from .dataset import Data, Dataset, Task, required


def population_of(agents: int, populations: int | None) -> np.ndarray:
    """Consecutive blocks of agents hold copies of the same data."""
    if populations and populations > agents:
        raise InputError(f"{agents} agents cannot hold {populations} populations; lower `populations`")
    return np.arange(agents) * (populations or agents) // agents


class Gaussian(Data):
    """x = scale × (agent's mean + N(0, I)), where the means are N(0, spread² I).

    Targets come from a linear model that all agents share up to N(0, spread² I / d): with added noise for a
    regression, and as the largest of `classes` noisy scores for a classifier. Without `classes`, y = −1.
    """

    kind = "gaussian"
    dimension: Count = 2
    rows: Count | list[Count] = 200
    spread: NonNegative = 1.0
    scale: Positive = 1.0
    populations: Count | None = None
    classes: Count | None = None
    noise: NonNegative = 1.0

    def load(self, agents: int | None, seed: int, task: Task) -> Dataset:
        agents = required(agents or (len(self.rows) if isinstance(self.rows, list) else None))
        if isinstance(self.rows, list) and len(self.rows) != agents:
            raise InputError(f"`rows` has {len(self.rows)} entries for {agents} agents; give one each, or one number")
        most, classes = int(np.max(self.rows)), self._classes(task)
        require_memory(
            8.0 * agents * most * (self.dimension + 2 * classes + 2),
            "the data",
            "lower `agents`, `rows` or `dimension`",
        )
        owners = population_of(agents, self.populations)

        def draw(purpose: str, *shape: int) -> np.ndarray:
            return normals(keys(seed, purpose, owners), *shape)

        features = draw("rows", most, self.dimension)
        features += self.spread * draw("means", 1, self.dimension)
        features *= self.scale
        targets = np.full((agents, most), -1.0)
        if classes:
            shape = self.dimension, classes
            models = (normals(keys(seed, "model"), *shape) + self.spread * draw("models", *shape)) / self.dimension**0.5
            scores = np.einsum("krd,kdc->krc", features, models) + self.noise * draw("noise", most, classes)
            targets = scores[..., 0] if task == "real" else scores.argmax(axis=2).astype(float)
            targets = 2 * targets - 1 if task == "binary" else targets
        counts = np.broadcast_to(self.rows, agents)
        kept = slice(None)
        if isinstance(self.rows, list):
            starts = np.arange(agents) * most
            kept = ranges(np.column_stack([starts, starts + counts]).ravel(), 2 * np.arange(agents))
        labels = ["-1", "+1"] if task == "binary" else None if task == "real" else list(map(str, range(classes)))
        return Dataset(features.reshape(-1, self.dimension)[kept], targets.ravel()[kept], offsets(counts), labels)

    def _classes(self, task: Task) -> int:
        if task == "classes":
            if self.classes == 1:
                raise InputError("`classes` must be at least 2")
            return self.classes or 3
        if self.classes not in ([None, 2] if task == "binary" else [None]):
            raise InputError(f"this problem cannot fit {self.classes} classes; use `softmax`, or leave `classes` out")
        return 1 if task == "real" else self.classes or 0
