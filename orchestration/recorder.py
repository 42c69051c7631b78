"""What the orchestrator gathers as a run goes, and the tables and arrays that it makes of it."""

from typing import Any

import numpy as np

from ..agents.state import State
from .metrics import COLUMNS, COUNTS, NEEDED, Meter
from .plan import Plan
from .timeline import Timeline

_DIVERGED = 1e8  # times the size of Θ_0 and θ*, or of 1


class Recorder:
    """`kept` is all of its state, as named arrays, and goes into checkpoints."""

    def __init__(self, plan: Plan, timeline: Timeline, kept: dict[str, np.ndarray]) -> None:
        self._plan, self.timeline, self.kept = plan, timeline, kept
        self._meter = Meter(plan, kept.get("optimum"), kept.get("fixed_points"))
        self._extend = plan.algorithm.richardson_romberg.extend
        self._points, self._iterates, self._batches = (
            {round: index for index, round in enumerate(rounds.tolist())}
            for rounds in (timeline.recorded, timeline.iterate_rounds, timeline.batch_rounds)
        )
        self._scanned = set(timeline.scanned.tolist())

    def needs(self, round: int) -> list[str]:
        return [*NEEDED, "tail_mean"] if round in self._batches else NEEDED

    def _store(self, name: str, index: int, length: int, values: np.ndarray) -> None:
        """Set one row of an array that is NaN until it is filled, and that grows when a run is extended."""
        if len(old := self.kept.get(name, ())) < length:
            self.kept[name] = np.full((length, *values.shape), np.nan)
            self.kept[name][: len(old)] = old if len(old) else 0
        self.kept[name][index] = values

    def diverged(self, round: int, state: State) -> bool:
        theta = state.arrays["theta"]
        size = np.maximum(theta.max(), -theta.min())
        if round == 0:
            self.kept["scale"] = np.array(max(1.0, size, np.abs(self.kept.get("optimum", 0.0)).max()))
        return not size <= _DIVERGED * self.kept["scale"]

    @np.errstate(all="ignore")  # a diverging run is still recorded
    def observe(self, round: int, state: State) -> dict[str, Any] | None:
        """Take what the timeline asks for at this round. At a recorded one, return the headline figures."""
        timeline = self.timeline
        if round in self._batches and round > timeline.tail_start:
            means = self._extend(state.arrays["tail_mean"][:, : timeline.batch_replicates])
            self._store("running_means", self._batches[round] - 1, len(self._batches) - 1, means)
        if round not in self._points:
            return None
        series = self._extend(state.arrays["theta"], self._meter.series)
        if round in self._iterates:
            self._store(
                "iterates", self._iterates[round], len(self._iterates), series[:, : timeline.iterate_replicates]
            )
        metrics = self._meter.measure(round, state, round in self._scanned)
        for name, values in metrics.items():
            self._store(f"metric.{name}", self._points[round], len(self._points), values)
        return self._headline(round, metrics)

    def _headline(self, round: int, metrics: dict[str, np.ndarray]) -> dict[str, Any]:
        headline: dict[str, Any] = {}
        replicates = self._plan.scenario.replicates
        for name in "error", "consensus_error", "loss", "gradient_norm", "value_error", "test_accuracy":
            if name in metrics:
                sums = zip(self._plan.series, metrics[name].sum(axis=1).tolist(), strict=True)
                headline[name] = {series: total / replicates if abs(total) < np.inf else None for series, total in sums}
        index, every = self._points[round], self._plan.scenario.network.every
        if index and (exchanges := round // every - int(self.timeline.recorded[index - 1]) // every):
            sent = (metrics["messages"][0] - self.kept["metric.messages"][index - 1, 0]).sum() / replicates
            headline["active_edges"] = float(sent / exchanges / (1 if self._plan.topology.graph.directed else 2))
        return headline

    def table(self, round: int) -> Any:
        """The content of metrics.parquet, up to `round`."""
        import polars

        rounds = self.timeline.recorded[self.timeline.recorded <= round]
        series, replicates = self._plan.series, self._plan.scenario.replicates
        columns = [
            polars.Series("series", series).gather(np.repeat(np.arange(len(series)), replicates * len(rounds))),
            polars.Series("replicate", np.tile(np.repeat(np.arange(replicates), len(rounds)), len(series))),
            polars.Series("round", np.tile(rounds, len(series) * replicates)),
        ]
        measured = {name.removeprefix("metric."): array for name, array in self.kept.items() if "metric." in name}
        for name in [*COLUMNS, *sorted(set(measured) - set(COLUMNS))]:
            values = np.full((len(series), replicates, len(rounds)), np.nan)
            if name in measured:
                known = measured[name][: len(rounds)]
                values[..., : len(known)] = known.transpose(1, 2, 0)
            column = polars.Series(name, values.ravel(), nan_to_null=True)
            columns.append(column.cast(polars.Int64) if name in COUNTS else column)
        return polars.DataFrame(columns)

    def arrays(self, round: int, state: State, tau: np.ndarray | None) -> dict[str, Any]:
        """The content of state.npz."""
        timeline, final = self.timeline, self._extend(state.arrays["theta"])
        arrays = {"series": np.array(self._plan.series), "final": final}
        if (count := round - timeline.tail_start) > 0:
            variance = np.divide(state.arrays["tail_squares"].transpose(2, 1, 0, 3), count, order="C")
            arrays |= {"tail_mean": self._extend(state.arrays["tail_mean"]), "tail_variance": variance}
        else:
            arrays["tail_mean"] = arrays["tail_variance"] = np.full(final.shape, np.nan)
        if len(edges := timeline.batch_rounds[timeline.batch_rounds <= round]) > 1:
            lengths = (edges - edges[0]).reshape(-1, 1, 1, 1, 1)
            with np.errstate(all="ignore"):
                sums = np.diff(self.kept["running_means"][: len(edges) - 1] * lengths[1:], axis=0, prepend=0)
                arrays |= {"batch_rounds": edges, "batch_means": sums / np.diff(lengths, axis=0)}
        if len(rounds := timeline.iterate_rounds[timeline.iterate_rounds <= round]):
            arrays |= {"iterate_rounds": rounds, "iterates": self.kept["iterates"][: len(rounds)]}
        if tau is not None:
            arrays |= {"tau": tau, "at_tau": self._extend(state.arrays["at_tau"])}
            arrays["at_tau"][:, tau > round] = np.nan
        return arrays
