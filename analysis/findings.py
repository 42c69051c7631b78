"""What the summary and the report both say of a run, as text."""

import numpy as np

from .estimates import around
from .results import Run
from .stationary import why_no_tail
from .sweeps import Several
from .wording import ABSENT, counted, measured, number, shortened, title, with_error

_SETTLED = {True: "yes", False: "no", None: "unsure"}
_MOST_NAMED = 3


def outline(run: Run) -> str:
    done, planned = run.manifest["round"], run.manifest["rounds"]
    rounds = counted(planned, "round") if done == planned else f"round {done:,} of {planned:,}"
    return (
        f"{run.status.capitalize()}: {counted(run.agents, 'agent')}, {rounds}, {counted(run.replicates, 'replicate')}"
    )


def placement(run: Run) -> str | None:
    if not (placed := run.manifest.get("placement")):
        return None
    text = f"{counted(placed['groups'], 'group')} of agents on {counted(placed['workers'], 'worker')}"
    if len(hosts := placed.get("hosts", [])) > 1:
        text += f" on {len(hosts)} hosts"
    return f"{text}; {counted(run.manifest.get('socket_messages', 0), 'message')} crossed sockets"


def series_rows(run: Run, errors: bool = True) -> list[dict[str, str]]:
    """A row for each series. `errors` adds standard errors beyond that of the bias."""
    shown = [run.headline, *(name for name in ("value_error", "test_accuracy") if run.curve(name))]
    if run.headline == "gradient_norm" and run.curve("loss"):
        shown.insert(1, "loss")
    rows = []
    for index, (series, tail) in enumerate(run.tails.items()):
        row = {"series": series, "bias": measured(tail.bias), "noise": number(tail.noise and tail.noise.value)}
        for metric in shown:
            if curve := run.curve(metric):
                with np.errstate(all="ignore"):
                    last = around(curve.values[index, :, -1].mean(), curve.values[index, :, -1] if errors else None)
                heading = f"last {metric.replace('_', ' ')}" if metric == run.headline else title(metric)
                row[heading] = with_error(last.plain, last.spread)
        rows.append(row | {"settled": _SETTLED[tail.settled] if tail.settling else ABSENT})
    return rows


def cell_rows(run: Run) -> list[dict[str, str]]:
    """The same for one of several runs, where the halved chains are left to the run's own tables."""
    state = f"diverged at {run.manifest['round']:,}" if run.status == "diverged" else run.status
    rows = [row for row in series_rows(run, errors=False) if "/" not in row["series"]]
    return [row | {"status": ABSENT if state == "finished" else state} for row in rows]


def key(runs: list[Run]) -> str:
    """What the columns of `series_rows` mean."""
    tails = [tail for run in runs for tail in run.tails.values()]
    if not any(tail.bias for tail in tails):
        return "Noise: the spread around the tail's mean." * any(tail.variance for tail in tails)
    text = "Bias: from θ* to the tail's mean, ± one standard error. Noise: the spread around that mean."
    if any(tail.bias and tail.bias.spread and not tail.bias.resolved for tail in tails):
        text += "\nA bias shown with < cannot be told from 0: the bound is the top of its 95% interval."
    return text


def filled(rows: list[dict[str, str]]) -> list[str]:
    """The headings under which any row has something."""
    used = {key for row in rows for key, text in row.items() if text != ABSENT}
    return [key for key in dict.fromkeys(key for row in rows for key in row) if key in used]


def warnings(run: Run, extension: str = "gossiplab resume DIR --rounds N") -> list[str]:
    """What a reader must know before using the numbers."""
    manifest, notes = run.manifest, []
    if run.status == "diverged":
        advice = ""
        if safer := manifest.get("safer_step"):
            advice = f" Try --set algorithm.step={safer:g}" if run.step else f" Try a first step of at most {safer:g}."
        if suspect := manifest.get("suspect"):
            advice = f" {suspect}"
        if manifest.get("broken_assumptions"):
            advice = " Mend the broken assumption first: a smaller step may only put this off."
        notes.append(f"Diverged by round {manifest['round']:,}.{advice}")
    if manifest.get("error"):
        notes.append(f"The run failed: {manifest['error']}")
    broken = [*(manifest.get("broken_assumptions") or []), *(run.theory.get("broken_assumptions") or [])]
    notes += [f"Broken assumption: {sentence.rstrip('.')}." for sentence in dict.fromkeys(broken)]
    moving = [series for series, tail in run.tails.items() if tail.settled is False]
    if moving:
        notes.append(
            "Not settled: the tail still drifts or wanders, so its bias and noise include the transient. "
            f"Go on with `{extension}`."
        )
        if set(moving) - {"step"}:
            slowest = "γ/4 chain needs four times" if "step/4" in run.series else "γ/2 chain needs twice"
            notes.append(
                f"The {slowest} the rounds to settle, so a short run makes extrapolation look worse than it is."
            )
    return notes


def remarks(run: Run) -> list[str]:
    """Why something is missing, or should be read with care."""
    notes = []
    if run.optimum is None and run.theory:
        reason = (run.theory.get("reasons") or {}).get("optimum") or "θ* is not known"
        notes.append(f"No bias or error: {reason.rstrip('.')}.")
    if reason := why_no_tail(run):
        return notes + [f"No bias or noise: {reason}."] * (run.status != "diverged")
    if not run.step:
        notes.append("The step decays, so the run has no stationary law: bias and noise describe its tail only.")
    if run.every > 1:
        notes.append("Bias and noise are over all the tail's rounds, so they include the drift between exchanges.")
    unsure = {series: tail.settling for series, tail in run.tails.items() if tail.settling and tail.settled is None}
    if unsure:
        notes.append(f"Unsure whether settled ({', '.join(unsure)}): {list(unsure.values())[-1]}.")
    if any(tail.bias and tail.bias.spread is None for tail in run.tails.values()):
        notes.append("With one replicate and no batch means, the bias has no standard error and includes some noise.")
    return notes


def shared_notes(several: Several, notes: list[list[str]]) -> list[str]:
    """Each distinct note of the runs once, with the runs that it concerns."""
    concerned: dict[str, list[str]] = {}
    for name, own in zip(several.labels, notes, strict=True):
        for note in own:
            concerned.setdefault(note, []).append(shortened(name, 50))
    lines = []
    for note, names in concerned.items():
        who = "; ".join(names[:_MOST_NAMED]) + (f"; and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED))
        lines.append(note if len(names) == len(notes) else f"[{who}] {note}")
    return lines
