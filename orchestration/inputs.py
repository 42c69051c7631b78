"""A scenario's inputs: saving those that were given in code, and noticing when a file has changed."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..network.errors import InputError


def saved(table: Any, folder: Path) -> Any:
    """The table as TOML can hold it. What cannot be written in it goes into files in `folder`."""
    if isinstance(table, dict):
        return {key: saved(value, folder) for key, value in table.items()}
    if isinstance(table, list):
        return [saved(value, folder) for value in table]
    return table.tolist() if isinstance(table, np.ndarray) else table


def _paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths(item, name.rpartition(".")[2])
    elif isinstance(value, list) and key != "values":
        for item in value:
            yield from _paths(item, key)
    elif isinstance(value, str) and key in ("path", "paths"):
        yield value
    elif isinstance(value, str) and key == "object" and ".py:" in value:
        yield value.rpartition(":")[0]


def input_hashes(table: dict[str, Any], folder: Path) -> dict[str, str]:
    """Of every file that a saved table names. One inside `folder` is named relative to it, so the folder can move."""
    hashes, folder = {}, folder.resolve()
    for path in sorted({folder / name for name in _paths(table)}):
        if path.is_file():
            with path.open("rb") as file:
                name = path.relative_to(folder) if path.is_relative_to(folder) else path
                hashes[str(name)] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def require_same_inputs(table: dict[str, Any], folder: Path, hashes: dict[str, str]) -> None:
    for name, digest in input_hashes(table, folder).items():
        if hashes.get(name) != digest:
            raise InputError(
                f"{folder / name} has changed since {folder} was started; put the old file back, or start a new run"
            )
