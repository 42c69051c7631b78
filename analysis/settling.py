"""Whether a run's tail is still moving."""

from typing import TYPE_CHECKING

import numpy as np

from .estimates import Estimate, grouped, mean_square

if TYPE_CHECKING:
    from .results import Run

_SIGNIFICANT = 4.0  # standard errors
_HARMLESS = 0.02  # of the level, for a drift that is also dying away
_ROUNDING = 1e-13  # of the iterates' size
_ENOUGH_REPLICATES = 8  # to give the drift's standard error by themselves
_FEWEST_BATCHES = 8


def verdict(
    run: "Run", index: int, batches: np.ndarray | None, centre: np.ndarray, bias: Estimate | None
) -> tuple[bool | None, str]:
    """Settled, not settled or undecided, and why. The mean can rest while the spread grows, so both are tested."""
    size, tested = _length(centre), False
    rounding = _ROUNDING * size
    if batches is not None and len(batches) >= _FEWEST_BATCHES:
        tested = True
        if _drifts(batches, bias.plain if bias else size, rounding):
            return False, "the mean still moves between the halves of the tail"
    metric = run.headline
    values = run.tail_values(metric)
    if values is not None and values.shape[2] >= _FEWEST_BATCHES:
        tested = True
        if _drifts(grouped(values[index].T, 20)[..., None, None], abs(values[index].mean()), rounding):
            return False, f"`{metric}` still changes between the halves of the tail"
    if not tested:
        return None, "the tail has too few recorded rounds to tell"
    needed = run.predicted(run.series[index]).get("settling_rounds")
    if needed and needed > 2 * run.manifest["tail_start"]:
        return None, f"no drift shows above the noise, but theory expects it to take about {needed:,.0f} rounds"
    return True, "no drift shows between the halves of the tail"


def _length(array: np.ndarray) -> float:
    return float(np.sqrt(mean_square(array)))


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
