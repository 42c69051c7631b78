"""A matrix of numbers in a user's file."""

from pathlib import Path
from typing import Any

import numpy as np

from .archives import read_archive, require_finite
from .errors import InputError
from .tables import TextTable


def read_matrix(path: Path, name: str) -> Any:
    """From text with no header, an .npy, or an .npz that holds the array `name` or a SciPy sparse matrix."""
    if path.suffix.lower() == ".npz":
        return read_archive(path, [name], may_be_sparse=True)[name]
    if path.suffix.lower() == ".npy":
        try:
            values = np.array(np.lib.format.open_memmap(path, "r")).astype(float, casting="same_kind")
        except (OSError, ValueError, TypeError, MemoryError) as error:
            raise InputError(f"{path} is not an array of real numbers ({error}); write it with numpy.save") from None
        require_finite(str(path), values)
        return values
    table = TextTable(path, header=False)
    table.load()
    columns = range(table.width)
    table.require_present(columns, "write 0 where there is no edge, and no names of rows or columns")
    return table.numbers(columns, mend=", and no names of rows or columns")
