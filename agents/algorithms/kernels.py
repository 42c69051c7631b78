"""The loops that apply an algorithm's `send` and `receive`, which are written for one coordinate, to a block of agents.

Where a channel is a single number, they go cell by cell, and `run` is the dimension. Otherwise `run` is 0, and the
whole block is one run, which vectorises however short a vector is.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ...network.intrinsics import read_each, record_at, write_each
from ...network.stages import Kernel, Pointer


def split(arrays: Sequence[np.ndarray], dimension: int) -> tuple[tuple[Any, ...], ...]:
    """The vectors among `arrays`, and the single numbers. Each has 0 in the places of the other."""
    return tuple(tuple(array if (array.shape[-1] == dimension) == wide else 0 for array in arrays) for wide in (1, 0))


@cache
def sending(rule: Any, run: int, in_place: bool) -> Kernel:
    def send(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, dimension: int, slots: int,
        settings: Pointer, state: Any, messages: Any, direction: Pointer, steps: Pointer,
    ) -> None:  # fmt: skip
        count = (last - first) * replicates
        for chain in range(chains):
            step, start, shift = steps[chain], chain * cells + first * replicates, chain * (slots * replicates - cells)
            for cell in range(start, start + (count if run else 1)):
                fields = numbers = read_each(state[1], cell, ())
                message = read_each(messages[1], cell + shift, ())
                for offset in range(run or count * dimension):
                    index, place = cell * dimension + offset, (cell + shift) * dimension + offset
                    local = messages[0][0][place] if in_place else direction[index]
                    fields, message = rule(record_at(settings), read_each(state[0], index, numbers), local, step)
                    write_each(state[0], index, fields)
                    write_each(messages[0], place, message)
                write_each(state[1], cell, fields)
                write_each(messages[1], cell + shift, message)

    return send


@cache
def receiving(rule: Any, run: int, mixes_into: int | None, channels: int) -> Kernel:
    in_place, begin = mixes_into is not None, mixes_into or 0
    end = begin + channels

    def receive(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, dimension: int, settings: Pointer,
        state: Any, mixed: Any, direction: Pointer, steps: Pointer,
    ) -> None:  # fmt: skip
        count = (last - first) * replicates
        if in_place:  # the same pointers, but now the compiler knows it, and vectorises
            mixed = state[0][begin:end], state[1][begin:end]
        for chain in range(chains):
            step, start = steps[chain], chain * cells + first * replicates
            for cell in range(start, start + (count if run else 1)):
                fields = numbers = read_each(state[1], cell, ())
                mixed_numbers = read_each(mixed[1], cell, ())
                for offset in range(run or count * dimension):
                    index = cell * dimension + offset
                    held, heard = read_each(state[0], index, numbers), read_each(mixed[0], index, mixed_numbers)
                    fields = rule(record_at(settings), held, heard, direction[index], step)
                    write_each(state[0], index, fields)
                write_each(state[1], cell, fields)

    return receive
