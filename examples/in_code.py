"""A whole study in one script: a NetworkX graph, NumPy arrays and a problem object, on two workers."""

import networkx as nx
import numpy as np

from gossiplab.orchestration import Scenario, conformance, run


class Poisson:
    """Counts with the mean exp(⟨θ, x⟩)."""

    def gradient(self, theta, batch):
        rates = np.exp(np.einsum("nbd,nd->nb", batch.features, theta))
        return ((rates - batch.targets)[:, :, None] * batch.features).mean(axis=1)

    def loss(self, theta, batch):
        margins = np.einsum("nbd,nd->nb", batch.features, theta)
        return (np.exp(margins) - batch.targets * margins).mean(axis=1)


random = np.random.default_rng(0)
features = random.normal(size=(3400, 3))
counts = random.poisson(np.exp(features @ [0.5, -0.3, 0.1]))
scenario = Scenario(
    rounds=2000,
    network={"graph": nx.karate_club_graph()},
    problem={"object": Poisson(), "data": {"kind": "arrays", "features": features, "targets": counts}},
    algorithm={"step": 0.01},
)

assert conformance(scenario, workers=False)
result = run(scenario, workers=2)
print(result.tail_mean["step"].mean(axis=(0, 1)), "is saved in", result.folder)
