"""The long run of each chain at a given step, and of the series that the chains combine to."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...agents.extrapolation import COEFFICIENTS, Extrapolation
from ...agents.starts import Gaussian, Given
from .budget import Withheld, finite, optional, remembered
from .fixed_point import Equation, first_order_offsets
from .linearised import Linearised, covariances
from .model import Model
from .recursions import PLAIN
from .td_derivatives import TdDerivatives


def mean_norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values, axis=1).mean())


def mean_square(values: np.ndarray) -> float:
    return float((values**2).sum(axis=1).mean())


class Chain:
    """Points are offsets from Θ*."""

    def __init__(self, model: Model, step: float) -> None:
        self.model, self.step = model, step

    @property
    def effective_step(self) -> float:
        return self.step / (1 - self.model.recursion.momentum)

    @remembered
    def _equation(self) -> Equation:
        return Equation(self.model, self.effective_step)

    @remembered
    def _root(self) -> np.ndarray:
        if self.model.recursion.exact:
            return np.broadcast_to(0.0, self.model.consensus.shape)
        return finite(self._equation.offsets())

    @remembered
    def linearised(self) -> Linearised:
        return Linearised(self.model, self.step, self.model.consensus + self._root)

    @remembered
    def safe_step(self) -> float:
        """Below this the noiseless recursion converges from anywhere."""
        model = self.model
        bound = model.recursion.safe_step(lambda: model.mixing.lowest_or_floor)
        if bound is None or not model.gradient or not model.mixing.doubly or model.convexity < 0:
            raise Withheld("no simple bound on the step is known for this algorithm, problem and graph")
        if not (model.mixing.symmetric and model.topology.network.fixed) and model.recursion != PLAIN:
            raise Withheld("on an asymmetric or changing W a bound on the step is known only for plain `dsgd`")
        return bound / model.smoothness

    @remembered
    def stable(self) -> bool | None:
        """Whether the fixed point attracts. None where only necessary conditions could be checked."""
        model, recursion = self.model, self.model.recursion
        bound = optional(lambda: self.safe_step)
        if bound is not None and self.step < bound:
            return True
        if (rate := optional(lambda: self.linearised.rate)) is not None:
            return rate > 0 and (model.topology.network.fixed or None)  # with random edges this is only the mean
        if bound is not None:
            raise Withheld(f"the step is above {bound:.3g}, up to which the run is sure to converge")
        curvatures = optional(lambda: model.curvatures)
        if curvatures is not None and not recursion.momentum and np.abs(1 - self.step * curvatures).max() >= 1:
            return False
        return None

    def require_stable(self) -> None:
        if self.stable is False:
            raise Withheld(f"the fixed point is unstable at the step {self.step:g}; lower the step")

    @remembered
    def fixed_point(self) -> np.ndarray:
        self.require_stable()
        return self._root

    @remembered
    def first_order_bias(self) -> np.ndarray:
        model = self.model
        self.require_stable()
        if model.recursion.exact:
            return self._root
        bias, exact = self.effective_step * first_order_offsets(model), optional(lambda: self._root)
        limit = optional(lambda: self.effective_step * model.mixing.amplification * model.smoothness)
        if limit is not None and limit <= 1:
            return bias
        if exact is None:
            raise Withheld("the expansion needs γ ≤ 1/(ΛL), which fails or could not be checked")
        if mean_norm(bias - exact) > mean_norm(exact) + 1e-12 * np.abs(model.optimum).max():
            raise Withheld("the expansion needs γ ≤ 1/(ΛL), and here it misses by more than the bias itself")
        return bias

    def require_stationary(self) -> None:
        """The noise leaves a stationary law near the fixed point."""
        model = self.model
        self.require_stable()
        if model.local.sampling == "unknown":
            raise Withheld("the noise of this problem is not known")
        if not model.local.additive and self.step >= model.sampled_step:
            raise Withheld(f"the step is above {model.sampled_step:.3g}, the bound for one round's samples ([V] A5)")

    @property
    def memory(self) -> float:
        """How far θ relaxes while the samples' chain forgets its state."""
        model = self.model
        return self.effective_step * float(np.abs(model.curvatures).max()) * model.mixing_time / model.local.batch

    def covariance(self, other: "Chain") -> np.ndarray:
        """To first order, with another chain on the same samples: γĀΣ + γ′ΣĀᵀ = γγ′C/m ([V] Prop. 4.2)."""
        from scipy.linalg import solve_sylvester

        model, steps = self.model, (self.effective_step, other.effective_step)
        self.require_stationary()
        model.require_fixed()
        if model.local.sampling == "markov" and self.memory > 1:
            raise Withheld("the samples' chain mixes more slowly than θ moves, so the first order says nothing")
        model.budget.require(1000 * model.dimension**2 + 5 * model.dimension**3, "the covariance")
        drift = finite(model.mean_jacobian)
        return steps[1] * solve_sylvester(drift, drift.T * (steps[1] / steps[0]), finite(model.mean_noise))

    @remembered
    def own_covariance(self) -> np.ndarray:
        return self.covariance(self)

    @remembered
    def noise_bias(self) -> np.ndarray:
        """[V] Props. 4.4 and 4.5."""
        model = self.model
        self.require_stationary()
        model.require_independent()
        if model.local.linear or model.local.sampling == "exact":
            return np.zeros(model.dimension)
        spread = np.broadcast_to(self.own_covariance, model.jacobians.shape)
        return -np.linalg.solve(model.mean_jacobian, model.local.bends(model.consensus, spread).mean(axis=0)) / 2 + 0.0

    @remembered
    def td_mean(self) -> np.ndarray:
        model, local = self.model, self.model.local
        self.require_stationary()
        if not isinstance(local, TdDerivatives) or model.objective.problem.trajectory != "shared":
            raise Withheld("Markov samples add a bias of order γ, known only for TD(0) on a shared trajectory")
        if model.recursion.fields > 1:
            raise Withheld("the exact mean of TD(0) is known only for algorithms that keep no state beside θ")
        return self._equation.td_offsets(local)

    @remembered
    def rate(self) -> float:
        """The distance to the fixed point falls as exp(−rate × rounds)."""
        model = self.model
        self.require_stable()
        model.require_steady()
        if rate := optional(lambda: self.linearised.rate):
            return rate
        curvature = optional(lambda: model.least_curvature) or model.convexity
        rate = min(self.effective_step * curvature, 1 - model.recursion.momentum)
        if rate <= 0:
            raise Withheld("no rate is known, since μ is not above 0")
        return min(rate, (1 - model.mixing.rho) / 2) if model.recursion.exact else rate


