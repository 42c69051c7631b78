"""Multiplying by W_t. An agent's own value comes first and its neighbours follow in a fixed order, on any placement.

`messages` is laid out (plane, slot, replicate, coordinate) and `mixed` (plane, member, replicate, coordinate), where
a plane is one channel of one chain.
"""

from functools import cache
from typing import Any

import numpy as np

from .intrinsics import at, fma, load, store, times
from .links import Links, Share
from .stages import Kernel, Pointer, Stage, copy, piece


def layout_of(messages: np.ndarray, mixed: np.ndarray) -> dict[str, Any]:
    planes, height, replicates, dimension = messages.shape
    return {
        "messages": messages, "mixed": mixed, "planes": planes, "height": height, "members": mixed.shape[1],
        "span": replicates * dimension,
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
        _: int, first: int, last: int, messages: Pointer, mixed: Pointer, planes: int, height: int, members: int,
        span: int, replicates: int, bounds: Pointer, counts: Pointer, own: Pointer, slots: Pointer, taken: Pointer,
    ) -> None:  # fmt: skip
        lanes = replicates if varying else 1
        size = known or span // lanes
        span = size * lanes
        for plane in range(planes):
            values, out = at(messages, plane * height * span), at(mixed, plane * members * span)
            for row in range(first, last):
                for lane in range(lanes):
                    cell, start = row * lanes + lane, bounds[row] * lanes + lane
                    links = own[cell], slots, taken, start, counts[cell], lanes
                    mix_run(at(out, lane * size), at(values, lane * size), 0, size, span, row, links)

    return mix


def fixed_mixing(share: Share, messages: np.ndarray, mixed: np.ndarray) -> list[Stage]:
    layout = layout_of(messages, mixed)
    if share["uniform"] is not None:
        totals = np.zeros((layout["planes"], layout["span"]))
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


def varying_mixing(links: Links, messages: np.ndarray, mixed: np.ndarray) -> Stage:
    dimension = links.lanes.dimension
    return links.stage(_mixing(True, dimension if dimension <= 16 else 0), **layout_of(messages, mixed))


def no_mixing(messages: np.ndarray, mixed: np.ndarray) -> Stage:
    """W_t = I, for the rounds between two exchanges."""
    return Stage(_keep, **layout_of(messages, mixed))


def _keep(
    _: int, first: int, last: int, messages: Pointer, mixed: Pointer, planes: int, height: int, members: int, span: int
) -> None:
    for plane in range(planes):
        source, target = at(messages, (plane * height + first) * span), at(mixed, (plane * members + first) * span)
        copy(source, target, (last - first) * span)


def _add_up(
    _: int, _first: int, _last: int, messages: Pointer, planes: int, height: int, span: int, order: Pointer,
    totals: Pointer,
) -> None:  # fmt: skip
    for plane in range(planes):
        total = at(totals, plane * span)
        copy(at(messages, (plane * height + order[0]) * span), total, span)
        for agent in range(1, height):
            values = at(messages, (plane * height + order[agent]) * span)
            for index in range(span):
                total[index] += values[index]


def _blend(
    _: int, first: int, last: int, messages: Pointer, mixed: Pointer, planes: int, height: int, members: int, span: int,
    weight: float, totals: Pointer,
) -> None:  # fmt: skip
    """The complete graph in O(agents): W = (1 − agents × weight) I + weight 11ᵀ."""
    own = 1 - height * weight
    for plane in range(planes):
        for row in range(first, last):
            values, out = at(messages, (plane * height + row) * span), at(mixed, (plane * members + row) * span)
            for index in range(span):
                out[index] = fma(own, values[index], weight * totals[plane * span + index])
