"""The report's tables, as rows of text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import findings
from .curves import cost_rows, decades
from .levels import comparison_rows
from .results import Run
from .slopes import settings_of
from .sweeps import Several
from .tables import Measured
from .wording import ABSENT, differences, digits_for, flattened, label, measured, number, shortened, title, with_error

_MOST_ROWS = 2000
_PAPERS = (
    "[V] is “Tight Analysis of Decentralized SGD: a Markov Chain Perspective”, and [W] “On the Convergence of "
    "Consensus Algorithms with Markovian Noise and Gradient Bias”. Few runs meet the assumptions of both."
)
_CONSTANTS = {
    "dimension": "dimension d",
    "mu": "μ",
    "L": "L",
    "L_sample": "L of one sample",
    "heterogeneity": "heterogeneity ζ*",
    "noise": "noise at θ*",
    "lambda_2": "λ₂",
    "lambda_min": "λ_min",
    "rho": "ρ",
    "Lambda": "Λ",
    "mixing_time": "mixing time",
    "window": "window B",
    "window_contraction": "contraction over B",
    "settling_rounds": "rounds to settle",
}


class Sheet(NamedTuple):
    heading: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def _sheet(heading: str, rows: list[dict[str, str]], note: str = "") -> list[Sheet]:
    """Without its empty columns, or nothing at all."""
    columns = findings.filled(rows)
    if len(rows) > _MOST_ROWS:
        note += f" These are the first {_MOST_ROWS:,} of {len(rows):,} rows; `gossiplab report --csv` writes all."
    cells = [[row.get(column, ABSENT) for column in columns] for row in rows[:_MOST_ROWS]]
    return [Sheet(heading, columns, cells, note)] if rows else []


def _labelled(result: Measured, table: Any) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Each run's own rows. Of several, each has its label, and the halved chains are left to the CSV files."""
    if not isinstance(result, Several):
        return [({}, row) for row in table(result)]
    return [
        ({"run": shortened(name, 70)}, row)
        for name, run in zip(result.labels, result.runs, strict=True)
        for row in table(run)
        if "/" not in row["series"]
    ]


def overview(result: Measured) -> list[Sheet]:
    rows = _labelled(result, findings.series_rows if isinstance(result, Run) else findings.cell_rows)
    return _sheet("", [name | row for name, row in rows], findings.key(result.runs))


def against_theory(result: Measured) -> list[Sheet]:
    rows = []
    for name, row in _labelled(result, comparison_rows):
        if row["measured"] is not None and (row["predicted"] is not None or isinstance(result, Run)):
            low, high = row["measured_low"], row["measured_high"]
            digits = digits_for(row["measured"], row["measured_se"])
            bound = f"< {number(high, 2)}" if high and not low else None
            clear = row["ratio"] is not None and 1e-6 < row["ratio"] < 1e6 and low != 0
            rows.append(name | {
                "series": row["series"], "quantity": title(row["quantity"]), "predicted": number(row["predicted"]),
                "measured": bound or with_error(row["measured"], row["measured_se"]),
                "95% interval": ABSENT if low is None else f"{number(low, digits)} to {number(high, digits)}",
                "ratio": number(row["ratio"]) if clear else ABSENT,
            })  # fmt: skip
        elif row["predicted"] is not None and isinstance(result, Run):
            rows.append(
                {"series": row["series"], "quantity": title(row["quantity"]), "predicted": number(row["predicted"])}
            )
    return _sheet("Predicted against measured" if any(row["predicted"] != ABSENT for row in rows) else "Measured", rows)


def bias_parts(run: Run) -> list[Sheet]:
    rows = [
        {
            "series": series,
            "bias": measured(tail.bias),
            "from decentralization": number(tail.decentralization_bias),
            "from noise": measured(tail.noise_bias),
        }
        for series, tail in run.tails.items()
        if tail.noise_bias
    ]
    note = "From θ* to Θ_det, and from Θ_det to the tail's mean. The two are vectors, so their lengths need not add up."
    return _sheet("Where the bias comes from", rows, note)


