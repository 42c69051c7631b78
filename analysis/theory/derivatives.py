"""Each agent's mean direction, its derivatives and its noise. Θ has a row for each agent."""

import math
from typing import Any

import numpy as np

from ...agents.problems import Objective
from ...agents.streams import Shuffled
from .budget import CALL, Budget, Withheld, remembered


class Derivatives:
    """Of any objective, by differences of its `field`. Subclasses know their problem, and override the private
    methods, which come before `rotation`."""

    linear: bool | None = None  # None where it is not known
    gradient: bool | None = None  # whether the mean direction is the gradient of a convex function
    # How samples follow each other: "exact" (no noise), "iid", "markov", "shuffled" or "unknown".
    sampling = "unknown"
    batch = 1

    def __init__(self, objective: Objective, budget: Budget) -> None:
        self.objective: Any = objective
        self.budget, self.agents, self.dimension = budget, objective.agents, objective.dimension
        self.rotation = math.radians(getattr(objective.problem, "rotation", 0.0)) * (self.dimension > 1)
        if isinstance(getattr(objective.problem, "stream", None), Shuffled):
            self.sampling = "shuffled"
        self.field_cost = 10 * CALL + 3 * objective.scan_cost + self.agents * (2 * CALL + self.dimension)
        self.block_cost = 2 * self.dimension * self.field_cost  # of a d × d matrix for every agent

    @property
    def additive(self) -> bool:
        """Whether the noise is the same at every θ, and so cannot make a stable step unstable."""
        return self.sampling == "exact"

    def _turn(self, values: np.ndarray, axis: int = 1) -> np.ndarray:
        if not self.rotation:
            return values
        turned, paired = np.array(values), self.dimension // 2 * 2
        view, cosine, sine = np.moveaxis(turned, axis, 0), math.cos(self.rotation), math.sin(self.rotation)
        x, y = view[0:paired:2], view[1:paired:2]
        x[...], y[...] = cosine * x - sine * y, sine * x + cosine * y
        return turned

    def _require_blocks(self, what: str) -> None:
        self.budget.require(self.block_cost, what, self.agents * self.dimension**2)

    def field(self, theta: np.ndarray) -> np.ndarray:
        self.budget.require(self.field_cost, "every agent's exact gradient")
        try:
            return self._turn(self.objective.field(theta))
        except NotImplementedError:
            raise Withheld("this problem does not give its agents' exact mean directions") from None

    def jacobians(self, theta: np.ndarray) -> np.ndarray:
        self._require_blocks("every agent's Hessian")
        return self._turn(self._jacobians(theta))

    def noises(self, theta: np.ndarray) -> np.ndarray:
        """The covariance of each agent's direction in one round."""
        self._require_blocks("every agent's noise covariance")
        return self._turn(self._turn(self._noises(theta)), 2)

    def mean_noise(self, theta: np.ndarray) -> np.ndarray:
        """The long-run covariance of the agents' mean direction: C / m for independent samples."""
        if self.sampling != "markov":
            return self.noises(theta).mean(axis=0) / self.agents
        self._require_blocks("the long-run noise covariance")
        return self._turn(self._turn(self._long_run_noise(theta)), 0)

    def bends(self, theta: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """∇³f_k[S_k], which is twice what fluctuations of the covariance S_k add to the mean direction."""
        return np.zeros(theta.shape) if self.linear else self._turn(self._bends(theta, covariances))

    def _jacobians(self, theta: np.ndarray) -> np.ndarray:
        self.field(theta)
        reach, field = 1e-5 * max(float(np.abs(theta).max()), 1e-2), self.objective.field
        columns = [field(theta + shift) - field(theta - shift) for shift in reach * np.eye(self.dimension)]
        return np.stack(columns, axis=2) / (2 * reach)

    def _noises(self, theta: np.ndarray) -> np.ndarray:
        raise Withheld("the noise of this problem is not known")

    def _long_run_noise(self, theta: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _bends(self, theta: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        raise Withheld("the third derivative of this problem is not known")

    def convexity(self) -> float:
        """μ: every f_k is at least this convex, everywhere."""
        raise Withheld("the curvature of this problem is not known")

    def smoothness(self) -> float:
        """L: no agent's mean direction changes faster, anywhere."""
        raise Withheld("the curvature of this problem is not known")

    def sample_smoothness(self) -> float:
        self.budget.require(self.field_cost, "L of one sample")
        if (value := self.objective.sample_smoothness()) is None:
            raise Withheld("the curvature of this problem's samples is not known")
        return value

    def mixing_time(self) -> float:
        """1 / (1 − |λ₂|) of the slowest agent's chain, in samples."""
        raise Withheld("the samples do not come from a known Markov chain")


class QuadraticDerivatives(Derivatives):
    linear = gradient = True

    def __init__(self, objective: Objective, budget: Budget) -> None:
        super().__init__(objective, budget)
        self.sampling = "iid" if objective.problem.noise else "exact"
        self.field_cost = self.block_cost = 2 * CALL + self.agents * (10 + 2.0 * self.dimension**2)

    @property
    def additive(self) -> bool:
        return self.objective.problem.kind == "quadratic"

    def _jacobians(self, theta: np.ndarray) -> np.ndarray:
        return self.objective.hessians

    def _noises(self, theta: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.objective.problem.noise**2 * np.eye(self.dimension), self.objective.hessians.shape)

    @remembered
    def _eigenvalues(self) -> np.ndarray:
        self.budget.require(self.agents * eigenvalue_cost(self.dimension), "the spectrum of every agent's Hessian")
        return np.linalg.eigvalsh(self.objective.hessians)

    def convexity(self) -> float:
        return rounded_to_zero(self._eigenvalues.min(), self.smoothness())

    def smoothness(self) -> float:
        return float(np.abs(self._eigenvalues).max())

    def sample_smoothness(self) -> float:
        return self.smoothness()


class AutoregressiveDerivatives(QuadraticDerivatives):
    """With δ = θ − θ_k the noise is (xxᵀ − I)δ − noise × εx. Its first part has the autocorrelation of x, squared."""

    def __init__(self, objective: Objective, budget: Budget) -> None:
        super().__init__(objective, budget)
        self.sampling = "markov" if objective.problem.correlation else "iid"

    def _noises(self, theta: np.ndarray, memory: float = 1.0) -> np.ndarray:
        gaps = theta - self.objective.optima
        diagonal = memory * (gaps**2).sum(axis=1) + self.objective.problem.noise**2
        return diagonal[:, None, None] * np.eye(self.dimension) + memory * gaps[:, :, None] * gaps[:, None]

    def _long_run_noise(self, theta: np.ndarray) -> np.ndarray:
        square = self.objective.problem.correlation**2
        return self._noises(theta, (1 + square) / (1 - square)).mean(axis=0) / self.agents

    def convexity(self) -> float:
        return 1.0

    def smoothness(self) -> float:
        return 1.0

    def sample_smoothness(self) -> float:
        return self.objective.sample_smoothness()

    def mixing_time(self) -> float:
        return 1 / (1 - abs(self.objective.problem.correlation))


def eigenvalue_cost(size: int) -> float:
    """Of a symmetric matrix."""
    return 300 + 50 * size**2 + 0.15 * size**3


def rounded_to_zero(eigenvalue: float, largest: float) -> float:
    """A singular matrix has a smallest eigenvalue of either sign."""
    return 0.0 if abs(eigenvalue) <= 1e-13 * largest else float(eigenvalue)
