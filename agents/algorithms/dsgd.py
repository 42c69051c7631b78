"""Decentralized SGD, adapt then combine: Θ⁺ = W(Θ − γG)."""

from typing import Any

import numpy as np

from ...network.settings import Fraction
from .algorithm import Algorithm, Values


class Dsgd(Algorithm):
    kind = "dsgd"
    mixes_into = 0
    momentum: Fraction = 0.0

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        (theta,) = state
        return state, (theta - step * direction,)

    def blend(self, steps: np.ndarray) -> list[tuple[float, float]] | None:
        if self.momentum or not self.step.constant:
            return None
        return [(self.send((1.0,), 0.0, step)[1][0], self.send((0.0,), 1.0, step)[1][0]) for step in steps]

    def specialised(self) -> Algorithm:
        return HeavyBall.model_construct(**dict(self)) if self.momentum else self


class HeavyBall(Dsgd):
    """M ← βM + G, and M stands for G. Momentum stays with its agent."""

    state = ("theta", "velocity")

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        theta, velocity = state
        velocity = self.momentum * velocity + direction
        return (theta, velocity), (theta - step * velocity,)
