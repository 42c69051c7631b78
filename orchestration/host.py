"""The groups that live in one process, and the orders that they take."""

import asyncio
import os
from collections.abc import Awaitable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..agents.agent import run_rounds
from ..agents.group import Group
from ..agents.state import State
from ..agents.tile import Recipe
from ..network.machine import cores, require_descriptors
from ..network.neighbours import Neighbours, Post


class Host:
    """The orchestrator calls these methods directly, or by name through a worker's control socket."""

    def __init__(self, post: Post) -> None:
        self._post = post
        self._pool = ThreadPoolExecutor(cores(), "gossiplab")
        self._groups: list[tuple[Group, Neighbours | None]] = []

    async def load(self, attempt: int, recipe: Any, groups: list[Any], sharing: int) -> list[tuple[int, str]]:
        """Take on (number, share, state) for each group, and return the addresses that they listen on.

        `sharing` workers run on this machine, and split its cores.
        """
        self.unload()
        if not isinstance(recipe, Recipe):
            recipe = Recipe.model_validate(recipe, context={"remote": True})
        threads = min(cores(), max(1, (os.cpu_count() or 1) // sharing)) if len(groups) == 1 else 1
        built = [Group(recipe, share, self._pool, threads) for _, share, _ in groups]
        local = {number for number, _, _ in groups}
        calls = [len(set(group.border.peers.tolist()) - local) if group.border else 0 for group in built]
        require_descriptors(sum(1 + count + (count > 0) for count in calls))
        for group, (number, _, state) in zip(built, groups, strict=True):
            if state is not None:
                group.restore(State(*state))
            neighbours = group.border and Neighbours(self._post, attempt, number, group.border, local)
            self._groups.append((group, neighbours))
        return [(near.group, near.address) for near in self._neighbours if near.address]

    @property
    def _neighbours(self) -> list[Neighbours]:
        return [neighbours for _, neighbours in self._groups if neighbours]

    async def connect(self, addresses: list[Any]) -> None:
        book = dict(addresses)
        for neighbours in self._neighbours:
            neighbours.call(book)
        await _together(neighbours.meet() for neighbours in self._neighbours)

    async def advance(self, start: int, stop: int, names: list[str] | None) -> tuple[int, State]:
        """Run a window. Return the messages sent in it, and the named parts of the state, or all of it."""
        before = sum(neighbours.sent for neighbours in self._neighbours)
        with np.errstate(all="ignore"):  # divergence is the orchestrator's to report
            await _together(run_rounds(group, neighbours, start, stop) for group, neighbours in self._groups)
        sent = sum(neighbours.sent for neighbours in self._neighbours) - before
        return sent, State.join([group.snapshot(names) for group, _ in self._groups])

    def unload(self) -> None:
        for neighbours in self._neighbours:
            neighbours.close()
        self._groups = []

    def close(self) -> None:
        self.unload()
        self._pool.shutdown()


async def _together(coroutines: Iterable[Awaitable[None]]) -> None:
    """Run all; if one fails, stop the rest, which would wait for it for ever."""
    if len(coroutines := list(coroutines)) == 1:
        return await coroutines[0]
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
