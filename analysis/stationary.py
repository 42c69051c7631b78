"""Bias, variance and squared error over a run's tail."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .estimates import Estimate, around, columns, distance, grouped, mean_square, uncorrelated
from .settling import verdict

if TYPE_CHECKING:
    from .results import Run

ESTIMATES = ("bias", "noise", "variance", "squared_error", "noise_bias")


class Tail(NamedTuple):
    """One series' measurements. What cannot be measured is None."""

    bias: Estimate | None = None
    variance: Estimate | None = None
    squared_error: Estimate | None = None
    decentralization_bias: float | None = None
    noise_bias: Estimate | None = None
    settled: bool | None = None
    settling: str | None = None  # the evidence for `settled`

    @property
    def noise(self) -> Estimate | None:
        return self.variance.root() if self.variance else None

    def row(self) -> dict[str, Any]:
        row = {key: value for name in ESTIMATES for key, value in columns(name, getattr(self, name)).items()}
        return row | {"decentralization_bias": self.decentralization_bias, "settled": self.settled}


def why_no_tail(run: "Run") -> str | None:
    start = run.manifest["tail_start"]
    if run.status == "diverged":
        return "the run diverged"
    if start >= run.manifest["rounds"]:
        return "`record.tail` is 0, so no tail was kept"
    if run.manifest.get("state_round", 0) <= start:
        return f"the tail starts after round {start:,}, and nothing later has been saved"
    return None


def measure_tails(run: "Run") -> dict[str, Tail]:
    names = ["tail_mean", "tail_variance", "batch_means"]
    if run.replicates == 1:
        names += ["iterates", "iterate_rounds"]
    arrays = {} if why_no_tail(run) else run.arrays(names)
    if "tail_mean" not in arrays:
        return dict.fromkeys(run.series, Tail())
    with np.errstate(all="ignore"):
        return {name: _measure(run, index, arrays) for index, name in enumerate(run.series)}


def _measure(run: "Run", index: int, arrays: dict[str, np.ndarray]) -> Tail:
    means, optimum = arrays["tail_mean"][index], run.optimum
    replicates, agents, _ = means.shape
    centre, within = means.mean(axis=0), arrays["tail_variance"][index].sum(axis=(1, 2)) / agents
    batches = arrays["batch_means"][:, index] if "batch_means" in arrays else None
    errors = None if optimum is None else within + mean_square(means - optimum)

    # A variance around a replicate's own tail mean lacks the variance of that mean.
    if replicates > 1:
        deviations = means - centre
        variances = within + mean_square(deviations) * replicates / (replicates - 1)
        variance, error_samples = around(variances.mean(), variances), errors
    else:
        deviations = uncorrelated(batches[:, 0]) if batches is not None and len(batches) >= 4 else None
        between = 0.0 if deviations is None else mean_square(deviations).mean() / (len(deviations) - 1)
        snapshots = None
        if "iterates" in arrays:
            late = arrays["iterate_rounds"] > run.manifest["tail_start"]
            snapshots = mean_square(arrays["iterates"][late, index, 0] - centre)
        variance = around(within[0] + between, _batched(snapshots))
        recorded = run.tail_values("squared_error")
        error_samples = None if recorded is None else _batched(recorded[index, 0])

    bias = None if optimum is None else distance(centre - optimum, deviations)
    predicted = run.predicted(run.series[index])
    fixed = run.fixed_point(run.series[index])
    size, inner = float(np.sqrt(mean_square(centre))), float(within.mean())
    settled, settling = None, None  # with a decaying step there is nothing to settle into
    if run.step:
        settled, settling = verdict(run, index, batches, size, bias, inner, variance.value - inner)
    return Tail(
        bias=bias,
        variance=variance,
        squared_error=None if errors is None else around(errors.mean(), error_samples),
        decentralization_bias=predicted.get("fixed_point_bias"),
        noise_bias=None if fixed is None else distance(centre - fixed, deviations),
        settled=settled,
        settling=settling,
    )


def _batched(values: np.ndarray | None) -> np.ndarray | None:
    """Samples from the recorded rounds alone. They are few of the tail's rounds, so their interval errs on the wide."""
    if values is None or len(values) < 4:
        return None
    return uncorrelated(grouped(values, 20))
