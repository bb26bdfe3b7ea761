"""The sheets of CSV, TSV, JSON Lines and Parquet files, and of Hugging Face datasets."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any, NamedTuple

from mixfeed._base.errors import SourceError, counted
from mixfeed._base.text import lines_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import has_picture_ending
from mixfeed._index.lists import meaningful_lines
from mixfeed._storage import files as storage
from mixfeed._storage.files import checksum_of
from mixfeed.fields._infer import plain_kind
from mixfeed.sources._table.sheet import (
    IMAGE_COLUMNS,
    ROWS_LOOKED_AT,
    VIDEO_COLUMNS,
    Embedded,
    Sheet,
    ThousandsPoints,
    simplified,
)

_SEPARATORS = "\t;,| "
_QUOTATION = re.compile(r'(?:^|\t)"(?:[^"\t\n]|"")*"(?!") *\S', re.MULTILINE)  # "Stop" says the sign

_Row = tuple[int, list[str]]

_ROWS_AT_ONCE = 1 << 14
_SCALARS = ("int", "uint", "float", "bool", "string", "large_string")
_SET_BY_US = ("size", "original_size", "mask", "target", "tags", "captions")

_LENGTH_BYTES = 4  # before each value


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


class Delimited(Sheet):
    """CSV or TSV, as people and their spreadsheets save them.

    ``image`` is the column that the user has named, if any. Without a header, columns are named 0, 1 and so on.

    ``csv.Sniffer`` would find the separator worse: a title above the header, or decimal commas, mislead it.
    """

    is_text = True
    unit = "line"

    def __init__(self, name: str, text: str, image: str | int | None, build_log: BuildLog) -> None:
        super().__init__(name)
        self._text = text
        opening = list(itertools.islice(meaningful_lines(text), ROWS_LOOKED_AT))
        if not opening:
            raise SourceError(f"{name} is empty. Write a header, and a line for each image.")
        named = _named_header(opening, [image] if isinstance(image, str) else (*IMAGE_COLUMNS, *VIDEO_COLUMNS))
        self._header = named or _widest_header(opening)
        has_header = named is not None or not (
            isinstance(image, int) or any(map(has_picture_ending, self._header.cells))
        )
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
                        f"line {above + reader.line_num} of {self.name} has {counted(len(cells), 'cells')}, but its "
                        f"header has {width}. Put quotes around a cell that holds {self._header.separator!r}."
                    )
                yield above + reader.line_num, cells + [""] * (width - len(cells))
        except csv.Error as error:
            problem = f"line {above + reader.line_num} of {self.name} cannot be read ({error})"
            raise SourceError(f"{problem}. Check its quotes: one inside a quoted cell is written twice.") from error

    def _refuse_swallowed_rows(self, cells: list[str], line: int) -> None:
        """A stray quote opens a cell that runs on to the next stray one."""
        for later in (later for cell in cells for later in cell.split("\n")[1:]):
            pieces = later.split(self._header.separator)
            if len(pieces) == len(self.columns) > 1 and any(
                "." in text and has_picture_ending(text) for text in pieces
            ):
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
        if any(has_picture_ending(cell) and "." in cell for reading in readings for cell in reading.cells):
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


def is_hugging_face(dataset: Any) -> bool:
    return type(dataset) is getattr(sys.modules.get("datasets"), "Dataset", None)


def holds_bytes(column_type: Any) -> bool:
    """Whether an Arrow column is of files' bytes, bare or as ``{bytes, path}``."""
    from pyarrow import types

    if types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return types.is_binary(column_type) or types.is_large_binary(column_type)


def class_names_in(features: Any, path: str = "") -> dict[str, list[str]]:
    """Each ``ClassLabel``'s names, by ``column`` or ``column.member``, from features in their stored form."""
    if isinstance(features, list):
        return class_names_in(features[0], path) if features else {}
    if not isinstance(features, dict):
        return {}
    if features.get("_type") == "ClassLabel":
        return {path: [str(name) for name in features.get("names") or ()]}
    if isinstance(features.get("_type"), str):
        return class_names_in(features.get("feature"), path)
    members = (class_names_in(feature, f"{path}.{name}" if path else name) for name, feature in features.items())
    return {name: names for member in members for name, names in member.items()}


