"""Short names for a sweep's values, which stay the same when its scenario is saved and read again."""

import json
from typing import Any

import numpy as np

from ..agents.own.code import plain


def label_of(value: Any) -> str:
    if isinstance(value, dict):
        items = sorted(value.items(), key=lambda pair: isinstance(pair[1], dict))  # as saving it would order them
        return " ".join(
            label_of(item) if key in ("kind", "object") else f"{key}={label_of(item)}" for key, item in items
        )
    if isinstance(value, str):
        return value.rpartition("/")[2] if value.startswith("/") else str(value)
    if isinstance(value, np.ndarray):
        return "array " + "x".join(map(str, value.shape))
    if plain(value):
        return json.dumps(value)[:40]
    return name if isinstance(name := getattr(value, "name", None), str) and name else type(value).__name__


def distinct(labels: list[str]) -> list[str]:
    repeated = len(set(labels)) < len(labels)
    return [f"{label} {number}" if repeated else label for number, label in enumerate(labels, 1)]
