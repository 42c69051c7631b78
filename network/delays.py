"""Mixing when messages arrive late."""

from typing import Any

import numpy as np

from .faults import Faults, is_lost
from .intrinsics import at, below, fma
from .links import Links, link_bits
from .mixing import layout_of
from .randomness import moment
from .stages import Pointer, Stage, bisect, piece


def delayed_mixing(links: Links, faults: Faults, away: np.ndarray, messages: np.ndarray, mixed: np.ndarray) -> Stage:
    """Messages cross at once and wait at the receiver: each link has a shelf for each coming round and one for now."""
    lanes, share = links.lanes, links.share
    least, greatest = faults.delay.span
    shape = share["bounds"][-1], len(lanes.replicates), greatest + 2
    degrees = np.diff(share["bounds"])
    return links.stage(
        _mix_late, **layout_of(messages, mixed), least=least, depth=greatest + 1, away=away,
        union=(share["bounds"], share["ids"][share["slots"]]),
        keys=(lanes.link_keys("delay"), lanes.link_keys("loss")),
        loss=0.0 if share["conserve"] else faults.loss.probability,
        shelves=lanes.keep("shelves", np.zeros((*shape, len(messages), lanes.dimension)), counts=degrees),
        stamps=lanes.keep("stamps", np.zeros(shape, np.int64), counts=degrees),
    )  # fmt: skip


@piece
def _carry(source: Any, target: Any, add: bool, weight: float, planes: int, dimension: int) -> None:
    """Write or add weight × source to target. Each is a pointer with the stride between its planes."""
    for plane in range(planes):
        values, out = at(source[0], plane * source[1]), at(target[0], plane * target[1])
        for index in range(dimension):
            out[index] = fma(weight, values[index], out[index] if add else 0.0)


def _mix_late(
    round: int, first: int, last: int, messages: Pointer, mixed: Pointer, planes: int, height: int, members: int,
    span: int, replicates: int, dimension: int, every: int, conserve: int, ids: Pointer, bounds: Pointer,
    counts: Pointer, own: Pointer, slots: Pointer, taken: Pointer, least: int, depth: int, away: Pointer, union: Any,
    keys: Any, loss: float, shelves: Pointer, stamps: Pointer,
) -> None:  # fmt: skip
    """A stamp is 1 + the exchange in which a shelf's value was sent, or 0 for an empty shelf.

    Averaging keeps the newest value and uses it again. Where mass is conserved, shelves add up and are used once.
    """
    exchange = round // every
    when, today, size = moment(exchange), exchange % depth, planes * dimension
    for row in range(first, last):
        for replicate in range(replicates):
            cell = row * replicates + replicate
            mine = at(messages, cell * dimension), height * span
            out = at(mixed, cell * dimension), members * span
            _carry(mine, out, False, own[cell], planes, dimension)
            for entry in range(bounds[row], bounds[row] + counts[cell]):
                place = entry * replicates + replicate
                sender = ids[slots[place]]
                if taken[place] > 0 and not is_lost(keys[1][replicate], when, sender, ids[row], loss):
                    link = bisect(union[1], union[0][row], union[0][row + 1], sender) - 1
                    due = today + least + below(link_bits(keys[0][replicate], when, sender, ids[row]), depth - least)
                    shelf = (link * replicates + replicate) * (depth + 1) + due - depth * (due >= depth)
                    sent = at(messages, slots[place] * span + replicate * dimension), height * span
                    add, weight = (stamps[shelf] > 0, taken[place]) if conserve else (False, 1.0)
                    _carry(sent, (at(shelves, shelf * size), dimension), add, weight, planes, dimension)
                    stamps[shelf] = exchange + 1
            for link in range(union[0][row], union[0][row + 1]):
                shelf = (link * replicates + replicate) * (depth + 1) + today
                now = shelf - today + depth
                arrived = at(shelves, now * size), dimension
                if stamps[shelf] > (0 if conserve else stamps[now]):
                    add = conserve != 0 and stamps[now] > 0
                    _carry((at(shelves, shelf * size), dimension), arrived, add, 1.0, planes, dimension)
                    stamps[now] = stamps[shelf]
                stamps[shelf] = 0
                if conserve and stamps[now] > 0 and not away[cell]:
                    _carry(arrived, out, True, 1.0, planes, dimension)
                    stamps[now] = 0
            for entry in range(bounds[row], bounds[row] + (0 if conserve else counts[cell])):
                place = entry * replicates + replicate
                link = bisect(union[1], union[0][row], union[0][row + 1], ids[slots[place]]) - 1
                now = (link * replicates + replicate) * (depth + 1) + depth
                value = (at(shelves, now * size), dimension) if stamps[now] > 0 else mine
                _carry(value, out, True, taken[place], planes, dimension)
