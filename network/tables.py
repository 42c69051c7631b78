"""Tables in text and Parquet files. Whatever is wrong with a cell is reported with its line and its column."""

import operator
import re
from collections.abc import Collection, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError
from .machine import in_blocks, require_memory
from .names import NUMBER, folded, listing
from .settings import nearest
from .text_files import MISSING, PADDING, Layout, filled_lines, find_layout, read_text, readable_in_place

Column = str | int


class Table:
    """Columns are addressed by their position, from 0."""

    names: list[str] | None
    width: int
    frame: Any  # a Polars frame, once `load` has been called
    lines: np.ndarray  # where each of its rows stands in the file
    unit = "line"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spellings: dict[int, Any] = {}

    def load(self, text: Collection[int] = ()) -> None:
        """Read the rows. The columns `text` keep their spelling even if they hold numbers."""
        raise NotImplementedError

    def find(self, column: Column) -> int:
        if isinstance(column, int):
            if not -self.width <= column < self.width:
                raise InputError(f"{self.path} has no column {column}; its columns are 0 to {self.width - 1}")
            return column % self.width
        if self.names is None:
            raise InputError(f"{self.path} has no header that names `{column}`; add one, or give a position from 0")
        places = [place for place, name in enumerate(self.names) if name == column]
        places = places or [place for place, name in enumerate(self.names) if folded(name) == folded(column)]
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns called `{column}`; rename all but one")
        if not places:
            raise InputError(f"{self.path} has no column `{column}`; {nearest(column, self.names):.300}")
        return places[0]

    def title(self, column: int) -> str:
        return f"column `{self.names[column]:.60}`" if self.names and self.names[column] else f"column {column}"

    def place(self, row: int, column: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}, {self.title(column)}"

    def _missing(self, column: int) -> Any:
        cells = self.frame.to_series(column)
        if cells.dtype.is_numeric():
            return (cells.is_nan() if cells.dtype.is_float() else cells.is_null()).fill_null(True)
        cells = self.text(column)
        words = self._spellings.get(column)
        words = (
            cells.filter(cells.cast(float, strict=False).fill_nan(None).is_null()).unique() if words is None else words
        )
        marks = words.filter(words.str.to_lowercase().is_in(MISSING)).to_list()
        return cells.is_in(marks).fill_null(True) if marks else cells.is_null()

    def drop_missing(self, columns: Sequence[int]) -> None:
        self.keep(~reduce(operator.or_, map(self._missing, columns)).to_numpy())

    def require_present(self, columns: Sequence[int], mend: str) -> None:
        gaps = {column: gap.to_numpy() for column in columns if (gap := self._missing(column)).any()}
        if gaps:
            column = min(gaps, key=lambda column: gaps[column].argmax())
            row, count = int(gaps[column].argmax()), int(np.any(list(gaps.values()), axis=0).sum())
            cell = self.frame.item(row, column)
            raise InputError(
                f"{self.place(row, column)}: the value is missing{'' if cell in (None, '') else f' ({cell})'}"
                f"{f', and {count:,} rows have such a gap' if count > 1 else ''}; {mend}"
            )

    def keep(self, rows: np.ndarray) -> None:
        self.frame, self.lines, self._spellings = self.frame.filter(rows), self.lines[rows], {}

    def _spelled(self, column: int) -> Any:
        """The distinct cells of a column."""
        if column not in self._spellings:
            self._spellings[column] = self.text(column).unique()
        return self._spellings[column]

    def text(self, column: int) -> Any:
        return self.frame.to_series(column).cast(str)

    def numbers(self, columns: Sequence[int], decimal: str | None = None, mend: str = "") -> np.ndarray:
        """Finite numbers, row by row. `decimal` is None where the user has no such setting; `mend` is for text."""
        import polars

        def converted(name: str) -> Any:
            cells, kind = polars.col(name), self.frame.schema[name]
            if not (kind.is_numeric() or kind == polars.Boolean):
                cells = cells.cast(str).str.replace("−", "-", literal=True)
                if decimal == ",":
                    cells = cells.str.replace_many([",", "."], [".", "?"])
            return cells.cast(float, strict=False)

        names, schema = self.frame.columns, self.frame.schema
        chosen = [
            names[column] if schema[names[column]] == polars.Float64 else converted(names[column]) for column in columns
        ]
        frame, values, finite = self.frame.select(chosen), np.empty((self.frame.height, len(chosen))), []

        def fill(part: slice) -> None:
            values[part] = frame[part].to_numpy()
            finite.append(np.isfinite(values[part]).all())

        in_blocks(fill, *values.shape)
        if not all(finite):
            row, place = np.argwhere(~np.isfinite(values))[0].tolist()
            cell = self.frame.item(row, columns[place])
            raise InputError(f"{self.place(row, columns[place])}: {_fault(str(cell), decimal, mend)}")
        return values


