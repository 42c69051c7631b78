"""LIBSVM text: on each line a label, and then index:value for each feature that is not zero."""

import bisect
import io
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ...network.errors import InputError
from ...network.text_files import filled_lines
from .rows import Rows


def is_libsvm(text: bytes) -> bool:
    lines = (line for _, line in filled_lines(text) if not line.startswith("#"))
    return any(
        re.match(r"\s*[-+\d.][^\s;]*\s+(qid|\d+):[^\s:;]+(\s+\d+:|\s*#|\s*$)", line)
        for line in itertools.islice(lines, 20)
    )


def _parsed(text: bytes) -> Any:
    """The features and the targets, or else what is wrong."""
    from sklearn.datasets import load_svmlight_file

    try:
        features, targets, *_ = load_svmlight_file(io.BytesIO(text), zero_based=True)  # pyright: ignore[reportArgumentType]
    except (ValueError, OverflowError) as error:
        return str(error).rstrip(".")
    return (features, targets) if np.isfinite(features.data).all() and np.isfinite(targets).all() else "NaN or infinity"


def read_libsvm(path: Path, text: bytes) -> Rows:
    """Column k of the features is the index k, so column 0 is empty in a file that counts from 1."""
    if isinstance(parsed := _parsed(text), str):
        lines, block = text.split(b"\n"), 1000
        blocks = range(0, len(lines), block)
        start = next(start for start in blocks if isinstance(_parsed(b"\n".join(lines[start : start + block])), str))
        line = start + bisect.bisect(
            range(block), False, key=lambda last: isinstance(_parsed(b"\n".join(lines[start : start + last + 1])), str)
        )
        raise InputError(
            f"{path}, line {line + 1}: {_parsed(lines[line]):.100}; write one numeric label and then "
            "index:value pairs, with rising indices and decimal points, as in +1 3:0.5 7:1"
        )

    def place(row: int) -> str:
        numbers = (number for number, line in filled_lines(text) if not line.lstrip().startswith("#"))
        return f"{path}, line {next(itertools.islice(numbers, row, None))}"

    return Rows(str(path), sparse.csr_array(parsed[0]), parsed[1], place=place)
