"""Streaming least squares on a continuous state space: each agent's features follow an AR(1) process."""

import math
from functools import cache
from typing import Annotated

import numpy as np
from pydantic import Field

from ...network.intrinsics import at, fma
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.machine import require_memory
from ...network.randomness import draw, fold, keys, moment, normal, normals
from ...network.settings import Count, NonNegative
from ...network.stages import Kernel, Pointer, Stage
from ..data.dataset import required
from ..data.generated import population_of
from ..vectors import dot_of
from .problem import Problem
from .quadratic import QuadraticObjective


class Autoregressive(Problem):
    """x′ = correlation × x + √(1 − correlation²) ξ, so x is N(0, I); y = ⟨θ_k, x⟩ + noise × ε; ½(⟨θ, x⟩ − y)²."""

    kind = "autoregressive"
    dimension: Count = 2
    correlation: Annotated[float, Field(gt=-1, lt=1)] = 0.9
    spread: NonNegative = 1.0
    noise: NonNegative = 1.0
    populations: Count | None = None

    def build(self, agents: int | None, seed: int) -> "AutoregressiveObjective":
        agents, size = required(agents), self.dimension
        require_memory(32.0 * (agents + size) * size, "the problem", "lower `agents` or `dimension`")
        gaps = self.spread * normals(keys(seed, "models", population_of(agents, self.populations)), size)
        hessians = np.broadcast_to(np.eye(size), (agents, size, size))
        return AutoregressiveObjective(self, hessians, normals(keys(seed, "model"), size) + gaps, self.noise**2 / 2)

    def directions(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        features = lanes.keep("features", np.zeros((lanes.draws, *lanes.shape[1:])), 1)
        stage = Stage(
            _gradients(lanes.dimension), **lanes.sizes, **share, theta=theta, out=out, slots=out.shape[1],
            keys=lanes.sample_keys("sample"), features=features, correlation=self.correlation, noise=self.noise,
        )  # fmt: skip
        return [stage]


@cache
def _gradients(size: int) -> Kernel:
    dot = dot_of(size)

    def directions(
        round: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        optima: Pointer, correlation: float, noise: float, keys: Pointer, features: Pointer, theta: Pointer,
        out: Pointer,
    ) -> None:  # fmt: skip
        when, memory = moment(round), correlation if round else 0.0
        renewal = math.sqrt(1 - memory * memory)
        for row in range(first, last):
            for cell in range(row * replicates, (row + 1) * replicates):
                target = 0.0
                for chain in range(chains):
                    x = at(features, (chain * draw_stride + cell) * size)
                    if chain == 0 or draw_stride:
                        bits = draw(keys[chain * draw_stride + cell], when)
                        for index in range(size):
                            x[index] = fma(memory, x[index], renewal * normal(fold(bits, index)))
                        target = fma(noise, normal(fold(bits, size)), dot(x, at(optima, row * size)))
                    residual = dot(x, at(theta, (chain * cells + cell) * size)) - target
                    for index in range(size):
                        out[(chain * slots * replicates + cell) * size + index] = residual * x[index]

    return directions


class AutoregressiveObjective(QuadraticObjective):
    def sample_smoothness(self) -> float:
        """Gaussian features have no bound, but E[‖x‖² xxᵀ] = (d + 2) I plays its part."""
        return self.dimension + 2.0

    def share(self, members: np.ndarray) -> Share:
        return {"optima": self.optima[members]}