def plain_arguments(dataset: Any) -> dict[str, Any] | None:
    """The arguments with which ``Table`` gives what the dataset's own items hold: ``image``, numbers and text."""
    if not is_hugging_face(dataset) or not len(dataset):
        return None
    format = dataset.format
    features = dataset.features.to_dict()
    image = features.pop("image", {})
    if format["type"] or set(format["columns"]) != set(dataset.column_names) or image != {"_type": "Image"}:
        return None
    kinds = {name: isinstance(feature, dict) and feature.get("_type") for name, feature in features.items()}
    for name, kind in kinds.items():
        is_scalar = kind == "ClassLabel" or (kind == "Value" and features[name]["dtype"].startswith(_SCALARS))
        if not is_scalar or name in _SET_BY_US:
            return None
    first = dataset.data.column("image")[0].as_py() or {}
    if not (first.get("bytes") or os.path.isabs(first.get("path") or "")):
        return None
    label = "label" if kinds.get("label") == "ClassLabel" else False
    fields = {name: plain_kind(name) for name in features if name != label}
    return {"image": "image", "label": label, "caption": False, "objects": False, "fields": fields}


class Arrow(Sheet):
    """A ``datasets.Dataset``. Its images stay in Arrow's memory, and none is decoded by ``datasets``."""

    def __init__(self, dataset: Any) -> None:
        super().__init__("the dataset")
        self._table = dataset.data.table
        # After a shuffle, a filter or a split, these are the table's rows that the dataset has.
        self._rows = None if dataset._indices is None else dataset._indices.column(0).to_numpy()
        self.columns = list(dataset.column_names)
        self.embedded = [field.name for field in self._table.schema if holds_bytes(field.type)]
        self.class_names = class_names_in(dataset.features.to_dict())
        light = [name for name in self.columns if name not in self.embedded]
        self.opening = self._table.select(light).slice(0, ROWS_LOOKED_AT).to_pylist()

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        cells = [self._pictures(name) if name in self.embedded else self._values(self._table[name]) for name in columns]
        return enumerate(zip(*cells))

    def _values(self, column: Any) -> Iterator[Any]:
        column = column if self._rows is None else column.take(self._rows)
        for start in range(0, len(column), _ROWS_AT_ONCE):
            yield from column.slice(start, _ROWS_AT_ONCE).to_pylist()

    def _pictures(self, name: str) -> Iterator[Embedded | str | None]:
        column = self._table[name]
        members = {field.name: values for field, values in zip(_fields_of(column.type), column.flatten())}
        are_there = self._values(members.get("bytes", column).is_valid())
        rows = range(len(column)) if self._rows is None else self._rows.tolist()
        paths = self._values(members["path"]) if "path" in members else [None] * len(rows)
        for row, is_there, path in zip(rows, are_there, paths):
            yield Embedded(path, None, row, row + 1) if is_there else path


def _fields_of(column_type: Any) -> list[Any]:
    return [column_type.field(number) for number in range(column_type.num_fields)]


class Copies:
    """The file in the cache folder for pictures that cannot be read where they lie."""

    def __init__(self, path: str, build_log: BuildLog) -> None:
        self._path = path
        self._partial = f"{path}.{os.getpid()}.partial"
        self._build_log = build_log
        self._file: IO[bytes] | None = None

    def add(self, data: bytes, name: str | None, table: str) -> Embedded:
        if self._file is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._file = open(self._partial, "wb")  # noqa: SIM115 (``__exit__`` closes it)
        start = self._file.tell()
        self._file.write(data)
        self._build_log.note(f"pictures are compressed inside their table, so they were copied to {self._path}", table)
        return Embedded(name, self._path, start, start + len(data), checksum_of(data))

    def __enter__(self) -> Copies:
        return self

    def __exit__(self, failure: type | None, *_: Any) -> None:
        if self._file is None:
            return
        self._file.close()
        if failure:
            os.unlink(self._partial)
        else:
            os.replace(self._partial, self._path)
            self._build_log.watch(self._path)


