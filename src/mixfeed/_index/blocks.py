"""The block index: where the MCUs of a source's JPEGs begin, so that a crop need not walk up to them.

It is two files in the cache folder, which workers and ranks share. One holds the entries, and is only ever
appended to. The other is a table that finds an entry by a hash of its file's name, and is replaced whole.

Nothing in either is trusted. An entry is used only if its own checksum holds, and so does that of the file as read.
"""

from __future__ import annotations

import contextlib
import os
import struct
import weakref
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from mixfeed._index import file_format
from mixfeed._index.columns import key_of
from mixfeed._index.index import cache_name
from mixfeed._pixels.decode.jpeg import NO_MARKS, Marks
from mixfeed._storage.cache_folder import cache_folder

NO_ENTRY = -1
"""In the table: the file was read, and does not suit."""

_FORMAT = 2  # of a mark. It is part of the files' names, so that an index in another format is never opened.
_CHECKSUM = struct.Struct("<I")  # of the rest of the entry
_HEADER = struct.Struct("<III")  # the file's checksum, the spacing of the marks, and their number
HEADER_BYTES = _CHECKSUM.size + _HEADER.size
MARK_BYTES = 8
_USUAL_ENTRY_BYTES = 8192


class Paths(NamedTuple):
    table: str
    entries: str

    @classmethod
    def of(cls, title: str) -> Paths:
        """Sources that differ only in their options have one title, and so share an index."""
        stem = os.path.join(cache_folder(), cache_name(["blocks", _FORMAT, title]))
        return cls(f"{stem}.blocks-table", f"{stem}.blocks")


class Table(NamedTuple):
    """A row for each file that has been read, in the order of the keys."""

    keys: np.ndarray
    starts: np.ndarray
    """Where each entry is, or ``NO_ENTRY``."""
    stamps: np.ndarray
    """A checksum of each file's size and times, by which a later build knows that it has not changed."""


_EMPTY_TABLE = Table(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint32))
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
        """A descriptor. Were the file mapped, overwriting it would kill the process."""
        self._size = 0
        table_file = file_format.read(paths.table)
        if table_file is not None:
            self.table = Table(**table_file.columns)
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