class Forecast:
    def __init__(self, model: Model, step: float, extrapolation: Extrapolation, known: Sequence[Chain] = ()) -> None:
        """`known` holds the first chains, where another forecast has them already."""
        self.model, self.shared = model, not extrapolation.independent
        self.chains = [*known, *(Chain(model, step / 2**level) for level in range(len(known), extrapolation.levels))]
        mixes = [{level: 1.0} for level in range(extrapolation.levels)]
        mixes.append(dict(enumerate(COEFFICIENTS[extrapolation.levels])))
        self.series = {name: Series(self, mix) for name, mix in zip(extrapolation.series, mixes, strict=False)}

    @remembered
    def graph_covariances(self) -> dict[tuple[int, int], np.ndarray]:
        for chain in self.chains:
            chain.require_stationary()
        self.model.require_fixed()
        self.model.require_independent()
        return covariances([chain.linearised for chain in self.chains], self.shared)

    @remembered
    def graph_noise_biases(self) -> list[np.ndarray]:
        model, biases = self.model, []
        for level, chain in enumerate(self.chains):
            if model.local.linear or model.local.sampling == "exact":
                biases.append(np.broadcast_to(chain.noise_bias, model.consensus.shape))
            else:
                spread = np.broadcast_to(self.graph_covariances[level, level], model.jacobians.shape)
                biases.append(chain.linearised.response(model.local.bends(chain.linearised.point, spread) / 2))
        return biases


