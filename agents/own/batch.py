"""What a user's function is given, and how it is called."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...network.errors import InputError, RunError
from ...network.lanes import Lanes
from ...network.randomness import draw, fold, moment, normal, uniform
from ...network.stages import Pointer, PythonStage, Stage
from .failures import own_traceback

_calling = threading.RLock()  # groups share the user's object, which need not be safe for threads


@dataclass(slots=True)
class Batch:
    """Row i of every array belongs to row i of `theta`: one agent, in one replicate and one chain."""

    agents: np.ndarray  # (n,)
    round: int
    keys: np.ndarray  # (n,), from which the noise follows
    rows: tuple[np.ndarray, np.ndarray] | None = None
    training: bool = True  # false when a metric is taken
    draws: int = 0

    @property
    def features(self) -> np.ndarray:
        """(n, rows in the batch, features)."""
        return self._data()[0]

    @property
    def targets(self) -> np.ndarray:
        """(n, rows in the batch)."""
        return self._data()[1]

    def _data(self) -> tuple[np.ndarray, np.ndarray]:
        if self.rows is None:
            raise AttributeError("this batch has no rows; add `data` to the scenario's problem")
        return self.rows

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normals of the shape (n, *shape). Each call gives new ones, the same on any placement."""
        return self._draw(_normals, shape)

    def uniform(self, *shape: int) -> np.ndarray:
        """Likewise, uniform on [0, 1)."""
        return self._draw(_uniforms, shape)

    def integers(self, count: Any, *shape: int) -> np.ndarray:
        """Likewise, uniform on 0 … count − 1."""
        return (self.uniform(*shape) * count).astype(np.int64)

    def _draw(self, kernel: Any, shape: tuple[int, ...]) -> np.ndarray:
        out = np.empty((len(self.keys), *shape))
        Stage(kernel, keys=self.keys, number=self.draws, count=int(math.prod(shape)), out=out)(self.round, 0, len(out))
        self.draws += 1
        return out

    def take(self, chosen: np.ndarray) -> "Batch":
        rows = self.rows and (read_only(self.rows[0][chosen]), read_only(self.rows[1][chosen]))
        return replace(self, agents=self.agents[chosen], keys=self.keys[chosen], rows=rows, draws=0)


def _normals(round: int, first: int, last: int, keys: Pointer, number: int, count: int, out: Pointer) -> None:
    when = moment(round)
    for row in range(first, last):
        bits = fold(draw(keys[row], when), number)
        for index in range(count):
            out[row * count + index] = normal(fold(bits, index))


def _uniforms(round: int, first: int, last: int, keys: Pointer, number: int, count: int, out: Pointer) -> None:
    when = moment(round)
    for row in range(first, last):
        bits = fold(draw(keys[row], when), number)
        for index in range(count):
            out[row * count + index] = uniform(fold(bits, index))


def lane_rows(lanes: Lanes, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """The agent and the key of each (chain, agent, replicate), flattened."""
    agents, keys = lanes.members[:, None], lanes.sample_keys(purpose)
    return read_only(np.broadcast_to(agents, lanes.shape[:3]).ravel()), np.broadcast_to(keys, lanes.shape[:3]).flatten()


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def call(name: str, function: Callable[..., Any], batch: Batch, *arrays: np.ndarray) -> Any:
    """`function(*arrays, batch)`. After an error it is called for each agent alone, to name the one at fault."""
    with _calling, np.errstate(all="ignore"):  # divergence is the orchestrator's to report
        try:
            return function(*arrays, batch)
        except InputError:
            raise
        except (Exception, SystemExit) as first:
            error, agents = first, np.unique(batch.agents)
        who = f"the agents {agents[0]} to {agents[-1]} together, and for none alone,"
        for agent in agents:
            chosen = np.flatnonzero(batch.agents == agent)
            try:
                function(*(read_only(array[chosen]) for array in arrays), batch.take(chosen))
            except (Exception, SystemExit) as own:
                error, who = own, f"agent {agent}"
                break
    when = f"in round {batch.round}" if batch.training else "while the metrics were taken"
    raise RunError(f"`{name}` failed for {who} {when}:\n{own_traceback(error)}")


def numbers(value: Any, what: str, shapes: list[tuple[int, ...]], meaning: str) -> np.ndarray:
    """`value` as an array of one of the `shapes`. Nothing is broadcast, since that would hide a wrong axis."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiub":
        raise InputError(f"{what} should be an array of real numbers, {meaning}, not {value!r:.60}")
    if array.shape not in shapes:
        raise InputError(f"{what} has the shape {array.shape}; it should be {shapes[0]}, {meaning}")
    return array


def trial_sizes(*taken: int) -> tuple[int, int]:
    """Numbers of points and of rows unlike each other and the `taken`, so that a wrong axis cannot go unseen."""
    free = [size for size in range(3, 6 + len(taken)) if size not in taken]
    return free[1], free[0]


def trial_points(*shape: int) -> np.ndarray:
    """Small and positive, which nearly every problem's domain holds."""
    return read_only(np.random.default_rng(0).uniform(0.01, 0.1, shape))


def alike(one: np.ndarray, other: np.ndarray, tolerance: float = 1e-4) -> bool:
    """By default, up to the rounding of code in single precision."""
    scale = np.abs(np.nan_to_num(one.astype(float), posinf=0, neginf=0)).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, tolerance * scale, equal_nan=True)


def require_pure(name: str, function: Callable[..., np.ndarray], batch: Batch, *arrays: np.ndarray) -> np.ndarray:
    """Refuse a function whose result for a row depends on the other rows or on earlier calls. Return the result."""

    def result(chosen: np.ndarray) -> np.ndarray:
        return np.array(function(*(read_only(array[chosen]) for array in arrays), batch.take(chosen)))

    everyone = np.arange(len(batch.agents))
    whole = result(everyone)
    if not alike(whole, result(everyone), 1e-13):
        raise InputError(
            f"`{name}` gave two results for the same arguments, so no run would repeat; keep no changing state in the "
            "object, and draw noise with the batch's `normal`, `uniform` or `integers`"
        )
    if not alike(whole, np.concatenate([result(everyone[:1]), result(everyone[1:])])):
        raise InputError(
            f"in `{name}` one row's result depends on the other rows, which are other agents and replicates; give "
            "each sum, mean and norm an axis, and never the first"
        )
    return whole


def python_stage(function: Callable[[int], None]) -> Stage:
    """A stage for a function of the round. The input passed its trial, so a refusal now is a failure of the run."""

    def stage(round: int, *_: int) -> None:
        try:
            function(round)
        except InputError as error:
            raise RunError(f"in round {round}, {error}") from None

    return PythonStage(stage)
