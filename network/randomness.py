"""Keyed randomness: a draw is a hash of what it is for, so it does not depend on who computes it or when."""

import hashlib
import math
from typing import Any

import numpy as np

from .stages import Pointer, Stage, aligned_zeros, piece

Bits = Any  # 64 random bits, or an array of them

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@piece
def scramble(bits: Bits) -> Bits:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@piece
def fold(key: Bits, value: Any) -> Bits:
    """The key for the `value`-th thing under `key`."""
    return scramble(key + (np.uint64(value) + np.uint64(1)) * _GOLDEN)


@piece
def moment(round: int) -> Bits:
    return fold(np.uint64(0), round)


@piece
def draw(key: Bits, when: Bits) -> Bits:
    """The bits of `key` at a `moment`. Unlike with a running counter, no key's draws are another's shifted in time."""
    return scramble(key ^ when)


@piece
def uniform(bits: Bits) -> Any:
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


def keys(seed: int, purpose: str, *axes: Any) -> np.ndarray:
    """A key for each combination of the ids in `axes`, as an array with one axis for each."""
    key = np.frombuffer(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8], "<u8")
    for ids in axes:
        key = fold(key[..., None], np.asarray(ids, np.uint64))
    return key.reshape(key.shape[1:])


def generator(seed: int, purpose: str) -> np.random.Generator:
    """For what is drawn once and in one place, such as a random graph or a partition."""
    return np.random.default_rng(int(keys(seed, purpose)))


_TAIL = 3.6541528853610088


def _ziggurat() -> np.ndarray:
    """The right edges of 256 layers of equal area under the normal density (Marsaglia and Tsang, 2000)."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < 256:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat()


@piece
def normal(bits: Bits) -> float:
    while True:
        layer = np.int64(bits & np.uint64(255))
        value = (2 * uniform(bits) - 1) * _EDGES[layer]
        if abs(value) < _EDGES[layer + 1]:
            return value
        while layer == 0:
            bits = fold(bits, 0)
            excess = -math.log(1 - uniform(bits)) / _TAIL
            if -2 * math.log(1 - uniform(fold(bits, 1))) > excess * excess:
                return math.copysign(_TAIL + excess, value)
        low, high = math.exp(-0.5 * _EDGES[layer] ** 2), math.exp(-0.5 * _EDGES[layer + 1] ** 2)
        if low + uniform(fold(bits, 1)) * (high - low) < math.exp(-0.5 * value * value):
            return value
        bits = fold(bits, 0)


def _fill_normal(_: int, first: int, last: int, keys: Pointer, count: int, out: Pointer) -> None:
    for row in range(first, last):
        for index in range(count):
            out[row * count + index] = normal(fold(keys[row], index))


def normals(keys: np.ndarray, *shape: int) -> np.ndarray:
    """An array of standard normals of the given shape for each key."""
    out = aligned_zeros(*keys.shape, *shape)
    Stage(_fill_normal, keys=keys.ravel(), count=math.prod(shape), out=out)(0, 0, keys.size)
    return out
