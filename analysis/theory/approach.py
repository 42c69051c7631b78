"""The way in from a distant start, where a loss that flattens pulls more weakly than its curvature at θ* says."""

from typing import TYPE_CHECKING

import numpy as np

from ...agents.starts import Gaussian, Given
from .budget import Withheld, finite, optional

if TYPE_CHECKING:
    from .model import Model

_MOVE = 0.1  # of the distance to θ*, in one step of the integration
_MOST_STEPS = 500
_RARE = 3.0  # standard deviations beyond a typical draw; the slow draws rule a root mean square


def lag(model: "Model") -> float:
    """How far the mean's flow falls behind the slowest linear rate, in steps times rounds."""
    start, optimum = model.algorithm.start, model.optimum
    if model.local.linear or not isinstance(start, Given | Gaussian):
        return 0.0
    if not (optional(lambda: model.least_curvature) or 0) > 0:  # then the rate is μ, which holds everywhere
        return 0.0
    if isinstance(start, Given):
        typical = rare = np.broadcast_to(start.values, model.consensus.shape).mean(axis=0, keepdims=True)
    else:  # both ways along the flattest and the steepest axis, and between them
        flat, steep = np.linalg.eigh(model.mean_jacobian)[1].T[[0, -1]]
        ways = np.array([flat, steep, (flat + steep) / 2**0.5, (flat - steep) / 2**0.5][: min(model.dimension**2, 4)])
        ways = np.concatenate([ways, -ways]) * start.scale / (1 if start.shared else model.agents**0.5)
        typical, rare = ways * model.dimension**0.5, ways * (model.dimension**0.5 + _RARE)
    offsets = typical - optimum
    if all(_pull(model, offset) @ offset >= offset @ model.mean_jacobian @ offset / 2 for offset in offsets):
        return 0.0
    model.budget.require(30 * len(rare) * model.local.block_cost, "following the way in from a distant start")
    return max(_behind(model, offset) for offset in rare - optimum)


def _pull(model: "Model", offset: np.ndarray) -> np.ndarray:
    return model.local.field(np.broadcast_to(model.optimum + offset, model.consensus.shape)).mean(axis=0)


def _behind(model: "Model", offset: np.ndarray) -> float:
    drift, rate = model.mean_jacobian, model.least_curvature
    first, time, behind = np.linalg.norm(offset), 0.0, 0.0
    for _ in range(_MOST_STEPS):
        distance, pull = np.linalg.norm(offset), _pull(model, offset)
        behind = max(behind, time - np.log(first / distance) / rate)
        if np.linalg.norm(pull - drift @ offset) < 0.1 * rate * distance:
            return float(finite(behind))
        # Implicit Euler, since the flow is stiff: the longest step that moves the point by no more than its share.
        jacobian = model.local.jacobians(np.broadcast_to(model.optimum + offset, model.consensus.shape)).mean(axis=0)
        length = 2 * _MOVE * max(time, 1 / rate)
        while np.linalg.norm(move := np.linalg.solve(np.eye(len(pull)) / length + jacobian, pull)) > _MOVE * distance:
            length /= 1.5
        offset, time = offset - move, time + length
    raise Withheld("the start is too far from θ* to say how long the way in takes")
