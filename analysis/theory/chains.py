"""Finite Markov chains, as dense matrices that may be stacked: how fast they forget, and their Poisson equation."""

import numpy as np

from .budget import CALL, PRODUCT, Budget


def require_spectrum(budget: Budget, chains: int, states: int) -> None:
    budget.require(chains * (CALL + 300.0 * states**2 + 1.5 * states**3), "the chain's spectrum", chains * states**2)


def require_poisson(budget: Budget, chains: int, states: int, columns: int) -> None:
    cost = chains * states**2 * (5 + PRODUCT * (states + 2 * columns))
    budget.require(cost, "the chain's Poisson equation", chains * states * max(states, columns))


def relaxation_time(transitions: np.ndarray, laws: np.ndarray) -> float:
    return 1 / (1 - float(np.abs(np.linalg.eigvals(transitions - laws[..., None, :])).max()))


def accumulated(transitions: np.ndarray, laws: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Σ_t Pᵗ values, for columns whose mean under the law is zero: the solution of [W] H4."""
    return np.linalg.inv(np.eye(laws.shape[-1]) - transitions + laws[..., None, :]) @ values
