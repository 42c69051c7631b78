"""What all real data goes through: labels are encoded, rows held out and dealt, and features scaled."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from ...network.blame import blaming
from ...network.errors import InputError
from ...network.lanes import offsets
from ...network.machine import in_blocks, require_memory
from ...network.names import listing, numbered
from ...network.randomness import generator
from ...network.settings import Fraction
from ...network.stages import aligned_zeros
from .dataset import KEY, Data, Dataset, Task, required
from .partitions import Iid, Partition, ranks
from .rows import Rows, canonical, encoded

_DENSE = 0.25  # the share of non-zero entries from which sparse input is held as a dense array


class Prepared(Data):
    partition: Partition | None = None  # `iid`, unless the data names each row's agent
    held_out: Fraction = 0.0
    standardise: bool = False
    intercept: bool = False
    positive: str | int | float | list[str | int | float] | None = None
    sparse: bool | Literal["auto"] = "auto"

    def read(self, task: Task) -> Rows:
        raise NotImplementedError

    def unlabelled(self) -> bool:
        """Whether the user has said that there are no targets."""
        return False

    def load(self, agents: int | None, seed: int, task: Task) -> Dataset:
        with blaming(KEY):
            return self._prepare(self.read(task), agents, seed, task)

    def _prepare(self, rows: Rows, agents: int | None, seed: int, task: Task) -> Dataset:
        count, codes, labels = rows.features.shape[0], None, None
        if rows.targets is not None:
            codes, labels = encoded(rows, task, self.positive)
            targets = 2.0 * codes - 1 if task == "binary" else codes.astype(float)
        elif task == "binary" or (task == "real" and self.unlabelled()):
            targets = np.full(count, -1.0 if task == "binary" else 0.0)
        else:
            raise InputError(f"{rows.source} has no targets, which this problem needs; add them")
        names, owners = (None, None) if rows.agent is None else self._named_owners(rows, agents)
        held = self._held(rows, owners, seed)
        training = np.flatnonzero(~held)
        if owners is None:
            agents = required(agents)
            if agents > len(training):
                raise InputError(
                    f"{rows.source} has {len(training):,} rows{' that are not held out' * bool(self.held_out)} "
                    f"for {agents:,} agents, and each needs one; use fewer agents",
                    "agents",
                )
            deal = (self.partition or Iid()).owners
            codes = codes[training] if self.held_out and codes is not None else codes
            owners = deal(len(training), agents, codes, generator(seed, "deal"))
        else:
            owners = owners[training]
        # NumPy sorts small integers by radix, in linear time.
        order = np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")
        order = training[order] if self.held_out else order
        features = self._stored(rows)
        parts = [_taken(features, part) for part in ([order, np.flatnonzero(held)] if self.held_out else [order])]
        if self.standardise:
            self._standardise(rows, parts, _taken(features, training) if self.held_out else features)
        parts = [_with_ones(part) for part in parts] if self.intercept else parts
        held_out = (parts[1], targets[held]) if self.held_out else None
        bounds = offsets(np.bincount(owners))
        return Dataset(parts[0], targets[order], bounds, labels, held_out, None if rows.files else names, rows.files)

    def _named_owners(self, rows: Rows, agents: int | None) -> tuple[list[str], np.ndarray]:
        if self.partition:
            raise InputError(
                f"{rows.source} already says which agent holds each row; leave `partition` out, "
                "or pool the rows first with `agent = false`",
                f"{KEY}.partition",
            )
        names, owners = numbered(rows.agent, rows.where)
        if agents not in (None, len(names)):
            raise InputError(
                f"{rows.source} has rows for {len(names):,} agents ({listing(rows.files or names)}), but `agents` or "
                f"the network has {agents:,}; make them agree",
                "agents",
            )
        return names, owners

    def _held(self, rows: Rows, owners: np.ndarray | None, seed: int) -> np.ndarray:
        """Where the data names the agents, each gives up the same share and keeps at least one row."""
        count = rows.features.shape[0]
        if not self.held_out:
            return np.zeros(count, bool)
        owners = np.zeros(count, np.int8) if owners is None else owners
        sizes = np.bincount(owners)
        held = (
            ranks(owners, generator(seed, "held out")) < np.minimum(np.rint(self.held_out * sizes), sizes - 1)[owners]
        )
        if not held.any():
            raise InputError(f"{rows.source} is too small for this share to be a row; raise it", f"{KEY}.held_out")
        return held

    def _stored(self, rows: Rows) -> Any:
        features, (count, width) = rows.features, rows.features.shape
        if sparse.issparse(features):
            features = canonical(features)
            if self.sparse is True or (self.sparse == "auto" and features.nnz < _DENSE * count * width):
                require_memory(36.0 * features.nnz + 64.0 * width, rows.source, "use fewer rows or features")
                return features
        elif self.sparse is True:
            return canonical(sparse.csr_array(features.astype(float)))
        copies = 2 + self.intercept + self.standardise
        require_memory(8.0 * copies * count * width, rows.source, "use fewer rows or features, or `sparse = true`")
        return canonical(features.toarray() if sparse.issparse(features) else features)

    def _standardise(self, rows: Rows, parts: list[Any], training: Any) -> None:
        """`training` is in the source's order, so that the scales do not depend on the partition, even by rounding."""
        if sparse.issparse(training):
            (count, width), columns = training.shape, training.indices
            means = np.bincount(columns, training.data, width) / count
            zeros = count - np.bincount(columns, minlength=width)
            squares = np.bincount(columns, (training.data - means[columns]) ** 2, width) + zeros * means**2
            varies = (training.max(axis=0) - training.min(axis=0)).toarray().ravel() > 0
            for part in parts:  # centring would fill in every zero
                part.data /= np.where(varies, np.sqrt(squares / count), 1.0)[part.indices]
            return
        varies = (training != training[0]).any(axis=0)
        if not self.intercept:
            for column in np.flatnonzero(~varies & (training[0] == 1)):
                name = f"`{rows.columns[column]}`" if rows.columns else column
                raise InputError(
                    f"{rows.source}: column {name} is all ones, which "
                    "standardising would turn into zeros; `drop` it, and say `intercept = true` if that was its job"
                )
        means, scales = (
            np.where(varies, training.mean(axis=0), training[0]),
            np.where(varies, training.std(axis=0), 1.0),
        )
        for part in parts:
            part -= means
            part /= scales


def _taken(features: Any, rows: np.ndarray) -> Any:
    if sparse.issparse(features):
        return features[rows]
    taken = aligned_zeros(len(rows), features.shape[1])
    in_blocks(lambda part: features.take(rows[part], axis=0, out=taken[part], mode="clip"), *taken.shape)
    return taken


def _with_ones(features: Any) -> Any:
    ones = np.ones((features.shape[0], 1))
    if sparse.issparse(features):
        return canonical(sparse.hstack([features, sparse.csr_array(ones)], format="csr"))
    return np.hstack([features, ones])
