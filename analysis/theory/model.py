"""What theory knows of a scenario before it looks at the step: the problem at θ*, the network, the recursion."""

from typing import Any

import numpy as np

from ...agents.algorithms import Algorithm
from ...agents.problems import Objective, autoregressive, linear_model, losses, quadratic, td
from ...network.topology import Topology
from .approach import lag
from .budget import Budget, Withheld, optional, remembered
from .derivatives import AutoregressiveDerivatives, Derivatives, QuadraticDerivatives, eigenvalue_cost
from .mixing import Mixing, drawn_afresh, expected_mixing
from .recursions import Recursion, recursion_of
from .row_derivatives import RowDerivatives
from .td_derivatives import TdDerivatives
from .windows import window

# By exact type: a user's subclass may have other derivatives.
_DERIVATIVES: dict[tuple[type, type], Any] = {
    (quadratic.Quadratic, quadratic.QuadraticObjective): QuadraticDerivatives,
    (autoregressive.Autoregressive, autoregressive.AutoregressiveObjective): AutoregressiveDerivatives,
    (td.Td, td.TdObjective): TdDerivatives,
} | {
    (loss, linear_model.RowObjective): RowDerivatives
    for loss in (losses.LeastSquares, losses.Logistic, losses.Sigmoid, losses.Softmax)
}


class Model:
    def __init__(self, objective: Objective, topology: Topology, algorithm: Algorithm, budget: Budget) -> None:
        self.objective, self.topology, self.algorithm, self.budget = objective, topology, algorithm, budget
        self.agents, self.dimension = objective.agents, objective.dimension
        kind = _DERIVATIVES.get((type(objective.problem), type(objective)), Derivatives)
        self.local: Derivatives = kind(objective, budget)
        self.broken = algorithm.broken_assumptions(topology)
        self.gradient = bool(self.local.gradient and not self.local.rotation)

    @property
    def optimum(self) -> np.ndarray:
        if isinstance(solution := self.objective.solution, str):
            raise Withheld(solution)
        return solution

    @property
    def consensus(self) -> np.ndarray:
        """Θ*."""
        return np.broadcast_to(self.optimum, (self.agents, self.dimension))

    @remembered
    def convexity(self) -> float:
        return self.local.convexity()

    @remembered
    def smoothness(self) -> float:
        return self.local.smoothness()

    @remembered
    def sample_smoothness(self) -> float:
        return self.local.sample_smoothness()

    @property
    def batch_smoothness(self) -> float:
        """The L of [V] A5 for one round's direction, in expectation. Only independent samples average it down."""
        if self.local.sampling == "exact":
            return self.smoothness
        batch = self.local.batch if self.local.sampling == "iid" else 1
        smoothness = optional(lambda: self.smoothness) or self.sample_smoothness
        return self.sample_smoothness / batch + (1 - 1 / batch) * smoothness

    @remembered
    def sampled_step(self) -> float:
        """2/L of one round's samples, less the margins that the algorithm takes of it."""
        bound = self.recursion.safe_step(lambda: self.mixing.lowest_or_floor)
        return (2 if bound is None else bound) / self.batch_smoothness

    @remembered
    def mixing_time(self) -> float:
        return self.local.mixing_time()

    @remembered
    def pulls(self) -> np.ndarray:
        """∇F(Θ*)."""
        return self.local.field(self.consensus)

    @remembered
    def jacobians(self) -> np.ndarray:
        return self.local.jacobians(self.consensus)

    @remembered
    def mean_jacobian(self) -> np.ndarray:
        """Ā."""
        return self.jacobians.mean(axis=0)

    @remembered
    def curvatures(self) -> np.ndarray:
        """The eigenvalues of Ā."""
        self.budget.require(eigenvalue_cost(self.dimension) * (1 if self.gradient else 10), "the spectrum of Ā")
        return (np.linalg.eigvalsh if self.gradient else np.linalg.eigvals)(self.mean_jacobian)

    @property
    def least_curvature(self) -> float:
        return float(np.real(self.curvatures).min())

    @remembered
    def lag(self) -> float:
        return lag(self)

    @remembered
    def noise(self) -> float:
        """The root of the trace of C."""
        if self.local.sampling == "exact":
            return 0.0
        return float(np.sqrt(max(np.trace(self.local.noises(self.consensus).mean(axis=0)), 0)))

    @remembered
    def mean_noise(self) -> np.ndarray:
        return self.local.mean_noise(self.consensus)

    @remembered
    def weights(self) -> Mixing:
        return expected_mixing(self.topology, self.budget)

    @remembered
    def window(self) -> tuple[int, float]:
        return window(self.topology, lambda: self.weights, self.budget)

    @remembered
    def mixing(self) -> Mixing:
        """The matrix of the recursion."""
        self.require_steady()
        share = getattr(self.algorithm, "consensus_step", 1.0)
        return self.weights if share == 1 else self.weights.blended(share)

    @remembered
    def recursion(self) -> Recursion:
        """Withheld where the run has no fixed point that theory knows."""
        self.optimum  # noqa: B018 - withheld where there is none
        recursion = recursion_of(self.algorithm)
        if not self.algorithm.step.constant:
            raise Withheld("the step decays, so there is no stationary regime to predict")
        if self.broken:
            raise Withheld(self.broken[0])
        if self.topology.network.faults.slow.active:
            raise Withheld("slow agents skip steps, which the theory does not cover")
        if self.local.sampling == "shuffled":
            raise Withheld("shuffled epochs are neither independent samples nor a time-homogeneous chain")
        if not recursion.exact:  # Θ* is at rest under any W_t that keeps the mean, but Θ_det depends on W
            self.require_steady()
        return recursion

    def require_steady(self) -> None:
        """Every round has the same W, at least in expectation."""
        network = self.topology.network
        if network.every > 1:
            raise Withheld("with local steps the agents drift apart between exchanges, which the theory does not cover")
        if network.faults.change_links:
            raise Withheld("the theory does not cover lost or late messages, or offline agents")
        if not network.schedule.static and not drawn_afresh(self.topology):
            raise Withheld(f"the schedule `{network.schedule.kind}` does not draw each round's edges independently")
        if not network.schedule.static and not self.topology.weights.symmetric:
            raise Withheld("on a directed graph with changing edges the agents' masses never settle")

    def require_fixed(self) -> None:
        self.require_steady()
        if not self.topology.network.schedule.static:
            raise Withheld("random edges add noise of their own, which the theory does not cover")

    def require_independent(self) -> None:
        if self.local.sampling == "markov":
            raise Withheld("this holds for independent samples, and here they follow a Markov chain")
        if self.local.sampling == "shuffled":
            raise Withheld("this holds for independent samples, and shuffled epochs are not")
        if self.local.sampling == "unknown":
            raise Withheld("the noise of this problem is not known")
