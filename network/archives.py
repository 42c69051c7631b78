"""Reading a user's .npz file."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .errors import InputError
from .machine import require_memory
from .settings import nearest

_SPARSE = {"data", "indices", "indptr", "shape"}  # how scipy.sparse.save_npz names the parts of a matrix


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())  # pyright: ignore[reportOptionalMemberAccess]
            require_memory(2 * size, f"reading {path}", "use a part of the file")
            return {name: np.asarray(archive[name]) for name in archive.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not an .npz of plain arrays ({error}); write it with numpy.savez, and text with .astype(str)"
        ) from None


def _take_sparse(path: Path, arrays: dict[str, Any]) -> sparse.csr_array:
    arrays.pop("_is_array", None)
    form = str(arrays.pop("format", np.array("csr")).astype(str))
    data, indices, starts, shape = (arrays.pop(name) for name in ("data", "indices", "indptr", "shape"))
    try:
        matrix = {"csr": sparse.csr_array, "csc": sparse.csc_array}[form]((data, indices, starts), shape=tuple(shape))
        matrix.check_format(full_check=True)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} does not hold a sound sparse matrix ({error}); save it again as CSR") from None
    return sparse.csr_array(matrix)


def sparse_parts(matrix: sparse.csr_array) -> dict[str, Any]:
    """The arrays from which `read_archive` makes this matrix again."""
    return {name: getattr(matrix, name) for name in sorted(_SPARSE)} | {"format": "csr"}


def require_finite(what: str, array: Any) -> None:
    values = array.data if sparse.issparse(array) else array
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        if sparse.issparse(array):
            place = [int(axis[place[0]]) for axis in array.tocoo().coords]
        raise InputError(f"{what} holds NaN or infinity at {place}; replace or remove that value")


def read_archive(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), may_be_sparse: bool = False
) -> dict[str, Any]:
    """The named arrays, checked to be finite. Only optional ones may hold text, and only the first may be sparse."""
    arrays = _arrays(path)
    if may_be_sparse and arrays.keys() >= _SPARSE and required[0] not in arrays:
        arrays[required[0]] = _take_sparse(path, arrays)
    known = [*required, *optional]
    for name, array in arrays.items():
        if name not in known:
            raise InputError(f"{path} holds an unknown array `{name}`; {nearest(name, known)}")
        if array.dtype.kind not in ("iufb" if name in required else "iufbU"):
            raise InputError(f"{path}: `{name}` holds {array.dtype}; save it as real numbers")
        require_finite(f"{path}: `{name}`", array)
    for name in required:
        if name not in arrays:
            raise InputError(f"{path} has no array `{name}`; save it with numpy.savez(path, {name}=...)")
    return arrays


def require_shape(path: Path | str, name: str, array: np.ndarray, **sizes: int | None) -> None:
    """Check the axes of `array` against `sizes`, in which None is any size but zero."""
    fits = array.ndim == len(sizes) and all(
        actual > 0 and wanted in (None, actual) for wanted, actual in zip(sizes.values(), array.shape, strict=True)
    )
    if not fits:
        wanted = " × ".join(axis if size is None else f"{size} {axis}" for axis, size in sizes.items())
        raise InputError(f"{path}: `{name}` has the shape {array.shape}; it should be {wanted}")
