"""What an algorithm is: named state, named channels, and `send` and `receive` for one coordinate."""

from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ...network.errors import InputError
from ...network.intrinsics import read_each, record_at, write_each
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.settings import Choice
from ...network.stages import Kernel, Pointer, Stage, aligned_zeros, piece
from ...network.topology import Topology
from ..extrapolation import Extrapolation
from ..starts import Given, Start
from ..steps import Step

Values = tuple[Any, ...]  # a number for each state field, or for each channel


class Workspace(NamedTuple):
    """A tile's arrays. All but `steps` end in the axes (chain, agent, replicate, coordinate)."""

    state: np.ndarray  # θ is the first field
    messages: np.ndarray  # with rows for the agents outside the group, too
    mixed: np.ndarray
    direction: np.ndarray
    steps: np.ndarray  # each chain's γ in this round

    @property
    def height(self) -> int:
        """The rows of `direction`, which may lie in the first channel's place."""
        return self.direction.shape[1]


class Algorithm(Choice):
    """`send` and `receive` are compiled. In them, `self` offers the algorithm's numeric settings and nothing else."""

    default_kind = "dsgd"
    state: ClassVar[tuple[str, ...]] = ("theta",)
    channels: ClassVar[dict[str, Literal["d", 1]]] = {"theta": "d"}
    # Which W gives the recursion a meaning. With "column", what a link loses goes back to the sender.
    needs: ClassVar[Literal["doubly", "symmetric", "column"]] = "doubly"
    assumes_fixed_weights: ClassVar[bool] = False
    # The state fields from this one on, one for each channel, are not needed once sent, and are mixed into directly.
    mixes_into: ClassVar[int | None] = None
    compiled: ClassVar[bool] = True

    step: Step
    start: Start = Field(default_factory=lambda: Given(values=np.zeros(())))
    richardson_romberg: Extrapolation = Field(default_factory=lambda: Extrapolation(levels=1))

    def initial(self, theta: np.ndarray) -> Values:
        """The state at Θ_0."""
        return (theta,) + (0.0,) * (len(self.state) - 1)

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        """The state after the local step, and the message."""
        raise NotImplementedError

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        """The state at the end of the round. An algorithm that `mixes_into` its state may need no more."""
        return mixed

    def specialised(self) -> "Algorithm":
        """The form to run, where a setting changes the state or the recursion."""
        return self

    def message_bytes(self, dimension: int) -> int:
        return sum(8 * (dimension if width == "d" else 1) for width in self.channels.values())

    def require_suitable(self, topology: Topology, dimension: int) -> None:
        """Refuse a network on which the recursion has no meaning."""
        if not topology.stochastic(0):
            cause, mend = "columns that sum to 1", "make them, or transpose W and use `push_sum`"
        elif self.needs != "column" and not topology.stochastic(1):
            cause, mend = "a doubly stochastic W", "on this directed graph use `push_sum` or `push_diging`"
        elif self.needs == "symmetric" and not topology.weights.symmetric:
            cause, mend = "a symmetric W", "use an undirected graph, or `gradient_tracking`"
        elif self.needs == "column" and topology.network.faults.change_links and not topology.all_keep_a_share():
            cause, mend = "every agent to keep some mass when messages fail", "set `lazy` above 0"
        else:
            return
        raise InputError(f"W does not suit `{self.kind}`, which needs {cause}; {mend}", "algorithm.kind")

    def broken_assumptions(self, topology: Topology) -> list[str]:
        """What this network does that the algorithm's analysis excludes. Such a run is still a fair experiment."""
        network, faults, name = topology.network, topology.network.faults, f"`{self.kind}`"
        failing = not (network.schedule.static or network.schedule.replans) or faults.offline.active
        averaging = self.needs != "column"
        cases = {
            f"{name} assumes a fixed W, and here W changes from round to round": self.assumes_fixed_weights
            and (not network.fixed or network.every > 1),
            f"{name} assumes that W_t keeps the agents' mean, and one-way loss does not": averaging and faults.lossy,
            f"{name} assumes values of the current round, and delayed ones move the agents' mean": averaging
            and faults.delayed,
            f"{name} assumes a doubly stochastic W_t, and failures on an asymmetric W break that": averaging
            and failing
            and not topology.weights.symmetric,
            f"{name} assumes that agents step equally often; those that skip count for less, which moves the limit": (
                faults.slow.active and faults.slow.agents is not None
            )
            or topology.spells is not None,
        }
        return [reason for reason, broken in cases.items() if broken]

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        return self.start.share(members, agents, dimension)

    @property
    def _receives(self) -> bool:
        return type(self).receive is not Algorithm.receive

    def workspace(self, lanes: Lanes, slots: int, share: Share) -> Workspace:
        state = aligned_zeros(len(self.state), *lanes.shape)
        state[0] = self.start.draw(lanes, share)
        for name, field, value in zip(self.state, state, self.initial(state[0]), strict=True):
            lanes.keep(name, field, 1)[...] = value
        messages = aligned_zeros(len(self.channels), lanes.chains, slots, *lanes.shape[2:])
        steps = aligned_zeros(lanes.chains)
        first, count = self.mixes_into, len(self.channels)
        mixed = aligned_zeros(count, *lanes.shape) if first is None else state[first : first + count]
        direction = aligned_zeros(*lanes.shape) if self._receives else messages[0]  # or the message overwrites it
        return Workspace(state, messages, mixed, direction, steps)

    def stages(self, lanes: Lanes, work: Workspace, share: Share) -> tuple[list[Stage], list[Stage]]:
        """The stages before the exchange, and those after mixing."""
        numbers = {name: value for name, value in self if isinstance(value, float)} or {"none": 0.0}
        arguments = {
            **lanes.sizes, "state": tuple(work.state), "messages": tuple(work.messages), "mixed": tuple(work.mixed),
            "direction": work.direction, "steps": work.steps, "slots": work.messages.shape[2],
            "settings": np.array([tuple(numbers.values())], [(name, float) for name in numbers]),
        }  # fmt: skip
        send = Stage(_sending(piece(type(self).send), not self._receives), **arguments)
        receiving = _receiving(piece(type(self).receive), self.mixes_into, len(self.channels))
        return [send], [Stage(receiving, **arguments)] if self._receives else []


