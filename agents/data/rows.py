"""Rows as a source gives them, before they are encoded, scaled and dealt to agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ...network.archives import require_shape
from ...network.errors import InputError
from ...network.names import NUMBER, listing, numbered
from .dataset import Task

MOST_CLASSES = 10_000
_MOST_FRACTIONS = 20  # more distinct labels than this, not all whole, are a regression's targets


@dataclass
class Rows:
    source: str  # what a message calls these rows
    features: Any  # finite numbers: an array or a csr_array
    targets: Any = None  # as `numbered` takes them; numbers for a regression
    agent: Any = None  # likewise
    columns: list[str] | None = None  # the features' names
    place: Callable[[int], str] | None = None  # where a row stands in its file
    files: list[str] | None = None  # where `agent` is the number of each row's file, their stems

    def where(self, row: int) -> str:
        return self.place(row) if self.place else f"{self.source}, row {row}"


def from_arrays(source: str, features: Any, targets: Any = None, agent: Any = None) -> Rows:
    require_shape(source, "features", features, rows=None, columns=None)
    given = {"targets": targets, "agent": agent}
    for name, array in given.items():
        if array is not None:
            given[name] = array[:, 0] if array.shape[1:] == (1,) else array
            require_shape(source, name, given[name], rows=features.shape[0])
    return Rows(source, features, given["targets"], given["agent"])


def canonical(features: Any) -> Any:
    """The form that the kernels read without checking."""
    if not sparse.issparse(features):
        return np.ascontiguousarray(features, float)
    features = sparse.csr_array(features, dtype=float, copy=True)
    features.sum_duplicates()
    features.eliminate_zeros()
    return features


def encoded(rows: Rows, task: Task, positive: Any) -> tuple[np.ndarray, list[str] | None]:
    """A regression's targets, or else each row's class number and the classes' names."""
    if positive is not None and task != "binary":
        raise InputError("`positive` chooses between two classes, which this problem does not do; leave it out")
    if task == "real":
        if rows.targets.dtype.kind == "U":
            raise InputError(f"{rows.source} has text as targets, and a regression needs numbers; use `softmax`")
        return rows.targets.astype(float), None
    labels, codes = numbered(rows.targets, rows.where)
    if positive is not None:
        chosen = [_number_of(label, labels, rows.source) for label in np.atleast_1d(np.array(positive, object))]
        rest = [label for number, label in enumerate(labels) if number not in chosen]
        sides = [listing(rest, 4), listing([labels[number] for number in chosen], 4)]
        return np.isin(codes, chosen).astype(np.int64), sides
    if task == "binary" and labels in (["-1"], ["1"]):
        return codes + (labels == ["1"]), ["-1", "1"]
    if len(labels) == 1:
        raise InputError(f"{rows.source} has the one label {labels[0]!r} in every row; check `target`")
    fractions = all(map(NUMBER.fullmatch, labels)) and any("." in label for label in labels)
    if len(labels) > (_MOST_FRACTIONS if fractions else MOST_CLASSES):
        raise InputError(
            f"{rows.source} has {len(labels):,} different targets, too many to be labels; "
            "check `target`, or use `least_squares`"
        )
    if task == "binary" and len(labels) > 2:
        rarest = int(np.argsort(-np.bincount(codes), kind="stable")[-1])
        raise InputError(
            f"{rows.where(int(np.argmax(codes == rarest)))}: {labels[rarest]!r} is one of {len(labels)} labels "
            f"({listing(labels)}), and this problem takes two; mend it, use `softmax`, "
            "or set one label against the rest with `positive`"
        )
    return codes, labels


def _number_of(label: Any, labels: list[str], source: str) -> int:
    for number, name in enumerate(labels):
        if name == str(label) or (
            NUMBER.fullmatch(name) and NUMBER.fullmatch(str(label)) and float(name) == float(label)
        ):
            return number
    raise InputError(f"{source} has no label {label!r}; set `positive` to one of {listing(labels)}")
