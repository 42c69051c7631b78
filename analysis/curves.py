"""What a metric's curve says: its band, its rate, the cost of an accuracy, and its step-weighted average."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..network.errors import InputError
from .estimates import around, quantile, slope

if TYPE_CHECKING:
    from .results import Run

COSTS = ("gradients", "messages", "bytes")
AVERAGED = {"weighted_squared_gradient_norm": ("gradient_norm", 2), "weighted_consensus_error": ("consensus_error", 1)}
_QUADRATURE_POINTS = 10
_FIT_POINTS = 4


class Curve(NamedTuple):
    rounds: np.ndarray
    values: np.ndarray  # (series, replicate, recorded round)

    def band(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean over replicates, and the half-width of its 95% interval."""
        count = self.values.shape[1]
        with np.errstate(all="ignore"):
            width = quantile(count - 1) * self.values.std(axis=1, ddof=1) / math.sqrt(count) if count > 1 else None
            return self.values.mean(axis=1), width


def weighted_average(run: "Run", name: str) -> Curve | None:
    """Σ γ_{t+1} x_t / Σ γ_{t+1} over t ≤ T, which is the mean of x at the random time τ of a run of T rounds."""
    from ..agents.steps import Step

    metric, power = AVERAGED[name]
    curve = run.curve(metric)
    if curve is None or curve.rounds[0] > 0 or len(curve.rounds) < min(_QUADRATURE_POINTS, curve.rounds[-1] + 1):
        return None
    if run.every > 1 and len(curve.rounds) <= curve.rounds[-1]:  # the drift between exchanges is not smooth
        return None

    def sums(terms: np.ndarray) -> np.ndarray:
        """The trapezoid rule with half of each end added, which is exact where every round is recorded."""
        pieces = (terms[..., 1:] + terms[..., :-1]) * np.diff(curve.rounds) / 2
        return np.cumulative_sum(pieces, axis=-1, include_initial=True) + (terms[..., :1] + terms) / 2

    steps = Step.model_validate(run.scenario["algorithm"]["step"]).at(curve.rounds)
    with np.errstate(all="ignore"):
        return Curve(curve.rounds, sums(steps * curve.values**power) / sums(steps))


def average_rows(run: "Run") -> list[dict[str, Any]]:
    rows = []
    for name in AVERAGED:
        if curve := run.curve(name):
            means, widths = curve.band()
            for index, series in enumerate(run.series):
                for point, (round, mean) in enumerate(zip(curve.rounds.tolist(), means[index].tolist(), strict=True)):
                    low, high = (None, None) if widths is None else mean + widths[index, point] * np.array([-1, 1])
                    rows.append(
                        {"series": series, "metric": name, "round": round, "value": mean, "low": low, "high": high}
                    )
    return rows


def _in_phase(run: "Run", metric: str) -> Curve | None:
    """The curve at exchanges alone. Between them, agents that take local steps drift apart."""
    if (curve := run.curve(metric)) is None or run.every == 1:
        return curve
    kept = curve.rounds % run.every == 0
    return Curve(curve.rounds[kept], curve.values[..., kept]) if kept.sum() > 1 else curve


def rate_rows(run: "Run") -> list[dict[str, Any]]:
    """A constant step gives exp(−rate × round) until a floor; a decaying step, or an average, gives round^(−rate)."""
    if run.status == "diverged":
        return []
    # The distance to θ* mixes the transient with the bias, so the distance to Θ_det comes first.
    metrics = ["fixed_point_error" if run.curve("fixed_point_error") else "error", "gradient_norm"]
    curves = {
        metric: curve for metric in [*metrics, *(() if run.step else AVERAGED)] if (curve := _in_phase(run, metric))
    }
    return [
        {"series": series, "metric": metric, "law": "geometric" if run.step else "power"} | fitted
        for metric, curve in curves.items()
        for series, values in zip(run.series, curve.values, strict=True)
        if (fitted := _rate(curve.rounds, values, geometric=bool(run.step)))
    ]


def _rate(rounds: np.ndarray, values: np.ndarray, geometric: bool) -> dict[str, Any] | None:
    mean = values.mean(axis=0)
    floor = np.median(mean[-max(len(mean) // 10, 1) :]) if geometric else 0.0
    window = (_transient(rounds, mean, floor) if geometric else rounds >= max(rounds[-1] / 10, 1)) & (mean > floor)
    if window.sum() < _FIT_POINTS:
        return None
    rounds, values, mean = rounds[window], values[:, window], mean[window]
    axis = rounds if geometric else np.log(rounds)
    rate = -float(slope(axis, np.log(mean) + np.log1p(-((floor / mean) ** 2)) / 2))  # noise adds in squares
    # To first order, a replicate moves log(mean) by its own ratio to the mean.
    error = around(rate, slope(axis, values / mean)).spread
    return {"rate": rate, "rate_se": error, "first_round": int(rounds[0]), "last_round": int(rounds[-1])}


def _transient(rounds: np.ndarray, mean: np.ndarray, floor: float) -> np.ndarray:
    """The later part of the descent, where the slowest mode rules, while it is still well above its floor."""
    above = np.logical_and.accumulate(mean > 5 * floor)
    return above & (rounds >= rounds[above].max(initial=0) / 3)


def decades(runs: "list[Run]", metric: str) -> list[float]:
    """Up to four powers of ten, evenly spread between where the curves start and the best that any ends at."""
    curves = [curve for run in runs if run.status != "diverged" and (curve := run.curve(metric))]
    ends = np.concatenate([curve.values[..., [0, -1]].mean(axis=1) for curve in curves] or [np.zeros((1, 2))])
    start, end = ends[:, 0].max(), ends[:, 1].min()
    if not 0 <= end < start < math.inf:
        return []
    highest, lowest = math.ceil(math.log10(start)) - 1, math.ceil(math.log10(max(end, 1e-12 * start)))
    if highest < lowest:
        return [float(f"{math.sqrt(start * end):.2g}")]
    return [10.0**power for power in dict.fromkeys(np.linspace(highest, lowest, 4).round().tolist())]


def cost_rows(run: "Run", accuracies: Sequence[float], metric: str) -> list[dict[str, Any]]:
    """The first recorded round from which the replicates' mean stays at or under each accuracy, and its cost."""
    if not all(0 < accuracy < math.inf for accuracy in accuracies):
        raise InputError(f"an accuracy should be a number above 0, not {', '.join(map(str, accuracies))}")
    if (curve := _in_phase(run, metric)) is None:
        return []
    spent = {name: cost for name in COSTS if (cost := run.spent(name, curve.rounds)) is not None}
    rows = []
    for index, mean in enumerate(curve.values.mean(axis=1)):
        worst_to_come = np.maximum.accumulate(mean[::-1])[::-1]
        if (np.diff(last := mean[-max(len(mean) // 10, 1) :]) > 0).any():  # a noisy curve may end in a lucky dip
            worst_to_come = np.maximum(worst_to_come, last.mean())
        for accuracy in accuracies:
            reached = np.flatnonzero(worst_to_come <= accuracy)[: run.status != "diverged"]
            row = {"series": run.series[index], "metric": metric, "accuracy": float(accuracy)}
            row |= dict.fromkeys(("round", *COSTS))
            for point in reached:
                row |= {"round": int(curve.rounds[point])} | {name: float(spent[name][index, point]) for name in spent}
            rows.append(row)
    return rows
