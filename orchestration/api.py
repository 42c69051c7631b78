"""The Python interface. Bad input raises `InputError`, and a run that cannot go on raises `RunError`."""

import asyncio
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from ..analysis import Run, Sweep, load
from ..network.errors import InputError, RunError
from .campaign import Campaign
from .plan import Plan, one_blas_thread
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
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        try:
            while not future.done():
                await asyncio.to_thread(wait, [future], 0.2)
        except asyncio.CancelledError:
            campaign.interruption.request()
            await asyncio.to_thread(wait, [future])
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
        from ..analysis.report import write_report

        write_report([folder])
    result = load(folder)
    if result.status == "diverged":
        warnings.warn(
            f"{folder} diverged; its manifest has the round and a safer step", DivergenceWarning, stacklevel=5
        )
    return result


class DivergenceWarning(RuntimeWarning):
    """The result's numbers are not those of a finished run."""


def _blocking(campaign: Campaign, job: Callable[[], Run | Sweep]) -> Run | Sweep:
    """A run has an event loop of its own, so under a running one, as in a notebook, it takes a thread."""
    try:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with ThreadPoolExecutor(1) as pool:
                try:
                    return pool.submit(job).result()
                finally:
                    campaign.interruption.request()
        return job()
    except KeyboardInterrupt as interruption:
        if campaign.folder:
            interruption.add_note(f"To go on: gossiplab resume {campaign.folder}")
        raise
