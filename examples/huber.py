"""Robust regression: the Huber loss of a linear model, with a ridge."""

import numpy as np


class Huber:
    def __init__(self, threshold=1.0, l2=0.1):
        self.threshold, self.l2 = threshold, l2

    def residuals(self, theta, batch):
        return np.einsum("nbd,nd->nb", batch.features, theta) - batch.targets

    def gradient(self, theta, batch):
        slopes = np.clip(self.residuals(theta, batch), -self.threshold, self.threshold)
        return np.einsum("nb,nbd->nd", slopes, batch.features) / slopes.shape[1] + self.l2 * theta

    def loss(self, theta, batch):  # optional
        sizes = np.abs(self.residuals(theta, batch))
        inner = np.minimum(sizes, self.threshold)
        return (inner * (sizes - inner / 2)).mean(axis=1) + self.l2 / 2 * (theta**2).sum(axis=1)
