"""The losses of linear models. Each adds (l2 / 2)‖θ‖² to the mean over an agent's rows."""

import math
from typing import Any

import numpy as np

from ...network.intrinsics import at
from ...network.stages import Pointer, piece
from ..vectors import exponential, falling_sigmoid, softplus
from .linear_model import LinearModel


class LeastSquares(LinearModel):
    """½(⟨θ, x⟩ − y)²."""

    kind = "least_squares"
    task = "real"
    steepest = 1.0

    @staticmethod
    @piece
    def slopes(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            margins[row] -= targets[row]

    @staticmethod
    @piece
    def values(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            margins[row] = 0.5 * (margins[row] - targets[row]) ** 2

    def curvature(self, margins: np.ndarray, targets: np.ndarray) -> Any:
        return lambda change: change


class Logistic(LinearModel):
    """log(1 + exp(−y⟨θ, x⟩))."""

    kind = "logistic"
    task = "binary"
    steepest = 0.25

    @staticmethod
    @piece
    def slopes(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            margins[row] = -targets[row] * falling_sigmoid(targets[row] * margins[row])

    @staticmethod
    @piece
    def values(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            margins[row] = softplus(-targets[row] * margins[row])

    def curvature(self, margins: np.ndarray, targets: np.ndarray) -> Any:
        small = np.exp(-np.abs(margins))
        second = small / (1 + small) ** 2
        return lambda change: second * change


class Sigmoid(LinearModel):
    """1 / (1 + exp(y⟨θ, x⟩)): smooth, bounded and not convex."""

    kind = "sigmoid"
    task = "binary"
    steepest = 1 / (6 * math.sqrt(3))
    convex = False

    @staticmethod
    @piece
    def slopes(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            small = exponential(-abs(margins[row]))
            margins[row] = -targets[row] * small / ((1 + small) * (1 + small))

    @staticmethod
    @piece
    def values(margins: Pointer, targets: Pointer, count: int, _: int) -> None:
        for row in range(count):
            margins[row] = falling_sigmoid(targets[row] * margins[row])


@piece
def _exponentiate(margins: Pointer, count: int, classes: int) -> None:
    """Replace each row of margins by the exponentials of their distances below its largest."""
    for row in range(count):
        scores = at(margins, row * classes)
        largest = scores[0]
        for label in range(1, classes):
            largest = scores[label] if scores[label] > largest else largest
        for label in range(classes):
            scores[label] -= largest
    for index in range(count * classes):
        margins[index] = exponential(margins[index])


class Softmax(LinearModel):
    """−log softmax(Θx)_y, where θ is one row of Θ after another, one for each class."""

    kind = "softmax"
    task = "classes"
    steepest = 0.5

    @staticmethod
    @piece
    def slopes(margins: Pointer, targets: Pointer, count: int, classes: int) -> None:
        _exponentiate(margins, count, classes)
        for row in range(count):
            scores, total = at(margins, row * classes), 0.0
            for label in range(classes):
                total += scores[label]
            for label in range(classes):
                scores[label] /= total
            scores[int(targets[row])] -= 1

    @staticmethod
    @piece
    def values(margins: Pointer, targets: Pointer, count: int, classes: int) -> None:
        for row in range(count):
            scores, total = at(margins, row * classes), 0.0
            largest = scores[0]
            for label in range(1, classes):
                largest = max(largest, scores[label])
            for label in range(classes):
                total += exponential(scores[label] - largest)
            scores[0] = math.log(total) + largest - scores[int(targets[row])]

    def curvature(self, margins: np.ndarray, targets: np.ndarray) -> Any:
        chances = np.exp(margins - margins.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        return lambda change: chances * (change - (chances * change).sum(axis=1, keepdims=True))
