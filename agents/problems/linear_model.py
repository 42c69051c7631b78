"""Problems whose loss depends on θ only through its products with rows of data."""

from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse

from ...network.lanes import Lanes, offsets, ranges
from ...network.links import Share
from ...network.settings import NonNegative
from ...network.stages import Stage
from ..data import Data, Dataset, Task
from ..data.generated import Gaussian
from ..streams import Iid, Sampled, Stream
from .newton import minimise
from .problem import Objective, Problem
from .row_kernels import Layout, many_rows_each, one_row_each

_L2_CACHE = 400_000
_DENSE_HESSIAN = 300  # the dimension up to which forming the Hessian beats conjugate gradients
_PROVABLY_UNIQUE = 4000  # the dimension up to which it is formed anyway, to see whether it is singular


class LinearModel(Problem):
    task: ClassVar[Task]
    slopes: ClassVar[Any]  # pieces, as `row_kernels` describes them
    values: ClassVar[Any]
    steepest: ClassVar[float]  # the largest size of the loss's second derivative in the margin
    convex: ClassVar[bool] = True

    data: Data = Field(default_factory=Gaussian)
    stream: Stream = Field(default_factory=Iid)
    l2: NonNegative = 0.0

    def curvature(self, margins: np.ndarray, targets: np.ndarray) -> Any:
        """The loss's second derivative at margins of the shape (rows, outputs), as a function of a change in them."""
        raise NotImplementedError

    def build(self, agents: int | None, seed: int) -> "RowObjective":
        return RowObjective(self, self.data.load(agents, seed, self.task))

    def directions(
        self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray, weights: Any = None
    ) -> list[Stage]:
        layout, slopes = Layout(*share["layout"]), type(self).slopes
        arguments = {**_arguments(share, self.l2), **lanes.sizes, "theta": theta, "out": out, "slots": out.shape[1]}
        if not isinstance(self.stream, Sampled):
            return [Stage(many_rows_each(layout, slopes, None, False), **arguments)]
        batch = self.stream.batch
        picks = np.zeros((lanes.draws, *lanes.shape[1:3], batch), np.int64)
        distant = share["data"][0].nbytes > _L2_CACHE
        kernel = one_row_each(layout, slopes, distant) if batch == 1 else many_rows_each(layout, slopes, None, True)
        sample = self.stream.stage(lanes, share, picks)
        weights = np.array(weights or [(0.0, 1.0)] * lanes.chains)
        directions = Stage(kernel, **arguments | {"picks": picks, "batch": batch, "weights": weights})
        return [sample.unblocked() if distant and batch == 1 else sample, directions]

    def blended(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray, weights: Any) -> list[Stage]:
        single = isinstance(self.stream, Sampled) and self.stream.batch == 1 and not self.rotation
        return self.directions(lanes, share, theta, out, weights) if single else []


def _arguments(share: Share, l2: float) -> dict[str, Any]:
    unused = {"picks": np.zeros(0, np.int64), "batch": 1, "losses": np.zeros(0), "shares": np.zeros(0)}
    return {**unused, **share, "data": tuple(share["data"]), "l2": l2}


def _flat(features: Any) -> list[np.ndarray]:
    if sparse.issparse(features):
        return [features.data, features.indices.astype(np.int32, copy=False), features.indptr.astype(np.int64)]
    return [features]


