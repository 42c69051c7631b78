"""Reading a scenario: the file, its overrides, and the cells of its sweep."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..agents.own.code import Code
from ..agents.own.sources import importing
from ..network.errors import InputError
from .bundled import locate
from .grid import Grid, assign, copied
from .inputs import anchored
from .labels import label_of
from .scenario import Scenario, explain
from .scenario_file import line_of, read_scenario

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
        if not isinstance(overrides, Mapping | None):
            raise InputError('`overrides` should be a dict, as in {"algorithm.step": 0.01}')
        self._text, self._overridden = "", list(overrides or ())
        if isinstance(source, str | Path):
            path = locate(source)
            self.label, self.stem, self._folder = str(source), path.stem, path.parent.resolve()
            self._text, table = read_scenario(path)
        else:
            self.label, self.stem, self._folder = "the scenario", "run", Path.cwd()
            table = source.table(defaults=False) if isinstance(source, Scenario) else dict(source)
        with self.explaining():
            grid = Grid()
            grid.update(table.pop("sweep", None) or {}, self._folder)
            self.table: dict[str, Any] = anchored(table, self._folder)
            for key, value in (overrides or {}).items():
                folders = self._folder, Path.cwd()
                if key == "sweep":
                    (grid := Grid()).update(value, *folders)
                elif key.startswith("sweep."):
                    grid.update({key.removeprefix("sweep."): value}, *folders)
                elif not grid.fix(key, value := anchored(value, *folders, key=key)):
                    assign(self.table, key, value)
            grid.complete()
        self.swept = bool(grid.axes or grid.cases)
        self.cells = list(self._cells(grid))
        if self.swept:
            self.table["sweep"] = grid.table()

    def _cells(self, grid: Grid) -> Iterator[Cell]:
        for folder, settings, changes in grid.cells():
            with self.explaining(settings):
                table = copied(self.table)
                for key in sorted(changes, key=lambda key: key.count(".")):
                    assign(table, key, copied(changes[key]))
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


def _require_portable(scenario: Scenario) -> None:
    for key, part in ("problem", scenario.problem), ("algorithm", scenario.algorithm):
        if scenario.placement.workers not in ("auto", 1) and isinstance(part, Code) and (obstacle := part.obstacle()):
            raise InputError(obstacle, key)
