"""Decentralized stochastic approximation, which steps beside the average: Θ⁺ = WΘ − γG."""

from typing import Any

import numpy as np

from ...network.errors import InputError
from ...network.graphs import Graph
from ...network.topology import Topology
from .algorithm import Algorithm, Values


class Dsa(Algorithm):
    kind = "dsa"
    mixes_into = 0

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        return state, state

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        return (mixed[0] - step * direction,)

    def require_suitable(self, topology: Topology, dimension: int) -> None:
        super().require_suitable(topology, dimension)
        if not topology.network.fixed or (topology.uniform is not None and topology.size > 2):
            return
        matrix = topology.weights.matrix
        if matrix.diagonal().any():
            return
        if Graph(topology.size, np.transpose((matrix @ matrix).nonzero())).components().any():
            raise InputError(
                "W does not suit `dsa`: it has the eigenvalue −1, and so every step diverges; set `lazy` above 0",
                "network.weights",
            )
