"""Settings and numbers as short text."""

import json
import math
from typing import Any

from .estimates import Estimate

ABSENT = "–"
_TITLES = {
    "error": "distance to θ*",
    "fixed_point_error": "distance to Θ_det",
    "squared_error": "squared error",
    "squared_fixed_point_error": "squared distance to Θ_det",
    "weighted_squared_gradient_norm": "γ-weighted mean of gradient norm²",
    "weighted_consensus_error": "γ-weighted mean of consensus error",
    "first_order_variance": "variance, to first order",
    "first_order_squared_error": "squared error, to first order",
    "gradients": "gradient evaluations",
    "bytes": "bytes sent",
}


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def label(value: Any) -> str:
    """A setting's value, as in `clusters count=4`."""
    if isinstance(value, dict):
        return " ".join(label(item) if key == "kind" else f"{key}={label(item)}" for key, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, default=str)


def brief(settings: dict[str, Any]) -> str:
    """What tells a run apart, as in `step=0.01, ring`."""
    parts = []
    for key, value in settings.items():
        text = f"{value:g}" if isinstance(value, float) else label(value)
        named = isinstance(value, str) or (isinstance(value, dict) and "kind" in value)
        parts.append(text if named else f"{key.rpartition('.')[2]}={text}")
    return ", ".join(parts)


def shortened(text: str, length: int) -> str:
    """On one line. Labels often differ only at their ends, so the middle goes."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2 - 1) :]}"


def flattened(table: dict[str, Any], prefix: str = "", depth: float = math.inf) -> dict[str, Any]:
    """By dotted keys. A choice's `kind` stands under the choice's own key."""
    flat = {}
    for name, value in table.items():
        if isinstance(value, dict) and depth:
            flat |= flattened(value, f"{prefix}{name}.", depth - 1)
        else:
            flat[prefix[:-1] if name == "kind" and prefix else prefix + name] = value
    return flat


def differences(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of each flat table, the keys whose value varies among those that have them, or that stand for a whole table."""
    seen: dict[str, set[str]] = {}
    for table in tables:
        for key, value in table.items():
            seen.setdefault(key, set()).add(label(value))
    varied = {key for key, values in seen.items() if len(values) > 1}
    partial = {key for key in seen if any(key not in table for table in tables)}
    varied |= {key for key in partial if key.rpartition(".")[0] not in varied}
    return [{key: value for key, value in table.items() if key in varied} for table in tables]


def number(value: Any, digits: int = 3) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ABSENT
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if 10**digits <= abs(value) < 1000:
        return f"{value:.0f}"
    if value == 0 or 1e-3 <= abs(value) < 10**digits:
        return f"{value:#.{digits}g}".rstrip(".") if value else "0"
    return f"{value:.{digits - 1}e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def digits_for(value: float, error: float | None) -> int:
    """Enough for the standard error to show in the last."""
    if not error or not 0 < abs(value / error) < math.inf:
        return 3
    return min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 1, 3), 6)


def with_error(value: float | None, error: float | None) -> str:
    """An error at the level of rounding, as with exact gradients, is left off."""
    if value is None or error is None or not error > 1e-12 * abs(value):
        return number(value)
    return f"{number(value, digits_for(value, error))} ± {number(error, 2)}"


def measured(estimate: Estimate | None) -> str:
    """A size that noise could explain is given as a bound, so that nobody quotes it as zero."""
    if estimate and estimate.standard_error and not estimate.resolved:
        return f"< {number(estimate.interval[1], 2)}"
    return with_error(estimate.value, estimate.standard_error) if estimate else ABSENT


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
