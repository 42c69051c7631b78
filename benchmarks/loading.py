"""The time to load a CSV of a million rows, over that of the library call under it."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import polars

from gossiplab.agents.data import Data


def ratio(rows=1_000_000, features=10, repeats=5):
    """Loading is all of it: checking, encoding the labels, and dealing the rows to 100 agents. Best of `repeats`."""
    values = np.random.default_rng(0).normal(size=(rows, features)).round(6)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        polars.DataFrame(values).with_columns(label=np.where(values[:, 0] > 0, "yes", "no")).write_csv(path)
        data = Data.model_validate({"kind": "file", "path": path, "target": "label"})
        calls = (lambda: data.load(100, 0, "binary")), (lambda: polars.read_csv(path))
        ours, library = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(repeats)], axis=0)
    return float(ours / library)


if __name__ == "__main__":
    print(f"{ratio():.2f} times polars.read_csv")
