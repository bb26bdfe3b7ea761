"""The block index: where the MCUs of a source's JPEGs begin, so that a crop need not walk up to them.

It is two files in the cache folder, which workers and ranks share. One holds the entries, and is only ever
appended to. The other is a table that finds an entry by a hash of its file's name, and is replaced whole.

Nothing in either is trusted. An entry is used only if its own checksum holds, and so does that of the file as read.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import struct
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from mixfeed._base.errors import BadFile, SourceError
from mixfeed._base.host import locked_file
from mixfeed._base.log import track
from mixfeed._base.retry import retrying
from mixfeed._decode.encoded import NO_MARKS, Jpeg, Marks
from mixfeed._decode.picture import MAX_PIXELS
from mixfeed._index.columns import key_of, read_columns, write_columns
from mixfeed._index.index import cache_name
from mixfeed._index.listing import has_video_ending
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob
from mixfeed._storage.locations import cache_folder

NO_ENTRY = -1
"""In the table: the file was read, and does not suit."""

_FORMAT = 2  # the format of a mark. It is part of the files' names, so that an index in another format is never opened.
_CHECKSUM = struct.Struct("<I")  # of the rest of the entry
_HEADER = struct.Struct("<III")  # the file's checksum, the spacing of the marks, and their number
HEADER_BYTES = _CHECKSUM.size + _HEADER.size
MARK_BYTES = 8
_USUAL_ENTRY_BYTES = 8192


# Together these keep an index within 5% of its files' bytes.
_SHARE_OF_FILE = 0.04
_MOST_WASTE = 0.2  # the share of the entries that may be outdated before a build starts afresh

_SAMPLES_PER_TASK = 16
_TASKS_AT_ONCE = 1024
_SECONDS_BETWEEN_SAVES = 30


class Paths(NamedTuple):
    table: str
    entries: str

    @classmethod
    def of(cls, title: str) -> Paths:
        """Sources that differ only in their options have one title, and so share an index."""
        stem = os.path.join(cache_folder(), cache_name(["blocks", _FORMAT, title]))
        return cls(f"{stem}.blocks-table", f"{stem}.blocks")


class EntryTable(NamedTuple):
    """A row for each file that has been read, in the order of the keys."""

    keys: np.ndarray
    starts: np.ndarray
    """Where each entry is, or ``NO_ENTRY``."""
    stamps: np.ndarray
    """A checksum of each file's size and times, by which a later build knows that it has not changed."""


_EMPTY_TABLE = EntryTable(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint32))
ROW_BYTES = sum(column.itemsize for column in _EMPTY_TABLE)


def pack_entry(data: np.ndarray, marks: Marks) -> bytes:
    rest = _HEADER.pack(crc32(data.data), marks.spacing, len(marks.cursors)) + marks.cursors.tobytes()
    return _CHECKSUM.pack(crc32(rest)) + rest


class BlockIndex:
    """The index as it is now. One that is absent, or whose table is damaged, is empty."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.table = _EMPTY_TABLE
        self._entries = -1
        """The descriptor of the entries' file. Were the file mapped, overwriting it would kill the process."""
        self._size = 0
        table_file = read_columns(paths.table)
        if table_file is not None:
            self.table = EntryTable(**table_file.columns)
            with contextlib.suppress(OSError):
                self._entries = os.open(paths.entries, os.O_RDONLY)
                weakref.finalize(self, os.close, self._entries)
                self._size = os.fstat(self._entries).st_size

    def __reduce__(self) -> tuple:
        return BlockIndex, (self.paths,)  # a worker on another machine may find nothing there

    def __bool__(self) -> bool:
        return self._size > 0

    def row_of(self, key: int) -> int | None:
        keys = self.table.keys
        row = int(keys.searchsorted(key))
        return row if row < len(keys) and keys.item(row) == key else None

    def entry(self, row: int) -> np.ndarray | None:
        """The bytes of a row's entry. None if it has none, or that is damaged."""
        start = self.table.starts.item(row)
        if not 0 <= start < self._size:
            return None
        entry = self._read(start, _USUAL_ENTRY_BYTES)
        if len(entry) < HEADER_BYTES:
            return None
        (checksum,) = _CHECKSUM.unpack_from(entry.data)
        _, _, count = _HEADER.unpack_from(entry.data, _CHECKSUM.size)
        size = min(HEADER_BYTES + MARK_BYTES * count, self._size - start)
        entry = entry[:size] if size <= len(entry) else self._read(start, size)
        return entry if count and crc32(entry.data[_CHECKSUM.size :]) == checksum else None

    def _read(self, start: int, size: int) -> np.ndarray:
        try:
            return np.frombuffer(os.pread(self._entries, size, start), np.uint8)
        except OSError:  # as when another NFS client has replaced it
            return np.empty(0, np.uint8)

    def marks_of(self, file: object, data: np.ndarray) -> Marks:
        """``NO_MARKS``, unless these very bytes were indexed under this file's name."""
        row = self.row_of(key_of(file))
        entry = None if row is None else self.entry(row)
        if entry is None:
            return NO_MARKS
        file_checksum, spacing, _ = _HEADER.unpack_from(entry.data, _CHECKSUM.size)
        return Marks(entry[HEADER_BYTES:].view(np.int64), spacing) if crc32(data.data) == file_checksum else NO_MARKS


class _Examined(NamedTuple):
    key: int
    stamp: int
    entry: bytes | None
    """Empty if the file does not suit. None if the index has it already."""
    is_indexed: bool


