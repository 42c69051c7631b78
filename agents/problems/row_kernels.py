"""Gradients of linear models over rows of data, dense or sparse.

θ holds one vector of `width` coordinates for each of the model's `outputs`. A loss is a piece
`(margins, targets, count, outputs)` that overwrites a run of margins, so that its exponentials vectorise.
"""

from functools import cache
from typing import Any, NamedTuple

from ...network.intrinsics import at, fma, prefetch, scratch
from ...network.stages import Kernel, Pointer, copy, piece
from ..vectors import blend_of, dot_of


class Layout(NamedTuple):
    width: int
    outputs: int
    sparse: bool

    @property
    def run(self) -> int:
        """How many rows are taken together: few enough to be in the cache still when they are read again."""
        return max(1, min(128 // self.outputs, 64 if self.sparse else 1536 // self.width))


@cache
def _row_pieces(width: int, sparse: bool) -> tuple[Any, Any, Any]:
    """`margin` is ⟨row, θ⟩; `add` adds weight × row to `out`, or to l2 × θ if `fresh`; `fetch` warms the cache."""
    dot, blend = dot_of(width), blend_of(width)

    @piece
    def dense_margin(data: Any, row: int, theta: Pointer) -> float:
        return dot(at(data[0], row * width), theta)

    @piece
    def dense_add(data: Any, row: int, out: Pointer, weight: float, l2: float, theta: Pointer, fresh: bool) -> None:
        blend(out, weight, at(data[0], row * width), l2 if fresh else 1.0, theta if fresh else out)

    @piece
    def dense_fetch(data: Any, row: int) -> None:
        for line in range(min((width + 7) // 8, 16)):
            prefetch(data[0], row * width + 8 * line)
        prefetch(data[0], row * width + min(width, 128) - 1)

    @piece
    def sparse_margin(data: Any, row: int, theta: Pointer) -> float:
        values, columns, starts = data
        result = 0.0
        for item in range(starts[row], starts[row + 1]):
            result = fma(values[item], theta[columns[item]], result)
        return result

    @piece
    def sparse_add(data: Any, row: int, out: Pointer, weight: float, l2: float, theta: Pointer, fresh: bool) -> None:
        values, columns, starts = data
        for index in range(width if fresh else 0):
            out[index] = l2 * theta[index]
        for item in range(starts[row], starts[row + 1]):
            out[columns[item]] = fma(weight, values[item], out[columns[item]])

    @piece
    def sparse_fetch(data: Any, row: int) -> None:
        prefetch(data[2], row)

    return (sparse_margin, sparse_add, sparse_fetch) if sparse else (dense_margin, dense_add, dense_fetch)


@cache
def one_row_each(layout: Layout, slopes: Any, distant: bool) -> Kernel:
    """Batches of one, where a run is made of many agents and replicates. `weights` are those of `Problem.blended`.

    `distant` data lies beyond the L2 cache, and is fetched ahead, also past the end of the block.
    """
    (width, outputs, _), run = layout, layout.run
    margin, add, fetch = _row_pieces(width, layout.sparse)
    room, size, ahead = run * outputs, width * outputs, max(3, 24 // (width // 8 + 1))

    def directions(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        data: Any, targets: Pointer, picks: Pointer, l2: float, weights: Pointer, theta: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        margins, labels = scratch(room), scratch(run)
        start, end = first * replicates, last * replicates
        while start < end:
            count = min(run, end - start)
            for chain in range(chains):
                rows, points = at(picks, chain * draw_stride + start), at(theta, (chain * cells + start) * size)
                results = at(out, (chain * slots * replicates + start) * size)
                for item in range(count):
                    if distant and (chain == 0 or draw_stride) and start + item + ahead < cells:
                        fetch(data, rows[item + ahead])
                        prefetch(targets, rows[item + ahead])
                    labels[item] = targets[rows[item]]
                    for output in range(outputs):
                        place = item * outputs + output
                        margins[place] = margin(data, rows[item], at(points, place * width))
                slopes(margins, labels, count, outputs)
                scale = weights[2 * chain + 1]
                kept = weights[2 * chain] + scale * l2
                for item in range(count):
                    for output in range(outputs):
                        place = item * outputs + output
                        point = at(points, place * width)
                        add(data, rows[item], at(results, place * width), scale * margins[place], kept, point, True)
            start += count

    return directions


@cache
def many_rows_each(layout: Layout, slopes: Any, values: Any, listed: bool) -> Kernel:
    """Mini-batches, if `listed`, or else each agent's rows under `shares`. With `values`, the losses as well."""
    (width, outputs, _), run = layout, layout.run
    margin, add, _fetch = _row_pieces(width, layout.sparse)
    room, size, scores = run * outputs, width * outputs, values or slopes
    scoring = values is not None

    def directions(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        data: Any, targets: Pointer, picks: Pointer, batch: int, bounds: Pointer, shares: Pointer, l2: float,
        theta: Pointer, out: Pointer, losses: Pointer,
    ) -> None:  # fmt: skip
        margins, spare, labels = scratch(room), scratch(room), scratch(run)
        for cell in range(first * replicates, last * replicates):
            for chain in range(chains):
                point, result = (
                    at(theta, (chain * cells + cell) * size),
                    at(out, (chain * slots * replicates + cell) * size),
                )
                start = (chain * draw_stride + cell) * batch if listed else bounds[cell // replicates]
                end = start + batch if listed else bounds[cell // replicates + 1]
                loss, share = 0.0, 1 / batch
                for index in range(size):
                    result[index] = l2 * point[index]
                while start < end:
                    count = min(run, end - start)
                    for item in range(count):
                        row = picks[start + item] if listed else start + item
                        labels[item] = targets[row]
                        for output in range(outputs):
                            margins[item * outputs + output] = margin(data, row, at(point, output * width))
                    if scoring:
                        copy(margins, spare, count * outputs)
                        scores(spare, labels, count, outputs)
                        for item in range(count):
                            loss = fma(shares[start + item], spare[item * outputs], loss)
                    slopes(margins, labels, count, outputs)
                    for item in range(count):
                        row = picks[start + item] if listed else start + item
                        weight = share if listed else shares[row]
                        for output in range(outputs):
                            sums = at(result, output * width)
                            add(data, row, sums, weight * margins[item * outputs + output], l2, point, False)
                    start += count
                if scoring:
                    losses[chain * cells + cell] = loss

    return directions
