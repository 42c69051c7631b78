"""What a run should do, from its problem and its weights. docs/theory.md describes every key."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...agents.algorithms import Algorithm
from ...agents.extrapolation import Extrapolation
from ...agents.problems import Objective
from ...network.topology import Topology
from .accuracy import suggestion
from .assumptions import assumptions, contraction
from .budget import Budget, Withheld, finite, optional
from .forecast import Forecast, Series, mean_norm
from .mixing import drawn_afresh
from .model import Model

Entries = dict[str, Callable[[], Any]]
_LISTED, _LISTED_BY_CHECK = 1024, 200_000  # the most numbers in one array of the table


class Theory(NamedTuple):
    table: dict[str, Any]  # plain values: the content of theory.json
    fixed_points: np.ndarray | None  # Θ_det, of the shape (series, agent, coordinate)


def predict(
    objective: Objective,
    topology: Topology,
    algorithm: Algorithm,
    rounds: int,
    thorough: bool = False,
    accuracy: float | None = None,
    replicates: int = 1,
) -> Theory:
    """Unless `thorough`, each prediction may cost only a small share of the run."""
    extrapolation = algorithm.richardson_romberg
    each_round = float(objective.samples.sum() + objective.agents) * min(objective.dimension, 100)
    model = Model(objective, topology, algorithm, Budget.of(each_round * rounds * replicates, thorough))
    forecast = Forecast(model, float(algorithm.step.at(0)), extrapolation)
    limit = _LISTED_BY_CHECK if thorough else _LISTED
    with np.errstate(all="ignore"):  # what overflows is withheld below
        table = _sizes(model, rounds) | _filled(_constants(model) | _predictions(forecast), limit)
        if objective.optimum is not None:  # every measured error needs it, at any size
            table["optimum"] = objective.optimum.tolist()
            table["reasons"].pop("optimum", None)
        table["assumptions"] = assumptions(model, forecast.chains[0])
        table["broken_assumptions"] = model.broken
        table["series"] = {name: _filled(_of_series(series), limit) for name, series in forecast.series.items()}
        if accuracy is not None:
            extrapolated = extrapolation if extrapolation.levels > 1 else Extrapolation()
            suggestions: Entries = {
                "plain": lambda: suggestion(model, accuracy, Extrapolation(levels=1)),
                "extrapolated": lambda: suggestion(model, accuracy, extrapolated),
            }
            table["accuracy"] = {"target": accuracy, **_filled(suggestions, limit)}
        limits = optional(lambda: np.array([series.fixed_point for series in forecast.series.values()]) + model.optimum)
    return Theory(table, limits)


def _filled(entries: Entries, limit: int) -> dict[str, Any]:
    """Plain values, and under `reasons` why each null is one."""
    values: dict[str, Any] = {}
    reasons = {}
    for key, compute in entries.items():
        try:
            values[key] = _plain(compute(), limit)
        except Withheld as reason:
            values[key], reasons[key] = None, str(reason)
    return values | {"reasons": reasons}


def _plain(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return value
    if np.size(value) > limit:
        mend = "; `gossiplab check --json` lists them" if np.size(value) <= _LISTED_BY_CHECK else ""
        raise Withheld(f"its {np.size(value):,} numbers are too many to list{mend}")
    return np.asarray(finite(value)).tolist()


def _sizes(model: Model, rounds: int) -> dict[str, Any]:
    topology = model.topology
    matrix = "W" if topology.network.fixed else "W_t" if topology.cycle else "the base W"
    return {
        "agents": model.agents,
        "edges": topology.graph.edge_count,
        "dimension": model.dimension,
        "rounds": rounds,
        "step": float(model.algorithm.step.at(0)),
        "matrix": "E[W_t]" if drawn_afresh(topology) else matrix,
    }


def _rows(objective: Objective) -> int:
    counts = getattr(objective, "counts", None)
    if counts is None and (counts := objective.holdings().get("rows")) is None:
        raise Withheld("this problem has no rows of data")
    return int(counts.sum())


def _constants(model: Model) -> Entries:
    return {
        "rows": lambda: _rows(model.objective),
        "optimum": lambda: model.optimum,
        "mu": lambda: model.convexity,
        "L": lambda: model.smoothness,
        "L_sample": lambda: model.sample_smoothness,
        "mu_at_optimum": lambda: model.least_curvature,
        "L_at_optimum": lambda: np.abs(model.curvatures).max(),
        "heterogeneity": lambda: np.linalg.norm(model.pulls),
        "noise": lambda: model.noise,
        "mixing_time": lambda: model.mixing_time,
        "lambda_2": lambda: 1 - model.weights.gap,
        "spectral_gap": lambda: model.weights.gap,
        "lambda_min": lambda: model.weights.lowest,
        "rho": lambda: model.weights.rho,
        "Lambda": lambda: model.weights.amplification,
        "window": lambda: model.window[0],
        "window_contraction": lambda: model.window[1],
    }


def _predictions(forecast: Forecast) -> Entries:
    model, chain, (first, *others) = forecast.model, forecast.chains[0], forecast.series.values()
    # The limit that extrapolation would reach is of interest before one turns it on.
    extrapolated = (
        others[-1] if others else Forecast(model, chain.step, Extrapolation(), [chain]).series["extrapolated"]
    )
    entries: Entries = {
        "fixed_point": lambda: first.fixed_point + model.optimum,
        "first_order_bias": lambda: chain.first_order_bias,
        "first_order_consensus_bias": lambda: chain.first_order_bias.mean(axis=0),
        "first_order_disagreement_bias": lambda: chain.first_order_bias - chain.first_order_bias.mean(axis=0),
        "first_order_bias_norm": lambda: mean_norm(chain.first_order_bias),
        "first_order_disagreement_norm": lambda: mean_norm(
            chain.first_order_bias - chain.first_order_bias.mean(axis=0)
        ),
        "extrapolated_limit": lambda: extrapolated.fixed_point + model.optimum,
        "extrapolated_limit_bias": lambda: mean_norm(extrapolated.fixed_point),
        "covariance": lambda: first.covariance,
        "graph_covariance": lambda: first.graph_covariance,
        "linearised_variance": lambda: np.trace(first.graph_covariance),
        "noise_bias": lambda: chain.noise_bias,
        "graph_noise_bias": lambda: forecast.graph_noise_biases[0],
        "stationary_mean": lambda: first.mean + model.optimum,
        "contraction": lambda: contraction(model, chain.step),
        "settling_rounds": lambda: max(series.rounds_until() for series in forecast.series.values()),
    }
    if others:
        entries["stationary_mean/step/2"] = lambda: others[0].mean + model.optimum
    return entries


def _of_series(series: Series) -> Entries:
    return {
        "fixed_point": lambda: series.fixed_point + series.model.optimum,
        "mean": lambda: series.mean + series.model.optimum,
        "bias": lambda: mean_norm(series.mean),
        "fixed_point_bias": lambda: mean_norm(series.fixed_point),
        "noise_bias": lambda: mean_norm(series.mean - series.fixed_point),
        "covariance": lambda: series.covariance,
        "variance": lambda: np.trace(series.covariance),
        "graph_covariance": lambda: series.graph_covariance,
        "graph_variance": lambda: np.trace(series.graph_covariance),
        "settling_rounds": series.rounds_until,
    }
