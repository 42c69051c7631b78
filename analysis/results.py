"""A run's folder, or a sweep's, as Python objects. Files are read when first asked for."""

import json
import tomllib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import folder as files

if TYPE_CHECKING:
    import polars


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = files.read_manifest(folder)
        self.status: str = self.manifest["status"]

    @cached_property
    def scenario(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / files.SCENARIO).read_text(encoding="utf-8"))

    @cached_property
    def metrics(self) -> "polars.DataFrame":
        import polars

        return polars.read_parquet(self.folder / files.METRICS, glob=False)

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        lines = (self.folder / files.EVENTS).read_bytes().split(b"\n")
        return [json.loads(line) for line in lines[:-1]]  # the last may be half written

    @cached_property
    def theory(self) -> dict[str, Any]:
        return json.loads((self.folder / files.THEORY).read_text(encoding="utf-8"))

    @cached_property
    def state(self) -> dict[str, np.ndarray]:
        return files.read_arrays(self.folder / files.STATE)

    @cached_property
    def setup(self) -> dict[str, np.ndarray]:
        return files.read_arrays(self.folder / files.SETUP)

    @property
    def series(self) -> list[str]:
        return self.manifest["series"]

    def _by_series(self, name: str) -> dict[str, np.ndarray]:
        return dict(zip(self.series, self.state[name], strict=True))

    @property
    def final(self) -> dict[str, np.ndarray]:
        return self._by_series("final")

    @property
    def tail_mean(self) -> dict[str, np.ndarray]:
        return self._by_series("tail_mean")

    @property
    def tail_variance(self) -> dict[str, np.ndarray]:
        return self._by_series("tail_variance")


class Sweep:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = files.read_manifest(folder)
        self.status: str = self.manifest["status"]
        started = [cell for cell in self.manifest["cells"] if (folder / cell["folder"] / files.MANIFEST).exists()]
        self.runs = [Run(folder / cell["folder"]) for cell in started]
        self.settings: list[dict[str, Any]] = [cell["settings"] for cell in started]


def load(folder: str | Path) -> Run | Sweep:
    folder = Path(folder)
    return Sweep(folder) if "cells" in files.read_manifest(folder) else Run(folder)
