"""report.html: one page that needs no other file and no network."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ..network.errors import InputError
from . import findings, sheets
from . import folder as files
from .figures import canvas, catalogue, drawn
from .results import Run
from .sweeps import Comparison, Several, Sweep, load
from .tables import Measured
from .wording import counted, shortened

_MOST_CLOSE_UPS = 4
_CLOSE_UPS = ("iterates", "graph", "holdings")
_VECTOR_RUNS = 24  # with more, the curves are lighter as pixels


class Picture(NamedTuple):
    source: str
    name: str
    caption: str


class Section(NamedTuple):
    heading: str
    pictures: list[Picture]
    sheets: list[sheets.Sheet]
    lead: str = ""


def write_report(
    source: Run | Several | Sequence[str | Path],
    out: str | Path | None = None,
    accuracies: Sequence[float] | None = None,
) -> Path:
    """The page of a run, a sweep or several compared. In a folder's own place, convergence.png goes beside it."""
    result: Any = source if isinstance(source, Measured) else load(*source)
    compared = isinstance(result, Comparison)
    path = Path(out) if out else Path("comparison.html") if compared else result.folder / files.REPORT
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(
            f"the report is one HTML file, so {path} cannot be its place; "
            "give a name that ends in .html, or ask for PDF figures with --figures DIR"
        )
    page = _page(result, accuracies)
    files.make_folder(path.parent)
    files.write_text(path, page)
    if not out and not compared:
        for entry in catalogue(result)[:1]:
            with files.replacing(result.folder / files.PLOT) as file:
                file.write(canvas.render(drawn(result, entry._replace(options={}), None), "png", 200))
    return path


def _pictures(result: Measured, entries: list[Any], titled: bool = False) -> list[Picture]:
    format, medium = ("svg", "svg+xml") if len(result.runs) <= _VECTOR_RUNS else ("png", "png")
    pictures = []
    for entry in entries:
        image = canvas.render(
            drawn(result, entry, None if titled and not pictures else ""), format, 180 if format == "svg" else 130
        )
        source = f"data:image/{medium};base64,{base64.b64encode(image).decode()}"
        pictures.append(Picture(source, entry.name.replace("_", " "), entry.caption))
    return pictures


def _sections(result: Measured, accuracies: Sequence[float] | None) -> list[Section]:
    entries = catalogue(result)

    def pictures(section: str) -> list[Picture]:
        return _pictures(result, [entry for entry in entries if entry.section == section], section == "convergence")

    banded = len(result.runs) <= len(canvas.PALETTE) and any(run.replicates > 1 for run in result.runs)
    lead = "Lines are means over replicates, and bands their 95% intervals." * banded
    sections = [Section("Convergence", pictures("convergence"), sheets.rates(result), lead)]
    if isinstance(result, Run):
        sections.append(Section("Tail", pictures("tail"), sheets.against_theory(result) + sheets.bias_parts(result)))
    elif isinstance(result, Several):
        sections.append(Section("Tail", pictures("tail"), sheets.slopes(result) + sheets.against_theory(result)))
    sections.append(Section("Cost", pictures("cost"), sheets.costs(result, accuracies)))
    if isinstance(result, Run):
        sections += [Section("Network and data", pictures("setting"), []), Section("Theory", [], sheets.theory(result))]
    elif isinstance(result, Several):
        sections.append(_close_ups(result))
    sections.append(Section("Scenario", [], sheets.settings(result)))
    return [section for section in sections if section.pictures or section.sheets]


def _close_ups(several: Several) -> Section:
    """A few runs, evenly chosen. A graph or data that an earlier one shows is not drawn again."""
    chosen = np.unique(np.linspace(0, len(several.runs) - 1, _MOST_CLOSE_UPS).round().astype(int))
    pictures, seen = [], set()
    for kind in _CLOSE_UPS:
        for index in chosen:
            run = several.runs[index]
            decided_by = {"graph": ("edges", "names"), "holdings": ("rows", "label_counts")}.get(kind)
            content = [run.setup[name].tobytes() for name in decided_by or () if name in run.setup]
            if (identity := (kind, run.agents, *content) if decided_by else (kind, index)) not in seen:
                seen.add(identity)
                name = shortened(several.labels[index], 70)
                entries = [
                    entry._replace(caption=f"{name}. {entry.caption}") for entry in catalogue(run) if entry.name == kind
                ]
                pictures += _pictures(run, entries)
    lead = f"{len(chosen)} of the {len(several.runs):,} runs. " * (len(chosen) < len(several.runs))
    return Section("Close-ups", pictures, [], f"{lead}For all of one run, give its own folder to `gossiplab report`.")


def _page(result: Run | Several, accuracies: Sequence[float] | None) -> str:
    if isinstance(result, Run):
        outline, warnings, remarks = findings.outline(result), findings.warnings(result), findings.remarks(result)
    else:
        statuses = [run.status for run in result.runs]
        if isinstance(result, Sweep):
            statuses += ["not started"] * (len(result.manifest["cells"]) - len(statuses))
        tally = ", ".join(f"{statuses.count(status):,} {status}" for status in dict.fromkeys(statuses))
        outline = f"{counted(len(statuses), 'cell' if isinstance(result, Sweep) else 'run')}: {tally}"
        warnings, remarks = (
            findings.shared_notes(result, [notes(run) for run in result.runs])
            for notes in (findings.warnings, findings.remarks)
        )
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html").render(
        name=result.name,
        outline=outline,
        warnings=warnings,
        remarks=remarks,
        overview=sheets.overview(result),
        sections=_sections(result, accuracies) if result.runs else [],
    )
