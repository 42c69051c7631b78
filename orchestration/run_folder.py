"""Making a run's folder, and being its only writer."""

import errno
import fcntl
import hashlib
import itertools
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..analysis import folder as files
from ..network.errors import InputError, RunError
from .inputs import input_hashes, saved
from .invitation import release
from .scenario_file import text_of

_LOCK = ".lock"
_RESERVE = ".reserve"
_RESERVE_BYTES = 2**15
_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO


class BusyError(InputError):
    """Another process holds a folder's lock."""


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
            raise BusyError(f"another process is writing {folder}; wait for it, or stop it first") from None
        yield


@contextmanager
def reserving_room(folder: Path) -> Iterator[None]:
    """Hold back a little of the disk, so that when it fills up the manifest and the log can still say so."""
    try:
        (folder / _RESERVE).write_bytes(bytes(_RESERVE_BYTES))
        yield
    finally:
        with suppress(OSError):
            (folder / _RESERVE).unlink()


@contextmanager
def explaining_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FAULTS and not Path(str(error.filename)).is_relative_to(folder):
            raise
        then = files.resume_command(folder) if (folder / files.MANIFEST).exists() else "start again"
        raise RunError(f"cannot write in {folder}: {error.strerror}; mend that, then: {then}") from None


def write_scenario(folder: Path, table: dict[str, Any], manifest: dict[str, Any]) -> None:
    """Write scenario.toml and the manifest, in an order that leaves a folder that resumes wherever it is cut short."""
    table = saved(table, folder)
    text, manifest["inputs"] = text_of(table), input_hashes(table, folder)
    if (folder / files.MANIFEST).exists():
        manifest["scenario_hashes"] = [*files.read_manifest(folder)["scenario_hashes"], text_hash(text)]
        files.write_json(folder / files.MANIFEST, manifest)
    files.write_text(folder / files.SCENARIO, text)
    manifest["scenario_hashes"] = [text_hash(text)]
    files.write_json(folder / files.MANIFEST, manifest)


def provenance() -> dict[str, Any]:
    """The part of a manifest that says what made the run."""
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "scipy", "numba", "zmq")}
    return {
        "format": files.FORMAT,
        "versions": {"gossiplab": release(), "python": platform.python_version(), **libraries},
    }


def require_same_settings(folder: Path, manifest: dict[str, Any]) -> None:
    """`scenario_hashes` holds two while an extension rewrites the file."""
    if not (path := folder / files.SCENARIO).is_file():
        raise InputError(f"{path} is missing; put it back")
    if text_hash(path.read_text(encoding="utf-8", errors="replace")) not in manifest.get("scenario_hashes", ()):
        raise InputError(f"{path} has been edited; undo that, or give it to `run` for a new run")


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
