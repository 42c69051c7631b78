"""Data from the user's files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import model_validator
from scipy import sparse

from ...network.archives import read_archive
from ...network.errors import InputError
from ...network.lanes import offsets
from ...network.names import folded, listing
from ...network.settings import InputFile
from ...network.tables import Column, ParquetTable, Table, TextTable
from ...network.text_files import format_suffix, read_text
from .dataset import Task
from .libsvm import is_libsvm, read_libsvm
from .prepared import Prepared
from .rows import Rows, from_arrays

_UNREAD = {".xlsx", ".xls", ".ods", ".npy", ".mat", ".h5", ".hdf5", ".pkl", ".pickle", ".pt", ".json", ".jsonl", ".zip"}


class File(Prepared):
    kind = "file"
    path: InputFile | None = None
    paths: list[InputFile] | None = None  # one for each agent
    target: str | int | Literal[False] | None = None
    agent: str | int | Literal[False] | None = None
    columns: list[str | int] | None = None
    drop: list[str | int] = []  # noqa: RUF012
    header: bool | None = None
    decimal: Literal[".", ","] = "."
    missing: Literal["refuse", "drop"] = "refuse"

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("drop"), str | int):
            return value | {"drop": [value["drop"]]}
        return super().expand(value)

    @model_validator(mode="after")
    def _one_source(self) -> "File":
        if bool(self.path) == bool(self.paths):
            raise InputError("needs either `path`, or `paths` with one file for each agent")
        return self

    def unlabelled(self) -> bool:
        return self.target is False

    def read(self, task: Task) -> Rows:
        paths = self.paths or [self.path or Path()]
        parts, indexed = zip(*(self._read_one(path, task) for path in paths), strict=True)
        if all(indexed):  # only all the files together show how many features there are, and whether they count from 0
            first = int(not any((part.features.indices == 0).any() for part in parts))
            width = max(part.features.shape[1] for part in parts)
            for part in parts:
                matrix = part.features
                shape = matrix.shape[0], max(width - first, 1)
                part.features = sparse.csr_array((matrix.data, matrix.indices - first, matrix.indptr), shape=shape)
        parts = [self._selected(part) if part.columns is None else part for part in parts]
        if not self.paths:
            return parts[0]
        rows = _joined(parts)
        if rows.agent is None and self.agent is not False:
            rows.agent = np.repeat(np.arange(len(parts)), [part.features.shape[0] for part in parts])
            stems = [path.name.partition(".")[0] for path in paths]
            rows.files = stems if len(set(stems)) == len(stems) else list(map(str, paths))
        return rows

    def _read_one(self, path: Path, task: Task) -> tuple[Rows, bool]:
        """The file's rows, and whether it is LIBSVM text."""
        suffix = format_suffix(path)
        if suffix in _UNREAD:
            raise InputError(f"{path} is in a format that is not read; save it as CSV, Parquet, LIBSVM text or .npz")
        if suffix == ".npz":
            arrays = read_archive(path, ["features"], ["targets", "agent"], may_be_sparse=True)
            return from_arrays(str(path), **arrays), False
        if suffix in (".parquet", ".pq"):
            return self._read_table(ParquetTable(path), task), False
        if is_libsvm(read_text(path, head=True)):
            return read_libsvm(path, read_text(path)), True
        mentioned = self.target, self.agent, *self.drop, *(self.columns or ())
        expected = [name for name in mentioned if isinstance(name, str)]
        return self._read_table(TextTable(path, self.header, expected), task), False

    def _selected(self, rows: Rows) -> Rows:
        """The settings about columns, for a file whose targets and agents stand apart from its features."""
        for key, given, own in ("target", self.target, "targets"), ("agent", self.agent, "agent"):
            if given is not None and given is not False and (given != own or getattr(rows, own) is None):
                raise InputError(f"{rows.source} has no column for `{key}` to choose; leave it out")
        width = rows.features.shape[1]
        for column in (*self.drop, *(self.columns or ())):
            if isinstance(column, str) or not -width <= column < width:
                raise InputError(f"{rows.source} has no feature {column!r}; give a position from 0 to {width - 1}")
        if self.drop or self.columns is not None:
            kept = np.arange(width) if self.columns is None else np.array(self.columns, np.int64) % width
            kept = kept[~np.isin(kept, np.array(self.drop, np.int64) % width)]
            _require_features(rows.source, len(kept))
            rows.features = rows.features[:, kept]
        targets, agent = None if self.target is False else rows.targets, None if self.agent is False else rows.agent
        return replace(rows, targets=targets, agent=agent)

    def _read_table(self, table: Table, task: Task) -> Rows:
        if self.target is None:
            choices = listing(table.names, 30) if table.names else f"0 to {table.width - 1}"
            raise InputError(
                f"{table.path} is a table, so `target` must give the column to predict ({choices}), "
                "or be false if there is none"
            )
        target, agent = (_position(table, column) for column in (self.target, self.agent))
        taken = {target, agent, *map(table.find, self.drop)}
        chosen = range(table.width) if self.columns is None else map(table.find, self.columns)
        features = [column for column in dict.fromkeys(chosen) if column not in taken]
        _require_features(str(table.path), len(features))
        for column in features if table.names and self.columns is None else ():
            if table.names and table.names[column] in ("", "Unnamed: 0"):
                raise InputError(
                    f"{table.path}: column {column} has no name, as when a row index is saved with the data; "
                    f"add `drop = [{column}]`, or name it"
                )
        as_text = [column for column in (agent, None if task == "real" else target) if column is not None]
        table.load(range(table.width) if self.decimal == "," else as_text)
        used = [*features, *(column for column in (target, agent) if column is not None)]
        if self.missing == "drop":
            table.drop_missing(used)
            if not len(table.lines):
                raise InputError(f"{table.path} has a missing value in every row; `drop` the columns that are empty")
        else:
            table.require_present(used, 'fill it in, `drop` the column, or leave such rows out with `missing = "drop"`')
        values = table.numbers(features, self.decimal, ". If the column holds text, `drop` it or encode it as numbers")
        names = [table.names[column] if table.names else str(column) for column in features]
        path, unit, lines = table.path, table.unit, table.lines
        rows = Rows(str(path), values, columns=names, place=lambda row: f"{path}, {unit} {lines[row]}")
        if target is not None:
            mend = ". For labels, use `logistic` or `softmax`"
            rows.targets = table.numbers([target], self.decimal, mend)[:, 0] if task == "real" else table.text(target)
        rows.agent = None if agent is None else table.text(agent)
        return rows


