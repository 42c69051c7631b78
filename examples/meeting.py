"""A problem without data: each agent is pulled towards a place of its own, through noise."""

import numpy as np


class Meeting:
    dimension = 2

    def __init__(self, agents=8, noise=0.5):
        angles = np.linspace(0, np.pi, agents)
        self.agents, self.noise = agents, noise
        self.places = np.column_stack([np.cos(angles), np.sin(angles)])
        self.optimum = self.places.mean(axis=0)  # optional

    def gradient(self, theta, batch):
        return theta - self.places[batch.agents] + self.noise * batch.normal(2)

    def loss(self, theta, batch):  # optional
        return ((theta - self.places[batch.agents]) ** 2).sum(axis=1) / 2
