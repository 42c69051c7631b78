"""The short table at the end of a run."""

import math
from pathlib import Path

from ..analysis import Run, Sweep, findings
from ..analysis import folder as files
from ..analysis.slopes import slope_rows
from ..analysis.wording import ABSENT, counted, shortened

_MOST_CELLS = 40
_MOST_NOTES = 8


def print_summary(result: Run | Sweep) -> None:
    """Plain lines that are never wrapped or cut, so that numbers and paths survive a pipe."""
    lines = _of_run(result) if isinstance(result, Run) else _of_sweep(result)
    places = {findings.placement(run) for run in result.runs[-1:]} - {None}
    lines += ["", *(f"Placement{' of the last cell' * isinstance(result, Sweep)}: {place}" for place in places)]
    lines.append(f"Files:     {result.folder}")
    report, manifest = result.folder / files.REPORT, result.folder / files.MANIFEST
    if report.exists() and report.stat().st_mtime >= manifest.stat().st_mtime:  # not one from before a resume
        lines.append(f"Report:    {report}")
    print(shortened(result.name, 200), *lines, sep="\n")


def _table(rows: list[dict[str, str]]) -> list[str]:
    headings = findings.filled(rows)
    cells = [headings, *([row.get(heading, ABSENT) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells), ""]


def _extension(folder: Path, runs: list[Run]) -> str:
    """The command that at least doubles the rounds, and starts the tail after theory's time to settle."""
    settling = [run.predicted(series).get("settling_rounds") or 0 for run in runs for series in run.series]
    rounds = 2 * max(*settling, *(run.manifest["rounds"] for run in runs))
    return f"{files.resume_command(folder)} --rounds {math.ceil(rounds)}"


def _of_run(run: Run) -> list[str]:
    table = _table(findings.series_rows(run))
    return [
        findings.outline(run),
        *table,
        *findings.key([run]).splitlines(),
        *findings.warnings(run, _extension(run.folder, [run])),
        *findings.remarks(run),
    ]


def _of_sweep(sweep: Sweep) -> list[str]:
    rows = [
        {"cell": "" if index else shortened(label, 60)} | row
        for label, run in zip(sweep.labels[:_MOST_CELLS], sweep.runs, strict=False)
        for index, row in enumerate(findings.cell_rows(run))
    ]
    diverged = sum(run.status == "diverged" for run in sweep.runs)
    state = f"{counted(len(sweep.runs), 'cell')}, of which {diverged:,} diverged"
    lines = [state if diverged else f"{sweep.status.capitalize()}: {counted(len(sweep.runs), 'cell')}", *_table(rows)]
    if (hidden := len(sweep.runs) - _MOST_CELLS) > 0:
        lines.append(f"… and {counted(hidden, 'more cell')}: gossiplab report {sweep.folder}")
    lines += findings.key(sweep.runs).splitlines()
    slopes = [
        f"Slope of {row['quantity']} against {row['against']} "
        f"({', '.join(filter(None, [row['group'], row['series']]))}): {row['slope']:.2f}"
        + ("" if row["slope_se"] is None else f" ± {row['slope_se']:.2f}")
        + f", from {row['cells']} cells"
        for row in slope_rows(sweep.runs)
        if (row["against"], row["quantity"]) in (("step", "bias"), ("agents", "variance")) and "/" not in row["series"]
    ]
    together = len({run.manifest["rounds"] for run in sweep.runs}) == 1
    extension = _extension(sweep.folder, sweep.runs) if together else "gossiplab resume CELL --rounds N"
    notes = findings.shared_notes(sweep, [findings.warnings(run, extension) for run in sweep.runs])
    notes += findings.shared_notes(sweep, [findings.remarks(run) for run in sweep.runs])
    for part, noun in (slopes, "more slope"), (notes, "more note"):
        lines += part[:_MOST_NOTES]
        if len(part) > _MOST_NOTES:
            lines.append(f"… and {counted(len(part) - _MOST_NOTES, noun)} in the report.")
    return lines
