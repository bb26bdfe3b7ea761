"""CSV, TSV and JSON Lines, as people and their spreadsheets save them.

``csv.Sniffer`` would find the separator worse: a title above the header, or decimal commas, mislead it.
"""

from __future__ import annotations

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError
from mixfeed._base.text import lines_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import has_image_ending
from mixfeed._index.lists import meaningful_lines
from mixfeed.sources._table.cells import ThousandsPoints
from mixfeed.sources._table.roles import IMAGE_COLUMNS, simplified
from mixfeed.sources._table.sheet import ROWS_LOOKED_AT, Sheet

_SEPARATORS = "\t;,| "
_QUOTATION = re.compile(r'(?:^|\t)"(?:[^"\t\n]|"")*"(?!") *\S', re.MULTILINE)  # "Stop" says the sign

_Row = tuple[int, list[str]]


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


class Delimited(Sheet):
    """``image`` is the column that the user has named, if any. Without a header, columns are named 0, 1 and so on."""

    is_text = True
    unit = "line"

    def __init__(self, name: str, text: str, image: str | int | None, build_log: BuildLog) -> None:
        super().__init__(name)
        self._text = text
        opening = list(itertools.islice(meaningful_lines(text), ROWS_LOOKED_AT))
        if not opening:
            raise SourceError(f"{name} is empty. Write a header, and a line for each image.")
        named = _named_header(opening, [image] if isinstance(image, str) else IMAGE_COLUMNS)
        self._header = named or _widest_header(opening)
        has_header = named is not None or not (isinstance(image, int) or any(map(has_image_ending, self._header.cells)))
        self.has_header = has_header
        # Many programs write TSV with no quoting, and then a quotation mark is plain text.
        self._is_quoted = self._header.separator != "\t" or '"' not in text or not _QUOTATION.search(text)
        self._first_line = self._header.line + has_header
        self.columns = self._header.cells if has_header else [*map(str, range(len(self._header.cells)))]
        above = [line for number, line in opening if number < self._header.line]
        build_log.note("lines above the header were passed over", above[0] if above else "", len(above))
        first_rows = itertools.islice(self._all_cells(), ROWS_LOOKED_AT)
        self.opening = [dict(zip(self.columns, cells)) for _, cells in first_rows]

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        for repeated in (column for column in columns if self.columns.count(column) > 1):
            raise SourceError(f"{self.name} has two columns called {repeated!r}. Rename one.")
        places = [self.columns.index(column) for column in columns]
        rows = ((number, [cells[place].strip() for place in places]) for number, cells in self._all_cells())
        return self._without_thousands_points(rows, columns) if self._header.separator in ";\t" else rows

    def _without_thousands_points(self, rows: Iterator[_Row], columns: Sequence[str]) -> Iterator[_Row]:
        watchers = [ThousandsPoints() for _ in columns]
        for number, cells in rows:
            for watcher, cell in zip(watchers, cells):
                watcher.see(cell)
            yield number, cells
        for column, watcher in zip(columns, watchers):
            if watcher.in_doubt:
                raise SourceError(
                    f"{self.name} has {watcher.in_doubt!r} in {column!r}, where the point may mark thousands. Save it "
                    "with no mark between thousands; or, if it is a decimal point, with commas between the cells."
                )

    def _all_cells(self) -> Iterator[_Row]:
        above = self._first_line - 1
        lines = (line.lstrip("\ufeff") + "\n" for line in itertools.islice(lines_of(self._text), above, None))
        quote = '"' if self._is_quoted else None
        reader = csv.reader(
            lines, delimiter=self._header.separator, quotechar=quote, skipinitialspace=True, strict=True
        )
        width = len(self.columns)
        repeated_header = self._header.cells if self._first_line > self._header.line else None
        last_line = 0
        try:
            for cells in reader:
                if reader.line_num > last_line + 1:
                    self._refuse_swallowed_rows(cells, above + last_line + 1)
                last_line = reader.line_num
                if not any(map(str.strip, cells)) or cells[0].startswith("# ") or cells == repeated_header:
                    continue
                if len(cells) > width and any(map(str.strip, cells[width:])):
                    raise SourceError(
                        f"line {above + reader.line_num} of {self.name} has {len(cells)} cells, but its header has "
                        f"{width}. Put quotes around a cell that holds {self._header.separator!r}."
                    )
                yield above + reader.line_num, cells + [""] * (width - len(cells))
        except csv.Error as error:
            problem = f"line {above + reader.line_num} of {self.name} cannot be read ({error})"
            raise SourceError(f"{problem}. Check its quotes: one inside a quoted cell is written twice.") from error

    def _refuse_swallowed_rows(self, cells: list[str], line: int) -> None:
        """A stray quote opens a cell that runs on to the next stray one."""
        for later in (later for cell in cells for later in cell.split("\n")[1:]):
            pieces = later.split(self._header.separator)
            if len(pieces) == len(self.columns) > 1 and any("." in text and has_image_ending(text) for text in pieces):
                raise SourceError(
                    f"line {line} of {self.name} opens a quote that takes in the row {later[:60]!r}. Check its quotes: "
                    "put a cell that has one in quotes, and write it twice."
                )


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _named_header(opening: list[tuple[int, str]], names: Sequence[str]) -> _Header | None:
    """The first line with a cell that is one of ``names``. It lies above any that names an image."""
    wanted = set(map(simplified, names))
    for number, line in opening:
        readings = [_Header(number, separator, _cells(line, separator)) for separator in _SEPARATORS]
        if any(has_image_ending(cell) and "." in cell for reading in readings for cell in reading.cells):
            return None
        fitting = [reading for reading in readings[:-1] if wanted & set(map(simplified, reading.cells))]
        if fitting:
            return max(fitting, key=lambda reading: len(reading.cells))
    return None


