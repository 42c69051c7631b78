"""Whether a user's gradient, loss and optimum belong together. Each check gives a verdict, or None, and a sentence."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...network.randomness import keys
from .batch import Batch, alike, read_only

if TYPE_CHECKING:
    from ..problems.own_objective import OwnObjective

Verdict = tuple[bool | None, str]
_DRAWS = 4000
_SIGMAS = 6.0


def _precise(objective: "OwnObjective") -> Any:
    functions = objective.functions
    widened = getattr(functions.own, "in_double_precision", None)
    return type(functions)(widened(), functions.label) if widened else functions


def _repeats(objective: "OwnObjective", size: int) -> int:
    """Noise is averaged over many draws."""
    return int(np.clip(2**24 // size, 50, _DRAWS)) if objective.noisy else 1


def finite_differences(objective: "OwnObjective") -> Verdict:
    """Central differences of the loss along random directions. A kink may spoil one width, so several are tried."""
    if objective.functions.name != "gradient" or not objective.functions.offers("loss"):
        return None, "it takes both a `gradient` and a `loss`"
    functions, (points, trial), random = _precise(objective), objective.trial(), np.random.default_rng(0)
    repeats = _repeats(objective, objective.dimension + (trial.features[0].size if trial.rows else 0))
    worst = 0.0
    for row, agent in enumerate(trial.agents):
        rows = trial.take(np.full(repeats, row)).rows

        def batch(row: int = row, agent: int = agent, rows: Any = rows) -> Batch:
            return Batch(np.full(repeats, agent), 0, keys(row, "differences", range(repeats)), rows)

        for scale in 1, 10:
            theta = read_only(np.tile(scale * points[row], (repeats, 1)))
            gradient = functions.direction(theta, batch()).copy()
            size = np.linalg.norm(gradient.mean(axis=0)) / objective.dimension**0.5
            for along in random.normal(size=(3, objective.dimension)):
                along /= np.linalg.norm(along)
                errors, slope = [], 0.0
                for width in 1e-7, 1e-3, 1e-5:
                    ahead = functions.loss(theta + width * along, batch()).astype(float)
                    slopes = (ahead - functions.loss(theta - width * along, batch())) / (2 * width)
                    gaps, slope = gradient @ along - slopes, slopes.mean()
                    excess = abs(gaps.mean()) - _SIGMAS * gaps.std() / repeats**0.5
                    errors.append(max(excess, 0) / max(size, abs(slope), 1e-12))
                if not (error := np.min(errors)) < 1e-4:
                    return False, (
                        f"for agent {agent}, `gradient` gives the slope {(gradient @ along).mean():.6g} along a random "
                        f"direction, and finite differences of `loss` give {slope:.6g}"
                    )
                worst = max(worst, error)
    noise = f", beyond the noise of {repeats} draws" * objective.noisy
    return True, f"finite differences of `loss` agree to {worst:.0e}{noise}"


def batch_means(objective: "OwnObjective") -> Verdict:
    """A sum over the batch in place of a mean changes the step with the batch's size."""
    theta, batch = objective.trial()
    if batch.rows is None or objective.noisy:
        return None, "it takes data, and a direction without noise"

    def direction(rows: Any) -> np.ndarray:
        data = batch.features[:, rows], batch.targets[:, rows]
        return objective.functions.direction(theta, Batch(batch.agents, 0, batch.keys, data, False)).copy()

    size = batch.targets.shape[1]
    if alike(direction(np.arange(size)), direction(np.tile(np.arange(size), 2))):
        return True, "the direction is a mean over the batch's rows"
    return False, "the direction changes when each row is given twice; take the mean over the rows, not the sum"


def stationary_optimum(objective: "OwnObjective") -> Verdict:
    if (optimum := objective.optimum) is None:
        return None, "there is no `optimum`"
    repeats = _repeats(objective, int(objective.scan_cost) + 1)

    def mean_field(point: np.ndarray) -> np.ndarray:
        theta = np.broadcast_to(point, (repeats, objective.agents, len(point)))
        noise = keys(objective.seed, "optimum", range(repeats), range(objective.agents))
        return objective.scan.mean(objective.functions.direction, theta, noise).mean(axis=1)

    there, shift = mean_field(optimum), 0.01 * max(np.abs(optimum).max(), 1e-2)
    slope = np.linalg.norm((mean_field(optimum + shift) - there).mean(axis=0))
    excess = np.linalg.norm(np.maximum(np.abs(there.mean(axis=0)) - _SIGMAS * there.std(axis=0) / repeats**0.5, 0))
    detail = f"the agents' mean direction there has the norm {np.linalg.norm(there.mean(axis=0)):.1e}"
    return (True, detail) if excess <= 0.01 * slope else (False, f"{detail}, and should be zero")