class Parquet(Sheet):
    """An embedded image is found once, and from then on is read by itself, with no Parquet reader."""

    def __init__(self, path: str, copies: Copies, build_log: BuildLog) -> None:
        super().__init__(path)
        self._copies = copies
        stamp = build_log.watch(path)
        if stamp is None:
            raise SourceError(f"{path} does not exist. Check the path or the pattern.")
        self._size = stamp.size
        with self._opened() as (file, _):
            schema = file.schema_arrow
            self.columns = [name for name in schema.names if not name.startswith("__index_level_")]
            self.embedded = [field.name for field in schema if holds_bytes(field.type)]
            light = [name for name in self.columns if name not in self.embedded]
            first = next(file.iter_batches(ROWS_LOOKED_AT, columns=light), None) if light else None
            self.opening = [] if first is None else first.to_pylist()
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.class_names = class_names_in(described.get("info", {}).get("features", {}))

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        return enumerate(self._cells(columns, [name for name in pictures if name in self.embedded]), 1)

    def _cells(self, columns: Sequence[str], embedded: list[str]) -> Iterator[Sequence[Any]]:
        distinct = list(dict.fromkeys(columns))
        with self._opened() as (file, reads):
            for group in range(file.num_row_groups):
                reads.pieces.clear()
                places = {name: _Places(reads, self._is_plain(file, group, name)) for name in embedded}
                at_once = ROWS_LOOKED_AT if embedded else _ROWS_AT_ONCE
                for batch in file.iter_batches(at_once, [group], distinct, use_threads=False):
                    cells = batch.to_pydict()
                    for name, own in places.items():
                        cells[name] = [self._picture(cell, own) for cell in cells[name]]
                    yield from zip(*(cells[name] for name in columns))

    def _is_plain(self, file: Any, group: int, name: str) -> bool:
        described = file.metadata.row_group(group)
        chunks = map(described.column, range(described.num_columns))
        chunk = next(chunk for chunk in chunks if chunk.path_in_schema in (name, f"{name}.bytes"))
        return chunk.compression == "UNCOMPRESSED" and not storage.is_in_archive(self.name)

    def _picture(self, cell: Any, places: _Places) -> Embedded | str | None:
        data, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if not data:
            return name
        start = places.find(data)
        if start is None:
            return self._copies.add(data, name, self.name)
        return Embedded(name, self.name, start, start + len(data), checksum_of(data))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, _Reads]]:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError as error:
            raise SourceError(
                f"{self.name} is a Parquet file. Install mixfeed's extra `parquet` to read it."
            ) from error
        with storage.open_file(self.name, self._size) as file:
            reads = _Reads(file)
            try:
                yield pyarrow.parquet.ParquetFile(reads, pre_buffer=False), reads
            except pyarrow.ArrowException as error:
                advice = "Copy it again; if it is a Git LFS pointer, run `git lfs pull`."
                raise SourceError(f"{self.name} is not a whole Parquet file ({error}). {advice}") from error


class _Reads(io.RawIOBase):
    """Keeps what Arrow reads, which is each column of a row group in one piece."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.pieces: list[tuple[int, bytes]] = []

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def read(self, size: int = -1) -> bytes:
        start = self._file.tell()
        self.pieces.append((start, self._file.read(size)))
        return self.pieces[-1][1]


class _Places:
    """Finds a column's values in the file. Comparing their bytes makes that right whatever the pages' encoding."""

    def __init__(self, reads: _Reads, is_plain: bool) -> None:
        self._reads = reads
        self._is_plain = is_plain
        self._piece = 0
        self._end = 0
        """Where in that piece the last value ended. The next usually follows it."""

    def find(self, data: bytes) -> int | None:
        pieces = self._reads.pieces if self._is_plain else []
        for number, first in [(self._piece, self._end), *((number, 0) for number in range(len(pieces)))]:
            offset, piece = pieces[number] if pieces else (0, b"")
            follows = piece.startswith(data, first + _LENGTH_BYTES)
            start = first + _LENGTH_BYTES if follows else piece.find(data, first)
            if start >= 0:
                self._piece, self._end = number, start + len(data)
                return offset + start
        return None
