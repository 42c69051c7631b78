"""Gradient tracking: Y_0 = G_0, Θ_{t+1} = W(Θ_t − γY_t), Y_{t+1} = WY_t + G_{t+1} − G_t."""

from typing import Any

from .algorithm import Algorithm, Values


class GradientTracking(Algorithm):
    kind = "gradient_tracking"
    mixes_into = 0
    state = ("theta", "correction")  # Y_t − G_t, which is known before G_t is
    channels = {"theta": "d", "tracker": "d"}  # noqa: RUF012

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        theta, correction = state
        tracker = correction + direction
        return state, (theta - step * tracker, tracker)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        theta, tracker = mixed
        return theta, tracker - direction
