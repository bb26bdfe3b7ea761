"""Parquet files. An embedded image is found once, and from then on is read by itself, with no Parquet reader."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed._storage import files as storage
from mixfeed._storage.files import checksum_of
from mixfeed._storage.zip import ZipPath
from mixfeed.sources._table.hugging_face import class_names_in, holds_bytes
from mixfeed.sources._table.sheet import ROWS_LOOKED_AT, Embedded, Sheet

_LENGTH_BYTES = 4  # before each value
_ROWS_AT_ONCE = 1 << 14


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
        return chunk.compression == "UNCOMPRESSED" and not isinstance(self.name, ZipPath)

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
