"""Agents that are stepped together: their replicates cut into tiles, and the threads that step them."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from ..network.links import Share
from .program import Program
from .state import State
from .tile import Recipe, Tile

TILE_BYTES = 50_000  # of θ in a tile, which leaves room in the L2 cache for its messages and tail
# Work is counted in coordinates updated, at roughly a nanosecond each.
_WORTH_SHARING = 20_000  # a round of this size pays for threads that meet twice in it
_WORTH_A_THREAD = 300_000  # a call of this size pays for leaving the event loop's thread


class Group:
    def __init__(self, recipe: Recipe, share: Share, pool: Executor, threads: int) -> None:
        """`pool` must have `threads` threads free for this group, since they may wait for each other."""
        links = share["network"]
        members, replicates = len(links["own"]), recipe.replicates
        vectors = members * recipe.algorithm.richardson_romberg.levels
        work = vectors * (recipe.dimension + 8) * share["samples"] + len(links["slots"]) * recipe.dimension // 4
        compiled = recipe.problem.compiled and recipe.algorithm.compiled
        threads = threads if compiled else 1
        tiles = 1
        if compiled and len(links["ids"]) == members:
            width = max(TILE_BYTES // (8 * vectors * recipe.dimension), 16 // recipe.dimension, 1)
            tiles = min(replicates, -(-replicates // (width * threads)) * threads)
        self.tiles = [Tile(recipe, share, part) for part in np.array_split(np.arange(replicates), tiles)]
        self.members, self.border = self.tiles[0].lanes.members, self.tiles[0].border
        self._every, self._pool, self._threads = recipe.network.every, pool, threads
        self._work = work * replicates
        # Tiles need no synchronisation, so threads split the agents only where the tiles do not come out even.
        least = 2 * _WORTH_A_THREAD if self.border else _WORTH_SHARING
        sharing = min(threads, members, self._work // tiles // least + 1)
        self._sharing = sharing if tiles % threads else 1
        self._programs = list(zip(*(tile.programs(self._sharing) for tile in self.tiles), strict=True))

    def exchanges_in(self, round: int) -> bool:
        return (round + 1) % self._every == 0

    async def advance(self, start: int, stop: int) -> None:
        """Whole rounds, for a group with no border."""
        if self._work * (stop - start) < _WORTH_A_THREAD and self._sharing == 1:
            return _run(self._programs[0], start, stop)
        await self._off_loop(self._programs[0], start, stop)

    async def step(self, round: int) -> None:
        """Draw samples, take the local step, and fill the border's outgoing rows."""
        if self._work < _WORTH_A_THREAD:
            return self._programs[0][0](round, round + 1)
        await self._off_loop(self._programs[0], round, round + 1)

    async def mix(self, round: int) -> None:
        """Combine the members' messages with the border's incoming rows."""
        if self._work < _WORTH_A_THREAD:
            return self._programs[1][0](round, round + 1)
        await self._off_loop(self._programs[1], round, round + 1)

    async def _off_loop(self, programs: Sequence[Program], start: int, stop: int) -> None:
        calls: list[Callable[[], None]]
        if self._sharing > 1:
            calls = [partial(_run, programs, start, stop, thread) for thread in range(self._sharing)]
        else:
            threads = min(self._threads, len(programs))
            calls = [partial(_run, programs[thread::threads], start, stop) for thread in range(threads)]
        loop = asyncio.get_running_loop()
        # Shielded, because a thread that never started would leave its partners waiting for it.
        await asyncio.shield(asyncio.gather(*(loop.run_in_executor(self._pool, call) for call in calls)))

    def snapshot(self, names: Collection[str] | None = None) -> State:
        """The members' state, or the named parts of it. It may share memory with the group."""
        lanes = [tile.lanes for tile in self.tiles]
        names = [name for name in lanes[0].state if names is None or name in names]
        arrays = {name: [part.state[name] for part in lanes] for name in names}
        joined = {name: np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0] for name, parts in arrays.items()}
        return State(self.members, joined, {name: lanes[0].counts[name] for name in names if name in lanes[0].counts})

    def restore(self, state: State) -> None:
        """What `state` lacks keeps its starting value."""
        for tile in self.tiles:
            replicates = tile.lanes.replicates
            for name, array in tile.lanes.state.items():
                if name in state.arrays:
                    array[...] = state.arrays[name][:, replicates[0] : replicates[-1] + 1]


def _run(programs: Sequence[Program], start: int, stop: int, thread: int = 0) -> None:
    for program in programs:
        program(start, stop, thread)
