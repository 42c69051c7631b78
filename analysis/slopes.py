"""How measurements scale with the step and with the number of agents, across runs."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from .estimates import Estimate, slope
from .levels import prediction
from .wording import brief, differences, flattened

if TYPE_CHECKING:
    from .results import Run

AXES = {"step": "algorithm.step", "agents": "agents"}
SLOPE_COLUMNS = ["against", "group", "series", "quantity", "slope", "slope_se", "predicted", "cells", "unsettled"]
_INCIDENTAL = ("name", "rounds", "replicates", "record", "placement", "algorithm.start")  # to the stationary law


def settings_of(runs: "list[Run]") -> list[dict[str, Any]]:
    """Each run's settings by dotted keys. Where a file changed between runs, its content is a setting too."""
    hashes = [run.manifest.get("inputs", {}) for run in runs]
    versions = Counter(name for name, _ in {pair for own in hashes for pair in own.items()})
    changed = {name for name, count in versions.items() if count > 1}
    return [
        flattened(run.scenario) | {f"content of {name}": own[name][:8] for name in sorted(changed & own.keys())}
        for run, own in zip(runs, hashes, strict=True)
    ]


def families(runs: "list[Run]", against: str) -> "list[tuple[str, list[Run]]]":
    """Runs that differ in `against` and in nothing else that matters, in its order, each set with a label."""
    groups: dict[str, tuple[dict[str, Any], list[Run]]] = {}
    ignored = tuple(f"{key}." for key in (*_INCIDENTAL, AXES[against]))
    settings = dict(zip(runs, settings_of(runs), strict=True))
    for run in sorted((run for run in runs if getattr(run, against)), key=lambda run: getattr(run, against)):
        rest = {key: value for key, value in settings[run].items() if not f"{key}.".startswith(ignored)}
        groups.setdefault(json.dumps(rest, sort_keys=True, default=str), (rest, []))[1].append(run)
    varied = [group for group in groups.values() if len({getattr(run, against) for run in group[1]}) > 1]
    names = map(brief, differences([rest for rest, _ in varied]))
    return [(name, members) for name, (_, members) in zip(names, varied, strict=True)]


def resolved(run: "Run", series: str, quantity: str) -> Estimate | None:
    """A measurement that stands clear of zero and of rounding. The logarithm of any other is noise."""
    estimate = getattr(run.tails[series], quantity)
    if estimate is None:
        return None
    rounding = 1e-13 * (1.0 if run.optimum is None else float(np.linalg.norm(run.optimum)))
    rounding **= 2 if quantity in ("variance", "squared_error") else 1
    return estimate if estimate.resolved and estimate.value > rounding else None


def _transient(run: "Run", series: str) -> bool:
    settled, needed = run.tails[series].settled, run.predicted(series).get("settling_rounds") or 0
    return settled is False or (settled is None and needed > 2 * run.manifest["tail_start"])


def fit(runs: "list[Run]", against: str, series: str, quantity: str) -> dict[str, Any] | None:
    """A run that has not settled is left out, since its transient would pass for bias."""
    steady = [run for run in runs if not _transient(run, series)]
    points = [(run, estimate) for run in steady if (estimate := resolved(run, series, quantity))]
    x = np.log([getattr(run, against) for run, _ in points])
    if len(set(x)) < 2:
        return None
    y, centred = np.log([estimate.value for _, estimate in points]), x - x.mean()
    fitted, errors = float(slope(x, y)), []
    relative = [error / estimate.value for _, estimate in points if (error := estimate.standard_error) is not None]
    if len(relative) == len(x):
        errors.append(np.linalg.norm(centred * relative) / (centred @ centred))
    if len(x) > 2:  # a curve that bends has no one slope, however well each point is known
        errors.append(np.linalg.norm(y - y.mean() - fitted * centred) / np.sqrt((len(x) - 2) * (centred @ centred)))
    predicted = np.array([prediction(run, series, quantity) or 0.0 for run, _ in points])
    return {
        "slope": fitted,
        "slope_se": float(max(errors)) if errors else None,
        "predicted": float(slope(x, np.log(predicted))) if (predicted > 0).all() else None,
        "cells": len(x),
        "unsettled": len(runs) - len(steady),
    }


def slope_rows(runs: "list[Run]") -> list[dict[str, Any]]:
    return [
        {"against": against, "group": group, "series": series, "quantity": quantity} | fitted
        for against in AXES
        for group, members in families(runs, against)
        for series in members[0].series
        for quantity in ("bias", "variance", "squared_error")
        if (fitted := fit(members, against, series, quantity))
    ]
