"""Making a run's folder, and being its only writer."""

import fcntl
import hashlib
import itertools
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from ..analysis import folder as files
from ..network.errors import InputError
from .invitation import release
from .scenario import Scenario

_LOCK = ".lock"


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(path.name != _LOCK for path in folder.iterdir())):
        mend = ", or go on with `gossiplab resume`" if (folder / files.MANIFEST).exists() else ""
        raise InputError(f"{folder} is not empty, and is never overwritten; give another --out{mend}")


def create(out: Path | None, stem: str) -> Path:
    """`out`, or a new folder under runs/."""
    try:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            return out
        name = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', stem)}-{time.strftime('%Y%m%d-%H%M%S')}"
        for number in itertools.count(1):
            try:
                (folder := Path("runs", name if number == 1 else f"{name}-{number}")).mkdir(parents=True)
                return folder
            except FileExistsError:
                continue
    except OSError as error:
        raise InputError(f"cannot make the folder {out or 'runs'}: {error.strerror}; give another --out") from None
    raise AssertionError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel frees the lock however its holder ends."""
    try:
        file = (folder / _LOCK).open("a")
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is writing {folder}; wait for it, or stop it first") from None
        yield


def write_scenario(folder: Path, table: dict[str, Any], manifest: dict[str, Any]) -> None:
    """Write scenario.toml and the manifest, in an order that leaves a folder that resumes wherever it is cut short."""
    text = tomli_w.dumps(table)
    if (folder / files.MANIFEST).exists():
        manifest["scenario_hashes"] = [*files.read_manifest(folder)["scenario_hashes"], text_hash(text)]
        files.write_json(folder / files.MANIFEST, manifest)
    files.write_text(folder / files.SCENARIO, text)
    manifest["scenario_hashes"] = [text_hash(text)]
    files.write_json(folder / files.MANIFEST, manifest)


def provenance(scenarios: list[Scenario]) -> dict[str, Any]:
    """The part of a manifest that says what made the run."""
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "scipy", "numba", "zmq")}
    return {
        "format": files.FORMAT,
        "versions": {"gossiplab": release(), "python": platform.python_version(), **libraries},
        "inputs": input_hashes(scenarios),
    }


def input_hashes(scenarios: list[Scenario]) -> dict[str, str]:
    hashes = {}
    for path in sorted({path for scenario in scenarios for path in scenario.files()}):
        with path.open("rb") as file:
            hashes[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def require_same_inputs(folder: Path, manifest: dict[str, Any], scenarios: list[Scenario]) -> None:
    for path, digest in input_hashes(scenarios).items():
        if manifest["inputs"].get(path) != digest:
            raise InputError(
                f"{path} has changed since {folder} was started; put the old file back, or start a new run"
            )


def require_same_settings(folder: Path, manifest: dict[str, Any]) -> None:
    """`scenario_hashes` holds two while an extension rewrites the file."""
    if text_hash((folder / files.SCENARIO).read_text(encoding="utf-8")) not in manifest["scenario_hashes"]:
        raise InputError(f"{folder / files.SCENARIO} has been edited; undo that, or give it to `run` for a new run")


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
