"""A scenario's inputs: finding them, saving those that were given in code, and noticing when a file has changed."""

import contextlib
import hashlib
import io
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..agents.algorithms import Algorithm
from ..agents.data import Data
from ..agents.own.code import UNSAVED, Given, held
from ..agents.own.sources import files_of
from ..agents.problems import Problem
from ..analysis import folder as files
from ..network.errors import InputError
from ..network.graphs import GraphKind
from ..network.settings import Settings

INPUTS = "inputs"
_LISTED = 1000  # an array of more numbers is saved in a file
_ARRAY_KEYS = ("start", "values", "edges", "transition")


class UnsavedWarning(UserWarning):
    """A run goes ahead that can be neither resumed nor repeated from its folder."""


def _is_option(key: str) -> bool:
    return key.split(".")[1:-1] == ["options"]


def anchored(value: Any, *folders: Path, key: str = "") -> Any:
    """A copy of the setting `key` that means the same wherever it is saved. A path is looked for in the `folders`."""
    name = key.rpartition(".")[2]
    if _is_option(key):
        value = held(value)
    elif isinstance(value, Settings):
        value = value.table(defaults=False)
    elif key in ("problem", "algorithm") and not isinstance(value, str):
        value = (Problem if key == "problem" else Algorithm).expand(value)
    elif key == "problem.loss" and callable(value):
        value = {"object": value}
    if name == "object" and (isinstance(value, Given) or not isinstance(value, str | Path)):
        return Given.of(value)  # anew, since the object may have changed since an earlier run
    if isinstance(value, Mapping):
        table = {inner: anchored(item, *folders, key=f"{key}.{inner}".lstrip(".")) for inner, item in value.items()}
        return _array(table["path"], key) if set(table) == {"kind", "path"} and table["kind"] == "array" else table
    if isinstance(value, list | tuple | range):
        return [item if type(item) in (int, float) else anchored(item, *folders, key=key) for item in value]
    if isinstance(value, str | Path) and (name in ("path", "paths") or (name == "object" and _names_file(str(value)))):
        file, colon, member = str(value).rpartition(":") if name == "object" else (value, "", "")
        candidates = list(dict.fromkeys((folder / Path(file).expanduser()).resolve() for folder in folders))
        found = [candidate for candidate in candidates if candidate.exists()] or candidates[:1]
        if len(found) > 1:
            raise InputError(f"{value} could be {found[0]} or {found[1]}; give the whole path")
        return f"{found[0]}{colon}{member}"
    return value.item() if isinstance(value, np.generic) else value


def _names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py") and not reference.startswith(UNSAVED)


def _array(path: Any, key: str) -> Any:
    try:
        with open(str(path), "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}); write it with numpy.save", key) from None
    return held(array) if _is_option(key) else array.tolist()


