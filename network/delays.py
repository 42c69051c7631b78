"""Mixing when messages arrive late."""

from typing import Any

import numpy as np

from .faults import Faults, is_lost
from .intrinsics import at, below, fma
from .links import Links, link_bits
from .mixing import Channel
from .randomness import moment
from .stages import Pointer, Stage, bisect, piece


def delayed_mixing(links: Links, faults: Faults, away: np.ndarray, channels: tuple[Channel, ...]) -> Stage:
    """Messages cross at once and wait at the receiver: each link has a shelf for each coming round and one for now."""
    lanes, share = links.lanes, links.share
    least, greatest = faults.delay.span
    shape = share["bounds"][-1], len(lanes.replicates), greatest + 2
    degrees, size = np.diff(share["bounds"]), lanes.chains * sum(channel.width for channel in channels)
    return links.stage(
        _mix_late, channels=channels, all_cells=away.size, size=size, least=least, depth=greatest + 1, away=away,
        union=(share["bounds"], share["ids"][share["slots"]]),
        keys=(lanes.link_keys("delay"), lanes.link_keys("loss")),
        loss=0.0 if share["conserve"] else faults.loss.probability,
        shelves=lanes.keep("shelves", np.zeros((*shape, size)), counts=degrees),
        stamps=lanes.keep("stamps", np.zeros(shape, np.int64), counts=degrees),
    )  # fmt: skip


@piece
def _add(source: Pointer, target: Pointer, add: bool, weight: float, count: int) -> None:
    """Write or add weight × source to target."""
    for index in range(count):
        target[index] = fma(weight, source[index], target[index] if add else 0.0)


@piece
def _shelve(layout: Any, sender: int, shelf: Pointer, add: bool, weight: float) -> None:
    """From a cell's message to a shelf, on which the channels and chains lie end to end."""
    channels, chains, all_cells, _ = layout
    for messages, _mixed, width in channels:
        for chain in range(chains):
            _add(at(messages, (chain * all_cells + sender) * width), shelf, add, weight, width)
            shelf = at(shelf, width)


@piece
def _mix_in(layout: Any, shelf: Pointer, own: bool, cell: int, add: bool, weight: float) -> None:
    """From a shelf, or from the cell's `own` message, to what the cell has mixed."""
    channels, chains, all_cells, cells = layout
    for messages, mixed, width in channels:
        for chain in range(chains):
            source = at(messages, (chain * all_cells + cell) * width) if own else shelf
            _add(source, at(mixed, (chain * cells + cell) * width), add, weight, width)
            shelf = at(shelf, width)


def _mix_late(
    round: int, first: int, last: int, channels: Any, chains: int, all_cells: int, cells: int, size: int,
    replicates: int, every: int, conserve: int, ids: Pointer, bounds: Pointer, counts: Pointer, own: Pointer,
    slots: Pointer, taken: Pointer, least: int, depth: int, away: Pointer, union: Any, keys: Any, loss: float,
    shelves: Pointer, stamps: Pointer,
) -> None:  # fmt: skip
    """A stamp is 1 + the exchange in which a shelf's value was sent, or 0 for an empty shelf.

    Averaging keeps the newest value and uses it again. Where mass is conserved, shelves add up and are used once.
    """
    exchange = round // every
    when, today, layout = moment(exchange), exchange % depth, (channels, chains, all_cells, cells)
    for row in range(first, last):
        for replicate in range(replicates):
            cell = row * replicates + replicate
            _mix_in(layout, shelves, True, cell, False, own[cell])
            for entry in range(bounds[row], bounds[row] + counts[cell]):
                place = entry * replicates + replicate
                sender = ids[slots[place]]
                if taken[place] > 0 and not is_lost(keys[1][replicate], when, sender, ids[row], loss):
                    link = bisect(union[1], union[0][row], union[0][row + 1], sender) - 1
                    due = today + least + below(link_bits(keys[0][replicate], when, sender, ids[row]), depth - least)
                    shelf = (link * replicates + replicate) * (depth + 1) + due - depth * (due >= depth)
                    add, weight = (stamps[shelf] > 0, taken[place]) if conserve else (False, 1.0)
                    _shelve(layout, slots[place] * replicates + replicate, at(shelves, shelf * size), add, weight)
                    stamps[shelf] = exchange + 1
            for link in range(union[0][row], union[0][row + 1]):
                shelf = (link * replicates + replicate) * (depth + 1) + today
                now = shelf - today + depth
                arrived = at(shelves, now * size)
                if stamps[shelf] > (0 if conserve else stamps[now]):
                    add = conserve != 0 and stamps[now] > 0
                    _add(at(shelves, shelf * size), arrived, add, 1.0, size)
                    stamps[now] = stamps[shelf]
                stamps[shelf] = 0
                if conserve and stamps[now] > 0 and not away[cell]:
                    _mix_in(layout, arrived, False, cell, True, 1.0)
                    stamps[now] = 0
            for entry in range(bounds[row], bounds[row] + (0 if conserve else counts[cell])):
                place = entry * replicates + replicate
                link = bisect(union[1], union[0][row], union[0][row + 1], ids[slots[place]]) - 1
                now = (link * replicates + replicate) * (depth + 1) + depth
                _mix_in(layout, at(shelves, now * size), stamps[now] == 0, cell, True, taken[place])
