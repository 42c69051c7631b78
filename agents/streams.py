"""Which of its rows an agent sees in each round."""

from functools import cache, cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from ..network.archives import read_archive
from ..network.errors import InputError
from ..network.intrinsics import below
from ..network.lanes import Lanes
from ..network.links import Share
from ..network.randomness import Bits, draw, fold, moment, uniform
from ..network.settings import Choice, Count, Fraction, InputFile, Numbers
from ..network.stages import Kernel, Pointer, Stage, piece
from .markov import chain_table, follow, stationary_law

KEY = "problem.stream"


class Stream(Choice):
    default_kind = "iid"
    markov: ClassVar[bool] = False

    def law(self, counts: np.ndarray) -> np.ndarray | None:
        """Each row's long-run share of its agent's samples, or None where they are equal. Refuses a bad chain."""
        return None

    def share(self, members: np.ndarray) -> Share:
        return {}


class Full(Stream):
    """The exact local gradient."""

    kind = "full"


class Sampled(Stream):
    batch: Annotated[Count, Field(le=10**7)] = 1

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        """Fill `picks`, of the shape (draws, agent, replicate, batch), with rows of the group's data."""
        raise NotImplementedError

    def _stage(
        self, move: Any, lanes: Lanes, share: Share, picks: np.ndarray, settings: Any, start: int | None
    ) -> Stage:
        """`move` is a piece that takes a stream's position to its next position and row."""
        positions = np.full(picks.shape[:3], start or 0)
        if start is not None:
            lanes.keep("position", positions, 1)
        return Stage(
            _sampling(move, start is not None, self.batch == 1), **lanes.sizes, keys=lanes.sample_keys("sample"),
            bounds=share["bounds"], batch=self.batch, positions=positions, picks=picks, settings=settings,
        )  # fmt: skip


@cache
def _sampling(move: Any, remembers: bool, single: bool) -> Kernel:
    def sample(
        round: int, first: int, last: int, replicates: int, draws: int, cells: int, keys: Pointer, bounds: Pointer,
        batch: int, positions: Pointer, picks: Pointer, settings: Any,
    ) -> None:  # fmt: skip
        when, size = moment(round), 1 if single else batch
        for chain in range(draws):
            for row in range(first, last):
                start, count = bounds[row], bounds[row + 1] - bounds[row]
                for replicate in range(replicates):
                    cell = chain * cells + row * replicates + replicate
                    bits, position = draw(keys[cell], when), positions[cell] if remembers else 0
                    for index in range(size):
                        own = bits if single else fold(bits, index)
                        position, picked = move(settings, position, count, own, (chain, row, replicate, start))
                        picks[cell * size + index] = start + picked
                    if remembers:
                        positions[cell] = position

    return sample


class Iid(Sampled):
    """Rows drawn uniformly, with replacement."""

    kind = "iid"

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        return self._stage(_any_row, lanes, share, picks, 0, None)


@piece
def _any_row(_settings: Any, _position: int, count: int, bits: Bits, _where: Any) -> tuple[int, int]:
    return 0, below(bits, count)


class Shuffled(Sampled):
    """Every row once in each epoch, in a fresh order. A batch may span two epochs."""

    kind = "shuffled"

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        bounds, counts = share["bounds"], np.diff(share["bounds"])
        order = np.empty((lanes.draws, len(lanes.replicates), bounds[-1]), np.int32)
        order[:] = np.arange(bounds[-1]) - np.repeat(bounds[:-1], counts)
        lanes.keep("order", order.T, counts=counts)
        return self._stage(_next_row, lanes, share, picks, (order, *order.shape[1:]), 0)


@piece
def _next_row(settings: Any, position: int, count: int, bits: Bits, where: Any) -> tuple[int, int]:
    """One step of Fisher and Yates."""
    order, replicates, rows = settings
    chain, _, replicate, start = where
    here = (chain * replicates + replicate) * rows + start + position
    there = here + below(bits, count - position)
    order[here], order[there] = order[there], order[here]
    return position + 1 if position + 1 < count else 0, order[here]


class Markov(Sampled):
    """One chain for each agent, started from its stationary law. A batch is consecutive states."""

    markov = True

    def kernel(self, agent: int, rows: int) -> np.ndarray:
        """The transition matrix."""
        raise NotImplementedError