class Series:
    """A chain, or a combination of chains. Points are offsets from Θ*."""

    def __init__(self, forecast: Forecast, mix: dict[int, float]) -> None:
        self.forecast, self.model, self.mix, self.chains = forecast, forecast.model, mix, forecast.chains

    def _combined(self, value: Callable[[int], np.ndarray]) -> np.ndarray:
        return np.asarray(sum(weight * value(level) for level, weight in self.mix.items()))

    def _second_moment(self, between: Callable[[int, int], np.ndarray]) -> np.ndarray:
        pairs = [(i, j) for i in self.mix for j in self.mix if i == j or (i < j and self.forecast.shared)]
        half = np.asarray(sum(self.mix[i] * self.mix[j] * between(i, j) / (1 + (i == j)) for i, j in pairs))
        return half + half.T

    @remembered
    def fixed_point(self) -> np.ndarray:
        return self._combined(lambda level: self.chains[level].fixed_point)

    @remembered
    def mean(self) -> np.ndarray:
        if self.model.local.sampling == "markov":
            return self._combined(lambda level: self.chains[level].td_mean)
        biases = optional(lambda: self.forecast.graph_noise_biases)
        return self.fixed_point + self._combined(
            lambda level: biases[level] if biases else self.chains[level].noise_bias
        )

    def _noiseless(self) -> bool:
        for level in self.mix:
            self.chains[level].require_stationary()
        self.model.require_fixed()
        return self.model.local.sampling == "exact"

    def _zero(self) -> np.ndarray:
        return np.broadcast_to(0.0, (self.model.dimension,) * 2)

    @remembered
    def covariance(self) -> np.ndarray:
        if self._noiseless():
            return self._zero()
        chains = self.chains
        return self._second_moment(lambda i, j: chains[i].own_covariance if i == j else chains[i].covariance(chains[j]))

    @remembered
    def graph_covariance(self) -> np.ndarray:
        if self._noiseless():
            return self._zero()
        return self._second_moment(lambda i, j: self.forecast.graph_covariances[i, j].mean(axis=0))

    @property
    def variance(self) -> float:
        """The best prediction."""
        covariance = optional(lambda: self.graph_covariance)
        return float(np.trace(self.covariance if covariance is None else covariance))

    @property
    def squared_bias(self) -> float:
        """The best prediction."""
        mean = optional(lambda: self.mean)
        return mean_square(self.fixed_point if mean is None else mean)

    def _distance(self, level: int) -> float:
        """From the start to a chain's fixed point: the root mean square over agents."""
        start, model = self.model.algorithm.start, self.model
        offsets = optional(lambda: self.chains[level].fixed_point)
        limit = model.optimum[None] if offsets is None else model.optimum + offsets
        if isinstance(start, Given):
            return math.sqrt(mean_square(start.values - limit))
        return math.sqrt(mean_square(limit) + (start.scale**2 if isinstance(start, Gaussian) else 0) * model.dimension)

    def rounds_until(self, remainder: float | None = None) -> int:
        """When what is left of the start falls to `remainder`; by default to a tenth of the stationary error."""
        rates = {level: self.chains[level].rate for level in self.mix}
        distances = {level: abs(weight) * self._distance(level) for level, weight in self.mix.items()}
        if remainder is None:
            error = math.sqrt((optional(lambda: self.squared_bias) or 0) + (optional(lambda: self.variance) or 0))
            reach = max(error, *distances.values())
            known = optional(lambda: self.variance) is not None
            # With no error to hide in, ten digits count as settled; with an unknown one, three.
            remainder = min(max(error / 10, (1e-10 if known else 1e-3) * reach), reach / 100)
            distances = {level: max(distance, error) for level, distance in distances.items()}  # noise builds up too
        times = [
            np.log(np.divide(distances[level], remainder)) / rates[level]
            + self.model.lag / self.chains[level].effective_step
            for level in self.mix
            if distances[level]
        ]
        if (rounds := max(finite([1, *times]))) > 1e15:
            raise Withheld("that would take more than 10¹⁵ rounds")
        return math.ceil(rounds)
