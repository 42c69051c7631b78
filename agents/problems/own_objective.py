"""The objective of a problem that is a user's code, and the trial that such code must pass before a run."""

import inspect
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...network.errors import InputError, RunError
from ...network.links import Share
from ...network.randomness import keys
from ..data import Dataset
from ..own.batch import Batch, alike, call, numbers, read_only, require_pure, trial_points, trial_sizes
from ..own.failures import preparing
from ..own.rows import Rows, Scan
from ..streams import Sampled
from .linear_model import RowObjective
from .problem import Objective

_POINTS = "with one row for each row of theta"


def is_module(value: Any) -> bool:
    """Whether it is a torch.nn.Module or a class of them, found out without importing PyTorch."""
    return any(base.__module__.startswith("torch.nn.") for base in getattr(value, "__mro__", type(value).__mro__))


class Functions:
    """A user's problem, whose results are checked and whose errors are explained."""

    def __init__(self, own: Any, label: str) -> None:
        self.own, self.label = own, label
        names = [name for name in ("gradient", "update") if self.offers(name)]
        if len(names) != 1:
            mend = 'for a torch.nn.Module, use kind = "torch"' if is_module(own) else "give it one of the two"
            raise InputError(f"{label} needs `gradient(self, theta, batch)` or `update(self, theta, batch)`; {mend}")
        self.name, self.precise = names[0], True
        self._direction = getattr(own, self.name)

    def offers(self, name: str) -> bool:
        return callable(getattr(self.own, name, None))

    def direction(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        result = call(self.name, self._direction, batch, theta)
        if type(result) is not np.ndarray or result.shape != theta.shape or result.dtype != theta.dtype:
            meaning = f"like theta, {_POINTS} and the mean taken over the batch's rows"
            result = numbers(result, f"the result of `{self.name}`", [theta.shape], meaning)
            self.precise, result = result.dtype == theta.dtype, result.astype(float)
        return result if self.name == "gradient" else -result

    def loss(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        result = call("loss", self.own.loss, batch, theta)
        return numbers(result, "the result of `loss`", [theta.shape[:1]], "one number for each row of theta")

    def hits(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        result = call("predict", self.own.predict, batch, theta)
        result = numbers(result, "the result of `predict`", [batch.targets.shape], "like batch.targets")
        return (result == batch.targets).mean(axis=1)

    def attribute(self, name: str, **offered: Any) -> Any:
        """An attribute that may be a method, which takes what it names among the `offered`."""
        with preparing(f"`{name}` of {self.label}"):
            value = getattr(self.own, name, None)
            if not callable(value):
                return value
            wanted = inspect.signature(value).parameters
            if unknown := wanted.keys() - offered.keys():
                raise InputError(f"`{name}` asks for `{min(unknown)}`, and can have: {', '.join(offered) or 'nothing'}")
            return value(**{key: offered[key] for key in wanted})


class AllRows(NamedTuple):
    """What `optimum` may ask for. The global objective is the sum over rows with these weights."""

    features: Any
    targets: np.ndarray
    agents: np.ndarray
    weights: np.ndarray


class OwnObjective(Objective):
    def __init__(self, problem: Any, functions: Functions, dataset: Dataset | None, agents: int, seed: int) -> None:
        self.problem, self.functions, self.agents, self.seed = problem, functions, agents, seed
        self.rows = self._held_out = self.law = None
        if dataset:
            self.dataset, self.counts = dataset, np.diff(dataset.bounds)
            whole = np.int64 if problem.task_of(functions) == "classes" else float
            self.rows = Rows(dataset.features, dataset.targets.astype(whole), dataset.bounds)
            self.law = problem.sampling.law(self.counts)
        self.dimension = self._dimension(dataset)
        self.scan = Scan(self.rows, np.arange(agents), self.dimension, self.law)
        if dataset and dataset.held_out:
            features, targets = dataset.held_out
            rows = Rows(features, targets.astype(self.rows and self.rows.targets.dtype), np.array([0, len(targets)]))
            self._held_out = Scan(rows, np.arange(1), self.dimension)
        self.scan_cost = (len(dataset.targets) if dataset else agents) * (self.dimension + 10.0) * problem.slowness
        self._keys = keys(seed, "metrics", range(agents))
        self._try()

    def _dimension(self, dataset: Dataset | None) -> int:
        sizes = {"features": self.rows.width, "classes": len(dataset.labels or ())} if dataset and self.rows else {}
        own, given = self.functions.attribute("dimension", **sizes), getattr(self.problem, "dimension", None)
        if None not in (own, given) and own != given:
            raise InputError(f"is {given}, but {self.functions.label} has the dimension {own}", "problem.dimension")
        dimension = next((size for size in (own, given, sizes.get("features")) if size is not None), None)
        if not isinstance(dimension, int | np.integer) or dimension < 1:
            raise InputError(f"{self.functions.label} needs `dimension`, the length of θ, as a whole number above 0")
        return int(dimension)

    def trial(self, agents: np.ndarray | None = None) -> tuple[np.ndarray, Batch]:
        """Points and a batch in which no two axes have the same length."""
        count, size = trial_sizes(self.dimension, self.agents, self.rows.width if self.rows else 0)
        agents = np.linspace(0, self.agents - 1, count).astype(np.int64) if agents is None else agents
        rows = None
        if self.rows:
            rows = self.rows.take(self.rows.bounds[agents, None] + np.arange(size) % self.counts[agents, None])
        batch = Batch(agents, 0, keys(self.seed, "trial", range(len(agents))), rows)
        return trial_points(len(agents), self.dimension), batch

    def _try(self) -> None:
        functions, (theta, batch) = self.functions, self.trial()
        try:
            functions.direction(theta, batch)
        except RunError as error:
            rows = f" and batch.features {batch.features.shape}" if batch.rows else ""
            raise RunError(
                f"{error}\nThis was a trial before the run, in which theta has the shape {theta.shape}{rows}: a row "
                f"for each of batch.agents = {batch.agents.tolist()}."
            ) from None
        self.noisy = batch.draws > 0 and not self.problem.exact_in_metrics
        direction = require_pure(functions.name, functions.direction, batch, theta)
        if functions.offers("loss"):
            require_pure("loss", functions.loss, batch, theta)
        if functions.offers("predict") and self._held_out:
            require_pure("predict", functions.hits, batch, theta)

        def same() -> bool:
            copy = self.problem.functions(self.seed, fresh=True)
            return alike(direction, copy.direction(theta, batch.take(np.arange(len(theta)))), 1e-13)

        self.problem.require_repeatable(same)
        self.solution  # noqa: B018  a wrong `optimum` is refused before a folder is made

    @cached_property
    def solution(self) -> np.ndarray | str:
        offered = {}
        if self.rows:
            law = np.repeat(1 / self.counts, self.counts) if self.law is None else self.law
            owners, features = np.repeat(np.arange(self.agents), self.counts), self.rows.features
            features = read_only(features) if isinstance(features, np.ndarray) else features
            offered["data"] = AllRows(features, read_only(self.rows.targets), owners, law / self.agents)
        optimum = self.functions.attribute("optimum", agents=self.agents, **offered)
        if optimum is None:
            return f"{self.functions.label} gives no `optimum`"
        optimum = numbers(optimum, "`optimum`", [(self.dimension,)], "the one θ* of all the agents").astype(float)
        if not np.isfinite(optimum).all():
            raise InputError("`optimum` holds NaN or infinity; give None where there is no optimum")
        return optimum

    @property
    def samples(self) -> np.ndarray:
        if not self.rows:
            return super().samples
        stream = self.problem.sampling
        return np.full(self.agents, stream.batch) if isinstance(stream, Sampled) else self.counts

    def field(self, theta: np.ndarray) -> np.ndarray:
        """Theory takes finite differences of this, so it is offered only where it is exact in double precision."""
        if self.noisy or not self.functions.precise or self.problem.exact_in_metrics:
            raise NotImplementedError
        return self.scan.mean(self.functions.direction, theta[None], self._keys[None])[0]

    def _global(self, scan: Scan, function: Any, points: np.ndarray) -> np.ndarray:
        agents = self.agents if scan is self.scan else 1
        means, together = [], max(2**21 // (agents * self.dimension), 1)
        for part in np.split(points, range(together, len(points), together)):
            theta = np.broadcast_to(part[:, None], (len(part), agents, self.dimension))
            means.append(scan.mean(function, theta, np.broadcast_to(self._keys[:agents], theta.shape[:2])).mean(axis=1))
        return np.concatenate(means)

    def measure(self, points: np.ndarray) -> dict[str, np.ndarray]:
        functions, metrics = self.functions, {}
        if not self.noisy:  # one noisy gradient's norm would pass for that of the mean
            metrics["gradient_norm"] = np.linalg.norm(self._global(self.scan, functions.direction, points), axis=1)
        if functions.offers("loss"):
            metrics["loss"] = self._global(self.scan, functions.loss, points)[:, 0]
        if self._held_out and functions.offers("loss"):
            metrics["test_loss"] = self._global(self._held_out, functions.loss, points)[:, 0]
            metrics["test_loss"] -= getattr(self.problem, "l2", 0.0) / 2 * (points**2).sum(axis=1)
        if self._held_out and functions.offers("predict"):
            metrics["test_accuracy"] = self._global(self._held_out, functions.hits, points)[:, 0]
        return metrics

    def holdings(self) -> dict[str, np.ndarray]:
        return RowObjective.holdings(self) if self.rows else {}  # pyright: ignore[reportArgumentType]

    def share(self, members: np.ndarray) -> Share:
        share = {"code": self.problem.parcel()}
        return share | self.rows.share(members) | self.problem.sampling.share(members) if self.rows else share
