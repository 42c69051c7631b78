"""Gradient tracking in which no agent moves by more than `radius` times the step."""

import numpy as np


class ClippedTracking:
    state = ("theta", "correction")
    channels = ("theta", "tracker")

    def __init__(self, radius=1.0):
        self.radius = radius

    def send(self, state, direction, step):
        theta, correction = state
        tracker = correction + direction
        length = np.linalg.norm(tracker, axis=1, keepdims=True)
        return state, (theta - step * tracker / np.maximum(1, length / self.radius), tracker)

    def receive(self, state, mixed, direction, step):
        theta, tracker = mixed
        return theta, tracker - direction
