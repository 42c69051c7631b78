"""Markov reward processes for TD(0): a policy's transitions, the states' features, and private rewards."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import sparse

from ...network.errors import InputError
from ...network.randomness import generator, keys, normals
from ...network.settings import Choice, Count, Fraction, NonNegative, Probability

MOST_STATES = 10_000
States = Annotated[Count, Field(le=MOST_STATES)]


class Mdp(Choice):
    """Features are random rows of unit length, or one-hot if `dimension` is the number of states.

    Each agent's reward is the common one plus N(0, spread²) in each state.
    """

    dimension: Count = 4
    spread: NonNegative = 1.0

    def process(self, seed: int) -> tuple[Any, np.ndarray]:
        """The transition matrix and the common reward."""
        raise NotImplementedError

    def build(self, agents: int, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
        transition, reward = self.process(seed)
        states = len(reward)
        if self.dimension > states:
            raise InputError(f"{states} states cannot have {self.dimension} independent features; lower `dimension`")
        features = (
            np.eye(states) if self.dimension == states else normals(keys(seed, "features"), states, self.dimension)
        )
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        return transition, features, reward + self.spread * normals(keys(seed, "rewards", range(agents)), states)


def _moves(successors: np.ndarray, chances: Any) -> sparse.csr_array:
    """The matrix in which state s goes to `successors[s, j]` with `chances[s, j]`."""
    states, options = successors.shape
    origins = np.repeat(np.arange(states), options)
    return sparse.csr_array((np.broadcast_to(chances, successors.shape).ravel(), (origins, successors.ravel())))


class Garnet(Mdp):
    """Each state has `branching` successors with random chances. One lies on a random tour, so all are reachable."""

    kind = "garnet"
    states: States = 20
    branching: Annotated[Count, Field(ge=2)] = 3

    def process(self, seed: int) -> tuple[Any, np.ndarray]:
        if self.branching > self.states:
            raise InputError(f"{self.states} states cannot have {self.branching} successors each; lower `branching`")
        random = generator(seed, "garnet")
        tour = random.permutation(self.states)
        successors = np.empty((self.states, self.branching), np.int64)
        for state, following in zip(tour, np.roll(tour, -1), strict=True):
            others = 1 + random.choice(self.states - 1, self.branching - 1, replace=False)
            successors[state] = (following + np.append(0, others)) % self.states
        return _moves(successors, random.dirichlet(np.ones(self.branching), self.states)), random.random(self.states)


class RandomWalk(Mdp):
    """A line of states, walked left or right and held at the ends. The last state pays 1."""

    kind = "random_walk"
    states: States = 9
    right: Annotated[Fraction, Field(gt=0)] = 0.5

    def process(self, seed: int) -> tuple[Any, np.ndarray]:
        states = np.arange(self.states)
        successors = np.clip(states[:, None] + [-1, 1], 0, self.states - 1)
        return _moves(successors, [1 - self.right, self.right]), 1.0 * (states == self.states - 1)


class GridWorld(Mdp):
    """The policy goes right or down, or with probability `explore` any way. The far corner pays 1 and restarts."""

    kind = "grid_world"
    side: Annotated[Count, Field(ge=2, le=100)] = 5
    explore: Probability = 0.2

    def process(self, seed: int) -> tuple[Any, np.ndarray]:
        states = np.arange(self.side**2)
        rows, columns = np.divmod(states[:, None], self.side)
        rows, columns = np.clip([rows + [0, 1, 0, -1], columns + [1, 0, -1, 0]], 0, self.side - 1)  # noqa: RUF005
        successors = rows * self.side + columns
        successors[-1] = 0
        chances = self.explore / 4 + (1 - self.explore) * np.array([0.5, 0.5, 0, 0])
        return _moves(successors, chances), 1.0 * (states == states[-1])
