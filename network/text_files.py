"""A user's text file, and how a table is laid out in it."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .errors import InputError
from .machine import require_memory
from .names import folded

MISSING = ["", "?", "na", "n/a", "#n/a", "nan", "null"]
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE = 60  # the lines from which the layout is judged
_NUMERIC = re.compile(r"[-+−(]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[-)%]?")  # generous: such a cell is not a column's name


def format_suffix(path: Path) -> str:
    """The suffix that names the format, under that of any compression."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def read_text(path: Path) -> bytes:
    """The file as UTF-8 whose lines all end in a line feed."""
    opener = _OPENERS.get(path.suffix.lower())
    try:
        require_memory(path.stat().st_size * (20 if opener else 4), f"reading {path}", "use a part of the file")
        with (opener or open)(path, "rb") as file:
            text = file.read().removeprefix(codecs.BOM_UTF8)
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text; save the file as UTF-8 (`CSV UTF-8`)") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (place := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, place) + 1
        raise InputError(f"{path}, line {line}, holds a NUL byte; save the file as plain UTF-8 text")
    if not text or text.isspace():
        raise InputError(f"{path} is empty; write it again")
    return text if text.endswith(b"\n") else text + b"\n"


def filled_lines(text: bytes) -> Iterator[tuple[int, str]]:
    """The lines that hold more than separators, each with its number."""
    for number, line in enumerate(io.BytesIO(text), 1):
        if line.strip(b' \t\n,;|"'):
            yield number, line.decode().rstrip("\n")


class Layout(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    names: list[str] | None
    skipped: int  # the lines above the first row
    width: int
    spare: int  # the empty cells that may follow those of a row
    first: list[str]  # the first row


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""
    lines = [re.sub(r'"[^"]*"', "x", line) for line in lines if not line.startswith("#")] or [""]

    def agreement(separator: str) -> int:
        cuts = Counter(len(line.split()) - 1 if separator == " " else line.count(separator) for line in lines)
        return max((count for cut, count in cuts.items() if cut), default=0)

    best = max("\t;,|", key=agreement)
    rare = best == "\t" or 2 * agreement(best) < len(lines)
    return " " if rare and agreement(" ") > agreement(best) else best


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _used(cells: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _wordy(cell: str) -> bool:
    return not numeric(cell) and cell.lower() not in MISSING


def find_layout(path: Path, text: bytes, header: bool | None, expected: Collection[str]) -> Layout:
    """The header is the first line with one of the `expected` names, or else a first line that holds no number.

    Comments are passed over above the table, and titles above a header. A line that could be a row never is.
    """
    lines = dict(itertools.islice(filled_lines(text), _SAMPLE))
    separator = _separator(list(lines.values()))
    try:
        rows = {number: _cells(line.removeprefix("#"), separator) for number, line in lines.items()}
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV") from None
    body = [number for number, line in lines.items() if not line.startswith("#") or line.startswith("#" + separator)]
    body = [number for number in body if not lines[number].startswith("# ")]
    rows |= {number: _cells(lines[number], separator) for number in body}
    if not body:
        raise InputError(f"{path} has no rows; write it again")
    usual = Counter(len(rows[number]) for number in reversed(body)).most_common(1)[0][0]
    width = max(_used(rows[number]) for number in body if len(rows[number]) == usual)

    def could_be_row(number: int) -> bool:
        numbers = sum(map(numeric, rows[number]))
        return numbers > 1 or (numbers == 1 and (numeric(rows[number][0]) or _used(rows[number]) >= width > 2))

    wanted, top = set(map(folded, expected)), None
    if header is not False:
        last = next((number for number in body if could_be_row(number)), body[-1])
        named = [number for number in rows if number <= last and wanted & set(map(folded, rows[number]))]
        named = [number for number in named if number in body or _used(rows[number]) == width]
        top = max(named, key=lambda number: (_used(rows[number]) >= width, number in body), default=None)
        if top is None:
            full = next(number for number in body if number == last or _used(rows[number]) >= width)
            if header or (any(map(_wordy, rows[full])) and not any(map(numeric, rows[full]))):
                top = full
            elif full == body[0]:
                _require_plain_row(path, full, rows[full], [rows[number] for number in body[1:]])
            elif not any(map(numeric, rows[body[0]])):
                top = body[0]
    below = [number for number in body if number > (top or 0)]
    if not below:
        raise InputError(f"{path} has a header and no rows; write it again")
    width = width if top is None else _used(rows[top])
    spare = max(len(rows[number]) - max(width, _used(rows[number])) for number in below)
    names = None if top is None else rows[top][:width]
    return Layout(separator, names, below[0] - 1, width, max(spare, 0), rows[below[0]])


def _require_plain_row(path: Path, number: int, first: list[str], rest: list[list[str]]) -> None:
    """A header may hold numbers, as when pandas names columns 0, 1, 2."""
    numbers = [cell for cell in first if numeric(cell)]
    counting = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    columns = zip(first, *(row for row in rest if len(row) == len(first)), strict=True)
    titled = [top for top, *cells in columns if cells and _wordy(top) and all(map(numeric, cells))]
    if counting or titled:
        cause = f"has {titled[0]!r:.40} above numbers" if titled else "counts up from 0"
        raise InputError(
            f"{path}, line {number}, {cause}, so it may be a header or a row; say `header = true` or `header = false`"
        )
