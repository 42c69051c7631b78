"""A user's NumPy problem through the product, against the hand-written NumPy loop, on the `paper` workload.

python own_problem.py
"""

import numpy as np
from baselines import L2, WORKLOADS, with_numpy
from product import rate, scenario


class Logistic:
    """The baseline's loss, as a user would write it for any batch."""

    task = "binary"

    def gradient(self, theta, batch):
        x, y = batch.features, batch.targets
        slopes = -y / (1 + np.exp(y * np.einsum("nbd,nd->nb", x, theta)))
        return np.einsum("nb,nbd->nd", slopes, x) / y.shape[1] + L2 * theta


def ratio(w=WORKLOADS["paper"]):
    """The product's agent-steps a second over the baseline's. The target is 0.8."""
    problem = {"object": Logistic(), "data": scenario(w)["problem"]["data"]}
    return rate(w, {"problem": problem}) / with_numpy(w)


if __name__ == "__main__":
    print(f"{ratio():.2f}")
