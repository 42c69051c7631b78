"""Compression of one message, in place. Each is a contraction: E‖Q(x) − x‖² ≤ (1 − δ)‖x‖² for some δ > 0."""

import math
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..network.errors import InputError
from ..network.intrinsics import at, below
from ..network.lanes import Lanes
from ..network.randomness import Bits, draw, fold, moment
from ..network.settings import Choice, Count
from ..network.stages import Kernel, Pointer, Stage, piece
from .vectors import dot_of


class Compressor(Choice):
    def bits(self, dimension: int) -> int:
        """What one compressed message needs."""
        raise NotImplementedError

    def rule(self) -> tuple[Any, int]:
        """A piece `(values, dimension, setting, bits, work, dot)` that compresses one row, and its setting."""
        raise NotImplementedError

    def stage(self, lanes: Lanes, messages: np.ndarray, total: np.ndarray) -> Stage:
        """Compress the members' rows of `messages`, and add the results to `total`."""
        rule, setting = self.rule()
        return Stage(
            _compressing(rule, lanes.dimension), **lanes.sizes, messages=messages, slots=messages.shape[1], total=total,
            setting=setting, keys=lanes.sample_keys("compress"), work=np.zeros((len(lanes.members), lanes.dimension)),
        )  # fmt: skip


@cache
def _compressing(rule: Any, dimension: int) -> Kernel:
    dot = dot_of(dimension)

    def compress(
        round: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        messages: Pointer, total: Pointer, setting: int, keys: Pointer, work: Pointer,
    ) -> None:  # fmt: skip
        when = moment(round)
        for chain in range(chains):
            values, sums = at(messages, chain * slots * replicates * dimension), at(total, chain * cells * dimension)
            for cell in range(first * replicates, last * replicates):
                bits = draw(keys[chain * draw_stride + cell], when)
                rule(at(values, cell * dimension), dimension, setting, bits, at(work, first * dimension), dot)
            for index in range(first * replicates * dimension, last * replicates * dimension):
                sums[index] += values[index]

    return compress


class Uncompressed(Compressor):
    kind = "none"

    def bits(self, dimension: int) -> int:
        return 64 * dimension

    def rule(self) -> tuple[Any, int]:
        return _unchanged, 0


@piece
def _unchanged(_values: Pointer, _dimension: int, _setting: int, _bits: Bits, _work: Pointer, _dot: Any) -> None:
    pass


class Sparsifier(Compressor):
    k: Count

    def _values(self, dimension: int) -> int:
        if self.k > dimension:
            raise InputError(f"k = {self.k} is above the dimension, {dimension}; lower it", "algorithm.compressor")
        return 64 * self.k


class TopK(Sparsifier):
    """The k coordinates of the largest size, the earlier first among equals. Each costs a double and an index."""

    kind = "top_k"

    def bits(self, dimension: int) -> int:
        return self._values(dimension) + self.k * (dimension - 1).bit_length()

    def rule(self) -> tuple[Any, int]:
        return _top, self.k


@piece
def _above(values: Pointer, dimension: int, threshold: float) -> int:
    count = 0
    for index in range(dimension):
        count += abs(values[index]) > threshold
    return count


@piece
def _top(values: Pointer, dimension: int, k: int, _bits: Bits, work: Pointer, dot: Any) -> None:
    """Bisect for a threshold, since counting vectorises and sorting does not."""
    if dimension <= 4:  # ranking every coordinate costs less than one mispredicted branch
        for index in range(dimension):
            work[index] = abs(values[index])
        for index in range(dimension):
            rank = 0
            for other in range(dimension):
                rank += work[other] >= work[index] if other < index else work[other] > work[index]
            values[index] *= rank < k
        return
    if _above(values, dimension, 0.0) <= k:
        return
    squares = dot(values, values)
    low, high = 0.0, 2 * math.sqrt(squares) + 1e-150  # more than k lie above `low`, and `count` ≤ k above `high`
    middle, count = 1.5 * math.sqrt(squares / dimension) + 1e-151, 0
    while count < k and low < middle < high:
        above = _above(values, dimension, middle)
        low, high, count = (middle, high, count) if above > k else (low, middle, above)
        middle = min(0.5 * (low + high), 1.3 * low or high)  # the first `high` is far above any likely threshold
    if count == k:
        for index in range(dimension):
            values[index] = 0.0 if abs(values[index]) <= high else values[index]
        return
    for index in range(dimension):  # several are as large as `high`, and share the last places
        if abs(values[index]) == high and count < k:
            count += 1
        elif abs(values[index]) <= high:
            values[index] = 0.0


class RandomK(Sparsifier):
    """k coordinates drawn without replacement, unscaled. Receivers know the seed, so no index is paid for."""

    kind = "random_k"

    def bits(self, dimension: int) -> int:
        return self._values(dimension)

    def rule(self) -> tuple[Any, int]:
        return _random, self.k


@piece
def _random(values: Pointer, dimension: int, k: int, bits: Bits, chosen: Pointer, _dot: Any) -> None:
    for limit in range(dimension - k, dimension):  # Floyd's sampling
        index = below(fold(bits, limit), limit + 1)
        chosen[limit if chosen[index] else index] = 1.0
    for index in range(dimension):
        values[index] *= chosen[index]
        chosen[index] = 0.0


class Sign(Compressor):
    """Each coordinate's sign, times the mean size."""

    kind = "sign"

    def bits(self, dimension: int) -> int:
        return 64 + dimension

    def rule(self) -> tuple[Any, int]:
        return _sign, 0


@piece
def _sign(values: Pointer, dimension: int, _setting: int, _bits: Bits, signs: Pointer, dot: Any) -> None:
    for index in range(dimension):
        signs[index] = -1.0 if values[index] < 0 else 1.0
    size = dot(values, signs) / dimension
    for index in range(dimension):
        values[index] = size * signs[index]


class Quantise(Compressor):
    """QSGD: |x_i| / ‖x‖ rounded at random to a multiple of 1 / levels, then shrunk by 1 + min(d / s², √d / s)."""

    kind = "quantise"
    levels: Annotated[Count, Field(le=2**24)] = 15

    def bits(self, dimension: int) -> int:
        return 64 + dimension * (1 + self.levels.bit_length())

    def rule(self) -> tuple[Any, int]:
        return _quantise, self.levels


@piece
def _quantise(values: Pointer, dimension: int, levels: int, bits: Bits, chances: Pointer, dot: Any) -> None:
    norm = math.sqrt(dot(values, values))
    scale = levels / norm if norm > 0 else 0.0
    unit = norm / levels / (1 + min(dimension / levels**2, math.sqrt(dimension) / levels))
    for index in range((dimension + 1) // 2):  # hashing is most of the cost, so each half of a hash is a draw
        both = fold(bits, index)
        chances[index] = (np.int64(both >> np.uint64(32)) + 0.5) * 2.0**-32
        chances[dimension - 1 - index] = (np.int64(both & np.uint64(2**32 - 1)) + 0.5) * 2.0**-32
    for index in range(dimension):
        values[index] = math.copysign(unit * np.floor(abs(values[index]) * scale + chances[index]), values[index])
