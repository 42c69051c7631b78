"""Exact diffusion (D², NIDS): Ψ_t = Θ_t − γG_t, Ψ_{−1} = Θ_0, Θ_{t+1} = ½(I + W)(Ψ_t + Θ_t − Ψ_{t−1})."""

from typing import Any

import numpy as np

from .algorithm import Algorithm, Values


class ExactDiffusion(Algorithm):
    kind = "exact_diffusion"
    state = ("theta", "adapted")
    needs = "symmetric"
    assumes_fixed_weights = True

    def initial(self, theta: np.ndarray) -> Values:
        return theta, theta

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        theta, previous = state
        adapted = theta - step * direction
        corrected = adapted + (theta - previous)
        return (corrected, adapted), (corrected,)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        corrected, adapted = state
        return 0.5 * (corrected + mixed[0]), adapted
