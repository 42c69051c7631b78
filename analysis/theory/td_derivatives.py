"""Derivatives and noise of TD(0), whose direction is φ(s) times the error V(s) − R_k(s) − discount × V(s′)."""

import numpy as np

from ...agents.problems import Objective
from . import chains
from .budget import CALL, Budget, Withheld
from .derivatives import Derivatives, eigenvalue_cost


class TdDerivatives(Derivatives):
    linear, gradient = True, False

    def __init__(self, objective: Objective, budget: Budget) -> None:
        super().__init__(objective, budget)
        self.sampling = "iid" if objective.problem.trajectory == "iid" else "markov"
        self.states, self.discount = len(self.objective.law), objective.problem.discount
        self.field_cost = self.block_cost = 2 * CALL + self.agents * (10.0 + self.dimension**2)

    def _jacobians(self, theta: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.objective.drift, (self.agents, self.dimension, self.dimension))

    def _moments(self, theta: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values and the mean errors, of the shape (state, agent), and each agent's covariance."""
        law, features, transition = self.objective.law, self.objective.features, self.objective.transition
        cost = len(theta) * (self.states * (20 + self.dimension) + transition.nnz) * self.dimension
        self.budget.require(cost, "the noise of TD(0)", len(theta) * features.size)
        values = features @ theta.T
        ahead = transition @ values
        errors = values - rewards.T - self.discount * ahead
        squares = errors**2 + self.discount**2 * (transition @ values**2 - ahead**2)
        means = errors.T @ (law[:, None] * features)
        second = features.T @ ((law * squares.T)[..., None] * features)
        return values, errors, second - means[:, :, None] * means[:, None]

    def _noises(self, theta: np.ndarray) -> np.ndarray:
        return self._moments(theta, self.objective.rewards)[2]

    def _long_run_noise(self, theta: np.ndarray) -> np.ndarray:
        law, features, transition = self.objective.law, self.objective.features, self.objective.transition
        rewards = self.objective.rewards
        if self.objective.problem.trajectory == "shared":  # the agents' mean is one learner with the mean reward
            theta, rewards = theta[:1], rewards.mean(axis=0, keepdims=True)
        chains.require_poisson(self.budget, 1, self.states, theta.size)
        values, errors, covariances = self._moments(theta, rewards)
        expected = (errors[..., None] * features[:, None]).reshape(self.states, -1)
        future = chains.accumulated(transition.toarray(), law, expected - law @ expected)
        # E[error × future(s′) | s], where the error depends on s′ through its value.
        here = np.repeat(errors + self.discount * (transition @ values), self.dimension, axis=1) * (transition @ future)
        there = transition @ (np.repeat(values, self.dimension, axis=1) * future)
        lagged = (law[:, None] * features).T @ (here - self.discount * there).reshape(self.states, len(theta), -1).sum(
            1
        )
        return (covariances.sum(axis=0) + lagged + lagged.T) / len(theta) ** 2

    def convexity(self) -> float:
        self.budget.require(eigenvalue_cost(self.dimension), "the spectrum of the drift")
        return float(np.linalg.eigvalsh(self.objective.drift + self.objective.drift.T)[0] / 2)

    def smoothness(self) -> float:
        self.budget.require(4 * eigenvalue_cost(self.dimension), "the spectrum of the drift")
        return float(np.linalg.norm(self.objective.drift, 2))

    def mixing_time(self) -> float:
        if self.sampling == "iid":
            raise Withheld("each round draws a fresh transition")
        chains.require_spectrum(self.budget, 1, self.states)
        return chains.relaxation_time(self.objective.transition.toarray(), self.objective.law)

    def flows(self, weighted: np.ndarray, rewards: bool) -> tuple[np.ndarray, np.ndarray]:
        """From z(s) = E[Θ 1{state = s}], of the shape (agent, state, coordinate): E[Θ 1{next = s′}], and the same
        of the direction, with or without its rewards."""
        features, moves = self.objective.features, self.objective.transition.tocoo()
        here, there = moves.coords
        errors = np.einsum("ktd,td->kt", weighted[:, here], features[here] - self.discount * features[there])
        if rewards:
            errors -= (self.objective.law * self.objective.rewards)[:, here]
        order = np.argsort(there, kind="stable")
        starts = np.searchsorted(there[order], np.arange(self.states))
        terms = weighted[:, here], errors[..., None] * features[here]
        carried, directions = (np.add.reduceat((moves.data[:, None] * term)[:, order], starts, 1) for term in terms)
        return carried, self._turn(directions, 2)
