"""Multiplying by W_t. An agent's own value comes first and its neighbours follow in a fixed order, on any placement."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .intrinsics import at, fma, load, store, times
from .links import Links, Share
from .stages import Kernel, Pointer, Stage, copy, piece


class Channel(NamedTuple):
    """One thing that agents exchange: a vector, or a single number."""

    messages: np.ndarray  # (chain, slot, replicate, coordinate)
    mixed: np.ndarray  # (chain, member, replicate, coordinate)
    width: int

    @property
    def layout(self) -> dict[str, Any]:
        chains, height, replicates, _ = self.messages.shape
        return {
            "messages": self.messages, "mixed": self.mixed, "chains": chains, "height": height,
            "members": self.mixed.shape[1], "span": replicates * self.width,
        }  # fmt: skip


@cache
def _summing(width: int, varying: bool, degree: int) -> Any:
    @piece
    def weighted_sum(out: Pointer, values: Pointer, start: int, size: int, span: int, row: int, links: Any) -> int:
        """Mix as many runs of `width` coordinates as fit between `start` and `size`."""
        own, slots, taken, first, count, stride = links
        while start + width <= size:
            result = times(own, load(values, row * span + start, width))
            link, left = first, degree or count
            while left > 0:
                # What a cut link's slot holds depends on the placement, so it is never read.
                slot = row if varying and taken[link] == 0 else slots[link]
                result = fma(taken[link], load(values, slot * span + start, width), result)
                link, left = link + stride, left - 1
            store(out, row * span + start, result)
            start += width
        return start

    return weighted_sum


@cache
def _mixing(varying: bool, known: int, degree: int = 0) -> Kernel:
    """`known` is the length of the run that shares its weights, where that is short enough to be one vector.

    `degree` is every agent's number of neighbours, where that is small and the same for all.
    """
    whole, wide, narrow, pair, single = (_summing(width, varying, degree) for width in (known or 1, 16, 4, 2, 1))

    @piece
    def mix_long(out: Pointer, values: Pointer, start: int, size: int, span: int, row: int, links: Any) -> int:
        start = wide(out, values, start, size, span, row, links)
        start = narrow(out, values, start, size, span, row, links)
        start = pair(out, values, start, size, span, row, links)
        return single(out, values, start, size, span, row, links)

    mix_run = whole if known else mix_long

    def mix(
        _: int, first: int, last: int, messages: Pointer, mixed: Pointer, chains: int, height: int, members: int,
        span: int, replicates: int, bounds: Pointer, counts: Pointer, own: Pointer, slots: Pointer, taken: Pointer,
    ) -> None:  # fmt: skip
        lanes = replicates if varying else 1
        size = known or span // lanes
        span = size * lanes
        for chain in range(chains):
            values, out = at(messages, chain * height * span), at(mixed, chain * members * span)
            for row in range(first, last):
                for lane in range(lanes):
                    cell, start = row * lanes + lane, bounds[row] * lanes + lane
                    links = own[cell], slots, taken, start, counts[cell], lanes
                    mix_run(at(out, lane * size), at(values, lane * size), 0, size, span, row, links)

    return mix


def fixed_mixing(share: Share, channel: Channel) -> list[Stage]:
    layout = channel.layout
    if share["uniform"] is not None:
        totals = np.zeros((layout["chains"], layout["span"]))
        return [
            Stage(_add_up, **layout, order=np.argsort(share["ids"]), totals=totals).undivided(),
            Stage(_blend, **layout, weight=share["uniform"], totals=totals),
        ]
    heard = share["taken"] > 0
    bounds = np.concatenate([[0], np.cumsum(heard)])[share["bounds"]]
    lists = {
        "bounds": bounds,
        "counts": np.diff(bounds),
        "slots": share["slots"][heard],
        "taken": share["taken"][heard],
    }
    degree = int(np.diff(bounds).max())
    regular = degree <= 4 and bounds[-1] == degree * layout["members"] and layout["members"] > 4
    kernel = _mixing(False, layout["span"] if layout["span"] <= 16 else 0, degree * bool(regular))
    return [Stage(kernel, **layout, **lists, own=share["own"], replicates=1)]


def varying_mixing(links: Links, channel: Channel) -> Stage:
    return links.stage(_mixing(True, channel.width if channel.width <= 16 else 0), **channel.layout)


def no_mixing(channel: Channel) -> Stage:
    """W_t = I, for the rounds between two exchanges."""
    return Stage(_keep, **channel.layout)


def _keep(
    _: int, first: int, last: int, messages: Pointer, mixed: Pointer, chains: int, height: int, members: int, span: int
) -> None:
    for chain in range(chains):
        source, target = at(messages, (chain * height + first) * span), at(mixed, (chain * members + first) * span)
        copy(source, target, (last - first) * span)


def _add_up(
    _: int, _first: int, _last: int, messages: Pointer, chains: int, height: int, span: int, order: Pointer,
    totals: Pointer,
) -> None:  # fmt: skip
    for chain in range(chains):
        total = at(totals, chain * span)
        copy(at(messages, (chain * height + order[0]) * span), total, span)
        for agent in range(1, height):
            values = at(messages, (chain * height + order[agent]) * span)
            for index in range(span):
                total[index] += values[index]


def _blend(
    _: int, first: int, last: int, messages: Pointer, mixed: Pointer, chains: int, height: int, members: int, span: int,
    weight: float, totals: Pointer,
) -> None:  # fmt: skip
    """The complete graph in O(agents): W = (1 − agents × weight) I + weight 11ᵀ."""
    own = 1 - height * weight
    for chain in range(chains):
        for row in range(first, last):
            values, out = at(messages, (chain * height + row) * span), at(mixed, (chain * members + row) * span)
            for index in range(span):
                out[index] = fma(own, values[index], weight * totals[chain * span + index])
