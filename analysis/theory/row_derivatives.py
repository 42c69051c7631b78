"""Derivatives and noise of the linear models, from their rows of data."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...agents.problems import Objective
from ...agents.streams import Sticky, Transitions, Walk
from . import chains
from .budget import CALL, PRODUCT, Budget, Withheld, remembered
from .derivatives import Derivatives, eigenvalue_cost, rounded_to_zero
from .krylov import largest_eigenvalue

_CHUNK = 2**18  # numbers handled at once
_SAMPLING = {"full": "exact", "iid": "iid", "shuffled": "shuffled"} | dict.fromkeys(
    ["sticky", "walk", "markov"], "markov"
)


class Chunk(NamedTuple):
    """Agents that hold equally many rows. The arrays begin with the axes (agent, row)."""

    agents: np.ndarray
    features: np.ndarray
    targets: np.ndarray
    shares: np.ndarray


class RowDerivatives(Derivatives):
    def __init__(self, objective: Objective, budget: Budget) -> None:
        super().__init__(objective, budget)
        self.problem, self.stream = objective.problem, objective.problem.stream
        self.linear, self.gradient = self.problem.kind == "least_squares", self.problem.convex
        self.sampling, self.batch = _SAMPLING.get(self.stream.kind, "unknown"), getattr(self.stream, "batch", 1)
        if isinstance(self.stream, Sticky) and self.stream.mixing_time == 1:
            self.sampling = "iid"
        self.width, self.outputs, self.sparse = self.objective.layout
        self.rows, self.most = len(self.objective.shares), int(self.objective.counts.max())
        self.field_cost = 20 * CALL + objective.scan_cost + 3.0 * self.agents * self.dimension
        self.block_cost = self.outputs**2 * self._moment_cost

    @property
    def _moment_cost(self) -> float:
        if self.most * self.dimension > 10**8:  # one agent's rows are made dense together
            return np.inf
        rows = self.rows * (40 + 4 * self.width + PRODUCT * self.width**2)
        return rows + self.agents * (200 + 2.0 * self.width**2)

    def _chunks(self) -> Iterator[Chunk]:
        data, counts = self.objective.dataset, self.objective.counts
        order = np.argsort(counts, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
            count = counts[alike[0]]
            for start in range(0, len(alike), block := max(1, _CHUNK // (count * self.dimension))):
                agents = alike[start : start + block]
                rows = (data.bounds[agents, None] + np.arange(count)).ravel()
                features = data.features[rows].toarray() if self.sparse else data.features.take(rows, axis=0)
                parts = features, data.targets[rows], self.objective.shares[rows]
                yield Chunk(agents, *(part.reshape(len(agents), count, -1) for part in parts))

    def _outputs(self, chunk: Chunk, theta: np.ndarray) -> np.ndarray:
        """What the model predicts for each row: a value, or the probability of each class."""
        margins = chunk.features @ theta[chunk.agents].reshape(-1, self.outputs, self.width).mT
        if self.linear:
            return margins
        if self.outputs == 1:
            return 0.5 + 0.5 * np.tanh(margins / 2)
        chances = np.exp(margins - margins.max(axis=2, keepdims=True))
        return chances / chances.sum(axis=2, keepdims=True)

    def _pairs(self) -> Iterator[tuple[int, int, Any]]:
        """Two outputs, and where their block lies in a matrix."""
        places = [slice(output * self.width, (output + 1) * self.width) for output in range(self.outputs)]
        for one, other in product(range(self.outputs), repeat=2):
            yield one, other, (places[one], places[other])

    def _jacobians(self, theta: np.ndarray) -> np.ndarray:
        blocks = np.empty((self.agents, self.dimension, self.dimension))
        for chunk in self._chunks():
            chances = self._outputs(chunk, theta)
            for one, other, place in self._pairs():
                bend = 1.0 if self.linear else chances[..., one, None] * ((one == other) - chances[..., other, None])
                blocks[chunk.agents, *place] = chunk.features.mT @ (chunk.shares * bend * chunk.features)
        return blocks + self.problem.l2 * np.eye(self.dimension)

    def _deviations(self, chunk: Chunk, theta: np.ndarray) -> np.ndarray:
        """Each row's gradient, less its agent's mean."""
        wanted = chunk.targets
        if not self.linear:
            wanted = wanted > 0 if self.outputs == 1 else wanted == np.arange(self.outputs)
        slopes = self._outputs(chunk, theta) - wanted
        gradients = (slopes[..., None] * chunk.features[:, :, None]).reshape(*slopes.shape[:2], -1)
        return gradients - chunk.shares.mT @ gradients

    def _noises(self, theta: np.ndarray) -> np.ndarray:
        blocks = np.zeros((self.agents, self.dimension, self.dimension))
        for chunk in self._chunks() if self.sampling != "exact" else ():
            deviations = self._deviations(chunk, theta)
            blocks[chunk.agents] = deviations.mT @ (chunk.shares * deviations) / self.batch
        return blocks

    def _long_run_noise(self, theta: np.ndarray) -> np.ndarray:
        total = np.zeros((self.dimension, self.dimension))
        for chunk in self._chunks():
            now = self._deviations(chunk, theta)
            total += np.tensordot(chunk.shares * now, 2 * self._accumulated(chunk, now) - now, ((0, 1), (0, 1)))
        return (total + total.T) / (2 * self.batch * self.agents**2)

    def _accumulated(self, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        stream, count = self.stream, values.shape[1]
        if isinstance(stream, Sticky):
            return stream.mixing_time * values
        if isinstance(stream, Walk):  # Fourier modes are the walk's eigenvectors
            gaps = np.concatenate([[np.inf], _walk_gaps(stream, count)])
            return np.fft.irfft(np.fft.rfft(values, axis=1) / gaps[:, None], count, axis=1)
        chains.require_poisson(self.budget, len(stream.matrices), count, self.dimension)
        chosen = chunk.agents if len(stream.matrices) > 1 else [0]
        return chains.accumulated(stream.matrices[chosen], stream.laws[chosen], values)

    def _bends(self, theta: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        self._require_blocks("the third derivatives")
        bends = np.empty(theta.shape)
        for chunk in self._chunks():
            chances, features = self._outputs(chunk, theta), chunk.features
            spread = np.empty((*chances.shape, self.outputs))  # the covariance of each row's margins
            for one, other, place in self._pairs():
                spread[..., one, other] = np.einsum(
                    "krw,krw->kr", features @ covariances[chunk.agents, *place], features
                )
            if self.outputs == 1:
                third = chances * (1 - chances) * (1 - 2 * chances) * spread[..., 0]
            else:  # the third cumulant of the class's indicator
                squares = np.einsum("kraa->kra", spread) - 2 * np.einsum("krab,krb->kra", spread, chances)
                third = chances * (squares - (chances * squares).sum(axis=2, keepdims=True))
            bends[chunk.agents] = ((chunk.shares * third).mT @ features).reshape(len(features), -1)
        return bends

    @remembered
    def _moments(self) -> tuple[float, float]:
        """The smallest and the largest eigenvalue of any agent's E[xxᵀ]."""
        cost = self._moment_cost + self.agents * eigenvalue_cost(self.width)
        self.budget.require(cost, "the spectrum of every agent's features")
        values = [np.linalg.eigvalsh(chunk.features.mT @ (chunk.shares * chunk.features)) for chunk in self._chunks()]
        largest = max(float(part.max()) for part in values)
        return rounded_to_zero(min(part.min() for part in values), largest), largest

    def _largest_moment(self, agent: int) -> float:
        rows = slice(*self.objective.dataset.bounds[agent : agent + 2])
        features, shares = self.objective.dataset.features[rows], self.objective.shares[rows]
        return largest_eigenvalue(lambda x: features.T @ (shares * (features @ x)), self.width, 400, "L")

    def convexity(self) -> float:
        if not self.gradient:
            raise Withheld("the problem is not convex")
        curved = self.linear and self.objective.counts.min() >= self.width
        return self.problem.l2 + (self._moments[0] if curved else 0.0)

    def smoothness(self) -> float:
        iterating = 100.0 * self.objective.dataset.features.size + self.agents * (3e6 + 1000 * self.width)
        if self._moment_cost + self.agents * eigenvalue_cost(self.width) <= iterating or self.width < 30:
            largest = self._moments[1]
        else:
            self.budget.require(iterating, "the spectrum of every agent's features")
            largest = max(map(self._largest_moment, range(self.agents)))
        return self.problem.steepest * largest + self.problem.l2

    def mixing_time(self) -> float:
        stream = self.stream
        if isinstance(stream, Sticky):
            return stream.mixing_time
        if isinstance(stream, Walk):
            gaps = np.concatenate([[1.0], *(_walk_gaps(stream, count) for count in np.unique(self.objective.counts))])
            return float(1 / np.minimum(gaps, 2 - gaps).min())
        if isinstance(stream, Transitions):
            chains.require_spectrum(self.budget, *stream.laws.shape)
            return chains.relaxation_time(stream.matrices, stream.laws)
        raise Withheld("the samples do not come from a Markov chain")


def _walk_gaps(walk: Walk, count: int) -> np.ndarray:
    """1 − λ for each Fourier mode but the constant one."""
    return 2 * (1 - walk.lazy) * np.sin(np.pi * np.arange(1, count // 2 + 1) / count) ** 2
