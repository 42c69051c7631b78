"""The built-in algorithms as linear recursions z⁺ = Tz + NG, where z is Θ followed by any further state."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...agents.algorithms import Algorithm, choco, dsa, dsgd, exact_diffusion, extra, gradient_tracking, push_sum
from .budget import Withheld

Matrices = tuple[np.ndarray, np.ndarray]


class Recursion(NamedTuple):
    family: str
    exact: bool  # its fixed point is θ*, on any graph
    momentum: float = 0.0

    @property
    def fields(self) -> int:
        return 2 if self.exact or self.momentum else 1

    @property
    def mixes_direction(self) -> bool:
        return self.family != "dsa"

    def safe_step(self, lowest: Callable[[], float]) -> float | None:
        """γL below this is enough for convergence on convex objectives, where a simple bound exists."""
        if self.family == "dsa":
            return 1 + lowest()
        if self.family == "extra":
            return (5 + 3 * lowest()) / 4
        return None if self.family == "tracking" else 2 * (1 - self.momentum)

    def matrices(self, weights: np.ndarray, mass: np.ndarray, step: float) -> Matrices:
        """T and N. A correction always sums to zero over the agents; `centre` keeps its other modes out of T."""
        one = np.eye(len(weights))
        centre, none = one - 1 / len(weights), np.zeros_like(one)
        keep, push = weights * mass.T / mass, -step * weights / mass  # W and −γW, unless push-sum rescales them
        if self.family == "dsa":
            return weights, -step * one
        if self.family == "tracking":
            return np.block([[keep, push], [none, weights @ centre]]), np.vstack([push, weights - one])
        if self.family == "exact_diffusion":
            half = (one + weights) / 2
            return np.block([[half, half], [half - one, half @ centre]]), -step * np.vstack([half, half - one])
        if self.family == "extra":
            return np.block([[weights, one], [(weights - one) / 2, centre]]), np.vstack([-step * one, none])
        if self.momentum:
            return np.block([[keep, self.momentum * push], [none, self.momentum * one]]), np.vstack([push, one])
        return keep, push


PLAIN = Recursion("dsgd", False)
_KNOWN = {
    dsgd.Dsgd: PLAIN,
    push_sum.PushSum: PLAIN,
    choco.Choco: PLAIN,  # without compression, on the weights (1 − η) I + ηW
    dsa.Dsa: Recursion("dsa", False),
    gradient_tracking.GradientTracking: Recursion("tracking", True),
    push_sum.PushDiging: Recursion("tracking", True),
    exact_diffusion.ExactDiffusion: Recursion("exact_diffusion", True),
    extra.Extra: Recursion("extra", True),
}


def recursion_of(algorithm: Algorithm) -> Recursion:
    """By exact type: a user's subclass may do anything."""
    if type(algorithm) not in _KNOWN:
        raise Withheld("there is no theory for your own algorithm")
    if isinstance(algorithm, choco.Choco) and type(algorithm.compressor) is not choco.Uncompressed:
        raise Withheld(
            "compression makes the recursion nonlinear, and whether it converges depends on `consensus_step`"
        )
    return _KNOWN[type(algorithm)]._replace(momentum=getattr(algorithm, "momentum", 0.0))
