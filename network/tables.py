"""Reading tables of text."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np


def read_whole_columns(path: Path, names: Sequence[str]) -> np.ndarray:
    """The named columns of whole numbers, as an array with one column for each."""
    import polars

    return polars.read_csv(path).select(names).to_numpy().astype(np.int64)
