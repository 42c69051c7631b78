"""All that agents carry from one round to the next, in a form that does not depend on where they live."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..network.lanes import offsets, ranges


class State(NamedTuple):
    """Named arrays of the shape (agent, replicate, …), for the agents in the sorted `members`.

    An array that has an entry in `counts` holds that many items for each agent along its first axis.
    """

    members: np.ndarray
    arrays: dict[str, np.ndarray]
    counts: dict[str, np.ndarray]

    def take(self, positions: np.ndarray) -> "State":
        arrays = {
            name: array[ranges(offsets(self.counts[name]), positions) if name in self.counts else positions]
            for name, array in self.arrays.items()
        }
        return State(self.members[positions], arrays, {name: part[positions] for name, part in self.counts.items()})

    @classmethod
    def join(cls, parts: Sequence["State"]) -> "State":
        if len(parts) == 1:
            return parts[0]
        members = np.concatenate([part.members for part in parts])
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        counts = {name: np.concatenate([part.counts[name] for part in parts]) for name in parts[0].counts}
        joined = cls(members, arrays, counts)
        return joined if (np.diff(members) > 0).all() else joined.take(np.argsort(members))
