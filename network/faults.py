"""Imperfect networks: lost and late messages, and agents that are offline or slow. Every draw is keyed."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from .errors import InputError
from .graphs import Graph
from .lanes import Lanes
from .links import Links, link_bits
from .randomness import Bits, draw, keys, moment, uniform
from .settings import Choice, Count, Fraction, InputFile, Probability, Settings, Whole
from .stages import Pointer, Stage, bisect, piece
from .tables import read_whole_columns

Rounds = Annotated[Whole, Field(le=1000)]


def _number_as(value: Any, kind: str, name: str) -> Any:
    return {"kind": kind, name: value} if isinstance(value, int | float) else Choice.expand(value)


class Loss(Choice):
    """Each message is lost with the given probability, in each direction apart."""

    kind = "random"
    probability: Probability = 0.0

    @classmethod
    def expand(cls, value: Any) -> Any:
        return _number_as(value, "random", "probability")

    def stage(self, links: Links) -> Stage:
        return links.cut(_loses, links.lanes.link_keys("loss"), self.probability)


@piece
def is_lost(key: Bits, when: Bits, sender: int, receiver: int, probability: float) -> bool:
    return uniform(link_bits(key, when, sender, receiver)) < probability


@piece
def _loses(settings: Any, when: Bits, ids: Pointer, row: int, slot: int, replicate: int, _: int) -> tuple[bool, bool]:
    key, probability = settings[0][replicate], settings[1]
    return is_lost(key, when, ids[slot], ids[row], probability), is_lost(key, when, ids[row], ids[slot], probability)


class Delay(Choice):
    @classmethod
    def expand(cls, value: Any) -> Any:
        return _number_as(value, "fixed", "rounds")

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest delay."""
        raise NotImplementedError


class FixedDelay(Delay):
    kind = "fixed"
    rounds: Rounds = 0

    @property
    def span(self) -> tuple[int, int]:
        return self.rounds, self.rounds


class RandomDelay(Delay):
    """Uniform between the two bounds, for each message."""

    kind = "random"
    minimum: Rounds = 0
    maximum: Rounds

    @model_validator(mode="after")
    def _ordered(self) -> "RandomDelay":
        if self.minimum > self.maximum:
            raise InputError("`minimum` is above `maximum`; swap them")
        return self

    @property
    def span(self) -> tuple[int, int]:
        return self.minimum, self.maximum


class Offline(Choice):
    """An offline agent sends nothing, receives nothing, and its state stands still."""

    default_kind = "random"

    @classmethod
    def expand(cls, value: Any) -> Any:
        return _number_as(value, "random", "probability")

    @property
    def active(self) -> bool:
        return True

    def spells(self, graph: Graph) -> np.ndarray | None:
        """Rows of (agent, start, stop), where a trace gives them."""
        return None

    def stage(self, links: Links, away: np.ndarray) -> Stage:
        """Fill `away`, of the shape (slot, replicate)."""
        raise NotImplementedError


class RandomOffline(Offline):
    """For each stretch of `duration` rounds, each agent is offline with the given probability."""

    kind = "random"
    probability: Fraction = 0.0
    duration: Count = 1

    @property
    def active(self) -> bool:
        return self.probability > 0

    def stage(self, links: Links, away: np.ndarray) -> Stage:
        lanes = links.lanes
        slot_keys = keys(lanes.seed, "offline", links.share["ids"], lanes.replicates)
        return Stage(
            _leave, keys=slot_keys, count=away.size, probability=self.probability, duration=self.duration, away=away
        )