def saved(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The table as TOML can hold it. What cannot be written in it goes into files in `folder`."""
    result = _saved({key: value for key, value in table.items() if key != "sweep"}, folder, "")
    for key, values in table.get("sweep", {}).items():
        kept = (
            values
            if key in ("labels", "order")
            else [_saved(item, folder, "" if key == "cases" else key) for item in values]
        )
        result.setdefault("sweep", {})[key] = kept
    for file in (folder / INPUTS).glob("*.np[yz]"):  # a sweep's cells each stand alone, without filling the disk
        if (folder.parent / files.MANIFEST).exists() and (same := folder.parent / INPUTS / file.name).exists():
            with contextlib.suppress(OSError):
                if not same.samefile(file):
                    (link := file.with_suffix(".link")).hardlink_to(same)
                    link.replace(file)
    return result


def _saved(value: Any, folder: Path, key: str) -> Any:
    name = key.rpartition(".")[2]
    if key == "network.graph" and not isinstance(value, str | dict | None):
        value = GraphKind.model_validate(value).table()
    if key == "problem.data" and isinstance(value, dict) and "features" in value:
        value = Data.model_validate(value).saved(folder)  # pyright: ignore[reportAttributeAccessIssue]
        value = Data.model_validate(value, context={"folder": folder}).table()  # as it reads once it is a file
    if isinstance(value, Given):
        return _saved_object(value, folder)
    if isinstance(value, dict):
        items = [(inner, item) for inner, item in value.items() if item is not None]
        return {inner: _saved(item, folder, f"{key}.{inner}".lstrip(".")) for inner, item in items}
    if isinstance(value, list) and name in _ARRAY_KEYS and ".options." not in key:
        with contextlib.suppress(ValueError):  # lists of different lengths are looked at one by one
            value = array if (array := np.asarray(value)).dtype.kind in "if" and array.size > _LISTED else value
    if isinstance(value, list):
        return [_saved(item, folder, key) for item in value]
    if hasattr(value, "__array__"):
        if (array := np.asarray(value)).size <= _LISTED or array.dtype.hasobject:
            return array.tolist()
        np.save(content := io.BytesIO(), array, allow_pickle=False)
        return {
            "kind": "array",
            "path": _write(folder, f"{name}-{_digest(content.getvalue())}.npy", content.getvalue()),
        }
    if isinstance(value, str) and name in ("path", "paths", "object"):
        return _placed(str(value), folder.resolve())
    return str(value) if isinstance(value, str) else value


def _placed(reference: str, folder: Path) -> str:
    """A folder that names its own files by their place in it can be moved. A cell takes its own of its sweep's."""
    if reference.startswith(f"{folder.parent / INPUTS}/") and (folder.parent / files.MANIFEST).exists():
        name = Path(reference).name
        for file in (folder.parent / INPUTS).glob(f"{name.partition('.')[0]}.*"):  # code comes with its arrays
            _write(folder, file.name, file.read_bytes())
        return f"{INPUTS}/{name}"
    return reference.removeprefix(f"{folder}/")


def _saved_object(given: Given, folder: Path) -> str:
    if not given.portable or given.sources is None:
        message = f"`{given}` cannot be saved, so this run cannot be resumed, or repeated from its folder"
        warnings.warn(f"{message}: {given.refusal}", UnsavedWarning, stacklevel=1)
        return f"{UNSAVED}{given.refusal}"
    text, content = given.sources.modules[given.sources.entry][1].encode(), io.BytesIO()
    np.savez(content, allow_pickle=False, **given.sources.unpacked())
    stem = f"{given if given.isidentifier() else 'object'}-{_digest(text + content.getvalue())}"
    if given.sources.arrays:
        _write(folder, f"{stem}.npz", content.getvalue())
    return f"{_write(folder, f'{stem}.py', text)}:{given.sources.member}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write(folder: Path, name: str, content: bytes) -> str:
    (folder / INPUTS).mkdir(exist_ok=True)
    with files.replacing(folder / INPUTS / name) as file:
        file.write(content)
    return f"{INPUTS}/{name}"


def _paths(value: Any, folder: Path, key: str = "") -> Iterator[Path]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths(item, folder, name.rpartition(".")[2]) if name != "labels" else ()
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, folder, key) if isinstance(item, dict | list | str) else ()
    elif isinstance(value, str) and key in ("path", "paths"):
        yield folder / value
    elif isinstance(value, str) and key == "object" and _names_file(value):
        yield from files_of(folder / value.rpartition(":")[0])


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names(table: dict[str, Any], folder: Path) -> set[str]:
    """One inside `folder` is named relative to it, so the folder can move."""
    return {str(path).removeprefix(f"{folder}/") for path in _paths(table, folder) if path.is_file()}


def input_hashes(table: dict[str, Any], folder: Path) -> dict[str, str]:
    """Of every file that a saved table names, and of the siblings that a user's code imports."""
    return {name: _hash(folder / name) or "" for name in sorted(_names(table, folder.resolve()))}


def require_same_inputs(table: dict[str, Any], folder: Path, hashes: dict[str, str]) -> None:
    for name in sorted(_names(table, folder.resolve()) | hashes.keys()):
        if hashes.get(name) != _hash(folder / name):
            raise InputError(
                f"{folder / name} has changed since {folder} was started; put the old file back, or start a new run"
            )
