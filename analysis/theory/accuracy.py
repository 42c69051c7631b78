"""A step and a number of rounds that reach a given error, found by searching the predictions themselves."""

import math
from typing import Any

from ...agents.extrapolation import Extrapolation
from .budget import Budget, Withheld, finite, optional
from .forecast import Forecast, Series
from .model import Model

_STATIONARY = 0.9  # the share of the accuracy that bias and noise may take; the start's remainder has the rest
_TRIALS = 25
_QUICK = 1e8


def suggestion(model: Model, accuracy: float, extrapolation: Extrapolation) -> dict[str, Any]:
    """For a root mean square distance to θ*, over agents and replicates, of `accuracy`."""
    step = finite(model.sampled_step / 4)
    model.require_fixed()
    if not step > 0:
        raise Withheld("no step is known to be safe on this W; set `lazy` above 0")
    # Most of the way is found without the costly predictions.
    quick = Model(model.objective, model.topology, model.algorithm, Budget(_QUICK, True))
    near = optional(lambda: _search(quick, accuracy, extrapolation, step))
    return _search(model, accuracy, extrapolation, near["step"] if near else step)


def _search(model: Model, accuracy: float, extrapolation: Extrapolation, step: float) -> dict[str, Any]:
    goal = _STATIONARY * accuracy
    for _ in range(_TRIALS):
        step = _rounded(step, math.floor)
        *_, series = Forecast(model, step, extrapolation).series.values()
        first = series.chains[0]
        slow = model.local.sampling == "markov" and (optional(lambda: first.memory) or 0) > 0.2  # noqa: B023
        if first.stable is False or slow:
            step /= 3
            continue
        bias, noise = math.sqrt(series.squared_bias), math.sqrt(_variance(series))
        if math.hypot(bias, noise) <= goal:
            rounds = int(_rounded(series.rounds_until(accuracy - goal), math.ceil))
            return {"step": step, "rounds": rounds, "bias": bias, "noise": noise}
        # The bias falls as the step to the power of the levels, and the noise as its root. Where the graph's share
        # of the noise is large it falls faster, so a long way is gone in parts.
        shrink = 0.95
        while shrink > 0.03 and math.hypot(bias * shrink**extrapolation.levels, noise * math.sqrt(shrink)) > goal:
            shrink *= 0.95
        if (step := step * shrink) * model.batch_smoothness < 1e-13:
            break
    raise Withheld(f"no step that float64 resolves is predicted to reach {accuracy:g}")


def _variance(series: Series) -> float:
    """Without the covariance with the graph, a bound: first order alone is far too low on a sparse graph."""
    model = series.model
    if optional(lambda: series.graph_covariance) is not None:
        return series.variance
    # Each round's noise, which gossip averages away at the rate ρ ([V] Lemma 4.3); at worst, no averaging at all.
    kick = model.noise * sum(abs(weight) * series.chains[level].effective_step for level, weight in series.mix.items())
    memory = 1 + 2 * model.mixing_time if model.local.sampling == "markov" else 1
    rho = optional(lambda: model.mixing.rho)
    disagreement = math.inf if rho is None or rho >= 1 else memory * kick**2 / (1 - rho**2)
    return series.variance + min(disagreement, (model.agents - 1) * series.variance)


def _rounded(value: float, way: Any) -> float:
    """To two digits."""
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{way(round(value / 10.0**exponent, 9))}e{exponent}")
