"""A chain's recursion linearised at its fixed point, as dense matrices: z⁺ = Mz + N × noise."""

import math
from itertools import combinations_with_replacement

import numpy as np

from .budget import PRODUCT, Withheld, remembered
from .model import Model

_DOUBLINGS = 20  # about log₂ of the rounds that a chain needs to forget its start

_FAVOUR = 4  # these get more than their share of the budget, since first order alone can be far off


class Linearised:
    def __init__(self, model: Model, step: float, point: np.ndarray) -> None:
        recursion, mixing, dimension = model.recursion, model.mixing, model.dimension
        # Where every round ends in the exact mean, the agents are one.
        self._pooled = mixing.averages and recursion.family == "dsgd"
        self.model, self.point, self.agents = model, point, 1 if self._pooled else model.agents
        size = recursion.fields * self.agents * dimension
        self.squaring_cost = _DOUBLINGS * (PRODUCT * size**3 + 5 * size**2)
        model.budget.require(
            self.squaring_cost / _FAVOUR, "the recursion with the graph, as a dense matrix,", 5 * size**2
        )
        weights, mass = (np.ones((1, 1)),) * 2 if self._pooled else (mixing.dense(), mixing.mass)
        keep, self._push = recursion.matrices(weights, mass, step)
        self.matrix = np.kron(keep, np.eye(dimension))
        pulled = np.einsum("kl,lij->kilj", self._push, self._pool(model.local.jacobians(point)))
        self.matrix[:, : self.agents * dimension] += pulled.reshape(size, -1)

    def _pool(self, values: np.ndarray) -> np.ndarray:
        return values.mean(axis=0, keepdims=True) if self._pooled else values

    @remembered
    def rate(self) -> float:
        """−log of M's spectral radius, from the norms of M, M², M⁴, …; zero if they do not fall."""
        power, before = self.matrix, float(np.linalg.norm(self.matrix))
        for doubling in range(50):
            power = _squared(power)
            after = float(np.linalg.norm(power))
            if after < 1e-20:
                return math.log(max(before, 1e-50) / max(after, 1e-100)) / 2**doubling
            if not after < 1e30:
                break
            before = after
        return 0.0

    @remembered
    def noises(self) -> np.ndarray:
        return self._pool(self.model.local.noises(self.point)) * (self.agents / self.model.agents)

    def shocks(self, other: "Linearised") -> np.ndarray:
        """N C N′ᵀ. Two chains' fixed points differ by O(γ), and their C's mean stands for the joint covariance."""
        right = np.einsum("kij,lk->kilj", (self.noises + other.noises) / 2, other._push)
        return (self._push @ right.reshape(self.agents, -1)).reshape(self.matrix.shape)

    def response(self, directions: np.ndarray) -> np.ndarray:
        """How far Θ moves in the long run when these are added to the directions of every round."""
        moved = np.linalg.solve(np.eye(len(self.matrix)) - self.matrix, (self._push @ self._pool(directions)).ravel())
        return np.broadcast_to(moved.reshape(-1, self.model.dimension)[: self.agents], directions.shape)


def _squared(matrix: np.ndarray) -> np.ndarray:
    square = matrix @ matrix
    square[np.abs(square) < 1e-100] = 0  # products of subnormal numbers are a hundred times slower
    return square


def covariances(chains: list[Linearised], shared: bool) -> dict[tuple[int, int], np.ndarray]:
    """Each agent's covariance between chains i ≤ j: the diagonal blocks of S = M_i S M_jᵀ + N_i C N_jᵀ, by doubling."""
    model, agents = chains[0].model, chains[0].agents
    pairs = [(i, j) for i, j in combinations_with_replacement(range(len(chains)), 2) if shared or i == j]
    cost = chains[0].squaring_cost * (len(chains) + 2 * len(pairs)) / 3  # the chains' number is the user's choice
    model.budget.require(cost / _FAVOUR, "the covariance with the graph", len(pairs) * chains[0].matrix.size)
    sums, powers = {(i, j): chains[i].shocks(chains[j]) for i, j in pairs}, [chain.matrix for chain in chains]
    for _ in range(52):
        if (largest := max(np.linalg.norm(power) for power in powers)) < 1e-9:
            size, shape = agents * model.dimension, (agents, model.dimension) * 2
            return {pair: np.einsum("kikj->kij", sums[pair][:size, :size].reshape(shape)) for pair in pairs}
        if not largest < 1e30:
            break
        for i, j in pairs:
            sums[i, j] += powers[i] @ sums[i, j] @ powers[j].T
        powers = [_squared(power) for power in powers]
    raise Withheld("one of the chains is unstable at this step")
