"""Push-sum, for a column-stochastic W: X⁺ = W(X − γG), w⁺ = Ww, Θ = X / w. The mass w is one number for each agent."""

from typing import Any

import numpy as np

from .algorithm import Algorithm, Values


class PushSum(Algorithm):
    kind = "push_sum"
    mixes_into = 1
    state = ("theta", "numerator", "mass")
    channels = {"numerator": "d", "mass": 1}  # noqa: RUF012
    needs = "column"

    def initial(self, theta: np.ndarray) -> Values:
        return theta, theta, 1.0

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        _, numerator, mass = state
        return state, (numerator - step * direction, mass)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        numerator, mass = mixed
        return numerator * (1 / mass), numerator, mass  # one division for all coordinates


class PushDiging(Algorithm):
    """Push-sum with the tracker Y of gradient tracking in place of G."""

    kind = "push_diging"
    mixes_into = 1
    state = ("theta", "numerator", "mass", "correction")
    channels = {"numerator": "d", "mass": 1, "tracker": "d"}  # noqa: RUF012
    needs = "column"

    def initial(self, theta: np.ndarray) -> Values:
        return theta, theta, 1.0, 0.0

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        _, numerator, mass, correction = state
        tracker = correction + direction
        return state, (numerator - step * tracker, mass, tracker)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        numerator, mass, tracker = mixed
        return numerator * (1 / mass), numerator, mass, tracker - direction