def _position(table: Table, column: Column | None) -> int | None:
    return None if column is None or column is False else table.find(column)


def _require_features(source: str, count: int) -> None:
    if not count:
        raise InputError(f"{source} has no column left as a feature; check its separator, `drop` and `columns`")


def _joined(parts: list[Rows]) -> Rows:
    """Several files as one. Columns are matched by name, in the order of the first file."""
    first, matrices = parts[0], []
    for part in parts:
        ours, theirs = ([folded(name) for name in rows.columns or ()] for rows in (first, part))
        odd = listing(sorted(set(ours) ^ set(theirs)))
        if sorted(ours) != sorted(theirs) or part.features.shape[1] != first.features.shape[1]:
            raise InputError(
                f"{first.source} has {first.features.shape[1]} features and {part.source} has {part.features.shape[1]}"
                f"{odd and f', and only one has {odd}'}; give every file the same columns"
            )
        if ours != theirs and len(set(ours)) < len(ours):
            raise InputError(f"{part.source} repeats a column's name and orders its columns differently; rename them")
        for name in "targets", "agent":
            if (getattr(part, name) is None) != (getattr(first, name) is None):
                raise InputError(f"only one of {first.source} and {part.source} has `{name}`; give it in all or none")
        matrices.append(part.features if ours == theirs else part.features[:, [theirs.index(name) for name in ours]])
    bounds = offsets(np.array([matrix.shape[0] for matrix in matrices]))

    def place(row: int) -> str:
        file = int(np.searchsorted(bounds, row, side="right")) - 1
        return parts[file].where(row - int(bounds[file]))

    def column(name: str) -> Any:
        pieces = [getattr(part, name) for part in parts]
        if pieces[0] is None:
            return None
        return np.concatenate(
            [piece if isinstance(piece, np.ndarray) else piece.to_numpy().astype(str) for piece in pieces]
        )

    if any(map(sparse.issparse, matrices)):
        features = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    else:
        features = np.concatenate(matrices)
    return Rows("`paths`", features, column("targets"), column("agent"), first.columns, place)