def rates(result: Measured) -> list[Sheet]:
    rows = [
        name | {
            "series": row["series"], "metric": title(row["metric"]),
            "law": "exp(−rate × t)" if row["law"] == "geometric" else "t^(−rate)",
            "rate": with_error(row["rate"], row["rate_se"]),
            "fitted on rounds": f"{row['first_round']:,} to {row['last_round']:,}",
        }
        for name, row in _labelled(result, lambda run: run.rates.to_dicts())
    ]  # fmt: skip
    return _sheet("Fitted rates", rows)


def costs(result: Measured, wanted: Sequence[float] | None) -> list[Sheet]:
    metric = result.headline
    accuracies = list(wanted) if wanted else decades(result.runs, metric)
    rows = [
        name | {
            "series": row["series"], title(metric): f"{row['accuracy']:g}",
            "rounds": "not reached" if row["round"] is None else number(row["round"]),
            **{title(cost): number(row[cost]) for cost in ("gradients", "bytes")},
        }
        for name, row in _labelled(result, lambda run: cost_rows(run, accuracies, metric))
    ]  # fmt: skip
    note = "Up to the first recorded round from which the replicates' mean stays at or under the accuracy."
    return _sheet("The cost of an accuracy", rows, note)


def slopes(several: Several) -> list[Sheet]:
    rows = [
        {
            "runs": row["group"] or ABSENT, "series": row["series"],
            "quantity": f"{title(row['quantity'])} against {row['against']}",
            "slope": with_error(row["slope"], row["slope_se"]), "predicted": number(row["predicted"]),
            "points": number(row["cells"]), "left out as not settled": number(row["unsettled"] or None),
        }
        for row in several.slopes.to_dicts()
        if "/" not in row["series"]
    ]  # fmt: skip
    return _sheet("Slopes", rows, "Least squares on logarithmic axes, among runs that are otherwise alike.")


def theory(run: Run) -> list[Sheet]:
    table = run.theory
    constants = [
        {"constant": text, "value": number(table[key], 4)}
        for key, text in _CONSTANTS.items()
        if isinstance(table.get(key), int | float)
    ]
    verdicts = {True: "holds", False: "fails", None: "not known"}
    assumptions = [
        {"assumption": item["name"], "verdict": verdicts[item.get("holds")], "detail": item.get("detail") or ABSENT}
        for item in table.get("assumptions") or []
    ]
    keys: dict[str, list[str]] = {}
    for key, reason in (table.get("reasons") or {}).items():
        keys.setdefault(reason, []).append(key)
    omitted = [{"prediction": ", ".join(names), "reason": reason} for reason, names in keys.items()]
    return [*_sheet("Assumptions", assumptions, _PAPERS), *_sheet("Left out", omitted), *_sheet("Constants", constants)]


def settings(result: Measured) -> list[Sheet]:
    """Those that all the runs share, and a table of the rest."""
    tables = [flattened(run.scenario, depth=1) for run in result.runs]
    shared = {key: value for key, value in tables[0].items() if all(table.get(key) == value for table in tables)}
    made = {"placement used": findings.placement(result.runs[0])} if isinstance(result, Run) else {}
    made["versions"] = ", ".join(map(" ".join, result.runs[0].manifest.get("versions", {}).items()))
    rows = [
        {"setting": key, "value": shortened(label(value), 400)}
        for key, value in (shared | made).items()
        if value is not None
    ]
    if not isinstance(result, Several):
        return _sheet("", rows)
    own = [
        {"run": shortened(name, 70)} | {key: shortened(label(value), 40) for key, value in apart.items()}
        for name, apart in zip(result.labels, differences(settings_of(result.runs)), strict=True)
    ]
    return [*_sheet("Settings that differ", own), *_sheet("Settings in common", rows)]
