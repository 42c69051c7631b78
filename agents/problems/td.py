"""Decentralized TD(0) with linear features: the direction is −φ(s)(R_k(s) + (discount × φ(s′) − φ(s))ᵀθ)."""

from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from ...network.archives import read_archive, require_shape
from ...network.errors import InputError
from ...network.intrinsics import at, fma
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.machine import require_memory
from ...network.randomness import draw, fold, moment
from ...network.settings import Fraction, InputFile
from ...network.stages import Kernel, Pointer, Stage
from ..data.dataset import required
from ..markov import chain_table, follow, stationary_law
from ..vectors import dot_of
from .mdps import MOST_STATES, Garnet, Mdp
from .problem import Objective, Problem


class Td(Problem):
    kind = "td"
    path: InputFile | None = None
    mdp: Mdp | None = None
    discount: Fraction = 0.9
    # One trajectory that all agents see, one for each, or for each a fresh stationary transition in every round.
    trajectory: Literal["shared", "independent", "iid"] = "shared"

    def build(self, agents: int | None, seed: int) -> "TdObjective":
        if self.path is None:
            mdp = self.mdp or Garnet()
            require_memory(24.0 * required(agents) * len(mdp.process(seed)[1]), "the rewards", "lower `agents`")
            return TdObjective(self, *mdp.build(required(agents), seed), what=f"the chain of `{mdp.kind}`")
        if self.mdp is not None:
            raise InputError("give either `mdp` or `path`", "problem.mdp")
        names = ["transition", "features", "rewards"]
        arrays = read_archive(self.path, names)
        transition, features, rewards = (np.ascontiguousarray(arrays[name], float) for name in names)
        require_shape(self.path, "features", features, states=None, coordinates=None)
        require_shape(self.path, "transition", transition, states=len(features), successors=len(features))
        require_shape(self.path, "rewards", rewards, agents=agents, states=len(features))
        if len(features) > MOST_STATES:
            raise InputError(f"{self.path} has {len(features):,} states; the limit is {MOST_STATES:,}")
        return TdObjective(self, transition, features, rewards, what=f"`transition` in {self.path}")

    def directions(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        shared, states = self.trajectory == "shared", len(share["features"])
        origins, positions = np.zeros((2, lanes.draws, *lanes.shape[1:3]), np.int64)
        arguments = {
            **lanes.sizes, **share, "chain": tuple(share["chain"]), "states": states, "origins": origins,
            "positions": lanes.keep("position", positions, 1), "shared": shared, "restart": self.trajectory == "iid",
            "keys": lanes.sample_keys("sample", 0 * lanes.members if shared else None),
            "discount": self.discount, "theta": theta, "out": out, "slots": out.shape[1],
        }  # fmt: skip
        return [Stage(_walk, **arguments), Stage(_updates(lanes.dimension), **arguments)]


def _walk(
    round: int, first: int, last: int, replicates: int, draws: int, cells: int, chain: Any, states: int, shared: int,
    restart: int, keys: Pointer, origins: Pointer, positions: Pointer,
) -> None:  # fmt: skip
    """Every agent holds the shared trajectory's key and position, so one of them can walk it for the block."""
    when = moment(round)
    for level in range(draws):
        start, end = level * cells + first * replicates, level * cells + last * replicates
        for cell in range(start, start + replicates if shared else end):
            bits = draw(keys[cell], when)
            origins[cell] = follow(chain, states, fold(bits, 0)) if restart or round == 0 else positions[cell]
            positions[cell] = follow(chain, origins[cell], bits)
        for row in range(1, last - first if shared else 0):
            for cell in range(start, start + replicates):
                origins[cell + row * replicates], positions[cell + row * replicates] = origins[cell], positions[cell]


@cache
def _updates(size: int) -> Kernel:
    dot = dot_of(size)

    def directions(
        _: int, first: int, last: int, replicates: int, chains: int, cells: int, draw_stride: int, slots: int,
        states: int, features: Pointer, rewards: Pointer, discount: float, origins: Pointer, positions: Pointer,
        theta: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        for chain in range(chains):
            for row in range(first, last):
                for cell in range(row * replicates, (row + 1) * replicates):
                    origin, point = origins[chain * draw_stride + cell], at(theta, (chain * cells + cell) * size)
                    here, there = (
                        at(features, origin * size),
                        at(features, positions[chain * draw_stride + cell] * size),
                    )
                    error = dot(here, point) - fma(discount, dot(there, point), rewards[row * states + origin])
                    for index in range(size):
                        out[(chain * slots * replicates + cell) * size + index] = error * here[index]

    return directions


class TdObjective(Objective):
    """The mean field is `drift` θ − `pulls[k]`."""

    problem: Td

    def __init__(self, problem: Td, transition: Any, features: np.ndarray, rewards: np.ndarray, what: str) -> None:
        self.problem, self.features, self.rewards = problem, features, rewards
        self.transition = sparse.csr_array(transition)
        self.law = stationary_law(self.transition, what)
        self.agents, self.dimension = len(rewards), features.shape[1]
        self.scan_cost = float(self.dimension**2)
        self._weighted = self.law[:, None] * features
        self.drift = self._weighted.T @ (features - problem.discount * (self.transition @ features))
        self.pulls = rewards @ self._weighted
        self._pull = self.pulls.mean(axis=0)

    @cached_property
    def solution(self) -> np.ndarray | str:
        if np.linalg.matrix_rank(self.drift) < self.dimension:
            return "the features are collinear, so the TD fixed point is not unique"
        return np.linalg.solve(self.drift, self._pull)

    def sample_smoothness(self) -> float:
        return (1 + self.problem.discount) * float((self.features**2).sum(axis=1).max())

    def field(self, theta: np.ndarray) -> np.ndarray:
        return theta @ self.drift.T - self.pulls

    def measure(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {"gradient_norm": np.sqrt(((np.einsum("ij,pj->pi", self.drift, points) - self._pull) ** 2).sum(axis=1))}

    @cached_property
    def value_function(self) -> np.ndarray:
        """The true values under the agents' mean reward."""
        from scipy.sparse import linalg

        system = sparse.eye_array(len(self.law)) - self.problem.discount * self.transition
        reward = self.rewards.mean(axis=0)
        if len(reward) <= 5000:
            return np.linalg.solve(system.toarray(), reward)
        return np.asarray(linalg.spsolve(sparse.csc_array(system), reward))

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray, float]:
        """‖Φθ − V‖² under the law is ‖R(θ − best)‖² + floor."""
        root = np.sqrt(self.law)
        scaled, values = root[:, None] * self.features, root * self.value_function
        best = np.linalg.lstsq(scaled, values)[0]
        return np.linalg.qr(scaled).R, best, float(((scaled @ best - values) ** 2).sum())

    def agent_metrics(self, series: np.ndarray) -> dict[str, np.ndarray]:
        factor, best, floor = self._projection
        squares = (np.einsum("ij,srkj->srki", factor, series - best) ** 2).sum(axis=3) + floor
        return {"value_error": np.sqrt(squares).mean(axis=2)}

    @cached_property
    def _chain(self) -> list[np.ndarray]:
        return chain_table(self.transition, self.law)

    def share(self, members: np.ndarray) -> Share:
        return {"chain": self._chain, "features": self.features, "rewards": self.rewards[members]}
