"""The files of a run's folder. Each is replaced whole, so a reader never sees half of one."""

import json
import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..network.errors import InputError

FORMAT = 1
MANIFEST = "manifest.json"
SCENARIO = "scenario.toml"
EVENTS = "events.jsonl"
METRICS = "metrics.parquet"
STATE = "state.npz"
SETUP = "setup.npz"
THEORY = "theory.json"
CHECKPOINT = "checkpoint/state.npz"
REPORT = "report.html"
PLOT = "convergence.png"


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete; if `durable`, once it is on the disk."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def resume_command(folder: Path) -> str:
    return f"gossiplab resume {shlex.quote(str(folder))}"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot make the folder {folder}: {cause}; give another") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Any], durable: bool = False) -> None:
    with replacing(path, durable) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """All of an archive, or those of `names` that it has."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return {name: archive[name] for name in archive if names is None or name in names}


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not a run's folder: it has no readable {MANIFEST}") from None
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, and this gossiplab reads up to {FORMAT}; upgrade gossiplab")
    return manifest
