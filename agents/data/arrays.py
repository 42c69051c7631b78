"""Data given in code."""

import hashlib
import io
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator
from scipy import sparse

from ...network.archives import require_finite, sparse_parts
from ...network.errors import InputError
from .dataset import Task
from .prepared import Prepared
from .rows import Rows, canonical, from_arrays

_ARRAYS = "features", "targets", "agent"


def _array(value: Any) -> Any:
    if np.ma.is_masked(value):
        raise InputError("has masked entries; fill them in, or remove their rows")
    try:
        array = sparse.csr_array(value) if sparse.issparse(value) else np.asarray(value)
        if array.dtype.kind in "OT":  # as data frames give text, and columns of mixed types
            items = np.asarray(array).tolist()
            array = np.array(items)
            if array.dtype.kind == "U" and not all(isinstance(item, str) for item in items):
                raise InputError("mixes text with numbers or missing values; give one or the other")
    except InputError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"is not an array ({error}); give a NumPy array") from None
    if array.dtype.kind not in "iufbU":
        raise InputError(f"holds {array.dtype} or missing values; give real numbers, or text for labels")
    require_finite("it", array)
    return array


def _features(value: Any) -> Any:
    if (array := _array(value)).dtype.kind == "U":
        raise InputError("holds text; give numbers only")
    return array


class Arrays(Prepared):
    kind = "arrays"
    features: Annotated[Any, BeforeValidator(_features)]
    targets: Annotated[Any, BeforeValidator(lambda value: None if value is None else _array(value))] = None
    agent: Annotated[Any, BeforeValidator(lambda value: None if value is None or value is False else _array(value))] = (
        None
    )

    def read(self, task: Task) -> Rows:
        return from_arrays("the data", self.features, self.targets, self.agent)

    def _arrays(self, without: Collection[str] = ()) -> dict[str, Any]:
        return {name: array for name in _ARRAYS if name not in without and (array := getattr(self, name)) is not None}

    def table(self, defaults: bool = True, without: Collection[str] = ()) -> Any:
        return super().table(defaults, {*without, *_ARRAYS}) | self._arrays(without)

    def saved(self, folder: Path) -> dict[str, Any]:
        """Write the arrays under `folder`, and give the `file` table that reads them from there."""
        arrays, content = self._arrays(), io.BytesIO()
        if sparse.issparse(self.features):
            arrays |= sparse_parts(canonical(arrays.pop("features")))
        np.savez(content, allow_pickle=False, **arrays)
        # Named for its content, so that the cells of a sweep neither overwrite nor repeat each other's.
        name = f"inputs/data-{hashlib.sha256(content.getbuffer()).hexdigest()[:12]}.npz"
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        (partial := folder / f"{name}.partial").write_bytes(content.getbuffer())
        partial.replace(folder / name)
        return self.table(without=_ARRAYS) | {"kind": "file", "path": name}
