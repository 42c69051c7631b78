"""The levels at which theory expects a run's measurements to settle."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .estimates import columns, mean_square

if TYPE_CHECKING:
    from .results import Run

_MOST_AGENTS = 2000  # a level is drawn from this many, evenly chosen
COMPARED = ("bias", "noise_bias", "variance", "squared_error")


def best(predicted: dict[str, Any], name: str) -> Any:
    """The `covariance` or `variance` with the graph, or else to first order."""
    with_graph = predicted.get(f"graph_{name}")
    return predicted.get(name) if with_graph is None else with_graph


def only_first_order(run: "Run", series: str) -> bool:
    """Whether the predicted noise leaves the graph out. That must not pass for the best that theory gives."""
    predicted = run.predicted(series)
    return predicted.get("variance") is not None and predicted.get("graph_variance") is None


def expected_norm(offsets: np.ndarray, covariance: np.ndarray) -> float:
    """The mean over rows of E‖offset + N(0, covariance)‖, from √x = ∫ (1 − e^(−tx)) t^(−3/2) dt / 2√π."""
    variances, axes = np.linalg.eigh(covariance)
    squares = (offsets @ axes) ** 2
    if not (scale := squares.sum(axis=1).mean() + variances.sum()) > 0:
        return 0.0
    logs = np.linspace(-30, 30, 121)
    times = np.exp(logs)[:, None] / scale
    widths = 2 * times * np.maximum(variances, 0)
    exponents = squares @ (times / (1 + widths)).T + np.log1p(widths).sum(axis=1) / 2
    return float(np.trapezoid(-np.expm1(-exponents) / np.sqrt(times[:, 0]), logs).mean() / (2 * np.sqrt(np.pi)))


def level(run: "Run", series: str, metric: str) -> float | None:
    """Of `error`, `fixed_point_error` or the square of either, if the iterates are Gaussian as predicted."""
    predicted = run.predicted(series)
    centres = {"error": run.optimum, "fixed_point_error": predicted.get("fixed_point")}
    centre, mean = centres.get(metric.removeprefix("squared_")), predicted.get("mean")
    if centre is None or mean is None:
        return None
    offsets = np.array(mean) - np.array(centre)
    if metric.startswith("squared_"):
        variance = best(predicted, "variance")
        return None if variance is None else float(mean_square(offsets)) + variance
    if (covariance := best(predicted, "covariance")) is None:
        return None
    return expected_norm(offsets[:: -(-len(offsets) // _MOST_AGENTS)], np.array(covariance))


def prediction(run: "Run", series: str, quantity: str) -> float | None:
    predicted = run.predicted(series)
    if quantity == "squared_error":
        return level(run, series, quantity)
    if quantity not in ("variance", "noise"):
        return predicted.get(quantity)
    variance = best(predicted, "variance")
    return variance if variance is None or quantity == "variance" else max(variance, 0.0) ** 0.5


def comparison_rows(run: "Run") -> list[dict[str, Any]]:
    rows = []
    for series, tail in run.tails.items():
        pairs = {name: (prediction(run, series, name), getattr(tail, name)) for name in COMPARED}
        predicted = run.predicted(series)
        if predicted.get("variance") is not None:
            pairs["first_order_variance"] = predicted["variance"], tail.variance
            if only_first_order(run, series):
                pairs["first_order_squared_error"] = pairs.pop("squared_error")
                del pairs["variance"]
        for quantity, (value, estimate) in pairs.items():
            if value is not None or estimate is not None:
                row = {"series": series, "quantity": quantity, "predicted": value} | columns("measured", estimate)
                rows.append(row | {"ratio": estimate.value / value if estimate and value else None})
    return rows
