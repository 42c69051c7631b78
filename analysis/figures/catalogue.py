"""Which figures tell a result's story, in their order, with their captions."""

from typing import Any, NamedTuple

from ..curves import AVERAGED, COSTS
from ..results import Run
from ..slopes import families
from ..tables import Measured
from ..wording import counted, label, title
from .coupling import coupled
from .progress import chosen_series
from .stationary import agreement_points, has_ellipse

_CAPTIONS = {
    "error": "The mean over agents of ‖θₖ − θ*‖.",
    "fixed_point_error": "The distance to where the same run with exact gradients ends: what the noise alone does.",
    "consensus_error": "The mean distance of the agents from their own mean.",
    "gradient_norm": "The norm of the global gradient, or of the mean update, at the agents' mean.",
    "loss": "The global objective at the agents' mean.",
    "value_error": "The distance of the agents' value functions from the true one, under the stationary law.",
    "test_loss": "The loss on the held-out rows, at the agents' mean.",
    "test_accuracy": "The share of the held-out rows that the agents' mean labels rightly.",
    **dict.fromkeys(AVERAGED, "The expected value at the random stopping time τ, for a run that ends at each round."),
}
_MOST_LINES = 6  # with more, each series has a figure of its own
_SCALINGS = ("bias", "step"), ("variance", "step"), ("variance", "agents"), ("bias", "agents")


class Entry(NamedTuple):
    name: str  # of its file
    section: str
    kind: str
    options: dict[str, Any]
    caption: str


def catalogue(result: Measured) -> list[Entry]:
    entries = _progress(result)
    return entries + (_one_run(result) if isinstance(result, Run) else _several_runs(result))


def _moves(result: Measured, metric: str) -> bool:
    return any((curve := run.curve(metric)) and curve.values.any() for run in result.runs)


def _progress(result: Measured) -> list[Entry]:
    headline, runs = result.headline, result.runs
    if not any(run.curve(headline) for run in runs):
        return []
    metrics = [headline, "test_accuracy", "value_error", "fixed_point_error", "consensus_error", "test_loss"]
    if headline != "error":
        metrics.append("loss")
    if not all(run.step for run in runs) or headline == "gradient_norm":
        metrics += AVERAGED
    metrics += [
        name for run in runs for name in run.recorded if name not in (*_CAPTIONS, *COSTS) and "squared_" not in name
    ]
    entries = [
        Entry(metric, "convergence", metric, {}, _CAPTIONS.get(metric, f"The problem's own `{metric}`."))
        for metric in dict.fromkeys(metrics)
        if metric == headline or _moves(result, metric)
    ]
    charged = " Extrapolation is charged for all its chains." * any("extrapolated" in run.series for run in runs)
    for cost in "gradients", "bytes":
        if _moves(result, cost):
            caption = f"Against {title(cost)}, summed over all agents.{charged}"
            entries.append(Entry(f"{headline}_against_{cost}", "cost", headline, {"against": cost}, caption))
    names = chosen_series(result, None)
    if sum(name in run.series for run in runs for name in names) <= _MOST_LINES or len(names) == 1:
        return entries
    return [
        entry._replace(
            name=f"{entry.name}_{name}",
            options=entry.options | {"series": name},
            caption=f"{'Extrapolated' if name == 'extrapolated' else 'At the step γ'}. {entry.caption}",
        )
        for entry in entries
        for name in names
        if any(name in run.series and run.curve(entry.kind) for run in runs)
    ]


def _one_run(run: Run) -> list[Entry]:
    entries = []
    if any(tail.variance for tail in run.tails.values()):
        caption = "Bias and noise over the tail, with 95% intervals. Extrapolation acts on each in its own way."
        entries.append(Entry("bias", "tail", "bias", {}, caption))
    if run.status != "diverged" and run.arrays(["series"]):
        entries.append(Entry("iterates", "tail", "iterates", {}, "Late iterates of up to 16 agents."))
        if foreseen := [name for name in run.series if "/" not in name and has_ellipse(run, name)]:
            caption = "The same around each agent's predicted mean. Once settled, each outline holds 95% of its dots."
            entries.append(
                Entry("iterates_centred", "tail", "iterates", {"centred": True, "series": foreseen}, caption)
            )
    if run.setup:
        entries.append(Entry("graph", "setting", "graph", {}, _network(run)))
    if "rows" in run.setup:
        rows = run.setup["rows"]
        each = f"{rows.min():,}" + f" to {rows.max():,}" * bool(rows.max() > rows.min())
        caption = f"Who holds what: {counted(int(rows.sum()), 'row')}, {each} for each agent."
        entries.append(Entry("holdings", "setting", "holdings", {}, caption))
    return entries


def _network(run: Run) -> str:
    edges = len(run.setup["edges"]) if "edges" in run.setup else run.agents * (run.agents - 1) // 2
    text = f"{counted(run.agents, 'agent')} and {counted(edges, 'directed edge' if run.setup['directed'] else 'edge')}."
    schedule = run.scenario.get("network", {}).get("schedule", "static")
    if (kind := label(schedule).partition(" ")[0]) != "static":
        text += f" The schedule is `{kind}`: these are all the edges that any round may use."
    return text


def _several_runs(result: Measured) -> list[Entry]:
    entries = []
    if coupled(result):
        caption = "The two runs see the same samples. The distance is over all agents, and a mean over replicates."
        entries.append(Entry("coupling", "convergence", "coupling", {}, caption))
    for quantity, against in _SCALINGS:
        members = [run for _, runs in families(result.runs, against) for run in runs]
        if any(getattr(tail, quantity) for run in members for tail in run.tails.values()):
            caption = f"The tail's {quantity}, with 95% intervals. Where an interval reaches 0, its top is shown."
            entries.append(Entry(f"{quantity}_against_{against}", "tail", quantity, {"against": against}, caption))
    if agreement_points(result, "bias") or agreement_points(result, "noise"):
        entries.append(
            Entry("agreement", "tail", "agreement", {}, "Each run's and series' measurement, against theory.")
        )
    return entries