def _widest_header(opening: list[tuple[int, str]]) -> _Header:
    """By the separator that gives the most lines one number of cells, the first line that fills two of them."""

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(len(_cells(line, separator)) for _, line in opening)
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    marks = _SEPARATORS[:-1]
    separator = max(marks if any(agreement(mark)[0] for mark in marks) else _SEPARATORS, key=lambda s: agreement(s)[0])
    _, width = agreement(separator)
    headers = [_Header(number, separator, _cells(line, separator)) for number, line in opening]
    filled = (header for header in headers if len(header.cells) >= width and sum(map(bool, header.cells)) > 1)
    return next(filled, headers[0])


class JsonLines(Sheet):
    """An object on each line, or one list of objects."""

    unit = "line"

    def __init__(self, name: str, text: str) -> None:
        super().__init__(name)
        self._text = text
        self.opening = [row for _, row in itertools.islice(self._objects(), ROWS_LOOKED_AT)]
        self.columns = list(dict.fromkeys(key for _, row in self._objects() for key in row))  # the first may lack some
        if not self.columns:
            raise SourceError(f"{name} is empty. Write a JSON object for each image.")

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        return ((number, [*map(row.get, columns)]) for number, row in self._objects())

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._text[:1000].lstrip().startswith("["):
            self.unit = "entry"
            rows = enumerate(self._parsed(self._text, 1), 1)
        else:
            rows = ((number, self._parsed(line, number)) for number, line in meaningful_lines(self._text))  # type: ignore[assignment]
        for number, row in rows:
            if not isinstance(row, dict):
                raise SourceError(
                    f"{self.unit} {number} of {self.name} is not a JSON object. Write one for each image."
                )
            yield number, row

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            place = f"line {line + getattr(error, 'lineno', 1) - 1} of {self.name}"
            advice = "JSON Lines has one whole object on each line; for a COCO file, use Coco."
            raise SourceError(f"{place} is not valid JSON ({getattr(error, 'msg', error)}). {advice}") from error