def _leave(
    round: int, _first: int, _last: int, keys: Pointer, count: int, probability: float, duration: int, away: Pointer
) -> None:
    when = moment(round // duration)
    for place in range(count):
        away[place] = uniform(draw(keys[place], when)) < probability


class TracedOffline(Offline):
    """A table with the columns agent, start and stop: that agent is offline in the rounds start to stop − 1."""

    kind = "trace"
    path: InputFile

    def spells(self, graph: Graph) -> np.ndarray:
        table = read_whole_columns(self.path, ["agent", "start", "stop"])
        for agent, start, stop in table[table[:, 1] >= table[:, 2]]:
            raise InputError(f"{self.path} has the row {agent}, {start}, {stop}; `stop` must come after `start`")
        return np.column_stack([graph.positions(table[:, 0], str(self.path)), table[:, 1:]])

    def stage(self, links: Links, away: np.ndarray) -> Stage:
        slots, starts, stops = links.share["spells"].T
        bounds = np.searchsorted(np.sort(slots), np.arange(len(away) + 1))
        times = tuple(column[np.lexsort((column, slots))] for column in (starts, stops))
        return Stage(_follow, replicates=away.shape[1], slots=len(away), bounds=bounds, times=times, away=away)


def _follow(
    round: int, _first: int, _last: int, replicates: int, slots: int, bounds: Pointer, times: Any, away: Pointer
) -> None:
    for slot in range(slots):
        first, last = bounds[slot], bounds[slot + 1]
        gone = bisect(times[0], first, last, round) > bisect(times[1], first, last, round)
        for place in range(slot * replicates, (slot + 1) * replicates):
            away[place] = gone


@piece
def is_away(settings: Any, _when: Bits, _ids: Pointer, row: int, slot: int, replicate: int, _: int) -> Any:
    away, replicates = settings
    missing = (away[row * replicates + replicate] | away[slot * replicates + replicate]) != 0
    return missing, missing


class Slow(Choice):
    """A slow agent's direction is zero in the rounds that it skips; it still exchanges."""

    default_kind = "random"
    agents: list[Whole] | None = None

    @classmethod
    def expand(cls, value: Any) -> Any:
        return _number_as(value, "random", "probability")

    @property
    def pace(self) -> tuple[float, int]:
        """The probability of skipping a round, and the period of the rounds that are not skipped for certain."""
        raise NotImplementedError

    @property
    def active(self) -> bool:
        return self.pace != (0, 1) and self.agents != []

    def among(self, graph: Graph) -> np.ndarray:
        """Whether each agent is slow."""
        slow = np.full(graph.size, self.agents is None, np.uint8)
        if self.agents:
            slow[graph.positions(np.array(self.agents), "`agents`")] = 1
        return slow

    def stage(self, lanes: Lanes, slow: np.ndarray, away: np.ndarray, idle: np.ndarray) -> Stage:
        """Fill `idle`, of the shape (member, replicate), for slow and for offline agents."""
        probability, period = self.pace
        return Stage(
            _idle, **lanes.sizes, probability=probability, period=period, away=away, idle=idle,
            keys=keys(lanes.seed, "slow", lanes.members, lanes.replicates),
            slow=slow, skipped=lanes.keep("skipped", np.zeros(idle.shape, np.int64)),
        )  # fmt: skip


def _idle(
    round: int, first: int, last: int, replicates: int, probability: float, period: int, keys: Pointer, slow: Pointer,
    away: Pointer, idle: Pointer, skipped: Pointer,
) -> None:  # fmt: skip
    when, resting = moment(round), (round + 1) % period != 0
    for row in range(first, last):
        for cell in range(row * replicates, (row + 1) * replicates):
            idle[cell] = away[cell] | (slow[row] & (resting | (uniform(draw(keys[cell], when)) < probability)))
            skipped[cell] += idle[cell]


class RandomSlow(Slow):
    kind = "random"
    probability: Fraction = 0.0

    @property
    def pace(self) -> tuple[float, int]:
        return self.probability, 1


class PeriodicSlow(Slow):
    kind = "periodic"
    period: Count

    @property
    def pace(self) -> tuple[float, int]:
        return 0.0, self.period


class Faults(Settings):
    loss: Loss = Field(default_factory=Loss)
    delay: Delay = Field(default_factory=FixedDelay)
    offline: Offline = Field(default_factory=RandomOffline)
    slow: Slow = Field(default_factory=RandomSlow)

    @property
    def lossy(self) -> bool:
        return self.loss.probability > 0

    @property
    def delayed(self) -> bool:
        return self.delay.span[1] > 0

    @property
    def change_links(self) -> bool:
        return self.lossy or self.delayed or self.offline.active
