"""A whole study, new or resumed: one run, or the cells of a sweep, on the same crew or with assistants."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..analysis import folder as files
from ..network.errors import InputError
from ..network.settings import whole
from . import assistants, run_folder
from .blas import one_blas_thread
from .checkpoint import Checkpoint
from .crew import Crew
from .inputs import require_same_inputs
from .interruption import Interruption
from .orchestrator import Orchestrator
from .plan import Plan
from .progress import Progress
from .scenario import Placement, explain
from .study import Cell, Source, Study
from .venue import Venue


class Campaign:
    def __init__(self, venue: Venue, progress: bool) -> None:
        self.interruption = Interruption()
        self.folder: Path | None = None
        self._venue, self._progress = venue, Progress(progress)
        self._crew: Crew | None = None
        self._placement: Placement | None = None
        self._prepared: dict[str, Plan] = {}  # by the cell's folder

    def start(self, source: Source, overrides: Mapping[str, Any], out: Path | None) -> Path:
        with self._running():
            study = Study(source, overrides)
            if out is not None:
                run_folder.require_unused(out)
                self._venue.require_apart(out)
            plan = self._prepare(study, study.cells[0])
            seconds = [assistants.seconds_alone(plan)]
            for cell in study.cells[1:]:  # bad input in any cell is refused before the first is run
                seconds.append(assistants.seconds_alone(self._prepare(study, cell)))
            self._hire(study.cells[0].scenario.placement)
            self.folder = folder = run_folder.create(out, study.stem)
            with run_folder.explaining_disk(folder), run_folder.locked(folder):
                run_folder.require_unused(folder)
                if study.swept:
                    self._prepared[study.cells[0].folder] = plan
                    self._sweep(study, folder, {}, seconds)
                else:
                    self._run(plan, folder, plan.scenario.name or study.stem)
            return folder

    def resume(self, folder: Path, rounds: int | None, placement: Mapping[str, Any]) -> Path:
        rounds = whole(rounds)
        if rounds is not None and (isinstance(rounds, bool) or not isinstance(rounds, int) or rounds < 1):
            raise InputError(f"`rounds` should be a whole number above 0, not {rounds!r}")
        files.read_manifest(folder)  # before a lock is put in what may be any folder
        self._venue.require_apart(folder)
        with self._running(), run_folder.explaining_disk(folder), run_folder.locked(folder):
            self.folder, manifest = folder, files.read_manifest(folder)
            if "cells" in manifest:
                self._resume_sweep(folder, rounds, placement)
            elif manifest["status"] == "diverged":
                raise InputError(f"{folder} diverged, and would again; start a new run with a smaller step")
            elif rounds and rounds < manifest["rounds"]:
                raise InputError(f"{folder} is a run of {manifest['rounds']:,} rounds; --rounds can only extend it")
            elif plan := self._reopen(folder, rounds or 0, placement):
                self._run(plan, folder, plan.scenario.name or folder.name)
            return folder

    def assist(self, folder: Path) -> None:
        """Run those cells of another process's sweep that nobody else has taken."""
        with self._running():
            study = self._saved_study(folder)
            self._take(study, folder, {}, range(len(study.cells)), skipping=True)

    def _resume_sweep(self, folder: Path, rounds: int | None, placement: Mapping[str, Any]) -> None:
        study = self._saved_study(folder)
        if rounds:
            if any("rounds" in cell.settings for cell in study.cells):
                raise InputError(f"the cells of {folder} set their own `rounds`; extend them one by one")
            if rounds < (planned := study.cells[0].scenario.rounds):
                raise InputError(f"{folder} is a sweep of {planned:,} rounds; --rounds can only extend it")
            study = Study(folder / files.SCENARIO, {"rounds": rounds})
        self._placed(study.cells[0], placement)
        pending = [cell for cell in study.cells if not _complete(folder / cell.folder, cell.scenario.rounds)]
        seconds = (assistants.seconds_alone(self._prepare(study, cell)) for cell in pending)
        self._sweep(study, folder, placement, () if placement else seconds)

    @staticmethod
    def _placed(cell: Cell, placement: Mapping[str, Any]) -> Cell:
        """As an override of the whole study, a placement would remove the axis of a sweep over placements."""
        given = {key.removeprefix("placement."): value for key, value in placement.items()}
        try:
            chosen = Placement.model_validate(dict(cell.scenario.placement) | given)
        except ValidationError as error:
            cause = explain(error)
            raise InputError(f"placement.{cause.key}: {cause}") from None
        return cell._replace(scenario=cell.scenario.model_copy(update={"placement": chosen}))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with self.interruption.listening(), one_blas_thread():
            try:
                yield
            except Exception as error:
                if self.interruption.explains(error):
                    raise KeyboardInterrupt from None
                raise
            finally:
                self._progress.close()
                if self._crew:
                    self._crew.close()

    def _prepare(self, study: Study, cell: Cell) -> Plan:
        self.interruption.check(at_once=True)
        with study.explaining(cell.settings):
            return Plan(cell.scenario)

    def _saved_study(self, folder: Path, overrides: Mapping[str, Any] | None = None) -> Study:
        manifest = files.read_manifest(folder)
        run_folder.require_same_settings(folder, manifest)
        study = Study(folder / files.SCENARIO, overrides)
        require_same_inputs(study.table, folder, manifest["inputs"])
        return study

    def _reopen(self, folder: Path, rounds: int, placement: Mapping[str, Any]) -> Plan | None:
        """The plan that takes a folder to `rounds` at least, or None if it has nothing left to do."""
        if _complete(folder, rounds):
            return None
        manifest = files.read_manifest(folder)
        study = self._saved_study(folder, placement)
        scenario = study.cells[0].scenario
        if (rounds := max(rounds, manifest["rounds"])) > scenario.rounds:  # the tail starts at the old end, or later
            saved = Checkpoint.read(folder)
            tail = min(manifest["first_tail"], 1 - (saved.round if saved else 0) / rounds)
            study = Study(folder / files.SCENARIO, {**placement, "rounds": rounds, "record.tail": tail})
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

    def _sweep(self, study: Study, folder: Path, placement: Mapping[str, Any], seconds: Iterable[float]) -> None:
        cells = [{"folder": cell.folder, "settings": cell.settings} for cell in study.cells]
        if (folder / files.MANIFEST).exists():  # what was given in code keeps the name that it had there
            cells = files.read_manifest(folder)["cells"]
        manifest = run_folder.provenance()
        manifest |= {"status": "running", "cells": json.loads(json.dumps(cells, default=str))}
        with self.interruption.deferred():
            run_folder.write_scenario(folder, study.table, manifest)
        try:
            self.interruption.check(at_once=True)
            count = assistants.wanted(seconds) if self._venue.local else 0
            with run_folder.reserving_room(folder):
                with assistants.assisting(folder, count, lambda: self.interruption.check(at_once=True)):
                    skipped = self._take(study, folder, placement, range(len(cells)), skipping=count > 0)
                self._take(study, folder, placement, skipped, skipping=False)
        except BaseException as error:
            with contextlib.suppress(OSError):  # the first cause is the one to report
                status = "interrupted" if self.interruption.explains(error) else "failed"
                files.write_json(folder / files.MANIFEST, manifest | {"status": status})
            raise
        diverged = any(files.read_manifest(folder / cell.folder)["status"] == "diverged" for cell in study.cells)
        files.write_json(folder / files.MANIFEST, manifest | {"status": "diverged" if diverged else "finished"})

    def _take(
        self, study: Study, folder: Path, placement: Mapping[str, Any], numbers: Iterable[int], skipping: bool
    ) -> list[int]:
        """Bring these cells to their end. If `skipping`, return those that another process is at."""
        skipped = []
        for number in numbers:
            cell = study.cells[number]
            (path := folder / cell.folder).mkdir(exist_ok=True)
            try:
                with run_folder.locked(path):
                    if (path / files.MANIFEST).exists():
                        plan = self._reopen(path, cell.scenario.rounds, placement)
                    else:
                        plan = self._prepared.pop(cell.folder, None)
                        plan = plan or self._prepare(study, self._placed(cell, placement))
                    if plan:
                        self._run(plan, path, f"cell {number + 1} of {len(study.cells)}")
            except run_folder.BusyError:
                if not skipping:
                    raise
                skipped.append(number)
        return skipped


def _complete(folder: Path, rounds: int) -> bool:
    if not (folder / files.MANIFEST).exists():
        return False
    manifest = files.read_manifest(folder)
    return manifest["status"] == "diverged" or (manifest["status"] == "finished" and rounds <= manifest["rounds"])
