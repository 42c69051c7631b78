"""A user's algorithm: the signatures of the built-in ones, on arrays with a row for each agent and lane."""

import inspect
import itertools
from functools import cached_property
from typing import Any

import numpy as np

from ...network.errors import InputError
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.randomness import keys
from ...network.stages import Stage
from ...network.topology import Topology
from ..own.batch import Batch, alike, call, lane_rows, numbers, python_stage, require_pure, trial_points, trial_sizes
from ..own.code import Code, behind
from ..own.failures import preparing
from .algorithm import Algorithm, Values, Workspace


class Rule:
    """The user's object, whose results are checked. Each field and channel has the shape (row, coordinate)."""

    def __init__(self, own: Any, label: str) -> None:
        self.own, self.label = own, label
        self.state, channels = getattr(own, "state", ("theta",)), getattr(own, "channels", ("theta",))
        if not _names(self.state) or self.state[0] != "theta":
            raise InputError(
                f'`state` of {label} should be distinct names with "theta" first, as in ("theta", "speed")'
            )
        self.channels: Any = dict.fromkeys(channels, "d") if _names(channels) else channels
        if not isinstance(self.channels, dict) or not self.channels or set(self.channels.values()) - {"d", 1}:
            raise InputError(f'`channels` of {label} should give each a width, as in {{"theta": "d", "mass": 1}}')
        self.needs = getattr(own, "needs", "doubly")
        if self.needs not in ("doubly", "symmetric", "column"):
            raise InputError(f"`needs` of {label} is {self.needs!r}; choose from doubly, symmetric, column")
        if not callable(getattr(own, "send", None)):
            raise InputError(f"{label} needs `send(self, state, direction, step)`; add it")
        self._receives = callable(getattr(own, "receive", None))
        if not self._receives and len(self.channels) > len(self.state):
            raise InputError(f"{label} has more channels than state fields, so it needs `receive`; add it")
        names = ["send", "receive"][: 1 + self._receives]
        self._with_batch = {name: "batch" in inspect.signature(getattr(own, name)).parameters for name in names}

    def _call(self, name: str, batch: Batch, groups: list[Values], direction: np.ndarray, step: np.ndarray) -> Any:
        def function(*arguments: Any) -> Any:
            # Copies, so that `x += …` means what it does in a compiled rule, and results never overlap the state.
            copies = (array.copy() for array in arguments[:-1])
            tuples = [tuple(itertools.islice(copies, len(group))) for group in groups]
            extra = {"batch": arguments[-1]} if self._with_batch[name] else {}
            return getattr(self.own, name)(*tuples, *copies, **extra)

        return call(name, function, batch, *itertools.chain(*groups), direction, step)

    def _fields(self, values: Any, names: Any, what: str, shape: tuple[int, ...]) -> list[np.ndarray]:
        if not isinstance(values, tuple | list) or len(values) != len(names):
            found = f"{len(values)} values" if isinstance(values, tuple | list) else type(values).__name__
            raise InputError(f"{what} should be the tuple ({', '.join(names)},), not {found}")
        meaning = f"like theta; or ({shape[0]}, 1), or a number"
        return [
            numbers(value, f"`{name}` in {what}", [shape, (shape[0], 1), ()], meaning)
            for name, value in zip(names, values, strict=True)
        ]

    def start(self, theta: np.ndarray) -> list[Any]:
        start = getattr(self.own, "start", None) or getattr(self.own, "initial", None)
        if start is None:
            return [theta] + [0.0] * (len(self.state) - 1)
        with preparing(f"`start` of {self.label}"):
            return self._fields(start(theta.copy()), self.state, "the result of `start`", theta.shape)

    def send(self, state: Values, direction: np.ndarray, step: np.ndarray, batch: Batch) -> list[np.ndarray]:
        """The state's fields, and then the message's."""
        result = self._call("send", batch, [state], direction, step)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError("`send` should return the state and the message, as in `return state, (theta,)`")
        message = self._fields(result[1], self.channels, "the message from `send`", direction.shape)
        for (name, width), value in zip(self.channels.items(), message, strict=True):
            if width == 1 and value.ndim and not alike(np.broadcast_to(value[:, :1], value.shape), value, 0):
                mend = 'send one column, as in `w[:, :1]`, or make the width "d"'
                raise InputError(f"the channel `{name}` has the width 1, but its coordinates differ; {mend}")
        return self._fields(result[0], self.state, "the state from `send`", direction.shape) + message

    def receive(
        self, state: Values, mixed: Values, direction: np.ndarray, step: np.ndarray, batch: Batch
    ) -> list[np.ndarray]:
        """Without the user's own, the mixed channels replace the first fields."""
        if not self._receives:
            return list(mixed)
        result = self._call("receive", batch, [state, mixed], direction, step)
        return self._fields(result, self.state, "the result of `receive`", direction.shape)

    def trial(self, agents: int, dimension: int) -> np.ndarray:
        """Refuse a rule that is not a function of each row alone, and return what it computes."""
        count, fields = trial_sizes(agents, dimension)[0], len(self.state)
        batch = Batch(np.linspace(0, agents - 1, count).astype(np.int64), 0, keys(0, "trial", range(count)))
        values = trial_points(count, fields + len(self.channels) + 2, dimension)
        state, mixed, direction, step = values[:, :fields], values[:, fields:-2], values[:, -2], values[:, -1, :1]
        if 1 in self.channels.values():  # what starts as one number may stay one, as a mass does
            state = _levelled(state, [np.shape(value)[1:] != (dimension,) for value in self.start(direction)])
            mixed = _levelled(mixed, [width == 1 for width in self.channels.values()])

        def tried(name: str, function: Any, *arrays: np.ndarray) -> np.ndarray:
            def stacked(*arguments: Any) -> np.ndarray:
                shape = len(arguments[0]), dimension
                given = (tuple(item.swapaxes(0, 1)) if np.ndim(item) == 3 else item for item in arguments)
                return np.stack([np.broadcast_to(value, shape) for value in function(*given)], axis=1)

            return require_pure(name, stacked, batch, *arrays)

        started = tried("start", lambda theta, _: self.start(theta), direction)
        sent = tried("send", self.send, state, direction, step)
        return np.hstack([started, sent, tried("receive", self.receive, state, mixed, direction, step)])