class Sticky(Markov):
    """Draws a row afresh with probability 1 / mixing_time, and otherwise keeps the last."""

    kind = "sticky"
    mixing_time: Annotated[float, Field(ge=1)] = 10.0

    def kernel(self, agent: int, rows: int) -> np.ndarray:
        return (1 - 1 / self.mixing_time) * np.eye(rows) + 1 / (self.mixing_time * rows)

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        return self._stage(_stick, lanes, share, picks, 1 / self.mixing_time, -1)


@piece
def _stick(renewal: float, position: int, count: int, bits: Bits, _where: Any) -> tuple[int, int]:
    fresh = below(fold(bits, 0), count)
    position += (fresh - position) * ((position < 0) | (uniform(bits) < renewal))
    return position, position


class Walk(Markov):
    """The rows in a cycle: stay with probability `lazy`, and otherwise step to either side."""

    kind = "walk"
    lazy: Fraction = 0.5

    def law(self, counts: np.ndarray) -> None:
        for agent in np.flatnonzero((counts % 2 == 0) & (self.lazy == 0)):
            raise InputError(
                f"the walk over the {counts[agent]} rows of agent {agent} is periodic, with period 2; "
                "set `lazy` above 0",
                KEY,
            )

    def kernel(self, agent: int, rows: int) -> np.ndarray:
        stay = np.eye(rows)
        return self.lazy * stay + (1 - self.lazy) / 2 * (np.roll(stay, 1, 1) + np.roll(stay, -1, 1))

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        return self._stage(_wander, lanes, share, picks, self.lazy, -1)


@piece
def _wander(lazy: float, position: int, count: int, bits: Bits, _where: Any) -> tuple[int, int]:
    if position < 0:
        position = below(bits, count)
    else:
        position += (uniform(bits) >= lazy) * (np.int64(bits & np.uint64(2)) - 1)
        position += count * (position < 0) - count * (position >= count)
    return position, position


class Transitions(Markov):
    """The user's chain: `transition` is rows × rows, or agents × rows × rows, given here or in an .npz."""

    kind = "markov"
    transition: Numbers | None = None
    path: InputFile | None = None

    @cached_property
    def matrices(self) -> np.ndarray:
        if self.path is not None and self.transition is None:
            values = read_archive(self.path, ["transition"])["transition"]
        elif self.transition is not None and self.path is None:
            values = self.transition
        else:
            raise InputError("give either `transition` or `path`", KEY)
        if values.ndim not in (2, 3) or values.shape[-1] != values.shape[-2] or not values.size:
            raise InputError(f"`transition` has the shape {values.shape}; it should be rows × rows", KEY)
        return values.reshape(-1, *values.shape[-2:])

    @cached_property
    def laws(self) -> np.ndarray:
        name = "the transition matrix" + (" of agent {}" if len(self.matrices) > 1 else "")
        return np.array([stationary_law(matrix, name.format(agent)) for agent, matrix in enumerate(self.matrices)])

    def law(self, counts: np.ndarray) -> np.ndarray:
        chains, states = self.laws.shape
        if chains not in (1, len(counts)):
            raise InputError(f"there are {chains} transition matrices for {len(counts)} agents; give one each", KEY)
        for agent in np.flatnonzero(counts != states):
            raise InputError(
                f"the chain has {states} states, but agent {agent} holds {counts[agent]} rows; make them equal", KEY
            )
        return np.broadcast_to(self.laws, (len(counts), states)).flatten()

    def kernel(self, agent: int, rows: int) -> np.ndarray:
        return self.matrices[agent % len(self.matrices)]

    def share(self, members: np.ndarray) -> Share:
        chosen = members if len(self.matrices) > 1 else [0]
        starts, successors, cumulative = zip(
            *(chain_table(self.matrices[k], self.laws[k]) for k in chosen), strict=True
        )
        sizes = np.concatenate([[0], *map(np.diff, starts)])
        table = [np.cumsum(sizes), np.concatenate(successors), np.concatenate(cumulative)]
        return {"chain": table, "chain_stride": (self.laws.shape[1] + 1) * (len(self.matrices) > 1)}

    def stage(self, lanes: Lanes, share: Share, picks: np.ndarray) -> Stage:
        settings = tuple(share["chain"]), share["chain_stride"]
        return self._stage(_transit, lanes, share, picks, settings, int(share["bounds"][1]))


@piece
def _transit(settings: Any, position: int, _count: int, bits: Bits, where: Any) -> tuple[int, int]:
    position = follow(settings[0], where[1] * settings[1] + position, bits)
    return position, position
