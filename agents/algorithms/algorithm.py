"""What an algorithm is: named state, named channels, and `send` and `receive` for one coordinate."""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ...network.errors import InputError
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.mixing import Channel
from ...network.settings import Choice
from ...network.stages import Stage, aligned_zeros, piece
from ...network.topology import Topology
from ..extrapolation import Extrapolation
from ..starts import Given, Start
from ..steps import Step
from .kernels import receiving, sending, split

Values = tuple[Any, ...]  # a number for each state field, or for each channel


class Workspace(NamedTuple):
    """A tile's arrays. All but `steps` end in the axes (chain, agent, replicate, coordinate)."""

    state: tuple[np.ndarray, ...]  # θ is the first field
    channels: tuple[Channel, ...]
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

    def blend(self, steps: np.ndarray) -> list[tuple[float, float]] | None:
        """Each chain's (a, b), where every round does no more than mix the message a × θ + b × direction into θ."""
        return None

    def specialised(self) -> "Algorithm":
        """The form to run, where a setting changes the state or the recursion."""
        return self

    def width(self, name: str, dimension: int) -> int:
        """Of a channel, and of the state field with its name, if there is one."""
        return 1 if self.channels.get(name) == 1 else dimension

    def message_width(self, dimension: int) -> int:
        return sum(self.width(name, dimension) for name in self.channels)

    def message_bytes(self, dimension: int) -> int:
        return 8 * self.message_width(dimension)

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

    def suspect(self, topology: Topology) -> str | None:
        """What is a likelier cause of a divergence than the step, with its mend."""
        if self.needs == "column" and topology.network.faults.delay.span[0] > 1:
            return (
                "Until the first message arrives an agent's mass shrinks at each exchange, and θ moves by the step "
                "over that mass. Shorten the delay, or raise `network.weights.lazy`."
            )
        return None

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        return self.start.share(members, agents, dimension)

    @property
    def _receives(self) -> bool:
        return type(self).receive is not Algorithm.receive

    def workspace(self, lanes: Lanes, slots: int, share: Share) -> Workspace:
        chains, members, replicates, dimension = lanes.shape

        def zeros(name: str, rows: int) -> np.ndarray:
            return aligned_zeros(chains, rows, replicates, self.width(name, dimension))

        state = tuple(lanes.keep(name, zeros(name, members), 1) for name in self.state)
        state[0][...] = self.start.draw(lanes, share)
        for field, value in zip(state, self.initial(state[0]), strict=True):
            field[...] = value
        mixed = (
            [zeros(name, members) for name in self.channels] if self.mixes_into is None else state[self.mixes_into :]
        )
        channels = tuple(
            Channel(zeros(name, slots), out, out.shape[-1]) for name, out in zip(self.channels, mixed, strict=False)
        )
        direction = aligned_zeros(*lanes.shape) if self._receives else channels[0].messages  # which overwrite it
        return Workspace(state, channels, direction, aligned_zeros(chains))

    def stages(self, lanes: Lanes, work: Workspace, share: Share) -> tuple[list[Stage], list[Stage]]:
        """The stages before the exchange, and those after mixing."""
        numbers = {name: value for name, value in self if isinstance(value, float)} or {"none": 0.0}
        messages, mixed, widths = zip(*work.channels, strict=True)
        arguments = {
            **lanes.sizes, "slots": messages[0].shape[1], "direction": work.direction, "steps": work.steps,
            "settings": np.array([tuple(numbers.values())], [(name, float) for name in numbers]),
        }  # fmt: skip
        for name, arrays in {"state": work.state, "messages": messages, "mixed": mixed}.items():
            arguments[name] = split(arrays, lanes.dimension)
        run = lanes.dimension if min(widths) < lanes.dimension else 0
        send = Stage(sending(piece(type(self).send), run, not self._receives), **arguments)
        receive = receiving(piece(type(self).receive), run, self.mixes_into, len(widths))
        return [send], [Stage(receive, **arguments)] if self._receives else []
