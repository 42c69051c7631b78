"""A small neural network for the 8 × 8 digits."""

from torch import nn


def network(hidden=48, dropout=0.1):
    return nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, 10))
