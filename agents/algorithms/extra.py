"""EXTRA: Θ_{t+1} = (I + W)Θ_t − ½(I + W)Θ_{t−1} − (γ_{t+1}G_t − γ_t G_{t−1}), in its summed form."""

from typing import Any

from .algorithm import Algorithm, Values


class Extra(Algorithm):
    kind = "extra"
    state = ("theta", "correction")  # the sum of ½(W − I)Θ_s over earlier rounds
    needs = "symmetric"
    assumes_fixed_weights = True

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        return state, (state[0],)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        theta, correction = state
        return mixed[0] - step * direction + correction, correction + 0.5 * (mixed[0] - theta)
