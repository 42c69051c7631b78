"""The way in from a distant start, where a loss that flattens pulls more weakly than its curvature at θ* says."""

from typing import TYPE_CHECKING

import numpy as np

from ...agents.starts import Gaussian, Given
from .budget import Withheld, finite

if TYPE_CHECKING:
    from .model import Model

_MOVE = 0.1  # of the distance to θ*, in one step of the integration
_MOST_STEPS = 500


def lag(model: "Model") -> float:
    """How far the mean's flow falls behind the slowest linear rate, in steps times rounds."""
    start, optimum = model.algorithm.start, model.optimum
    if model.local.linear or not isinstance(start, Given | Gaussian):
        return 0.0
    if isinstance(start, Given):
        offset = np.broadcast_to(start.values, model.consensus.shape).mean(axis=0) - optimum
    else:  # as far off as a typical draw
        offset = np.copysign(start.scale / (1 if start.shared else model.agents**0.5), -optimum) - optimum

    def at(offset: np.ndarray) -> np.ndarray:
        return np.broadcast_to(optimum + offset, model.consensus.shape)

    try:
        pull, drift, rate = model.local.field(at(offset)).mean(axis=0), model.mean_jacobian, model.least_curvature
    except Withheld:  # then the rate is μ, which holds everywhere
        return 0.0
    if pull @ offset >= offset @ drift @ offset / 2 or not rate > 0:
        return 0.0
    model.budget.require(30 * model.local.block_cost, "following the way in from a distant start")
    first, time, behind = np.linalg.norm(offset), 0.0, 0.0
    for _ in range(_MOST_STEPS):
        distance = np.linalg.norm(offset)
        behind = max(behind, time - np.log(first / distance) / rate)
        if np.linalg.norm(pull - drift @ offset) < 0.1 * rate * distance:
            return float(finite(behind))
        # Implicit Euler, since the flow is stiff: the longest step that moves the point by no more than its share.
        jacobian, length = model.local.jacobians(at(offset)).mean(axis=0), 2 * _MOVE * max(time, 1 / rate)
        while np.linalg.norm(move := np.linalg.solve(np.eye(len(pull)) / length + jacobian, pull)) > _MOVE * distance:
            length /= 1.5
        offset, time = offset - move, time + length
        pull = model.local.field(at(offset)).mean(axis=0)
    raise Withheld("the start is too far from θ* to say how long the way in takes")
