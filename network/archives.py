"""Reading a user's .npz file."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .errors import InputError
from .settings import nearest


def read_archive(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """The named arrays, checked to be finite. Only optional ones, such as labels, may hold text."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an .npz of plain arrays ({error}); write it with numpy.savez") from None
    known = [*required, *optional]
    for name, array in arrays.items():
        if name not in known:
            raise InputError(f"{path} holds an unknown array `{name}`; {nearest(name, known)}")
        if array.dtype.kind not in ("iufb" if name in required else "iufbU"):
            raise InputError(f"{path}: `{name}` holds {array.dtype}; save it as real numbers")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            place = np.argwhere(~np.isfinite(array))[0].tolist()
            raise InputError(f"{path}: `{name}` holds NaN or infinity at {place}; replace or remove that value")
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
