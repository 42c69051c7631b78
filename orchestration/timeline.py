"""The rounds at which something is recorded. They follow from sizes alone, never from the clock or the placement."""

from typing import NamedTuple

import numpy as np

from .plan import Plan

BATCHES = 20
_ITERATE_BYTES = 16e6
_BATCH_BYTES = 64e6
_FREE_SCAN = 1e8  # coordinates that `loss` and `gradient_norm` may cost in any run
_SCAN_SHARE = 0.025  # and their share of a larger run's work


class Timeline(NamedTuple):
    """The tail is Θ_t for tail_start < t ≤ rounds, and `batch_rounds` cuts it into batches."""

    recorded: np.ndarray
    scanned: np.ndarray
    iterate_rounds: np.ndarray
    iterate_replicates: int
    tail_start: int
    batch_rounds: np.ndarray
    batch_replicates: int

    @classmethod
    def of(cls, plan: Plan) -> "Timeline":
        scenario, record = plan.scenario, plan.scenario.record
        rounds, replicates = scenario.rounds, scenario.replicates
        recorded = _recorded(rounds, record.points, scenario.network.every)
        tail_start = rounds - max(round(record.tail * rounds), record.tail > 0)
        size = 8 * len(plan.series) * plan.agents * plan.dimension  # of one replicate's Θ

        scans = record.scans
        if scans == "auto":
            work = float(rounds) * plan.objective.samples.sum() * (plan.dimension + 8)
            scans = max(2, int(max(_FREE_SCAN / replicates, _SCAN_SHARE * work) / (1 + 2 * plan.objective.scan_cost)))

        budget = {"auto": _ITERATE_BYTES, True: np.inf, False: 0}[record.iterates]
        kept = int(np.clip(budget / (size * len(recorded)), 1, replicates))
        iterate_rounds = _thinned(recorded, int(min(budget / (size * kept), len(recorded))))

        batched = min(int(_BATCH_BYTES / (size * BATCHES)), replicates) * (rounds - tail_start >= BATCHES)
        edges = tail_start + np.arange(BATCHES + 1) * (rounds - tail_start) // BATCHES
        return cls(
            recorded,
            _thinned(recorded, scans),
            iterate_rounds,
            kept,
            tail_start,
            edges if batched else edges[:0],
            batched,
        )

    def after(self, earlier: "Timeline", round: int) -> "Timeline":
        """This timeline, for a run that followed `earlier` up to `round` before it was extended."""

        def spliced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([old[old <= round], new[new > round]])

        return self._replace(
            recorded=spliced(earlier.recorded, self.recorded),
            scanned=spliced(earlier.scanned, self.scanned),
            iterate_rounds=spliced(earlier.iterate_rounds, self.iterate_rounds),
            iterate_replicates=earlier.iterate_replicates,
        )

    def stops(self) -> np.ndarray:
        """Where a window must end. Divergence is looked for at each, so powers of two are among them."""
        rounds = int(self.recorded[-1])
        return np.unique(
            np.concatenate([self.recorded, self.batch_rounds, 2 ** np.arange(4, (rounds - 1).bit_length())])
        )


def _recorded(rounds: int, points: int, every: int) -> np.ndarray:
    """Agents drift apart between exchanges. Points too sparse to follow that cycle would show it as noise."""
    exchanges = rounds // every
    if points > rounds:
        return spaced(rounds, points)
    if points > 10 * exchanges:
        return np.union1d(spaced(rounds, points - exchanges), every * np.arange(exchanges + 1))
    aligned = every * spaced(exchanges, max(points - (rounds % every > 0), 2))
    return np.union1d(aligned[: points - (rounds % every > 0)], [rounds])


def spaced(rounds: int, points: int) -> np.ndarray:
    """Rounds from 0 to `rounds`, evenly spaced on the mean of a linear and a logarithmic axis."""
    count = min(points, rounds + 1)
    grid = np.union1d(np.linspace(0, rounds, 2000), np.geomspace(1, rounds, 2000))
    axis = (grid / rounds + np.log1p(grid) / np.log1p(rounds)) / 2
    wanted, index = np.rint(np.interp(np.linspace(0, 1, count), axis, grid)).astype(np.int64), np.arange(count)
    return np.minimum(np.maximum.accumulate(wanted - index), rounds + 1 - count) + index


def _thinned(rounds: np.ndarray, count: int) -> np.ndarray:
    """`count` of them, evenly, from the last back to the first."""
    return rounds[np.unique(np.linspace(len(rounds) - 1, 0, min(count, len(rounds))).round().astype(np.int64))]
