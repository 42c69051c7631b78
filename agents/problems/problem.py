"""A problem has two sides: the settings that give agents their directions, and the objective as a whole."""

import math
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from ...network.lanes import Lanes
from ...network.links import Share
from ...network.settings import Choice
from ...network.stages import Pointer, Stage


class Objective:
    """All the agents' objectives together. Only the orchestrator holds this, for metrics and theory."""

    problem: Any  # the settings that it was built from
    agents: int
    dimension: int
    scan_cost: float = 0.0  # what `measure` costs for one point, in coordinates updated

    @cached_property
    def solution(self) -> np.ndarray | str:
        """θ*, or the reason that there is none."""
        raise NotImplementedError

    @property
    def optimum(self) -> np.ndarray | None:
        return None if isinstance(self.solution, str) else self.solution

    @property
    def samples(self) -> np.ndarray:
        """How many sample gradients each agent evaluates in one step."""
        return np.ones(self.agents, np.int64)

    def sample_smoothness(self) -> float | None:
        """The Lipschitz constant of one sample's direction, which bounds a safe step."""
        return None

    def field(self, theta: np.ndarray) -> np.ndarray:
        """Each agent's expected direction at its own row of `theta`, before any `rotation`."""
        raise NotImplementedError

    def measure(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The global `loss`, `gradient_norm` and the like, at each row of `points`, whatever the other rows are."""
        return {}

    def agent_metrics(self, series: np.ndarray) -> dict[str, np.ndarray]:
        """Further means over agents, from Θ of the shape (series, replicate, agent, coordinate)."""
        return {}

    def holdings(self) -> dict[str, np.ndarray]:
        """Who holds what data, for the report."""
        return {}

    def share(self, members: np.ndarray) -> Share:
        """What these agents need, and nothing of the others."""
        raise NotImplementedError


class Problem(Choice):
    compiled: ClassVar[bool] = True

    # Degrees by which each pair of coordinates of the direction is turned. The mean field is then no gradient, has
    # the same zeros and norm, and meets [W] H3 with c₀ = cos(rotation).
    rotation: Annotated[float, Field(gt=-90, lt=90)] = 0.0

    def build(self, agents: int | None, seed: int) -> Objective:
        """`agents` is None where only the problem's own files can decide it."""
        raise NotImplementedError

    def starting(self, algorithm: Any, seed: int) -> Any:
        """The algorithm, with this problem's own Θ_0 where it has one and the scenario gives none."""
        return algorithm

    def directions(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        """Stages that fill the members' rows of `out` with this round's directions at `theta`."""
        raise NotImplementedError

    def blended(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray, weights: Any) -> list[Stage]:
        """Stages that write a × θ + b × direction, for each chain's (a, b), if that costs no more; or else none."""
        return []

    def stages(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        stages = self.directions(lanes, share, theta, out)
        if self.rotation:
            turn = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
            stages.append(Stage(_rotate, **lanes.sizes, out=out, slots=out.shape[1], turn=turn))
        return stages


def _rotate(
    _: int, first: int, last: int, replicates: int, chains: int, dimension: int, out: Pointer, slots: int,
    turn: tuple[float, float],
) -> None:  # fmt: skip
    cosine, sine = turn
    for chain in range(chains):
        for cell in range((chain * slots + first) * replicates, (chain * slots + last) * replicates):
            for pair in range(dimension // 2):
                index = cell * dimension + 2 * pair
                x, y = out[index], out[index + 1]
                out[index], out[index + 1] = cosine * x - sine * y, sine * x + cosine * y
