"""The compiled loop over rounds, which calls a list of stages on blocks of agents, on one thread or several."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ..network.intrinsics import at, atomic_add, atomic_load, call_stage, yield_core
from ..network.stages import Pointer, Reach, Stage, piece

Phases = Sequence[Sequence[Stage]]
_BLOCK, _GROUP = int(Reach.BLOCK), int(Reach.GROUP)


class Program:
    """In a phase, a block of agents goes through every stage while it is in the cache. Then the threads meet."""

    def __init__(self, exchanging: Phases, alone: Phases, every: int, members: int, block: int, threads: int) -> None:
        self._stages = [stage for phase in (*exchanging, *alone) for stage in phase]
        self._loop = Stage(
            _loop, exchanging=_table(exchanging), alone=_table(alone), every=every, members=members, block=block,
            threads=threads, arrivals=np.zeros(16, np.int64),
        )  # fmt: skip
        self._function, self._arguments = self._loop.function, self._loop.arguments

    def __call__(self, start: int, stop: int, thread: int = 0) -> None:
        if self._function(self._arguments, thread, start, stop):
            raise next(stage.error for stage in self._stages if stage.error)


def _table(phases: Phases) -> np.ndarray:
    """For each run of stages: their number, their reach, and two addresses for each. Then a zero."""
    words = []
    for phase in phases:
        for reach, run in groupby(phase, key=lambda stage: stage.reach):
            addresses = [(stage.address, stage.arguments) for stage in run]
            words += [len(addresses), reach, *(word for pair in addresses for word in pair)]
    return np.array([*words, 0], np.int64)


@piece
def _meet(arrivals: Pointer, threads: int) -> None:
    goal = (atomic_add(arrivals, 1) // threads + 1) * threads
    spins = 0
    while atomic_load(arrivals) < goal:
        spins += 1
        if spins > 2000:  # the other thread may be waiting for this core
            yield_core()


def _loop(
    thread: int, start: int, stop: int, exchanging: Pointer, alone: Pointer, every: int, members: int, block: int,
    threads: int, arrivals: Pointer,
) -> int:  # fmt: skip
    mine = members * thread // threads, members * (thread + 1) // threads
    for round in range(start, stop):
        table = exchanging if every == 1 or (round + 1) % every == 0 else alone
        while table[0]:
            first, end = (0, members * (thread == 0)) if table[1] == _GROUP else mine
            while first < end:
                last = min(first + block, end) if table[1] == _BLOCK else end
                for stage in range(1, table[0] + 1):
                    if call_stage(table[2 * stage], table[2 * stage + 1], round, first, last):
                        return 1
                first = last
            if threads > 1:
                _meet(arrivals, threads)
            table = at(table, 2 * table[0] + 2)
    return 0
