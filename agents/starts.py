"""Θ_0, which all chains share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..network.errors import InputError
from ..network.lanes import Lanes
from ..network.links import Share
from ..network.randomness import keys, normals
from ..network.settings import Choice, NonNegative, Numbers


class Start(Choice):
    @classmethod
    def expand(cls, value: Any) -> Any:
        given = isinstance(value, int | float | list | np.ndarray) and not isinstance(value, bool)
        return {"kind": "given", "values": value} if given else super().expand(value)

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        return {}

    def draw(self, lanes: Lanes, share: Share) -> np.ndarray:
        """An array that broadcasts to (agent, replicate, coordinate)."""
        raise NotImplementedError


class Given(Start):
    """A number, one vector for all, or one vector for each agent."""

    kind = "given"
    values: Numbers

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        if self.values.shape not in [(), (dimension,), (agents, dimension)]:
            raise InputError(
                f"has the shape {self.values.shape}; give a number, a vector of {dimension}, "
                f"or {agents} such vectors, one for each agent",
                "algorithm.start",
            )
        return {"start": (self.values[members, None] if self.values.ndim == 2 else self.values).astype(float)}

    def draw(self, lanes: Lanes, share: Share) -> np.ndarray:
        return share["start"]

    def table(self, defaults: bool = True, without: Collection[str] = ()) -> Any:
        return self.values.tolist()


class Gaussian(Start):
    """Drawn for each replicate, and for each agent unless `shared`."""

    kind = "gaussian"
    scale: NonNegative = 1.0
    shared: bool = False

    def draw(self, lanes: Lanes, share: Share) -> np.ndarray:
        agents = [0] if self.shared else lanes.members
        return self.scale * normals(keys(lanes.seed, "start", agents, lanes.replicates), lanes.dimension)
