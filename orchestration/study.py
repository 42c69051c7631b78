"""Reading a scenario: the file, its overrides, and the cells of its sweep."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from ..agents.own.code import Code, plain
from ..agents.own.sources import importing
from ..network.errors import InputError
from .bundled import locate
from .inputs import anchored
from .labels import distinct, label_of
from .scenario import Scenario, explain
from .scenario_file import dotted, line_of, read_scenario

MOST_CELLS = 10_000

Source = str | Path | Scenario | Mapping[str, Any]


class Cell(NamedTuple):
    folder: str  # under the study's folder; empty where there is no sweep
    settings: dict[str, Any]  # the swept keys, and `case`
    scenario: Scenario


class Study:
    """A scenario with its overrides applied, and each of its cells validated."""

    def __init__(self, source: Source, overrides: Mapping[str, Any] | None = None) -> None:
        if script := importing.get():
            raise InputError(f'importing {script} starts a run; put that under `if __name__ == "__main__":`')
        self._text, self._overridden = "", list(overrides or ())
        if isinstance(source, str | Path):
            path = locate(source)
            self.label, self.stem, self._folder = str(source), path.stem, path.parent.resolve()
            self._text, table = read_scenario(path)
        else:
            self.label, self.stem, self._folder = "the scenario", "run", Path.cwd()
            table = source.table(defaults=False) if isinstance(source, Scenario) else dict(source)
        with self.explaining():
            self._labels: dict[str, list[str]] = {}
            self._axes, self._cases = self._read_sweep(table.pop("sweep", None) or {}, self._folder)
            self.table: dict[str, Any] = anchored(table, self._folder)
            for key, value in (overrides or {}).items():
                self._override(key, value, self._folder, Path.cwd())
        self.swept = bool(self._axes or self._cases)
        self.cells = list(self._cells())
        if self.swept:
            extras = {
                "cases": self._cases,
                "labels": {key: self._labels[key] for key in self._axes if key in self._labels},
            }
            if len(self._axes) > 1 and any(
                isinstance(axis[0], dict) or key in self._labels for key, axis in self._axes.items()
            ):
                extras["order"] = list(self._axes)  # TOML is written with lists of tables last, which reorders cells
            self.table["sweep"] = self._axes | {key: value for key, value in extras.items() if value}

    def _read_sweep(self, sweep: Any, *folders: Path) -> tuple[dict[str, list[Any]], list[dict[str, Any]]]:
        if not isinstance(sweep, dict):
            raise InputError("should be a table of lists", "sweep")
        sweep = dict(sweep)
        cases, labels, order = sweep.pop("cases", []), sweep.pop("labels", {}), sweep.pop("order", [])
        if not isinstance(cases, list | tuple) or not all(isinstance(case, dict) for case in cases):
            raise InputError("should be tables, each under a line [[sweep.cases]]", "sweep.cases")
        axes = {}
        for key, values in dotted(sweep, lambda key: True):
            if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
                raise InputError("should be a list of at least one value", f"sweep.{key}")
            axes[key] = [anchored(value, *folders, key=key) for value in values]
            self._labels.pop(key, None)
            if not all(map(plain, axes[key])):  # saving these turns them into paths, which would rename the cells
                self._labels[key] = distinct([label_of(value) for value in axes[key]])
        axes = {key: axes[key] for key in (order if isinstance(order, list) else []) if key in list(axes)} | axes
        for key, names in dotted(labels if isinstance(labels, dict) else {"": labels}, lambda key: True):
            if (
                key not in axes
                or not isinstance(names, list)
                or not len(axes[key]) == len(names) == len({*map(str, names)})
            ):
                raise InputError("should give a swept key a different name for each of its values", "sweep.labels")
            self._labels[key] = list(map(str, names))
        cases = [anchored(case, *folders) for case in cases]
        for key in {key for case in cases for key in case} & set(axes):
            raise InputError("is both an axis and a part of a case; keep one", f"sweep.{key}")
        if (count := math.prod(map(len, axes.values())) * max(len(cases), 1)) > MOST_CELLS:
            raise InputError(f"has {count:,} cells, and the limit is {MOST_CELLS:,}; split it", "sweep")
        return axes, cases

    def _override(self, key: str, value: Any, *folders: Path) -> None:
        """An override wins over the sweep, too."""
        if key == "sweep" or key.startswith("sweep."):
            axes, cases = self._read_sweep(value if key == "sweep" else {key.removeprefix("sweep."): value}, *folders)
            self._axes = axes if key == "sweep" else self._axes | axes
            self._cases = cases if key in ("sweep", "sweep.cases") else self._cases
            return
        value = anchored(value, *folders, key=key)
        for given in {key, *(_keys(value, f"{key}.") if isinstance(value, dict) else ())} - {"name"}:
            for table in (self._axes, self._labels, *self._cases):
                table.pop(given, None)
        if any(key.startswith(swept + ".") for table in (self._axes, *self._cases) for swept in table):
            self._axes[key] = [value]
        else:
            _assign(self.table, key, value)

    def _cells(self) -> Iterator[Cell]:
        cases = self._cases or [{}]
        combinations = list(itertools.product(enumerate(cases, 1), *map(enumerate, self._axes.values())))
        for index, ((number, case), *values) in enumerate(combinations):
            changes = {key: value for key, value in case.items() if key != "name"}
            settings: dict[str, Any] = {"case": str(case.get("name", number))} if self._cases else {}
            settings |= {key: value if plain(value) else label_of(value) for key, value in changes.items()}
            for key, (place, value) in zip(self._axes, values, strict=True):
                changes[key], settings[key] = value, self._labels[key][place] if key in self._labels else value
            labels = [label_of(value) for key, value in settings.items() if key == "case" or key in self._axes]
            slug = re.sub(r"[^A-Za-z0-9.]+", "-", " ".join(labels)).strip("-.")[:60]
            folder = f"{index:0{len(str(len(combinations) - 1))}}-{slug}" if self.swept else ""
            with self.explaining(settings):
                table = _copied(self.table)
                for key in sorted(changes, key=lambda key: key.count(".")):
                    _assign(table, key, _copied(changes[key]))
                try:
                    scenario = Scenario.model_validate(table, context={"folder": self._folder})
                except ValidationError as error:
                    raise explain(error) from None
                _require_portable(scenario)
            algorithm = scenario.problem.starting(scenario.algorithm, scenario.seed)
            yield Cell(folder, settings, scenario.model_copy(update={"algorithm": algorithm}))

    @contextmanager
    def explaining(self, settings: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Say where a refusal's key stands: in the file, in an override or in a cell of the sweep."""
        try:
            yield
        except InputError as error:
            key, place = error.key or "", self.label
            if any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in self._overridden):
                place += ", as overridden"
            elif line := line_of(key, self._text, settings or {}):
                place += f", line {line}"
            if settings:
                place += ", in the cell " + ", ".join(f"{name} = {label_of(value)}" for name, value in settings.items())
            raise InputError(": ".join(filter(None, [place, key, str(error)]))) from None


def _copied(value: Any) -> Any:
    """A copy of the tables, which shares the arrays and the user's objects."""
    return {key: _copied(item) for key, item in value.items()} if isinstance(value, dict) else value


def _require_portable(scenario: Scenario) -> None:
    for key, part in ("problem", scenario.problem), ("algorithm", scenario.algorithm):
        if scenario.placement.workers not in ("auto", 1) and isinstance(part, Code) and (obstacle := part.obstacle()):
            raise InputError(obstacle, key)


def _keys(table: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in table.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for name in parents:
        inner = table.get(name)
        if not isinstance(inner, dict | str | bool | None):  # replacing it would drop the number unseen
            raise InputError(
                f"`{name}` is not written as a table, so this cannot be set in it; set all of `{name}`", key
            )
        if not isinstance(inner, dict):
            table[name] = {"kind": inner} if isinstance(inner, str) else {}
        table = table[name]
    table[last] = value