@cache
def _sending(rule: Any, in_place: bool) -> Kernel:
    def send(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, dimension: int, slots: int,
        settings: Pointer, state: Any, messages: Any, direction: Pointer, steps: Pointer,
    ) -> None:  # fmt: skip
        span = replicates * dimension
        for chain in range(chains):
            step, start = steps[chain], chain * cells * dimension
            shift = chain * slots * span - start
            for index in range(start + first * span, start + last * span):
                local = messages[0][index + shift] if in_place else direction[index]
                fields, message = rule(record_at(settings), read_each(state, index), local, step)
                write_each(state, index, fields)
                write_each(messages, index + shift, message)

    return send


@cache
def _receiving(rule: Any, mixes_into: int | None, channels: int) -> Kernel:
    in_place, begin = mixes_into is not None, mixes_into or 0
    end = begin + channels

    def receive(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, dimension: int, settings: Pointer,
        state: Any, mixed: Any, direction: Pointer, steps: Pointer,
    ) -> None:  # fmt: skip
        span = replicates * dimension
        if in_place:  # the same pointers, but now the compiler knows it, and vectorises
            mixed = state[begin:end]
        for chain in range(chains):
            step, start = steps[chain], chain * cells * dimension
            for index in range(start + first * span, start + last * span):
                fields = rule(
                    record_at(settings), read_each(state, index), read_each(mixed, index), direction[index], step
                )
                write_each(state, index, fields)

    return receive
