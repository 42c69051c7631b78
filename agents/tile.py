"""One round, put together from its stages, for a group's agents in some of the replicates."""

from typing import Any

import numpy as np

from ..network.gossip import Border, gossip
from ..network.intrinsics import at
from ..network.lanes import Lanes
from ..network.links import Share
from ..network.mixing import no_mixing
from ..network.settings import Settings
from ..network.stages import Pointer, Stage, aligned_zeros, copy
from ..network.topology import Network
from .algorithms import Algorithm, Workspace
from .problems import Problem
from .program import Program
from .tail import keeping_at_tau, tail_moments

BLOCK_BYTES = 14_000  # of θ in a block of agents, which leaves room in the L1 cache for its messages and rows


class Recipe(Settings):
    """The settings that make a round. A worker gets these, and a share of the arrays for each of its groups."""

    seed: int
    replicates: int
    dimension: int
    tail_start: int | None = None
    network: Network
    problem: Problem
    algorithm: Algorithm

    def for_workers(self) -> dict[str, Any]:
        """The table without what the shares replace, so that no worker is sent other agents' data."""
        return self.table(without=["network", "problem", "algorithm"]) | {
            "network": self.network.table(without=["graph", "weights"]),
            "problem": self.problem.table(without=["data"]),
            "algorithm": self.algorithm.table(),
        }


class Tile:
    def __init__(self, recipe: Recipe, share: Share, replicates: np.ndarray) -> None:
        problem, algorithm, links = recipe.problem, recipe.algorithm.specialised(), share["network"]
        members, slots = len(links["own"]), len(links["ids"])
        extrapolation = algorithm.richardson_romberg
        self.every = recipe.network.every
        self.lanes = lanes = Lanes(
            recipe.seed, links["ids"][:members], replicates, extrapolation.levels, extrapolation.independent,
            recipe.dimension,
        )  # fmt: skip
        work = algorithm.workspace(lanes, slots, share["algorithm"])
        theta = work.state[0]
        self.border = Border(links, work.channels) if slots > members else None
        network = gossip(recipe.network, lanes, links, work.channels, self.border)

        step = [*network.attendance, *algorithm.step.stages(work.steps)]
        arguments, blend = (lanes, share["problem"], theta, work.direction), algorithm.blend(work.steps)
        if blend and network.idle is None and (local := problem.blended(*arguments, blend)):
            send, receive = [], []  # the problem writes the message itself, which spares a pass over it
        else:
            local = problem.stages(*arguments)
            send, receive = algorithm.stages(lanes, work, share["algorithm"])
        if network.idle is not None:
            local.append(Stage(_rest, **lanes.sizes, idle=network.idle, direction=work.direction, slots=work.height))
        if network.away is not None:
            save, restore = _standing_still(lanes, work, network.away)
            send, receive = [*save, *send], [*receive, *restore]
        if recipe.tail_start is not None:
            receive.append(tail_moments(lanes, theta, recipe.tail_start))
        if "tau" in share:
            receive.append(keeping_at_tau(lanes, theta, share["tau"][replicates]))
        pack, unpack = ([self.border.pack], [self.border.unpack]) if self.border else ([], [])
        alone = [no_mixing(channel) for channel in work.channels] if self.every > 1 else []

        self._before = [*step, *network.planning, *local, *send, *pack], [*step, *local, *send]
        self._after = [*unpack, *network.mixing, *receive], [*alone, *receive]

    def programs(self, threads: int) -> list[Program]:
        """The whole round; or, where a border must be crossed in its middle, the two halves."""
        parts = [[self._before], [self._after]] if self.border else [[self._before, self._after]]
        chains, members, replicates, dimension = self.lanes.shape
        block = max(1, BLOCK_BYTES // (8 * chains * replicates * dimension))
        return [
            Program([half[0] for half in part], [half[1] for half in part], self.every, members, block, threads)
            for part in parts
        ]


def _rest(
    _: int, first: int, last: int, replicates: int, chains: int, dimension: int, idle: Pointer, direction: Pointer,
    slots: int,
) -> None:  # fmt: skip
    for cell in range(first * replicates, last * replicates):
        for chain in range(chains * idle[cell]):
            start = (chain * slots * replicates + cell) * dimension
            for index in range(start, start + dimension):
                direction[index] = 0.0


def _standing_still(lanes: Lanes, work: Workspace, away: np.ndarray) -> tuple[list[Stage], list[Stage]]:
    """Stages that put an offline agent's state aside before the round, and back after it."""
    save, restore = [], []
    for field in work.state:
        aside, shared = aligned_zeros(*field.shape), lanes.sizes | {"dimension": field.shape[-1], "away": away}
        save.append(Stage(_hold, **shared, source=field, target=aside))
        restore.append(Stage(_hold, **shared, source=aside, target=field))
    return save, restore


def _hold(
    _: int, first: int, last: int, replicates: int, cells: int, dimension: int, chains: int, away: Pointer,
    source: Pointer, target: Pointer,
) -> None:  # fmt: skip
    for cell in range(first * replicates, last * replicates):
        for chain in range(chains * away[cell]):
            start = (chain * cells + cell) * dimension
            copy(at(source, start), at(target, start), dimension)
