"""Whether a run's tail is still moving."""

from typing import TYPE_CHECKING

import numpy as np

from .estimates import Estimate, grouped, mean_square, resemblance

if TYPE_CHECKING:
    from .results import Run

_SIGNIFICANT = 4.0  # standard errors
_HARMLESS = 0.02  # of the level, for a drift that is also dying away
_GROWTH = 0.3  # the least change in the logarithm of an error that counts
_ROUNDING = 1e-13  # of the iterates' size
_ENOUGH_REPLICATES = 8  # to give the drift's standard error by themselves
_FEWEST_BATCHES = 8
_APART = 2.0  # the ratio of variances between and within tails; a random walk's later half has 8


def verdict(
    run: "Run",
    index: int,
    batches: np.ndarray | None,
    size: float,
    bias: Estimate | None,
    within: float,
    between: float,
) -> tuple[bool | None, str]:
    """Settled, not settled or undecided, and why. The mean can rest while the spread grows, so both are tested.

    `size` is the norm of the tail's mean. `within` and `between` are the variances around tail means and of them.
    """
    tested, rounding, level = False, _ROUNDING * size, bias.plain if bias else size
    if batches is not None and len(batches) >= _FEWEST_BATCHES:
        tested = True
        if _drifts(batches, level, rounding):
            return False, "the mean still moves between the halves of the tail"
    metric = run.headline
    values = run.tail_values(metric)
    if values is not None and values.shape[2] >= _FEWEST_BATCHES:
        tested = True
        stretches = grouped(values[index].T, 20)[..., None, None]
        # Replicates that blow up, each at its own pace, hide their drift in their spread, but not on a log scale.
        logs = np.log(np.abs(stretches) + 10 * rounding + np.finfo(float).tiny)
        if _drifts(stretches, abs(values[index].mean()), rounding) or _drifts(logs, 1.0, _GROWTH):
            return False, f"`{metric}` still changes between the halves of the tail"
    needed, start = run.predicted(run.series[index]).get("settling_rounds"), run.manifest["tail_start"]
    if not (needed and needed <= start):  # a random walk has no drift, and no stationary law either
        if between > max(_APART * within, (_HARMLESS * level) ** 2, rounding**2):
            if run.optimum is None or within <= rounding**2:
                return None, "the replicates lie far apart, and may rest at different points"
            return False, "the replicates lie much further apart than each moves within the tail"
        if run.replicates == 1 and batches is not None and _wanders(batches[:, 0], max(_HARMLESS * level, rounding)):
            return None, "the mean wanders too slowly for this tail to tell"
    if not tested:
        return None, "the tail has too few recorded rounds to tell"
    if _ruled_by_outliers(values, index):
        return None, "rare large excursions rule the spread, so the noise may be far larger than it shows"
    if needed and needed > 2 * start:
        return None, "no drift shows above the noise, but theory expects it to take over twice the rounds"
    return True, "no drift shows between the halves of the tail"


def _ruled_by_outliers(values: np.ndarray | None, index: int) -> bool:
    """Where the step is barely stable, the stationary law has heavy tails and may have no variance at all."""
    if values is None or not values.size or not (typical := np.median(values[index])) > 1e-10:
        return False
    return bool(np.mean((values[index] / typical) ** 2) > 5)  # for the size of one Gaussian number it is 2.2


def _length(array: np.ndarray) -> float:
    return float(np.sqrt(mean_square(array)))


def _wanders(batches: np.ndarray, least: float) -> bool:
    deviations = batches - batches.mean(axis=0)
    return resemblance(deviations) > 0.5 and mean_square(deviations).mean() > least**2


def _drifts(batches: np.ndarray, level: float, rounding: float) -> bool:
    """For means over consecutive stretches of the tail, of the shape (batch, replicate, agent, coordinate)."""
    half, replicates = len(batches) // 2, batches.shape[1]
    changes = batches[half:].mean(axis=0) - batches[:half].mean(axis=0)
    change, path = changes.mean(axis=0), batches.mean(axis=1)
    if replicates >= _ENOUGH_REPLICATES:
        noise = mean_square(changes - change).mean() / (replicates - 1)
    else:  # from the later half alone, where a transient inflates it least
        late = path[half:]
        noise = 2 * mean_square(late - late.mean(axis=0)).mean() / (len(late) - 1)
    if _length(change) <= max(_SIGNIFICANT * np.sqrt(noise), rounding):
        return False
    first, second, third, fourth = grouped(path, 4)
    dying = _length(fourth - third) < _length(second - first) / 2
    return not (dying and _length(change) < _HARMLESS * level)
