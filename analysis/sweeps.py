"""Several runs as one object: the cells of a sweep, or any folders side by side."""

import os
import tomllib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from . import folder as files
from .results import Run
from .slopes import SLOPE_COLUMNS, settings_of, slope_rows
from .tables import Measured, frame
from .wording import brief, differences, label

if TYPE_CHECKING:
    from polars import DataFrame, Series


class Several(Measured):
    settings: list[dict[str, Any]]  # what tells each run apart
    labels: list[str]  # the same, in short

    @cached_property
    def metrics(self) -> "DataFrame":
        return self._joined(lambda run: run.metrics)

    @cached_property
    def slopes(self) -> "DataFrame":
        """Log-log slopes against the step and against the number of agents, among runs that are otherwise alike."""
        return frame(slope_rows(self.runs), SLOPE_COLUMNS)

    def tables(self, accuracy: float | Sequence[float] | None = None) -> "dict[str, DataFrame]":
        return super().tables(accuracy) | {"slopes": self.slopes}

    @cached_property
    def _columns(self) -> "list[Series]":
        """A case that leaves a key alone has the scenario's own value for it."""
        import polars

        columns = []
        for key in dict.fromkeys(key for settings in self.settings for key in settings):
            values = [
                settings[key] if key in settings else _setting(run.scenario, key)
                for run, settings in zip(self.runs, self.settings, strict=True)
            ]
            if any(isinstance(value, int | float) for value in values):
                values = list(map(_bare, values))
            types = {type(value) for value in values} - {type(None)}
            if types == {int, float}:
                values = [None if value is None else float(value) for value in values]
            elif types not in ({int}, {float}, {bool}):
                values = [None if value is None else label(value) for value in values]
            columns.append(polars.Series(key, values))
        return columns

    def _joined(self, table_of: "Callable[[Run], DataFrame]") -> "DataFrame":
        import numpy as np
        import polars

        if not self.runs:
            return frame([], ["series"])
        tables = [table_of(run) for run in self.runs]
        joined = polars.concat(tables, how="diagonal_relaxed")
        owners = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        settings = [
            column.gather(owners).alias(f"sweep.{column.name}" if column.name in joined.columns else column.name)
            for column in self._columns
        ]
        return polars.DataFrame([*settings, *joined])


def _setting(scenario: Any, key: str) -> Any:
    for name in key.split("."):
        scenario = scenario.get(name) if isinstance(scenario, dict) else None
    return scenario


def _bare(value: Any) -> Any:
    """The number for which a table such as `{ kind = "random", probability = 0 }` is the long form."""
    rest = [item for key, item in value.items() if key != "kind"] if isinstance(value, dict) else []
    short = len(rest) == 1 and isinstance(rest[0], int | float) and value.get("kind") in ("random", "fixed")
    return rest[0] if short else value


def _distinctive(values: list[Any]) -> list[Any]:
    """Swept tables without the settings that they all share."""
    if not all(isinstance(value, dict) for value in values):
        return values
    shared = (
        {key for key, item in values[0].items() if all(value.get(key) == item for value in values)} if values else ()
    )
    return [{key: item for key, item in value.items() if key == "kind" or key not in shared} for value in values]


class Sweep(Several):
    """`runs` holds the cells that have started."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = files.read_manifest(folder)
        self.status: str = self.manifest["status"]
        started = [cell for cell in self.manifest["cells"] if (folder / cell["folder"] / files.MANIFEST).exists()]
        self.runs = [Run(folder / cell["folder"]) for cell in started]
        self.settings = [cell["settings"] for cell in started]
        text = (folder / files.SCENARIO).read_text(encoding="utf-8") if (folder / files.SCENARIO).exists() else ""
        self.scenario = tomllib.loads(text)
        self.name = self.scenario.get("name") or folder.resolve().name
        axes = self.scenario.get("sweep", {})
        keys = [key for key in ("case", *axes) if all(key in settings for settings in self.settings)]
        values = [_distinctive([settings[key] for settings in self.settings]) for key in keys]
        self.labels = [brief(dict(zip(keys, own, strict=True))) for own in zip(*values, strict=True)]
        self.labels = self.labels or [run.folder.name for run in self.runs]

    def __repr__(self) -> str:
        return f"<Sweep {self.folder}: {self.status}, {len(self.runs):,} of {len(self.manifest['cells']):,} cells>"


class Comparison(Several):
    """Its tables have the column `run`, and one for each setting in which the runs differ."""

    def __init__(self, parts: Sequence[Run | Sweep]) -> None:
        paths = [part.folder.resolve() for part in parts]
        root = os.path.commonpath([path.parent for path in paths])
        names = [str(path.relative_to(root)) for path in paths]
        self.name = " against ".join(names) if len(names) <= 3 else f"{len(names)} folders compared"
        self.runs = [run for part in parts for run in part.runs]
        self.labels = [
            f"{name}: {cell}" if cell else name
            for name, part in zip(names, parts, strict=True)
            for cell in (part.labels if isinstance(part, Sweep) else [""])
        ]
        apart = differences(settings_of(self.runs))
        self.settings = [{"run": name} | settings for name, settings in zip(self.labels, apart, strict=True)]

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.runs):,} runs>"


@overload
def load(folder: str | Path, /) -> Run | Sweep: ...
@overload
def load(folder: str | Path, other: str | Path, /, *others: str | Path) -> Comparison: ...
def load(folder: str | Path, /, *others: str | Path) -> Run | Sweep | Comparison:  # pyright: ignore
    """A run's or a sweep's folder, finished or not; or several, compared."""
    paths = [Path(path).expanduser() for path in (folder, *others)]
    parts = [Sweep(path) if "cells" in files.read_manifest(path) else Run(path) for path in paths]
    return Comparison(parts) if others else parts[0]
