"""Numbering the names that users give to agents and to labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from .errors import InputError

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)


def folded(name: str) -> str:
    """What is left of a name without the differences that typing makes."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def natural_order(names: Sequence[str]) -> list[int]:
    """The positions of `names` in the order in which 10 comes after 9, and n10 after n9."""

    def in_parts(name: str) -> Any:
        parts = re.split(r"([0-9]{1,100})", name.casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    numeric = all(map(NUMBER.fullmatch, names))
    order = [(Decimal(name), name) for name in names] if numeric else [in_parts(name) for name in names]
    return sorted(range(len(names)), key=order.__getitem__)


def numbered(values: Any, place: Callable[[int], str]) -> tuple[list[str], np.ndarray]:
    """The distinct values in natural order, and the number of each value among them.

    `values` is a NumPy array or a Polars series of text, and `place` says where one of them stands in its file.
    """
    if isinstance(values, np.ndarray):
        distinct, codes = np.unique(values, return_inverse=True)
        if values.dtype.kind != "U":
            return [str(value + 0).removesuffix(".0") for value in distinct.tolist()], codes
    else:
        import polars

        distinct = values.unique(maintain_order=True)
        whole = distinct.cast(polars.Int64, strict=False)
        if len(distinct) > 1000 and not whole.null_count() and (whole.cast(polars.String) == distinct).all():
            return numbered(values.cast(polars.Int64).to_numpy(), place)  # spares a large graph the loops below
        codes = values.cast(polars.Enum(distinct)).to_physical().to_numpy()
    spelled = [unicodedata.normalize("NFC", str(name).strip()) for name in distinct]
    if all(NUMBER.fullmatch(name) and Decimal(name) == int(Decimal(name)) for name in spelled):
        spelled = [name if name.isdigit() else str(int(Decimal(name))) for name in spelled]  # 12.0 is 12
    _require_unlike(spelled, lambda code: place(int(np.argmax(codes == code))))
    names = list(dict.fromkeys(spelled))
    names = [names[position] for position in natural_order(names)]
    number_of = {name: number for number, name in enumerate(names)}
    return names, np.array([number_of[name] for name in spelled], np.int64)[codes]


def _require_unlike(names: list[str], place: Callable[[int], str]) -> None:
    """A slip of the hand would otherwise make a new agent or a new class. Single letters may differ by case."""
    seen: dict[Any, int] = {}
    for code, name in enumerate(names):
        stem = Decimal(name) if NUMBER.fullmatch(name) else folded(name).rstrip(".") if len(name) > 1 else name
        if names[first := seen.setdefault(stem, code)] != name:
            raise InputError(
                f"{place(code)} has {name!r}, and {place(first)} has {names[first]!r}; "
                "spell them alike if they are the same, or further apart if they are not"
            )


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(f"{name:.40}" for name in names[:most]) + (", …" if len(names) > most else "")