def build_block_index(title: str, count: int, blobs_of: Callable[[int], Sequence[Blob]]) -> dict[str, Any]:
    """Index the images of ``count`` samples. Of ranks that get here at once, one builds and the others wait."""
    paths = Paths.of(title)
    try:
        with locked_file(f"{paths.entries}.lock"):
            found = _extend(paths, title, count, blobs_of)
            if _waste(paths) > _MOST_WASTE:
                os.unlink(paths.table)
                found = _extend(paths, title, count, blobs_of)
            size = sum(os.path.getsize(path) for path in paths if os.path.exists(path))
    except OSError as error:
        raise SourceError(
            f"The block index of {title} could not be finished: {error}. Run it again to go on; if the cache folder "
            "is at fault, set MIXFEED_CACHE_DIR to a writable one with room for 5% of the dataset."
        ) from error
    return {"files": found.files, "indexed": found.indexed, "read": found.read, "bytes": size, "path": paths.entries}


class _Counts(NamedTuple):
    files: int
    indexed: int
    read: int


def _extend(paths: Paths, title: str, count: int, blobs_of: Callable[[int], Sequence[Blob]]) -> _Counts:
    index = BlockIndex(paths)
    if not len(index.table.keys):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(paths.entries)  # not emptied, since a running loader may have it open
    stamp_of = functools.lru_cache(maxsize=64)(_stamp_of)  # a shard's members share its stamp

    def examine(rows: range) -> list[list[_Examined]]:
        return [[_examine(blob, index, stamp_of) for blob in blobs_of(row)] for row in rows]

    files = indexed = read = 0
    with open(paths.entries, "ab") as entries, contextlib.closing(_Writer(paths, index.table, entries)) as writer:
        for sample in track(_for_each_sample(examine, count), f"Indexing the blocks of {title}", count):
            for found in sample:
                writer.add(found)
                files += 1
                indexed += found.is_indexed
                read += found.entry is not None
    return _Counts(files, indexed, read)


def _for_each_sample(examine: Callable[[range], list[list[_Examined]]], count: int) -> Iterator[list[_Examined]]:
    """On threads, since reading and walking both let go of the GIL."""
    tasks = (range(count)[first : first + _SAMPLES_PER_TASK] for first in range(0, count, _SAMPLES_PER_TASK))
    while some := list(itertools.islice(tasks, _TASKS_AT_ONCE)):
        yield from itertools.chain.from_iterable(storage.concurrently(examine, some))


def _stamp_of(path: str) -> int:
    return crc32(repr(storage.stamp(path)).encode())


def _examine(blob: Blob, index: BlockIndex, stamp_of: Callable[[str], int]) -> _Examined:
    key = key_of(blob)
    stamp = stamp_of(blob.path)
    row = index.row_of(key)
    if row is not None and index.table.stamps[row] == stamp:
        kept = index.entry(row)
        if kept is not None or index.table.starts[row] == NO_ENTRY:
            return _Examined(key, stamp, None, kept is not None)
    entry = _entry_of(blob)
    return _Examined(key, stamp, entry, bool(entry))


def _entry_of(blob: Blob) -> bytes:
    if has_video_ending(str(blob)):
        return b""
    try:
        try:
            data = blob.read()
        except OSError as error:
            data = retrying(blob.read, error, may_pass=lambda error: isinstance(error, OSError))
    except BadFile:  # which a loader reports, with the step that draws it
        return b""
    marks = _find_marks(data)
    return b"" if marks is None else pack_entry(data, marks)


def _find_marks(data: np.ndarray) -> Marks | None:
    jpeg = Jpeg.open(data)
    if jpeg is None or jpeg.height * jpeg.width > MAX_PIXELS:
        return None
    return jpeg.find_marks(most=int(_SHARE_OF_FILE * len(data) - HEADER_BYTES - ROW_BYTES) // MARK_BYTES)


class TrialIndex:
    """Stands in for a ``BlockIndex``, to time what one would save. It indexes each file at first sight."""

    def __init__(self) -> None:
        self._marks: dict[str, Marks] = {}

    def marks_of(self, file: object, data: np.ndarray) -> Marks:
        if str(file) not in self._marks:
            self._marks[str(file)] = _find_marks(data) or NO_MARKS
        return self._marks[str(file)]


class _Writer:
    """Appends entries. The table is saved now and then, and on closing, so that an interrupted build loses little."""

    def __init__(self, paths: Paths, table: EntryTable, entries: IO[bytes]) -> None:
        self._paths = paths
        self._table = table
        self._entries = entries
        self._rows: dict[int, tuple[int, int]] = {}
        self._saved = time.monotonic()
        entries.write(bytes(-entries.tell() % MARK_BYTES))  # a killed build may have stopped inside a word

    def add(self, found: _Examined) -> None:
        if found.entry is None or found.key in self._rows:
            return
        start = self._entries.tell() if found.entry else NO_ENTRY
        self._entries.write(found.entry)
        self._rows[found.key] = start, found.stamp
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self._save()

    def close(self) -> None:
        if self._rows:
            self._save()

    def _save(self) -> None:
        self._entries.flush()
        new = list(self._rows), *zip(*self._rows.values())
        columns = [np.concatenate([np.array(added, old.dtype), old]) for added, old in zip(new, self._table)]
        _, firsts = np.unique(columns[0], return_index=True)  # so a new row displaces an old one
        self._table = EntryTable(*(column[firsts] for column in columns))
        write_columns(self._paths.table, self._table._asdict(), {})
        self._rows = {}
        self._saved = time.monotonic()


def _waste(paths: Paths) -> float:
    """The share of the entries' file that the table no longer points to."""
    index = BlockIndex(paths)
    entries = map(index.entry, range(len(index.table.keys)))
    used = sum(len(entry) for entry in entries if entry is not None)
    return 1 - used / size if (size := os.path.getsize(paths.entries)) else 0
