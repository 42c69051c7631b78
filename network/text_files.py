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

SPREADSHEET_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
MISSING = ["", "?", "na", "n/a", "nan", "null", *SPREADSHEET_ERRORS]
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
PADDING = ' \t\n"\u00a0\ufeff'
HEAD = 2**18  # bytes
_SAMPLE = 60  # the lines from which the layout is judged
_NUMERIC = re.compile(r"[-+−(]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[-)%]?")  # generous: such a cell is not a column's name


Lines = dict[int, list[str]]  # the cells of each line, by its number


def format_suffix(path: Path) -> str:
    """The suffix that names the format, under that of any compression."""
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def read_text(path: Path, head: bool = False) -> bytes:
    """The file, or only its `head`, as UTF-8 whose lines all end in a line feed."""
    opener = OPENERS.get(path.suffix.lower())
    try:
        require_memory(path.stat().st_size * (20 if opener else 4), f"reading {path}", "use a part of the file")
        with (opener or open)(path, "rb") as file:
            text = (file.read(HEAD) + file.readline() if head else file.read()).removeprefix(codecs.BOM_UTF8)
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


def readable_in_place(path: Path) -> bool:
    """Whether the file is large, and its head has the same lines for Polars as for `read_text`."""
    if path.suffix.lower() in OPENERS or path.stat().st_size <= HEAD:
        return False
    with path.open("rb") as file:
        return not re.search(rb"\r[^\n]", file.read(HEAD))


def filled_lines(text: bytes) -> Iterator[tuple[int, str]]:
    """The lines that hold more than separators, each with its number."""
    for number, line in enumerate(io.BytesIO(text), 1):
        if (content := line.decode().rstrip("\n")).strip(PADDING + ",;|"):
            yield number, content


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


def _numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _wordy(cell: str) -> bool:
    return not _numeric(cell) and cell.lower() not in MISSING


def _could_be_row(cells: list[str], width: int) -> bool:
    numbers = sum(map(_numeric, cells))
    return numbers > 1 or (numbers == 1 and (_numeric(cells[0]) or _used(cells) >= width > 2))


def find_layout(path: Path, text: bytes, header: bool | None, expected: Collection[str]) -> Layout:
    """Comments are passed over above the table, and titles above a header. A line that could be a row never is."""
    lines = dict(itertools.islice(filled_lines(text), _SAMPLE))
    if not lines:
        raise InputError(f"{path} has no rows; write it again")
    separator = _separator(list(lines.values()))
    try:
        rows = {number: _cells(line, separator) for number, line in lines.items()}
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV") from None
    plain = [cells for number, cells in rows.items() if not lines[number].startswith("#")] or list(rows.values())
    usual = Counter(map(len, reversed(plain))).most_common(1)[0][0]
    width = max(_used(cells) for cells in plain if len(cells) == usual)
    comments = {}
    for number, line in lines.items():
        # A cell may start with the sign too, as #N/A does, or be the sign alone, as a column's name.
        cell = len(rows[number]) == usual and (line.startswith(f"#{separator}") or _could_be_row(rows[number], width))
        if line.startswith("# ") or (line.startswith("#") and not cell):
            comments[number] = _cells(line[1:], separator)
            del rows[number]
    top = None
    if header is not False and rows:
        titles = {number: cells for number, cells in comments.items() if _used(cells) == width}  # as savetxt writes
        top = _named_header(rows, titles, width, expected) or _unnamed_header(path, rows, width, header)
    below = [number for number in rows if number > (top or 0)]
    if not below:
        raise InputError(f"{path} has {'a header and ' * bool(top)}no rows; write it again")
    names = None if top is None else (rows | comments)[top]
    width = width if names is None else _used(names)
    spare = max(len(rows[number]) - max(width, _used(rows[number])) for number in below)
    return Layout(separator, names and names[:width], below[0] - 1, width, max(spare, 0), rows[below[0]])


def _named_header(rows: Lines, comments: Lines, width: int, expected: Collection[str]) -> int | None:
    """The line that best holds the expected names, down to the first that could be a row."""
    last = next((number for number, cells in rows.items() if _could_be_row(cells, width)), max(rows))
    wanted, lines = set(map(folded, expected)), rows | comments
    found = {number: len(wanted & set(map(folded, cells))) for number, cells in lines.items() if number <= last}
    named = [number for number in found if found[number]]
    return max(named, key=lambda number: (found[number], _used(lines[number]) >= width, number in rows), default=None)


def _unnamed_header(path: Path, rows: Lines, width: int, header: bool | None) -> int | None:
    """The first full line, if it holds no number or the user has said that there is a header."""
    numbers = list(rows)
    full = (at for at, cells in enumerate(rows.values()) if _used(cells) >= width or _could_be_row(cells, width))
    place = next(full, 0)
    cells = rows[numbers[place]]
    if any(map(_wordy, cells)) and not any(map(_numeric, cells)):
        return numbers[place]
    if place:  # a short line above the rows: their widths will be held against it
        return None if any(map(_numeric, rows[numbers[place - 1]])) else numbers[place - 1]
    if not header:
        _require_plain_row(path, numbers[0], cells, list(rows.values())[1:])
    return numbers[0] if header else None


def _require_plain_row(path: Path, number: int, first: list[str], rest: list[list[str]]) -> None:
    """A header may hold numbers, as when pandas names columns 0, 1, 2."""
    numbers = [cell for cell in first if _numeric(cell)]
    counting = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    columns = zip(first, *(row for row in rest if len(row) == len(first)), strict=True)
    titled = [top for top, *cells in columns if cells and _wordy(top) and all(map(_numeric, cells))]
    if counting or titled:
        cause = f"has {titled[0]!r:.40} above numbers" if titled else "counts up from 0"
        raise InputError(
            f"{path}, line {number}, {cause}, so it may be a header or a row; say `header = true` or `header = false`"
        )
