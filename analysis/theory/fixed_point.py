"""Θ_det − Θ*, exactly and to first order, and the exact long-run mean of TD(0).

With push-sum's masses w, the equation is (I − W)(wΘ) + γW∇F(Θ) = 0; without the second W for `dsa`. Working with the
offset from Θ* keeps every digit of a small bias.
"""

import numpy as np

from .budget import CALL, PRODUCT, Budget, Withheld
from .krylov import Operator, solve
from .model import Model
from .td_derivatives import TdDerivatives

_DENSE = 200  # unknowns up to which Newton's system is solved directly
_BLOCKS = 64  # the dimension up to which the agents' Hessians are formed
_EFFORT = 5  # Θ_det feeds a metric, so it may cost this many times what another prediction may


class Equation:
    def __init__(self, model: Model, step: float) -> None:
        self.model, self.step, self.local, self.mixing = model, step, model.local, model.mixing
        self.budget = Budget(_EFFORT * model.budget.allowance, model.budget.thorough)
        self.size, self.blocks = model.agents * model.dimension, model.dimension <= _BLOCKS
        self._mixed = model.recursion.mixes_direction
        slope = 3.0 * self.size * model.dimension if self.blocks else self.local.field_cost
        self._product_cost = 20 * CALL + slope + 3 * self.mixing.cost * model.dimension + 40 * self.size
        self._spent = 0.0

    def imbalance(self, offsets: np.ndarray, directions: np.ndarray) -> np.ndarray:
        held, pushed = self.mixing.mass * offsets, self.step * directions
        return held - self.mixing @ (held - pushed) if self._mixed else held - self.mixing @ held + pushed

    def rough_inverse(self, curvature: float) -> Operator:
        """As if all agents had the same Hessian, and away from consensus a multiple of the identity."""
        mass, resolvent = self.mixing.mass, self.mixing.rough_resolvent(self.step * curvature)
        inverse = np.linalg.inv(self.model.mean_jacobian).T if self.blocks else None

        def apply(values: np.ndarray) -> np.ndarray:
            mean = values.mean(axis=0)
            common = mean / curvature if inverse is None else mean @ inverse
            return common / self.step + resolvent(values - mass * mean) / mass

        return apply

    def inverse(self, jacobians: np.ndarray) -> Operator:
        """Of the linearised equation, as a dense matrix."""
        agents, dimension = jacobians.shape[:2]
        weights = self.mixing.dense()
        pushed = np.einsum("kl,lij->kilj", weights if self._mixed else np.eye(agents), self.step * jacobians)
        held = np.kron((np.eye(agents) - weights) * self.mixing.mass.T, np.eye(dimension))
        matrix = held + pushed.reshape(held.shape)
        return lambda values: np.linalg.solve(matrix, values.ravel()).reshape(values.shape)

    def _slope(self, theta: np.ndarray, field: np.ndarray) -> Operator:
        """A change in Θ to the change in the directions."""
        if self.blocks:
            jacobians = self.local.jacobians(theta)
            return lambda change: np.einsum("kij,kj->ki", jacobians, change)
        reach = (1.0 if self.local.linear else 1e-7) * max(float(np.abs(theta).max()), 1e-2)

        def difference(change: np.ndarray) -> np.ndarray:
            scale = reach / (np.abs(change).max() or 1)
            return (self.local.field(theta + scale * change) - field) / scale

        return difference

    def _spend(self, cost: float) -> None:
        self._spent += cost
        self.budget.require(self._spent, "solving for Θ_det")

    def offsets(self) -> np.ndarray:
        """Damped Newton from Θ*."""
        model, self._spent = self.model, 0.0
        newton = self.local.field_cost + self.blocks * self.local.block_cost
        dense = self.blocks and self.size <= _DENSE
        products = 0 if dense else 40 if self.blocks else 300
        self.budget.require(
            (3 if self.local.linear else 5) * newton + products * self._product_cost, "solving for Θ_det"
        )
        offsets, field = np.zeros(model.consensus.shape), model.pulls
        if self.mixing.averages and self._mixed:
            return offsets
        residual, rough, previous = self.imbalance(offsets, field), None, np.inf
        for _ in range(60):
            self._spend(newton)
            theta = model.consensus + offsets
            if not residual.any():
                return offsets
            if dense:
                change, solved = self.inverse(self.local.jacobians(theta))(residual), True
            else:
                slope = self._slope(theta, field)
                rough = rough or self.rough_inverse(float(np.linalg.norm(slope(residual)) / np.linalg.norm(residual)))
                change, solved = self._iterate(slope, residual, rough)
                affordable = self.size <= 3000 and 10 * PRODUCT * self.size**3 < self.budget.allowance
                dense = not solved and self.blocks and affordable  # too ill-conditioned for the iteration
            length, scale = np.abs(change).max(), max(np.abs(theta).max(), np.abs(change).max())
            if solved and (length <= 1e-13 * scale or previous / 2 < length <= 1e-9 * scale):
                return offsets - change
            previous, before = length, np.linalg.norm(residual)
            for damping in 0.5 ** np.arange(20):
                field = self.local.field(theta - damping * change)
                residual = self.imbalance(offsets - damping * change, field)
                if np.linalg.norm(residual) < before or length <= 1e-6 * scale:
                    break
            offsets = offsets - damping * change  # pyright: ignore[reportPossiblyUnboundVariable]
        raise Withheld("Newton's method found no fixed point; the step may be too large")

    def _iterate(self, slope: Operator, residual: np.ndarray, rough: Operator) -> tuple[np.ndarray, bool]:
        def linearised(change: np.ndarray) -> np.ndarray:
            self._spend(self._product_cost)
            return self.imbalance(change, slope(change))

        return solve(linearised, residual, rough, 1e-4, 500)

    def td_offsets(self, local: TdDerivatives) -> np.ndarray:
        """The long-run mean on one shared trajectory, less Θ*, from the linear system for E[Θ 1{state = s}]."""
        model, law, agents = self.model, local.objective.law[:, None], self.model.agents
        product = 50 * CALL + (25.0 * local.objective.transition.nnz + 40 * local.states) * self.size
        product += 2 * self.mixing.cost * model.dimension * local.states
        self.budget.require(50 * product, "the exact mean of TD(0)", local.objective.transition.nnz * self.size)
        if not self.mixing.doubly:
            raise Withheld("the exact mean of TD(0) needs a doubly stochastic W")
        if self.size <= _DENSE:
            rough = self.inverse(model.jacobians)
        else:
            rough = self.rough_inverse(float(np.trace(model.mean_jacobian)) / model.dimension)

        def unbalanced(weighted: np.ndarray) -> np.ndarray:
            carried, directions = local.flows(weighted, rewards=False)
            moved = self.imbalance(carried.reshape(agents, -1), directions.reshape(agents, -1))
            return weighted - carried + moved.reshape(weighted.shape)

        def guess(weighted: np.ndarray) -> np.ndarray:
            """The sum over states moves slowly, as the mean field does; the rest is forgotten with the state."""
            total = weighted.sum(axis=1)
            return weighted + law * (rough(total) - total)[:, None]

        # At Θ* all but the directions cancel. Computing that zero would leave rounding, which 1/γ magnifies.
        pulls = local.flows(law * model.consensus[:, None], rewards=True)[1].reshape(agents, -1)
        target = -self.imbalance(np.zeros_like(pulls), pulls).reshape(agents, local.states, -1)
        solution, solved = solve(unbalanced, target, guess, 1e-11, min(self.budget.allowance / product, 3000))
        if not solved:
            raise Withheld("the iteration for the exact mean did not converge in the effort allowed at this size")
        return solution.sum(axis=1)


def first_order_offsets(model: Model) -> np.ndarray:
    """−(I − ℋ)𝒢∇F(Θ*) of [V] Prop. 3.6, which the step multiplies."""
    mixing = model.mixing
    model.budget.require(PRODUCT * model.dimension**3, "inverting Ā")
    spread = mixing.spread(mixing @ model.pulls if model.recursion.mixes_direction else model.pulls) / mixing.mass
    return np.linalg.solve(model.mean_jacobian, np.einsum("kij,kj->i", model.jacobians, spread) / model.agents) - spread