def _fault(cell: str, decimal: str | None, mend: str) -> str:
    if NUMBER.fullmatch(cell) and decimal == ",":
        return f'{cell} has a point, but `decimal` is ","; remove any thousands separators, or leave `decimal` out'
    if re.fullmatch(r"[-+−]?\d*,\d+([eE][-+]?\d+)?", cell):
        setting = 'set `decimal = ","`' if decimal else "write a point"
        return f"{cell} has a comma; if it is a decimal comma, {setting}, and if it marks thousands, remove it"
    if re.fullmatch(r"[-+−]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
        return f"{cell} has a thousands separator; save the numbers without one"
    if NUMBER.fullmatch(cell) or cell.lower().lstrip("+-") in ("inf", "infinity"):
        return f"{cell:.40} is infinite; replace it with a number, or remove the row"
    return f"{cell!r:.60} is not a number; write a plain one, such as -1.5{mend}"


class ParquetTable(Table):
    unit = "row"

    def __init__(self, path: Path) -> None:
        import polars

        super().__init__(path)
        require_memory(4 * path.stat().st_size, f"reading {path}", "use a part of the file")
        try:
            with path.open("rb") as file:
                self.frame = polars.read_parquet(file)
        except (OSError, polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
            raise InputError(f"{path} is not a Parquet file ({str(error).splitlines()[0]}); write it again") from None
        if self.frame.is_empty():
            raise InputError(f"{path} has no rows; write it again")
        # pandas saves an index that it has not named under this name.
        self.names = ["" if name.startswith("__index_level_") else name for name in self.frame.columns]
        self.width, self.lines = self.frame.width, np.arange(self.frame.height)

    def load(self, text: Collection[int] = ()) -> None:
        pass

    def text(self, column: int) -> Any:
        import polars

        if (kind := self.frame.dtypes[column]).is_nested() or kind in (polars.Binary, polars.Duration):
            raise InputError(f"{self.path}: {self.title(column)} holds {kind}; give each number a column, or `drop` it")
        return super().text(column)


class TextTable(Table):
    def __init__(
        self, path: Path, header: bool | None = None, expected: Collection[str] = (), text: bytes | None = None
    ) -> None:
        """`text` stands in for the file's content."""
        super().__init__(path)
        self._given = text
        self.layout: Layout = find_layout(path, text or read_text(path, head=True), header, expected)
        self.names, self.width = self.layout.names, self.layout.width

    @cached_property
    def _body(self) -> bytes:
        """The rows alone, with one character between their cells."""
        body = (self._given or read_text(self.path)).split(b"\n", self.layout.skipped)[-1]
        if self.layout.separator == " ":
            import polars

            spaced = polars.Series([body.decode()]).str.replace_all(r"[ \t]+", " ")
            return spaced.str.replace_all(r"(?m)^ | $", "").item().encode()
        return body

    def _read(self, kinds: list[Any], in_place: bool = False) -> Any:
        """An empty frame if Polars refuses the rows."""
        import polars

        separator, schema = self.layout.separator, {str(place): kind for place, kind in enumerate(kinds)}
        read = partial(polars.read_csv, has_header=False, separator=separator, schema=schema, glob=False)
        try:
            if in_place:
                return read(self.path, skip_lines=self.layout.skipped)
            # A full first line keeps Polars from judging the width by the first row.
            return read(separator.join("0" * len(kinds)).encode() + b"\n" + self._body)[1:]
        except polars.exceptions.PolarsError:
            return polars.DataFrame()

    def load(self, text: Collection[int] = ()) -> None:
        if not self._load_tidy(text):
            self._load_untidy()
        self.__dict__.pop("_body", None)
        self._require_no_totals()

    def _load_tidy(self, text: Collection[int]) -> bool:
        """One pass is enough if each row is a line, with the width and the kinds of cell of the first row."""
        import polars

        if len(self.layout.first) != self.width:
            return False
        floats = [column not in text and NUMBER.fullmatch(cell) for column, cell in enumerate(self.layout.first)]
        in_place = self._given is None and self.layout.separator != " " and readable_in_place(self.path)
        self.frame = self._read([polars.Float64 if number else polars.String for number in floats], in_place)
        if self.frame.is_empty():
            return False
        self.lines = np.arange(self.layout.skipped + 1, self.layout.skipped + 1 + self.frame.height)
        if self.frame.to_series().null_count():
            self.keep(self.frame.select(polars.any_horizontal(polars.all().is_not_null())).to_series().to_numpy())
        if self.frame.to_series(-1).null_count():  # an empty cell, or a short row
            return False
        # Labels and names repeat, so it is their few spellings that are looked at.
        spellings = [self._spelled(column) for column, number in enumerate(floats) if not number]
        if any(cells.str.contains(r"[\n\r\x00]").any() for cells in spellings):
            return False
        if any((cells.str.strip_chars(PADDING) != cells).any() for cells in spellings):
            self._trim()
        return not self.frame.to_series(-1).null_count()

    def _trim(self) -> None:
        import polars

        cells = polars.col(polars.String).str.strip_chars(PADDING)
        self.frame, self._spellings = self.frame.with_columns(polars.when(cells != "").then(cells).name.keep()), {}

    def _load_untidy(self) -> None:
        import polars

        most = self.width + self.layout.spare
        self.lines, widths = self._measure()
        self._require_widths(widths > most, widths)
        self.frame = self._read([polars.String] * most)
        if self.frame.height != len(widths):
            raise InputError(f'{self.path} has a stray quote; put quotes around whole cells, and write "" inside one')
        self._trim()
        filled = self.frame.select(polars.all().is_not_null()).to_numpy()
        used = filled.any(axis=1)
        self._require_widths(used & ((widths < self.width) | filled[:, self.width :].any(axis=1)), widths)
        self.frame = self.frame.select(self.frame.columns[: self.width])
        self.keep(used)

    def _measure(self) -> tuple[np.ndarray, np.ndarray]:
        """The line on which each row starts, and its number of cells. Polars reports neither."""
        characters = np.frombuffer(self._body, np.uint8)
        quotes, breaks, cuts = (np.flatnonzero(characters == ord(mark)) for mark in ('"', "\n", self.layout.separator))
        ends = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
        starts = self.layout.skipped + 1 + np.concatenate([[0], ends + 1])
        if len(quotes) % 2:
            raise InputError(f"{self.path}, line {starts[-1]}, opens a quote that is never closed; close or remove it")
        if len(quotes):
            cuts = cuts[np.searchsorted(quotes, cuts) % 2 == 0]
        return starts[:-1], np.diff(np.searchsorted(cuts, breaks[ends]), prepend=0) + 1

    def _require_widths(self, ragged: np.ndarray, widths: np.ndarray) -> None:
        for row in np.flatnonzero(ragged):
            comma = self.layout.separator == "," and widths[row] > self.width
            raise InputError(
                f"{self.path}, line {self.lines[row]}, has {widths[row]} cell{'s' * int(widths[row] > 1)} where "
                f"{'the header has' if self.names else 'most rows have'} {self.width}; mend or remove that line"
                + (". A decimal comma or a thousands comma splits a cell: write 1234.5" if comma else "")
            )

    def _require_no_totals(self) -> None:
        for column, cell in enumerate(self.frame.row(-1)):
            summary = isinstance(cell, str) and re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", cell.lower())
            if summary and (self.frame.to_series(column) == cell).sum() == 1:
                raise InputError(f"{self.place(-1, column)}: {cell!r} marks a row of totals; remove that line")


def read_whole_columns(path: Path, names: Sequence[str]) -> np.ndarray:
    """The named columns of whole numbers from 0 up, as an array with one column for each."""
    _, top = next(filled_lines(read_text(path, head=True)), (0, ""))
    table = TextTable(path, not re.fullmatch(r"[\d\s,;|]+", top), names)
    if table.names is None:
        raise InputError(f"{path} has no header; add a first line that names its columns: {listing(names)}")
    columns = [table.find(name) for name in names]
    table.load(text=columns)
    table.require_present(columns, "fill it in, or remove the line")
    values = table.numbers(columns)
    grouped = np.column_stack([table.text(column).str.contains(r"^[1-9]\d{0,2}\.\d{3}$") for column in columns])
    for row, place in np.argwhere(grouped | (values < 0) | (values > 1e15) | (values % 1 != 0))[:1].tolist():
        raise InputError(
            f"{table.place(row, columns[place])}: {table.frame.item(row, columns[place])} should be a whole number "
            "from 0 to 10¹⁵; write it with no fraction and no thousands separator"
        )
    return values.astype(np.int64)
