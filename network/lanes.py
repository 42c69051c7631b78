"""The agents, replicates and chains that are stepped together, and the state that they carry between rounds."""

from dataclasses import dataclass, field

import numpy as np

from .randomness import keys


@dataclass
class Lanes:
    """Vectors are laid out (chain, agent, replicate, coordinate). A cell is one agent in one replicate."""

    seed: int
    members: np.ndarray
    replicates: np.ndarray
    chains: int
    independent: bool
    dimension: int
    state: dict[str, np.ndarray] = field(default_factory=dict)
    counts: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def cells(self) -> int:
        return len(self.members) * len(self.replicates)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.chains, len(self.members), len(self.replicates), self.dimension

    @property
    def draws(self) -> int:
        """How many chains draw samples of their own."""
        return self.chains if self.independent else 1

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes that kernels take. `draw_stride` leads from one chain's samples to the next chain's."""
        return {
            "replicates": len(self.replicates),
            "chains": self.chains,
            "draws": self.draws,
            "cells": self.cells,
            "draw_stride": self.cells if self.independent else 0,
            "dimension": self.dimension,
        }

    def sample_keys(self, purpose: str, agents: np.ndarray | None = None) -> np.ndarray:
        """Keys of the shape (draws, agent, replicate)."""
        return keys(self.seed, purpose, range(self.draws), self.members if agents is None else agents, self.replicates)

    def link_keys(self, purpose: str) -> np.ndarray:
        """A key for each replicate. Chains share them, and so see the same network."""
        return keys(self.seed, purpose, self.replicates)

    def keep(self, name: str, array: np.ndarray, axis: int = 0, counts: np.ndarray | None = None) -> np.ndarray:
        """Make `array` part of every snapshot. Its agents lie along `axis`, and its replicates along the next.

        With `counts`, each agent has that many items on its axis, such as one for each link or for each row of data.
        """
        self.state[name] = np.moveaxis(array, (axis, axis + 1), (0, 1))
        if counts is not None:
            self.counts[name] = counts
        return array


def ranges(bounds: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The concatenation of `range(bounds[k], bounds[k + 1])` over the chosen k."""
    counts = bounds[chosen + 1] - bounds[chosen]
    return np.repeat(bounds[chosen] - offsets(counts)[:-1], counts) + np.arange(counts.sum())


def offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
