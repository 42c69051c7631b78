"""f_k(θ) = ½(θ − θ_k)ᵀA_k(θ − θ_k), with N(0, noise² I) added to the gradient."""

from functools import cache, cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from ...network.archives import read_archive, require_shape
from ...network.errors import InputError
from ...network.intrinsics import at, fma, scratch
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.machine import require_memory
from ...network.randomness import draw, fold, keys, moment, normal, normals
from ...network.settings import Count, InputFile, NonNegative
from ...network.stages import Kernel, Pointer, Stage
from ..data.dataset import required
from ..data.generated import population_of
from ..vectors import dot_of
from .problem import Objective, Problem

_LARGEST = 20_000


class Quadratic(Problem):
    """From `path`; or θ_k ~ N(0, spread² I), and A_k with random axes and eigenvalues from 1 to `condition`."""

    kind = "quadratic"
    path: InputFile | None = None
    noise: NonNegative = 0.0
    dimension: Annotated[Count, Field(le=_LARGEST)] | None = None
    spread: NonNegative | None = None
    condition: Annotated[float, Field(ge=1)] | None = None
    populations: Count | None = None

    def build(self, agents: int | None, seed: int) -> "QuadraticObjective":
        if self.path is None:
            return QuadraticObjective(self, *self._generate(required(agents), seed))
        for name in "dimension", "spread", "condition", "populations":
            if getattr(self, name) is not None:
                raise InputError("is for a generated problem; remove it, or remove `path`", f"problem.{name}")
        arrays = read_archive(self.path, ["hessians", "optima"])
        hessians, optima = (np.ascontiguousarray(arrays[name], float) for name in ("hessians", "optima"))
        require_shape(self.path, "optima", optima, agents=agents, coordinates=None)
        require_shape(
            self.path, "hessians", hessians, agents=len(optima), rows=optima.shape[1], columns=optima.shape[1]
        )
        if optima.shape[1] > _LARGEST:
            raise InputError(f"{self.path}: the dimension can be at most {_LARGEST:,}")
        skew = np.abs(hessians - hessians.mT).max(axis=(1, 2)) > 1e-10 * np.abs(hessians).max(axis=(1, 2))
        for agent in np.flatnonzero(skew):
            raise InputError(f"{self.path}: the Hessian of agent {agent} is not symmetric; use (A + Aᵀ) / 2")
        return QuadraticObjective(self, hessians, optima)

    def _generate(self, agents: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        size, owners = self.dimension or 2, population_of(agents, self.populations)
        require_memory(32.0 * agents * size**2, "the Hessians", "lower `agents` or `dimension`")
        axes = np.linalg.qr(normals(keys(seed, "axes", owners), size, size)).Q
        hessians = axes * np.geomspace(1, self.condition or 4, size) @ axes.mT
        spread = 1.0 if self.spread is None else self.spread
        return (hessians + hessians.mT) / 2, spread * normals(keys(seed, "optima", owners), size)

    def directions(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        arrays = {"theta": theta, "out": out, "keys": lanes.sample_keys("noise")}
        return [
            Stage(_gradients(lanes.dimension), **lanes.sizes, **share, **arrays, slots=out.shape[1], noise=self.noise)
        ]


@cache
def _gradients(size: int) -> Kernel:
    dot = dot_of(size)

    def directions(
        round: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        hessians: Pointer, optima: Pointer, noise: float, keys: Pointer, theta: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        when, gap, shocks = moment(round), scratch(size), scratch(size)
        for row in range(first, last):
            for cell in range(row * replicates, (row + 1) * replicates):
                for chain in range(chains):
                    if noise and (chain == 0 or draw_stride):
                        bits = draw(keys[chain * draw_stride + cell], when)
                        for index in range(size):
                            shocks[index] = normal(fold(bits, index))
                    for index in range(size):
                        gap[index] = theta[(chain * cells + cell) * size + index] - optima[row * size + index]
                    result = at(out, (chain * slots * replicates + cell) * size)
                    for index in range(size):
                        slope = dot(at(hessians, (row * size + index) * size), gap)
                        result[index] = fma(noise, shocks[index], slope) if noise else slope

    return directions


class QuadraticObjective(Objective):
    def __init__(self, problem: Problem, hessians: np.ndarray, optima: np.ndarray, floor: float = 0.0) -> None:
        """`floor` is a constant added to the loss."""
        self.problem, self.hessians, self.optima = problem, hessians, optima
        self.agents, self.dimension = optima.shape
        self.scan_cost = float(self.dimension**2)
        self._mean = hessians.mean(axis=0)
        # The global loss is expanded around the optima's mean, so that a far origin costs no digits.
        self._centre = optima.mean(axis=0)
        pulls = self.field(np.broadcast_to(self._centre, optima.shape))
        self._slope, self._level = pulls.mean(axis=0), floor + (pulls * (self._centre - optima)).sum(axis=1).mean() / 2

    def field(self, theta: np.ndarray) -> np.ndarray:
        return np.einsum("kij,kj->ki", self.hessians, theta - self.optima)

    @cached_property
    def solution(self) -> np.ndarray | str:
        values = np.linalg.eigvalsh(self._mean)
        if values[0] <= 1e-14 * abs(values[-1]):
            return "the mean Hessian is not positive definite, so there is no one optimum"
        return self._centre - np.linalg.solve(self._mean, self._slope)

    def sample_smoothness(self) -> float:
        return float(np.abs(np.linalg.eigvalsh(self.hessians)).max())

    def measure(self, points: np.ndarray) -> dict[str, np.ndarray]:
        gaps = points - self._centre
        bends = np.einsum("ij,pj->pi", self._mean, gaps)
        loss = self._level + (gaps * (self._slope + bends / 2)).sum(axis=1)
        return {"loss": loss, "gradient_norm": np.sqrt(((bends + self._slope) ** 2).sum(axis=1))}

    def share(self, members: np.ndarray) -> Share:
        return {"hessians": self.hessians[members], "optima": self.optima[members]}
