"""What `check` prints. Every cell is a `Text`, so that brackets in a user's names are never read as markup."""

import json
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

_SECTIONS = {
    "Problem": {
        "optimum": "θ*",
        "mu": "μ",
        "L": "L",
        "L_sample": "L of one sample",
        "heterogeneity": "heterogeneity ζ*",
        "noise": "noise at θ*",
        "mixing_time": "mixing time",
    },
    "Network": {
        "lambda_2": "λ₂",
        "spectral_gap": "1 − λ₂",
        "lambda_min": "λ_min",
        "rho": "ρ",
        "Lambda": "Λ",
        "window": "window B",
        "window_contraction": "its contraction",
    },
    "Predictions": {
        "fixed_point": "Θ_det, agents' mean",
        "first_order_bias_norm": "first-order bias",
        "first_order_consensus_bias": "its consensus part",
        "first_order_disagreement_norm": "its disagreement part",
        "extrapolated_limit_bias": "bias of Θ_det, extrapolated",
        "covariance": "covariance, first order",
        "graph_covariance": "covariance with the graph",
        "noise_bias": "noise bias, first order",
        "graph_noise_bias": "noise bias with the graph",
        "stationary_mean": "long-run mean",
        "contraction": "contraction of coupled runs",
        "settling_rounds": "rounds to settle",
    },
}
_PER_AGENT = {"fixed_point", "graph_noise_bias", "stationary_mean"}
_SERIES = {
    "fixed_point_bias": "bias of Θ_det",
    "noise_bias": "noise bias",
    "bias": "total bias",
    "variance": "variance, first order",
    "graph_variance": "variance with the graph",
    "settling_rounds": "rounds to settle",
}
_VERDICTS = {True: ("holds", "green"), False: ("fails", "yellow"), None: ("unknown", "dim")}
_PLANS = {"plain": "without extrapolation", "extrapolated": "with extrapolation"}
_ABSENT = "–"


