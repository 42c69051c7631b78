"""Ways to deal rows to agents. Each gives every row one owner, and every agent at least one row."""

import numpy as np

from ...network.errors import InputError
from ...network.lanes import offsets
from ...network.settings import Choice, Count, NonNegative, Positive

KEY = "problem.data.partition"
_BANDS = 10  # real targets are dealt as if each tenth of their range of ranks were a label


class Partition(Choice):
    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Each row's agent. `targets` holds integers for labels, and floats for a regression."""
        raise NotImplementedError

    def _needed(self, targets: np.ndarray | None) -> np.ndarray:
        if targets is None:
            raise InputError(f"`{self.kind}` deals rows by their target, and this data has none; use `iid`", KEY)
        return targets


def _blocks(rows: int, count: int) -> np.ndarray:
    """Consecutive blocks as `numpy.array_split` cuts them, the larger first."""
    size, larger = divmod(rows, count)
    return np.repeat(np.arange(count), size + (np.arange(count) < larger))


def _apportioned(total: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers that sum to `total`, by largest remainders."""
    exact = shares / shares.max()
    exact *= total / exact.sum()
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def ranks(owners: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each row's place in a random order of its owner's rows."""
    order = random.permutation(len(owners))
    order = order[np.argsort(owners[order], kind="stable")]
    places = np.empty(len(owners), np.int64)
    places[order] = np.arange(len(owners)) - offsets(np.bincount(owners))[owners[order]]
    return places


def _none_empty(owners: np.ndarray, agents: int, random: np.random.Generator) -> np.ndarray:
    """Each empty agent takes a row from whoever has most. Drawing again instead might never end."""
    empty = np.flatnonzero(np.bincount(owners, minlength=agents) == 0)
    if len(empty):
        owners[np.argsort(ranks(owners, random), kind="stable")[-len(empty) :]] = empty
    return owners


def _by_target(targets: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The rows in the order of their targets, with ties in a random order."""
    order = random.permutation(len(targets))
    return order[np.argsort(targets[order], kind="stable")]


class Iid(Partition):
    kind = "iid"

    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        return random.permutation(_blocks(rows, agents))


class Contiguous(Partition):
    kind = "contiguous"

    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        return _blocks(rows, agents)


class Dirichlet(Partition):
    """Each label's rows are split among the agents in shares drawn from Dirichlet(α, …, α)."""

    kind = "dirichlet"
    alpha: Positive

    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        targets = self._needed(targets)
        sizes = np.bincount(_blocks(rows, _BANDS) if targets.dtype.kind == "f" else targets)
        shares = (random.dirichlet(np.full(agents, np.clip(self.alpha, 1e-12, 1e12))) for _ in sizes)
        counts = map(_apportioned, sizes, shares)
        owners = np.empty(rows, np.int64)
        dealt = [random.permutation(np.repeat(np.arange(agents), count)) for count in counts]
        owners[_by_target(targets, random)] = np.concatenate(dealt)
        return _none_empty(owners, agents, random)


class Shards(Partition):
    """The rows are sorted by target and cut into equal shards, of which each agent draws `per_agent`."""

    kind = "shards"
    per_agent: Count = 2

    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        if (shards := agents * self.per_agent) > rows:
            raise InputError(f"{rows:,} rows cannot fill {shards:,} shards; lower `per_agent` or `agents`", KEY)
        owners = np.empty(rows, np.int64)
        owners[_by_target(self._needed(targets), random)] = (random.permutation(shards) % agents)[_blocks(rows, shards)]
        return owners


class Uneven(Partition):
    """Random rows, in numbers proportional to `sizes`, or else to draws of exp(spread × N(0, 1))."""

    kind = "uneven"
    sizes: list[Positive] | None = None
    spread: NonNegative = 1.0

    def owners(self, rows: int, agents: int, targets: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        if self.sizes is not None and len(self.sizes) != agents:
            raise InputError(f"`sizes` has {len(self.sizes)} entries for {agents} agents; give one each", KEY)
        draws = random.standard_normal(agents)
        shares = np.array(self.sizes) if self.sizes else np.exp(self.spread * (draws - draws.max()))
        owners = random.permutation(np.repeat(np.arange(agents), _apportioned(rows, shares)))
        return _none_empty(owners, agents, random)