def _levelled(fields: np.ndarray, chosen: list[bool]) -> np.ndarray:
    return np.where(np.array(chosen)[:, None], fields[..., :1], fields)


def _names(value: Any) -> bool:
    listed = isinstance(value, tuple | list) and all(isinstance(name, str) for name in value)
    return listed and 0 < len(value) == len(set(value))


class Python(Algorithm, Code):
    kind = "python"
    compiled = False

    @classmethod
    def completed(cls, table: dict[str, Any]) -> dict[str, Any]:
        """An object that stands alone, as in `algorithm=Mine()`, may bring its step."""
        step = getattr(behind(table["object"]), "step", None)
        return {"kind": cls.kind} | ({"step": step} if isinstance(step, int | float | dict) else {}) | table

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and "object" in value and "step" not in value:
            raise InputError('is missing; add it, in code as {"object": …, "step": 0.01}', "algorithm.step")
        return super().expand(value)

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.instance, self.label)

    @property
    def state(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The user's names stand apart from the rest of a snapshot, which has a `position` and a `sent` of its own."""
        return ("theta", *(f"own_{name}" for name in self.rule.state[1:]))

    @property
    def channels(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Named apart from the state, whose fields are all vectors."""
        return {f"sent_{name}": width for name, width in self.rule.channels.items()}

    @property
    def needs(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.rule.needs

    @property
    def assumes_fixed_weights(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return bool(getattr(self.instance, "assumes_fixed_weights", False))

    @property
    def _receives(self) -> bool:
        return True

    def require_suitable(self, topology: Topology, dimension: int) -> None:
        super().require_suitable(topology, dimension)
        sizes = topology.size, dimension
        result = self.rule.trial(*sizes)
        self.require_repeatable(lambda: alike(result, Rule(self.make(fresh=True), self.label).trial(*sizes), 1e-13))

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        return super().share(members, agents, dimension) | {"code": self.parcel()}

    def initial(self, theta: np.ndarray) -> Values:
        rows = theta.reshape(-1, theta.shape[-1])
        return tuple(np.broadcast_to(value, rows.shape).reshape(theta.shape) for value in self.rule.start(rows.copy()))

    def workspace(self, lanes: Lanes, slots: int, share: Share) -> Workspace:
        self.unpacked(share["code"])
        return super().workspace(lanes, slots, share)

    def stages(self, lanes: Lanes, work: Workspace, share: Share) -> tuple[list[Stage], list[Stage]]:
        rule, direction = self.rule, work.direction.reshape(-1, lanes.dimension)
        state, mixed = (
            tuple(np.broadcast_to(array.reshape(len(direction), -1), direction.shape) for array in arrays)
            for arrays in (work.state, [channel.mixed for channel in work.channels])
        )
        targets = [*work.state, *(channel.messages[:, : len(lanes.members)] for channel in work.channels)]
        (agents, sending), (_, receiving) = lane_rows(lanes, "send"), lane_rows(lanes, "receive")

        def store(values: list[np.ndarray]) -> None:
            for target, value in zip(targets, values, strict=False):
                target[...] = value.reshape(*lanes.shape[:3], -1)[..., : target.shape[-1]] if value.ndim else value

        def steps() -> np.ndarray:
            return np.repeat(work.steps, lanes.cells)[:, None]

        def send(round: int) -> None:
            store(rule.send(state, direction, steps(), Batch(agents, round, sending)))

        def receive(round: int) -> None:
            store(rule.receive(state, mixed, direction, steps(), Batch(agents, round, receiving)))

        return [python_stage(send)], [python_stage(receive)]