def print_predictions(table: dict[str, Any]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    (_print_sweep if "cells" in table else _print_run)(console, table)


def _number(value: Any) -> str:
    if value is None:
        return _ABSENT
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        if 0.99 < value < 1:  # what matters in such a factor is its distance from 1
            return f"{value:.{min(2 - int(np.floor(np.log10(1 - value))), 16)}f}"
        return f"{value + 0.0:.4g}"
    array = np.array(value)
    if array.ndim == 2 and len(array) > 3:
        return f"{len(array)} × {len(array)}, with the trace {np.trace(array):.4g}"
    if array.ndim == 1 and len(array) > 6:
        return f"{len(array):,} coordinates, with the norm {np.linalg.norm(array):.4g}"
    return "[" + ", ".join(map(_number, value)) + "]"


def _print_grid(console: Console, title: str, rows: list[list[Any]], header: list[str] | None = None) -> None:
    if not rows:
        return
    grid = Table(box=None, show_header=header is not None, header_style="italic", padding=(0, 0, 0, 2))
    for name in header or [""] * len(rows[0]):
        grid.add_column(Text(name), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    console.print(Text(f"\n{title}", "bold"))
    console.print(grid)


def _print_run(console: Console, table: dict[str, Any]) -> None:
    sizes = [f"{table[key]:,} {key}" for key in ("agents", "edges", "rows", "rounds") if table[key] is not None]
    console.print(Text(f"{', '.join(sizes)}; dimension {table['dimension']:,}; first step {table['step']:.4g}"))
    for sentence in table["broken_assumptions"]:
        console.print(Text(f"Broken assumption: {sentence}.", "bold yellow"))
    if advice := _too_short(table):
        console.print(Text(f"Too short: {advice}.", "bold yellow"))
    left_out: dict[str, list[str]] = {}
    for title, labels in _SECTIONS.items():
        rows = []
        for key, label in labels.items():
            if (value := table[key]) is None:
                left_out.setdefault(table["reasons"][key], []).append(label)
            else:
                rows.append([label, _number(np.mean(value, axis=0).tolist() if key in _PER_AGENT else value)])
        _print_grid(console, f"{title} ({table['matrix']})" if title == "Network" else title, rows)
    series = table["series"].values()
    rows = [[label, *(_number(one[key]) for one in series)] for key, label in _SERIES.items()]
    known = [row for row in rows if set(row[1:]) != {_ABSENT}]
    _print_grid(console, "Each series, as means over agents", known, ["", *table["series"]])
    rows = [[Text(*_VERDICTS[item["holds"]]), item["name"], item["detail"]] for item in table["assumptions"]]
    _print_grid(console, "Assumptions", rows)
    if left_out:
        console.print(Text("\nLeft out", "bold"))
        for reason, labels in left_out.items():
            console.print(Text.assemble(("  " + "; ".join(labels) + ": ", "italic"), reason), soft_wrap=True)
    if accuracy := table.get("accuracy"):
        rows = [[label, _suggestion(accuracy, key)] for key, label in _PLANS.items()]
        _print_grid(console, _goal(accuracy), rows)


def _too_short(table: dict[str, Any]) -> str | None:
    if (needed := table["settling_rounds"]) and 2 * needed > table["rounds"]:
        return (
            f"for the later half of the run to be settled, it needs about {int(float(f'{2.1 * needed:.2g}')):,} rounds"
        )
    return None


def _goal(accuracy: dict[str, Any]) -> str:
    return f"For a root mean square error of {accuracy['target']:g}"


def _suggestion(accuracy: dict[str, Any], key: str) -> str:
    if (plan := accuracy[key]) is None:
        return f"no suggestion: {accuracy['reasons'][key]}"
    return f"step {plan['step']:g} for {plan['rounds']:,} rounds (bias {plan['bias']:.2g}, noise {plan['noise']:.2g})"


def _setting(value: Any) -> str:
    if isinstance(value, dict) and "kind" in value:
        rest = ", ".join(f"{key} = {_setting(item)}" for key, item in value.items() if key != "kind")
        return f"{value['kind']}({rest})" if rest else str(value["kind"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _print_sweep(console: Console, table: dict[str, Any]) -> None:
    cells = dict(enumerate(table["cells"]))  # as their folders are numbered
    console.print(Text(f"A sweep of {len(cells):,} cells. `--json` gives every value of each."))
    keys = list(dict.fromkeys(key for cell in cells.values() for key in cell["settings"]))
    rows = [[str(n), *(_setting(cell["settings"].get(key, _ABSENT)) for key in keys)] for n, cell in cells.items()]
    _print_grid(console, "Cells", rows, ["cell", *keys])
    rows, notes = [], {}
    for number, cell in cells.items():
        for place, (name, series) in enumerate(cell["series"].items()):
            network = ["", ""] if place else [str(number), _number(cell["rho"])]
            rows.append([*network, name, *(_number(series[key]) for key in _SERIES)])
            for reason in series["reasons"].values():
                notes.setdefault(("Left out", reason), {})[number] = None
        for sentence in cell["broken_assumptions"]:
            notes.setdefault(("Broken assumptions", sentence), {})[number] = None
        if advice := _too_short(cell):
            notes.setdefault(("Too short", advice), {})[number] = None
        for item in cell["assumptions"]:
            if item["holds"] is False:
                notes.setdefault(("Conditions that do not hold", item["name"]), {})[number] = None
    _print_grid(console, "Predictions, as means over agents", rows, ["cell", "ρ", "series", *_SERIES.values()])
    for title in "Broken assumptions", "Too short", "Conditions that do not hold", "Left out":
        rows = [
            [note, "every cell" if len(numbers) == len(cells) else "cell " + ", ".join(map(str, numbers))]
            for (kind, note), numbers in notes.items()
            if kind == title
        ]
        _print_grid(console, title, rows)
    if accuracy := cells[0].get("accuracy"):
        rows = [[str(n), *(_suggestion(cell["accuracy"], key) for key in _PLANS)] for n, cell in cells.items()]
        _print_grid(console, _goal(accuracy), rows, ["cell", *_PLANS.values()])
