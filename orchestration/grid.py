"""A sweep: its axes and cases, what overrides do to them, and their combinations."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..agents.own.code import plain
from ..network.errors import InputError
from .inputs import anchored
from .labels import distinct, label_of
from .scenario_file import dotted

MOST_CELLS = 10_000
_PARTS_OF_DATA = "problem.data.features", "problem.data.targets"  # which are saved as one file


class Grid:
    def __init__(self) -> None:
        self.axes: dict[str, list[Any]] = {}
        self.cases: list[dict[str, Any]] = []
        self._labels: dict[str, list[str]] = {}

    def update(self, sweep: Any, *folders: Path) -> None:
        """Take a `[sweep]` table, or a part of one."""
        if not isinstance(sweep, dict):
            raise InputError("should be a table of lists", "sweep")
        sweep = dict(sweep)
        if "cases" in sweep:
            cases = sweep.pop("cases")
            if not isinstance(cases, list | tuple) or not all(isinstance(case, dict) for case in cases):
                raise InputError("should be tables, each under a line [[sweep.cases]]", "sweep.cases")
            self.cases = [anchored(case, *folders) for case in cases]
        order, labels = sweep.pop("order", []), {}
        for key, values in dotted(sweep, lambda key: True):
            if key.partition(".")[0] == "labels":
                labels[key.partition(".")[2]] = values
            elif isinstance(values, list | tuple | range | np.ndarray) and len(values):
                self.axes[key] = [anchored(value, *folders, key=key) for value in values]
                self._labels.pop(key, None)
            else:
                raise InputError("should be a list of at least one value", f"sweep.{key}")
        if not isinstance(order, list):
            raise InputError("should be a list of the swept keys", "sweep.order")
        self.axes = {key: self.axes[key] for key in order if key in list(self.axes)} | self.axes
        for key, names in labels.items():
            if not isinstance(names, list) or not len(self.axes.get(key, ())) == len(names) == len({*map(str, names)}):
                raise InputError("should give a swept key a different name for each of its values", "sweep.labels")
            self._labels[key] = list(map(str, names))

    def fix(self, key: str, value: Any) -> bool:
        """Let an override win over the sweep. Return whether it lies inside a table that every cell replaces."""
        inner = _keys(value, f"{key}.") if isinstance(value, dict) else [f"{key}.kind"] * isinstance(value, str)
        for given in {key, *inner} - {"name"}:
            for table in (self.axes, self._labels, *self.cases):
                table.pop(given, None)

        def overridden(swept: str, table: Any) -> Any:
            if not key.startswith(f"{swept}."):
                return table
            parent, _, name = swept.rpartition(".")
            assign(holder := {name: copied(table)}, key, copied(value), below=parent)
            return holder[name]

        self.axes = {swept: [overridden(swept, item) for item in values] for swept, values in self.axes.items()}
        self.cases = [{swept: overridden(swept, item) for swept, item in case.items()} for case in self.cases]
        return any(key.startswith(f"{swept}.") for swept in self.axes)

    def complete(self) -> None:
        """Refuse what has no one meaning, or would have another once it is saved."""
        in_cases = [(key, value) for case in self.cases for key, value in case.items()]
        for key in {key for key, _ in in_cases} & set(self.axes):
            raise InputError("is both an axis and a part of a case; keep one", f"sweep.{key}")
        if (count := math.prod(map(len, self.axes.values())) * max(len(self.cases), 1)) > MOST_CELLS:
            raise InputError(f"has {count:,} cells, and the limit is {MOST_CELLS:,}; split it", "sweep")
        for key, value in [*in_cases, *((key, value) for key, values in self.axes.items() for value in values)]:
            if value is None:
                mend = "leave the key out of the scenario, and give it only in the cases that need it"
                raise InputError(f"None cannot be saved in a sweep; {mend}", f"sweep.{key}")
            if key in _PARTS_OF_DATA or (key == "problem.data.agent" and not isinstance(value, str | int)):
                raise InputError("the arrays of one data set go together; sweep all of `problem.data`", f"sweep.{key}")
        for key, values in self.axes.items():
            if not all(map(plain, values)):  # saving these turns them into paths, which would rename the cells
                self._labels.setdefault(key, distinct([label_of(value) for value in values]))

    def table(self) -> dict[str, Any]:
        extras = {"cases": self.cases, "labels": self._labels}
        if len(self.axes) > 1 and (self._labels or any(isinstance(axis[0], dict) for axis in self.axes.values())):
            extras["order"] = list(self.axes)  # TOML is written with lists of tables last, which reorders cells
        return self.axes | {key: value for key, value in extras.items() if value}

    def cells(self) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
        """Each cell's folder, its settings as tables show them, and its changes to the scenario."""
        combinations = list(itertools.product(enumerate(self.cases or [{}], 1), *map(enumerate, self.axes.values())))
        for index, ((number, case), *values) in enumerate(combinations):
            changes = {key: value for key, value in case.items() if key != "name"}
            settings: dict[str, Any] = {"case": str(case.get("name", number))} if self.cases else {}
            settings |= {key: value if plain(value) else label_of(value) for key, value in changes.items()}
            for key, (place, value) in zip(self.axes, values, strict=True):
                changes[key], settings[key] = value, self._labels[key][place] if key in self._labels else value
            labels = [label_of(value) for key, value in settings.items() if key == "case" or key in self.axes]
            slug = re.sub(r"[^A-Za-z0-9.]+", "-", " ".join(labels)).strip("-.")[:60]
            yield f"{index:0{len(str(len(combinations) - 1))}}-{slug}" if settings else "", settings, changes


def copied(value: Any) -> Any:
    """A copy of the tables, which shares the arrays and the user's objects."""
    return {key: copied(item) for key, item in value.items()} if isinstance(value, dict) else value


def _keys(table: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in table.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def assign(table: dict[str, Any], key: str, value: Any, below: str = "") -> None:
    """`table` is the scenario, or its part `below` that key."""
    *parents, last = key.removeprefix(below).lstrip(".").split(".")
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
