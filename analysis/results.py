"""A run's folder as a Python object. Files are read when first asked for, and one that is not there yet is empty."""

import json
import tomllib
import zipfile
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..network.errors import InputError
from . import folder as files
from .curves import AVERAGED, Curve, weighted_average
from .stationary import Tail, measure_tails
from .tables import Measured, frame

if TYPE_CHECKING:
    from polars import DataFrame

Content = TypeVar("Content")
_KEYS = ["series", "replicate", "round"]


class Run(Measured):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = files.read_manifest(folder)
        self.status: str = self.manifest["status"]
        self.series: list[str] = self.manifest["series"]
        self._curves: dict[str, Curve | None] = {}

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.status}, round {self.manifest['round']:,} of {self.manifest['rounds']:,}>"

    @property
    def runs(self) -> "list[Run]":  # pyright: ignore[reportIncompatibleVariableOverride]
        return [self]

    def _joined(self, table_of: "Callable[[Run], DataFrame]") -> "DataFrame":
        return table_of(self)

    def _read(self, name: str, read: Callable[[Path], Content], missing: Content) -> Content:
        try:
            return read(self.folder / name)
        except FileNotFoundError:
            return missing
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.folder / name} is damaged ({error}); copy it again, or repeat the run") from None

    @cached_property
    def scenario(self) -> dict[str, Any]:
        return self._read(files.SCENARIO, lambda path: tomllib.loads(path.read_text(encoding="utf-8")), {})

    @cached_property
    def metrics(self) -> "DataFrame":
        import polars

        def read(path: Path) -> "DataFrame":
            try:
                with path.open("rb") as file:  # so that no part of a name is taken for a pattern
                    return polars.read_parquet(file)
            except polars.exceptions.PolarsError as error:
                raise ValueError(error) from None

        return self._read(files.METRICS, read, frame([], _KEYS))

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        # The last line may be half written.
        return self._read(files.EVENTS, lambda path: list(map(json.loads, path.read_bytes().split(b"\n")[:-1])), [])

    @cached_property
    def theory(self) -> dict[str, Any]:
        return self._read(files.THEORY, lambda path: json.loads(path.read_bytes()), {})

    def arrays(self, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """Some of state.npz, read afresh."""
        return self._read(files.STATE, lambda path: files.read_arrays(path, names), {})

    @cached_property
    def state(self) -> dict[str, np.ndarray]:
        return self.arrays()

    @cached_property
    def setup(self) -> dict[str, np.ndarray]:
        return self._read(files.SETUP, files.read_arrays, {})

    def _by_series(self, name: str) -> dict[str, np.ndarray]:
        return dict(zip(self.series, self.state[name], strict=True)) if self.state else {}

    @property
    def final(self) -> dict[str, np.ndarray]:
        return self._by_series("final")

    @property
    def tail_mean(self) -> dict[str, np.ndarray]:
        return self._by_series("tail_mean")

    @property
    def tail_variance(self) -> dict[str, np.ndarray]:
        return self._by_series("tail_variance")

    @property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.scenario.get("name") or self.folder.resolve().name

    @property
    def agents(self) -> int:
        return self.scenario.get("agents", 0)

    @property
    def replicates(self) -> int:
        return self.scenario.get("replicates", 1)

    @property
    def every(self) -> int:
        return self.scenario.get("network", {}).get("every", 1)

    @property
    def step(self) -> float | None:
        """γ, where it is constant."""
        step = self.scenario.get("algorithm", {}).get("step")
        return None if isinstance(step, dict) else step

    @cached_property
    def optimum(self) -> np.ndarray | None:
        return None if self.theory.get("optimum") is None else np.array(self.theory["optimum"])

    def predicted(self, series: str) -> dict[str, Any]:
        return (self.theory.get("series") or {}).get(series) or {}

    def fixed_point(self, series: str) -> np.ndarray | None:
        """Θ_det. Where it is too large for theory.json, the checkpoint has it."""
        predicted, name = self.predicted(series), "recorded/fixed_points"
        if predicted.get("fixed_point") is not None:
            return np.array(predicted["fixed_point"])
        if predicted.get("fixed_point_bias") is None:
            return None
        kept = self._read(files.CHECKPOINT, lambda path: files.read_arrays(path, [name]), {})
        return kept[name][self.series.index(series)] if kept else None

    @cached_property
    def tails(self) -> dict[str, Tail]:
        return measure_tails(self)

    @property
    def recorded(self) -> list[str]:
        """The metrics that have any value."""
        return [
            column.name for column in self.metrics if column.name not in _KEYS and column.null_count() < len(column)
        ]

    def curve(self, metric: str) -> Curve | None:
        """A metric or a weighted average, at the rounds where it was taken."""
        if metric not in self._curves:
            self._curves[metric] = weighted_average(self, metric) if metric in AVERAGED else self._column(metric)
        return self._curves[metric]

    def _column(self, metric: str) -> Curve | None:
        if metric not in self.recorded:
            return None
        values = self.metrics[metric].to_numpy().reshape(len(self.series), self.replicates, -1)
        rounds, taken = self.metrics["round"][: values.shape[2]].to_numpy(), ~np.isnan(values).all(axis=(0, 1))
        return Curve(rounds, values) if taken.all() else Curve(rounds[taken], values[..., taken])

    def tail_values(self, metric: str) -> np.ndarray | None:
        curve = self.curve(metric)
        return None if curve is None else curve.values[..., curve.rounds > self.manifest["tail_start"]]

    def spent(self, cost: str, rounds: np.ndarray) -> np.ndarray | None:
        """The replicates' mean of `gradients`, `messages` or `bytes`, of the shape (series, round)."""
        curve = self.curve(cost)
        return None if curve is None else curve.values.mean(axis=1)[:, np.searchsorted(curve.rounds, rounds)]
