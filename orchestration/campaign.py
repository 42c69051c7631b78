"""A whole study, new or resumed: one run, or each cell of a sweep in turn on the same crew."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..analysis import folder as files
from ..network.errors import InputError
from . import run_folder
from .checkpoint import Checkpoint
from .crew import Crew
from .inputs import require_same_inputs
from .interruption import Interruption
from .orchestrator import Orchestrator
from .plan import Plan, one_blas_thread
from .progress import Progress
from .scenario import Placement
from .study import Cell, Source, Study
from .venue import Venue


class Campaign:
    def __init__(self, venue: Venue, progress: bool) -> None:
        self.interruption = Interruption()
        self.folder: Path | None = None
        self._venue, self._progress = venue, Progress(progress)
        self._crew: Crew | None = None
        self._placement: Placement | None = None

    def start(self, source: Source, overrides: Mapping[str, Any], out: Path | None) -> Path:
        with self._running():
            study = Study(source, overrides)
            if out is not None:
                run_folder.require_unused(out)
            plan = self._prepare(study, study.cells[0])
            for cell in study.cells[1:]:  # bad input in any cell is refused before the first is run
                self._prepare(study, cell)
            self._hire(study.cells[0].scenario.placement)
            self.folder = folder = run_folder.create(out, study.stem)
            with run_folder.locked(folder):
                run_folder.require_unused(folder)
                if study.swept:
                    self._sweep(
                        study, folder, lambda cell: plan if cell is study.cells[0] else self._prepare(study, cell)
                    )
                else:
                    self._run(plan, folder, plan.scenario.name or study.stem)
            return folder

    def resume(self, folder: Path, rounds: int | None, placement: Mapping[str, Any]) -> Path:
        files.read_manifest(folder)
        with self._running(), run_folder.locked(folder):
            self.folder, manifest = folder, files.read_manifest(folder)
            if "cells" not in manifest:
                if manifest["status"] == "diverged":
                    raise InputError(f"{folder} diverged, and would again; start a new run with a smaller step")
                if plan := self._reopen(folder, rounds, placement):
                    self._run(plan, folder, plan.scenario.name or folder.name)
                return folder
            study = self._saved_study(folder, dict(placement) | ({"rounds": rounds} if rounds else {}))
            if rounds and [cell.folder for cell in study.cells] != [cell["folder"] for cell in manifest["cells"]]:
                raise InputError(f"{folder} sweeps over `rounds`; extend its cells one by one")

            def plan_of(cell: Cell) -> Plan | None:
                if not (folder / cell.folder / files.MANIFEST).exists():
                    return self._prepare(study, cell)
                return self._reopen(folder / cell.folder, rounds or cell.scenario.rounds, placement, at_least=True)

            self._sweep(study, folder, plan_of)
            return folder

    @contextlib.contextmanager
    def _running(self) -> Any:
        with self.interruption.listening(), one_blas_thread():
            try:
                yield
            finally:
                self._progress.close()
                if self._crew:
                    self._crew.close()

    def _prepare(self, study: Study, cell: Cell) -> Plan:
        self.interruption.check(at_once=True)
        with study.explaining(cell.settings):
            return Plan(cell.scenario)

    def _saved_study(self, folder: Path, overrides: Mapping[str, Any]) -> Study:
        manifest = files.read_manifest(folder)
        run_folder.require_same_settings(folder, manifest)
        study = Study(folder / files.SCENARIO, overrides)
        require_same_inputs(study.table, folder, manifest["inputs"])
        return study

    def _reopen(
        self, folder: Path, rounds: int | None, placement: Mapping[str, Any], at_least: bool = False
    ) -> Plan | None:
        """The plan from which a folder goes on, or None if it has nothing left to do."""
        manifest = files.read_manifest(folder)
        overrides, planned = dict(placement), manifest["rounds"]
        if rounds is not None and rounds < planned and not at_least:
            raise InputError(f"{folder} is a run of {planned:,} rounds; --rounds can only extend it")
        if manifest["status"] == "diverged" or (manifest["status"] == "finished" and (rounds or 0) <= planned):
            return None
        study = self._saved_study(folder, overrides)
        scenario, saved = study.cells[0].scenario, Checkpoint.read(folder)
        if (rounds := max(rounds or 0, planned)) > scenario.rounds:  # the tail starts at the old end, or later
            tail = min(scenario.record.tail, 1 - (saved.round if saved else 0) / rounds)
            study = Study(folder / files.SCENARIO, overrides | {"rounds": rounds, "record.tail": tail})
        return self._prepare(study, study.cells[0])

    def _hire(self, placement: Placement) -> Crew:
        """Workers join once, unless a sweep changes their number."""
        if self._crew and self._placement and self._placement.workers != placement.workers:
            crew, self._crew = self._crew, None
            crew.close()
        self._crew = self._crew or self._venue.crew(placement, self.interruption, self._progress)
        self._placement = placement
        return self._crew

    def _run(self, plan: Plan, folder: Path, label: str) -> None:
        crew = self._hire(plan.scenario.placement)
        if Orchestrator(plan, folder, label, self.interruption, self._progress).run(crew) == "interrupted":
            raise KeyboardInterrupt

    def _sweep(self, study: Study, folder: Path, plan_of: Any) -> None:
        cells = [{"folder": cell.folder, "settings": cell.settings} for cell in study.cells]
        manifest = run_folder.provenance()
        manifest |= {"status": "running", "cells": json.loads(json.dumps(cells, default=str))}
        run_folder.write_scenario(folder, study.table, manifest)
        status = "failed"
        try:
            for number, cell in enumerate(study.cells, 1):
                (path := folder / cell.folder).mkdir(exist_ok=True)
                with run_folder.locked(path):
                    if plan := plan_of(cell):
                        self._run(plan, path, f"cell {number} of {len(cells)}")
            statuses = {files.read_manifest(folder / cell.folder)["status"] for cell in study.cells}
            status = "diverged" if "diverged" in statuses else "finished"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            with contextlib.suppress(*[OSError] * (status == "failed")):
                files.write_json(folder / files.MANIFEST, manifest | {"status": status})
