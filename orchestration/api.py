"""The Python interface. Bad input raises `InputError`, and a run that cannot go on raises `RunError`."""

import asyncio
import sys
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from ..analysis import Run, Sweep, load
from ..analysis.folder import MANIFEST, resume_command
from ..network.errors import InputError, RunError
from .blas import one_blas_thread
from .campaign import Campaign
from .plan import Plan
from .scenario import Scenario
from .study import Source, Study
from .venue import Venue

__all__ = ["InputError", "RunError", "Scenario", "check", "resume", "run", "run_async"]


def run(
    scenario: Source,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | str | None = None,
    group_size: int | str | None = None,
    report: bool = True,
    progress: bool = True,
    **venue: Any,
) -> Run | Sweep:
    """Run a scenario file, a bundled name, a `Scenario` or a dict, and return its folder, loaded.

    `venue` takes `listen` with `join_file`, or `dask`, `hosts` or `client`. Ctrl-C leaves a checkpoint.
    """
    campaign = Campaign(Venue(**venue), progress)
    return _blocking(campaign, _starting(campaign, scenario, out, overrides, workers, group_size, report))


async def run_async(
    scenario: Source,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | str | None = None,
    group_size: int | str | None = None,
    report: bool = True,
    progress: bool = True,
    **venue: Any,
) -> Run | Sweep:
    """`run`, leaving the caller's event loop free. Cancelling it is like Ctrl-C."""
    campaign = Campaign(Venue(**venue), progress)
    job = _starting(campaign, scenario, out, overrides, workers, group_size, report)
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)  # not awaited itself: its KeyboardInterrupt would stop the caller's loop
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
        try:
            await ended.wait()
        except asyncio.CancelledError:
            campaign.interruption.request()
            await ended.wait()
            raise
        return future.result()


def resume(
    folder: str | Path,
    rounds: int | None = None,
    *,
    workers: int | str | None = None,
    group_size: int | str | None = None,
    report: bool = True,
    progress: bool = True,
    **venue: Any,
) -> Run | Sweep:
    """Go on from a folder's checkpoint, on any placement; with `rounds`, extend it to that many in all."""
    campaign = Campaign(Venue(**venue), progress)
    placement = _placement(workers, group_size)
    return _blocking(campaign, lambda: _finish(campaign.resume(Path(folder), rounds, placement), report))


def check(
    scenario: Source, overrides: Mapping[str, Any] | None = None, accuracy: float | None = None
) -> dict[str, Any]:
    """Validate and predict, without running. For a sweep, `cells` holds each cell's `settings` and predictions."""
    if accuracy is not None and not 0 < accuracy < float("inf"):
        raise InputError(f"the accuracy should be a number above 0, not {accuracy}")
    study, tables = Study(scenario, overrides), []
    for cell in study.cells:
        with study.explaining(cell.settings), one_blas_thread():
            table = Plan(cell.scenario).predict(thorough=True, accuracy=accuracy).table
        tables.append({"settings": cell.settings, **table} if study.swept else table)
    return {"cells": tables} if study.swept else tables[0]


def _placement(workers: Any, group_size: Any) -> dict[str, Any]:
    given = {"placement.workers": workers, "placement.group_size": group_size}
    return {key: value for key, value in given.items() if value is not None}


def _starting(
    campaign: Campaign, scenario: Source, out: Any, overrides: Any, workers: Any, group_size: Any, report: bool
) -> Callable[[], Run | Sweep]:
    settings = dict(overrides or {}) | _placement(workers, group_size)
    return lambda: _finish(campaign.start(scenario, settings, None if out is None else Path(out)), report)


def _finish(folder: Path, report: bool) -> Run | Sweep:
    if report:
        try:
            from ..analysis.report import write_report

            write_report([folder])
        except Exception as error:  # the run may have taken days, and is complete without its report
            cause = f"{type(error).__name__}: {error}"
            print(f"The run is saved, but has no report ({cause}). Try: gossiplab report {folder}", file=sys.stderr)
    result = load(folder)
    if result.status == "diverged":
        warnings.warn(
            f"{folder} diverged; its manifest has the round and a safer step", DivergenceWarning, stacklevel=5
        )
    return result


class DivergenceWarning(RuntimeWarning):
    """The result's numbers are not those of a finished run."""


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _on_a_thread(campaign: Campaign, job: Callable[[], Run | Sweep]) -> Run | Sweep:
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    with campaign.interruption.listening(), ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        try:
            while wait([future], 0.1).not_done:
                if task and task.cancelling() > cancellations:  # which is what `asyncio.run` makes of Ctrl-C
                    campaign.interruption.request()
        finally:
            campaign.interruption.request()
        return future.result()


def _blocking(campaign: Campaign, job: Callable[[], Run | Sweep]) -> Run | Sweep:
    """A run has an event loop of its own, so under a running one, as in a notebook, it takes a thread."""
    try:
        return _on_a_thread(campaign, job) if _loop_is_running() else job()
    except KeyboardInterrupt as interruption:
        if campaign.folder and (campaign.folder / MANIFEST).exists():
            interruption.add_note(f"To go on: {resume_command(campaign.folder)}")
        raise
