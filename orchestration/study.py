"""Reading a scenario: the file, its overrides, and the cells of its sweep."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from ..network.errors import InputError
from .bundled import locate
from .scenario import Scenario, explain

MOST_CELLS = 10_000
_LARGEST_FILE = 64 * 2**20

Source = str | Path | Scenario | Mapping[str, Any]


class Cell(NamedTuple):
    folder: str  # under the study's folder; empty where there is no sweep
    settings: dict[str, Any]  # the swept keys, and `case`
    scenario: Scenario


class Study:
    """A scenario with its overrides applied, and each of its cells validated."""

    def __init__(self, source: Source, overrides: Mapping[str, Any] | None = None) -> None:
        self._text, self._overridden = "", list(overrides or ())
        if isinstance(source, str | Path):
            path = locate(source)
            self.label, self.stem, self._folder = str(source), path.stem, path.parent.resolve()
            self._text, table = _read(path)
        else:
            self.label, self.stem, self._folder = "the scenario", "run", Path.cwd()
            table = source.table(defaults=False) if isinstance(source, Scenario) else source
        with self.explaining():
            self.table: dict[str, Any] = _anchored(table, self._folder)
            self._axes, self._cases = self._read_sweep(self.table.pop("sweep", {}))
            for key, value in (overrides or {}).items():
                self._override(key, _anchored({key.rpartition(".")[2]: value}, self._folder, Path.cwd()).popitem()[1])
        self.swept = bool(self._axes or self._cases)
        self.cells = list(self._cells())
        if self.swept:
            self.table["sweep"] = self._axes | ({"cases": self._cases} if self._cases else {})

    def _read_sweep(self, sweep: Any) -> tuple[dict[str, list[Any]], list[dict[str, Any]]]:
        if not isinstance(sweep, dict):
            raise InputError("should be a table of lists", "sweep")
        cases = sweep.pop("cases", [])
        if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
            raise InputError("should be tables, each under a line [[sweep.cases]]", "sweep.cases")
        axes = dict(_flattened(sweep, lambda key: True))
        for key, values in axes.items():
            if not isinstance(values, list) or not values:
                raise InputError("should be a list of at least one value", f"sweep.{key}")
        # TOML reads an unquoted a.b = 1 as the table a = { b = 1 }, which would replace the whole of `a`.
        dotted = self._text.partition("[[sweep.cases]]")[2]
        cases = [
            dict(_flattened(case, lambda key: re.search(rf"(?m)^\s*{re.escape(key)}\.", dotted))) for case in cases
        ]
        for key in {key for case in cases for key in case} & set(axes):
            raise InputError("is both an axis and a part of a case; keep one", f"sweep.{key}")
        if (count := math.prod(map(len, axes.values())) * max(len(cases), 1)) > MOST_CELLS:
            raise InputError(f"has {count:,} cells, and the limit is {MOST_CELLS:,}; split it", "sweep")
        return axes, cases

    def _override(self, key: str, value: Any) -> None:
        """An override wins over the sweep, too."""
        if key == "sweep" or key.startswith("sweep."):
            axes, cases = self._read_sweep(value if key == "sweep" else {key.removeprefix("sweep."): value})
            self._axes = axes if key == "sweep" else self._axes | axes
            self._cases = cases if key in ("sweep", "sweep.cases") else self._cases
            return
        for table in (self._axes, *self._cases):
            if key != "name":
                table.pop(key, None)
        if any(key.startswith(swept + ".") for table in (self._axes, *self._cases) for swept in table):
            self._axes[key] = [value]
        else:
            _assign(self.table, key, value)

    def _cells(self) -> Iterator[Cell]:
        cases = self._cases or [{}]
        combinations = list(itertools.product(enumerate(cases, 1), *self._axes.values()))
        for index, ((number, case), *values) in enumerate(combinations):
            changes = {key: value for key, value in case.items() if key != "name"}
            changes |= dict(zip(self._axes, values, strict=True))
            settings = ({"case": str(case.get("name", number))} if self._cases else {}) | changes
            labels = [_label(value) for key, value in settings.items() if key == "case" or key in self._axes]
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
            yield Cell(folder, settings, scenario)

    @contextmanager
    def explaining(self, settings: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Say where a refusal's key stands: in the file, in an override or in a cell of the sweep."""
        try:
            yield
        except InputError as error:
            key, place = error.key or "", self.label
            if any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in self._overridden):
                place += ", as overridden"
            elif line := _line_of(key, self._text, settings or {}):
                place += f", line {line}"
            if settings:
                place += ", in the cell " + ", ".join(f"{name} = {_label(value)}" for name, value in settings.items())
            raise InputError(": ".join(filter(None, [place, key, str(error)]))) from None


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over 64 MB; put large arrays in files of their own")
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}; write key = value, with text in straight quotes and a decimal point"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _copied(value: Any) -> Any:
    """A copy of the tables, which shares the arrays and the user's objects."""
    return {key: _copied(item) for key, item in value.items()} if isinstance(value, dict) else value


def _anchored(value: Any, *folders: Path, key: str = "") -> Any:
    """A copy in which paths are absolute, so that the table means the same wherever it is saved."""
    if isinstance(value, dict):
        return {name: _anchored(item, *folders, key=str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_anchored(item, *folders, key=key) for item in value]
    name = key.rpartition(".")[2]
    if isinstance(value, str | Path) and (name == "path" or (name == "object" and ".py:" in str(value))):
        file, colon, member = str(value).rpartition(":") if name == "object" else (value, "", "")
        candidates = list(dict.fromkeys((folder / Path(file).expanduser()).resolve() for folder in folders))
        found = [candidate for candidate in candidates if candidate.exists()] or candidates[:1]
        if len(found) > 1:
            raise InputError(f"{value} could be {found[0]} or {found[1]}; give the whole path")
        return f"{found[0]}{colon}{member}"
    return value.item() if isinstance(value, np.generic) else value


def _flattened(table: dict[str, Any], opens: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and opens(prefix + name):
            yield from _flattened(value, opens, f"{prefix}{name}.")
        else:
            yield prefix + name, value.tolist() if isinstance(value, np.ndarray) else value


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for name in parents:
        inner = table.get(name)
        if not isinstance(inner, dict):
            if hasattr(inner, "table"):
                inner = inner.table(defaults=False)  # pyright: ignore[reportOptionalMemberAccess]
            table[name] = inner if isinstance(inner, dict) else {"kind": inner} if isinstance(inner, str) else {}
        table = table[name]
    table[last] = value


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(_label(item) if key == "kind" else f"{key}={_label(item)}" for key, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, default=str)[:40]


def _line_of(key: str, text: str, swept: Mapping[str, Any]) -> int | None:
    """The line that sets the longest beginning of `key`."""
    in_sweep = key.startswith("sweep") or any(f"{key}.".startswith(f"{name}.") for name in swept)
    wanted, section, best = f"{key.removeprefix('sweep.')}.", "", (0, None)
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[+\s*([A-Za-z_][\w.]*)\s*\]", line):
            section = name = f"{header[1]}."
        elif setting := re.match(r"""\s*([\w."'-]+)\s*=""", line):
            name = section + re.sub("[\"']", "", setting[1]) + "."
        else:
            continue
        if section.startswith("sweep.") == in_sweep:
            name = name.removeprefix("sweep.").removeprefix("cases.")
            if wanted.startswith(name) and len(name) > best[0]:
                best = len(name), number
    return best[1]