class RowObjective(Objective):
    problem: LinearModel

    def __init__(self, problem: LinearModel, dataset: Dataset) -> None:
        self.problem, self.dataset = problem, dataset
        self.counts = np.diff(dataset.bounds)
        outputs = len(dataset.labels or ()) if problem.task == "classes" else 1
        self.layout = Layout(dataset.features.shape[1], outputs, sparse.issparse(dataset.features))
        self.agents, self.dimension = len(self.counts), self.layout.width * outputs
        law = problem.stream.law(self.counts)
        self.shares = np.repeat(1 / self.counts, self.counts) if law is None else law  # of each row, within its agent
        self.scan_cost = outputs * (dataset.features.size + 10.0 * len(dataset.targets))

    @property
    def samples(self) -> np.ndarray:
        stream = self.problem.stream
        return np.full(self.agents, stream.batch) if isinstance(stream, Sampled) else self.counts

    def sample_smoothness(self) -> float:
        features = self.dataset.features
        squares = features.power(2).sum(axis=1) if self.layout.sparse else np.einsum("nd,nd->n", features, features)
        return self.problem.steepest * float(squares.max()) + self.problem.l2

    def _scanner(self, features: Any, targets: np.ndarray, bounds: Any, shares: np.ndarray, l2: float = 0.0) -> Any:
        """A function from Θ, of the shape (owner of rows, point, coordinate), to the losses and gradients."""
        rows = {"data": _flat(features), "targets": targets, "bounds": np.asarray(bounds), "shares": shares}
        kernel = many_rows_each(self.layout, type(self.problem).slopes, type(self.problem).values, False)

        @lru_cache(maxsize=1)
        def bound(owners: int, points: int) -> tuple[Stage, np.ndarray, np.ndarray, np.ndarray]:
            (theta, out), losses = np.empty((2, owners, points, self.dimension)), np.empty((owners, points))
            sizes = {"replicates": points, "chains": 1, "cells": owners * points, "draw_stride": 0, "slots": owners}
            arrays = _arguments(rows, l2) | {"theta": theta, "out": out, "losses": losses}
            return Stage(kernel, **sizes, **arrays), theta, out, losses

        def scan(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            stage, theta, out, losses = bound(*points.shape[:2])
            theta[:] = points
            stage(0, 0, len(points))
            return losses.copy(), out.copy()

        return scan

    @cached_property
    def _each(self) -> Any:
        data = self.dataset
        return self._scanner(data.features, data.targets, data.bounds, self.shares, self.problem.l2)

    @cached_property
    def _pooled(self) -> Any:
        return self._scanner(self.dataset.features, self.dataset.targets, self.dataset.bounds[[0, -1]], self.shares)

    @cached_property
    def _held_out(self) -> Any:
        assert self.dataset.held_out
        features, targets = self.dataset.held_out
        return self._scanner(features, targets, [0, len(targets)], np.full(len(targets), 1 / len(targets)))

    def field(self, theta: np.ndarray) -> np.ndarray:
        return self._each(theta[:, None])[1][:, 0]

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The global loss and gradient at each point."""
        (losses, gradients), l2 = self._pooled(points[None]), self.problem.l2
        return losses[0] / self.agents + l2 / 2 * (points**2).sum(axis=1), gradients[0] / self.agents + l2 * points

    def measure(self, points: np.ndarray) -> dict[str, np.ndarray]:
        losses, gradients = self.evaluate(points)
        metrics = {"loss": losses, "gradient_norm": np.sqrt((gradients**2).sum(axis=1))}
        if self.dataset.held_out:
            features, targets = self.dataset.held_out
            metrics["test_loss"] = self._held_out(points[None])[0][0]
            if self.problem.task != "real":
                metrics["test_accuracy"] = np.array([np.mean(self._predict(features, at) == targets) for at in points])
        return metrics

    def margins(self, features: Any, point: np.ndarray) -> np.ndarray:
        return features @ point.reshape(self.layout.outputs, -1).T

    def _predict(self, features: Any, point: np.ndarray) -> np.ndarray:
        margins = self.margins(features, point)
        return margins.argmax(axis=1) if self.problem.task == "classes" else np.where(margins[:, 0] > 0, 1, -1)

    def hessian(self, point: np.ndarray) -> Any:
        """The global Hessian: a matrix where that is affordable, and otherwise its product with a vector."""
        features, l2 = self.dataset.features, self.problem.l2
        bend = self.problem.curvature(self.margins(features, point), self.dataset.targets)
        shares = self.shares[:, None] / self.agents
        if self.layout.outputs > 1 or self.dimension > (_DENSE_HESSIAN if l2 else _PROVABLY_UNIQUE):
            return lambda vector: (features.T @ (shares * bend(self.margins(features, vector)))).T.ravel() + l2 * vector
        weights, matrix = bend(shares), l2 * np.eye(self.dimension)
        for start in range(0, len(weights), block := max(1000, 2**17 // self.dimension)):
            rows = features[start : start + block]
            matrix += rows.T @ (rows * weights[start : start + block])
        return matrix

    @cached_property
    def solution(self) -> np.ndarray | str:
        if not self.problem.convex:
            return "the problem is not convex, so it has no one optimum"
        if not self.problem.l2 and self.layout.outputs > 1:
            return "with l2 = 0 the softmax optimum is not unique; set l2 above 0"
        if not self.problem.l2 and self.dimension > _PROVABLY_UNIQUE:
            return f"with l2 = 0 and over {_PROVABLY_UNIQUE} features the optimum may not be unique; set l2 above 0"
        optimum = minimise(self.evaluate, self.hessian, self.dimension)
        if optimum is None:
            return "the data is separable or its features are collinear, so there is no one optimum; raise l2"
        return optimum

    def holdings(self) -> dict[str, np.ndarray]:
        held, labels = {"rows": self.counts}, self.dataset.labels
        if labels:
            classes = np.maximum(self.dataset.targets, 0).astype(np.int64)
            places = np.repeat(np.arange(self.agents) * len(labels), self.counts) + classes
            held["label_counts"] = np.bincount(places, minlength=self.agents * len(labels)).reshape(self.agents, -1)
            held["labels"] = np.array(labels)
        return held

    def share(self, members: np.ndarray) -> Share:
        data, stream = self.dataset, self.problem.stream
        rows: Any = slice(data.bounds[members[0]], data.bounds[members[-1] + 1])
        if members[-1] - members[0] >= len(members):
            rows = ranges(data.bounds, members)
        share = {
            "layout": list(self.layout),
            "data": _flat(data.features[rows]),
            "targets": data.targets[rows],
            "bounds": offsets(self.counts[members]),
        }
        return share | (stream.share(members) if isinstance(stream, Sampled) else {"shares": self.shares[rows]})
