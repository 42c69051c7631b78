"""Rows of data, laid out as the batches that a user's function takes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...network.lanes import Lanes, ranges
from ...network.links import Share
from ...network.stages import Pointer, PythonStage, Stage
from .batch import Batch, read_only

_MOST_VALUES = 2**21  # of features and θ in one call on whole data


class Rows:
    """The rows of some agents, of which the k-th holds `bounds[k]` to `bounds[k + 1] − 1`."""

    def __init__(self, features: Any, targets: np.ndarray, bounds: np.ndarray) -> None:
        self.features, self.targets, self.bounds = features, targets, bounds
        self.width: int = features.shape[1]

    def share(self, members: np.ndarray) -> Share:
        rows: Any = slice(self.bounds[members[0]], self.bounds[members[-1] + 1])
        if members[-1] - members[0] >= len(members):
            rows = ranges(self.bounds, members)
        features = self.features[rows]
        return {
            "features": [features.data, features.indices, features.indptr] if sparse.issparse(features) else features,
            "width": self.width,
            "targets": self.targets[rows],
            "bounds": np.concatenate([[0], np.cumsum(np.diff(self.bounds)[members])]),
        }

    @classmethod
    def of(cls, share: Share) -> "Rows":
        features = share["features"]
        if isinstance(features, list):
            features = sparse.csr_array(tuple(features), shape=(len(share["targets"]), share["width"]))
        return cls(features, share["targets"], share["bounds"])

    def take(self, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self.features[picks.ravel()]
        features = features.toarray() if sparse.issparse(features) else features
        return read_only(features.reshape(*picks.shape, self.width)), read_only(self.targets[picks])

    def gathering(self, lanes: Lanes, picks: np.ndarray) -> tuple[Stage, tuple[np.ndarray, np.ndarray]]:
        """A stage that copies each lane's picked rows, and the arrays that it fills."""
        shape = lanes.chains * lanes.cells, picks.shape[-1]
        features, targets = np.empty((*shape, self.width)), np.empty(shape, self.targets.dtype)

        def densify(*_: int) -> None:
            features[...], targets[...] = self.take(np.broadcast_to(picks, (*lanes.shape[:3], shape[1])).reshape(shape))

        filled = read_only(features), read_only(targets)
        if sparse.issparse(self.features):
            return PythonStage(densify), filled
        return Stage(
            _gather, **lanes.sizes, picks=picks, batch=shape[1], width=self.width, features=self.features,
            targets=self.targets, features_out=features, targets_out=targets,
        ), filled  # fmt: skip


def _gather(
    _: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, picks: Pointer,
    batch: int, width: int, features: Pointer, targets: Pointer, features_out: Pointer, targets_out: Pointer,
) -> None:  # fmt: skip
    for chain in range(chains):
        for item in range(first * replicates * batch, last * replicates * batch):
            row, place = picks[chain * draw_stride * batch + item], chain * cells * batch + item
            targets_out[place] = targets[row]
            for index in range(width):
                features_out[place * width + index] = features[row * width + index]


class Scan:
    """A function's mean over all of each agent's rows. Agents with equally many rows share a call."""

    def __init__(self, rows: Rows | None, agents: np.ndarray, dimension: int, law: np.ndarray | None = None) -> None:
        """`law` is each row's weight within its agent, where those differ."""
        self._rows, self._agents, self._dimension, self._law = rows, agents, dimension, law
        self._kept: dict[int, Any] = {}

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The owners, the rows and the weights of the pieces in each call. Only an agent too large for one is cut."""
        owners = np.arange(len(self._agents))
        starts, sizes, weights, width = owners * 0, owners * 0, np.ones(len(owners)), 0
        if self._rows:
            counts, width = np.diff(self._rows.bounds), self._rows.width
            longest = max(8 * _MOST_VALUES // width, 1) if self._law is None else 1
            owners = np.repeat(owners, -(-counts // longest))
            skipped = (np.arange(len(owners)) - np.searchsorted(owners, owners)) * longest
            starts, sizes = self._rows.bounds[owners] + skipped, np.minimum(counts[owners] - skipped, longest)
            weights = sizes / counts[owners] if self._law is None else self._law
        blocks = []
        for size in np.unique(sizes):
            alike, most = np.flatnonzero(sizes == size), max(_MOST_VALUES // (size * width + self._dimension), 1)
            for part in np.split(alike, range(most, len(alike), most)):
                blocks.append((owners[part], starts[part, None] + np.arange(size), weights[part]))
        return blocks

    def _data(self, block: int, picks: np.ndarray, lanes: int) -> Any:
        """The block's rows, once for each lane. They are kept while that costs little memory."""
        if self._rows is None:
            return None
        data = self._kept.get(block)
        if data is None or len(data[0]) < lanes * len(picks):
            data = self._rows.take(np.tile(picks, (lanes, 1)))
            room = 4 * _MOST_VALUES + self._rows.features.size - sum(kept[0].size for kept in self._kept.values())
            self._kept |= {block: data} if data[0].size <= room else {}
        return tuple(part[: lanes * len(picks)] for part in data)

    def _calls(self, lanes: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray, Any]]:
        for block, (owners, picks, weights) in enumerate(self._blocks):
            size = picks.size * (self._rows.width if self._rows else 0) + len(owners) * self._dimension
            together = max(_MOST_VALUES // size, 1)
            for first in range(0, lanes, together):
                count = min(together, lanes - first)
                yield slice(first, first + count), owners, weights, self._data(block, picks, count)

    def mean(
        self, function: Callable[[np.ndarray, Batch], np.ndarray], theta: np.ndarray, keys: np.ndarray,
        round: int | None = None,
    ) -> np.ndarray:  # fmt: skip
        """(lane, agent, values), from `theta` of the shape (lane, agent, coordinate). A metric has no `round`."""
        total = None
        for lanes, owners, weights, rows in self._calls(len(theta)):
            count = lanes.stop - lanes.start
            agents, points = np.tile(self._agents[owners], count), theta[lanes, owners].reshape(-1, theta.shape[2])
            batch = Batch(agents, round or 0, keys[lanes, owners].flatten(), rows, round is not None)
            values = function(read_only(points), batch).reshape(count, len(owners), -1) * weights[:, None]
            total = np.zeros((*theta.shape[:2], values.shape[2])) if total is None else total
            if (firsts := np.flatnonzero(np.diff(owners, prepend=-1))).size < len(owners):
                owners, values = owners[firsts], np.add.reduceat(values, firsts, axis=1)
            total[lanes, owners] += values
        assert total is not None
        return total
