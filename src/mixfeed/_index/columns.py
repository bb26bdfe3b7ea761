"""Columns as flat arrays, with offsets where rows differ in length, and the file that holds them.

The file is a fixed prefix, a JSON header, and arrays that need no parsing. Only a copy of it is ever mapped: a process
that has mapped a file is killed when that is overwritten, as ``cp`` does, or replaced by another NFS client.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import shutil
import struct
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from isal import isal_zlib

from mixfeed._base.host import anonymous_file, locked_file, map_file
from mixfeed._storage import files as storage

Columns = dict[str, np.ndarray]


VERSION = 12
"""Goes up when the format changes, or what a build makes of the same files."""

_MAGIC = b"mixfeed\0"
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of all that follows, length of the header
_ALIGNMENT = 64


MOST_PRIVATE_BYTES = 32 << 20
"""A larger index is copied once for all of a host's ranks."""


def offsets_of(lengths: Iterable[int] | np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last ends: ``[2, 3]`` gives ``[0, 2, 5]``."""
    lengths = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


class RaggedBuilder:
    """Gathers rows of bytes, with no Python object kept for any."""

    def __init__(self) -> None:
        self._values = bytearray()
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def add(self, row: bytes | memoryview) -> None:
        self._values += row
        self._offsets.append(len(self._values))

    def add_string(self, row: str) -> None:
        """The text may be a file name that is not valid Unicode."""
        self.add(row.encode("utf-8", "surrogatepass"))

    def columns(self, name: str) -> Columns:
        """The columns ``name`` and ``name.offsets``. No row may be added afterwards."""
        return {name: np.frombuffer(self._values, np.uint8), f"{name}.offsets": np.frombuffer(self._offsets, np.int64)}


def pack_bytes(name: str, rows: Iterable[Any]) -> Columns:
    """The columns ``name`` and ``name.offsets``, for rows of bytes."""
    builder = RaggedBuilder()
    for row in rows:
        builder.add(row)
    return builder.columns(name)


def pack_strings(name: str, rows: Iterable[str]) -> Columns:
    """``pack_bytes`` for text."""
    builder = RaggedBuilder()
    for row in rows:
        builder.add_string(row)
    return builder.columns(name)


def pack_lists(name: str, rows: Sequence[Sequence[int]]) -> Columns:
    """The columns ``name`` and ``name.offsets``, for rows of integers."""
    return {name: np.fromiter(chain.from_iterable(rows), np.int64), f"{name}.offsets": offsets_of(map(len, rows))}


class RaggedColumn:
    """Reads what a ``pack_`` function wrote. Memory views keep a look-up cheap."""

    def __init__(self, columns: Mapping[str, np.ndarray], name: str) -> None:
        self._values = columns[name].data
        self._offsets = columns[f"{name}.offsets"].data

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> memoryview:
        return self._values[self._offsets[row] : self._offsets[row + 1]]

    def string(self, row: int) -> str:
        """One row of what ``pack_strings`` wrote."""
        return str(self._values[self._offsets[row] : self._offsets[row + 1]], "utf-8", "surrogatepass")

    def strings(self) -> Iterator[str]:
        """Every row of what ``pack_strings`` wrote."""
        return map(self.string, range(len(self)))


def identity_of(columns: Columns, *names: str) -> str:
    """A digest of the named columns, by which a saved state knows its source. It is the same in every release."""
    digest = hashlib.sha256()
    for name in names:
        for column in (columns.get(name), columns.get(f"{name}.offsets")):
            if column is not None:
                digest.update(np.ascontiguousarray(column, None if column.dtype == np.uint8 else "<i8").data)
    return digest.hexdigest()[:16]


def key_of(file: object) -> int:
    """A 64-bit hash of a file's name, which is the same in every process."""
    digest = hashlib.blake2b(os.fsencode(str(file)), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class IndexFile(NamedTuple):
    """What ``read_columns`` found, and the stamp that the file had then."""

    columns: Columns
    header: dict[str, Any]
    stamp: storage.Stamp | None


def write_columns(path: str, columns: Columns, header: dict[str, Any]) -> None:
    """Write the file whole or not at all. The caller holds its lock. ``columns`` are contiguous."""
    layout = {name: (column.dtype.str, column.shape) for name, column in columns.items()}
    encoded_header = json.dumps({**header, "layout": layout}).encode()
    arrays = [column.reshape(-1).view(np.uint8).data for column in columns.values()]
    partial = f"{path}.partial"  # the lock makes this name ours, and a killed build's is written over
    try:
        with open(partial, "wb") as file:
            file.seek(_PREFIX.size)
            checksum = 0
            for section in (memoryview(encoded_header), *arrays):
                file.write(section)
                padding = bytes(-file.tell() % _ALIGNMENT)
                file.write(padding)
                checksum = isal_zlib.crc32(padding, isal_zlib.crc32(section, checksum))
            file.seek(0)
            file.write(_PREFIX.pack(_MAGIC, VERSION, checksum, len(encoded_header)))
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def read_columns(path: str) -> IndexFile | None:
    """None if the file is absent, damaged or of another version."""
    try:
        with open(path, "rb") as file:
            stamp = storage.stamp(path)
            data = map_steadily(file, os.path.basename(path), file.read(_PREFIX.size))
        magic, version, checksum, header_size = _PREFIX.unpack_from(data.data)
        if magic != _MAGIC or version != VERSION or checksum != isal_zlib.crc32(data[_PREFIX.size :].data):
            forget_copy(os.path.basename(path))
            return None
        offset = _PREFIX.size + header_size
        header = json.loads(data[_PREFIX.size : offset].tobytes())
    except (OSError, ValueError, struct.error):
        return None
    columns = {}
    for name, (dtype, shape) in header.pop("layout").items():
        offset += -offset % _ALIGNMENT
        columns[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += columns[name].nbytes
    return IndexFile(columns, header, stamp)


def map_steadily(file: IO[bytes], name: str, prefix: bytes) -> np.ndarray:
    """The bytes of a copy of the file. ``prefix`` is its start, which differs between its versions."""
    if os.fstat(file.fileno()).st_size > MOST_PRIVATE_BYTES:
        with contextlib.suppress(OSError):  # the temporary folder may be full
            return _map_shared_copy(file, name, hashlib.sha256(prefix).hexdigest()[:16])
    with open(anonymous_file(0), "r+b") as copy:
        _copy(file, copy)
        return map_file(copy.fileno(), writable=False)


def forget_copy(name: str) -> None:
    """Remove a file's copies. Whoever has one mapped keeps it."""
    with contextlib.suppress(OSError):
        for copy in _folder().glob(f"{name}.*"):
            copy.unlink()


def _map_shared_copy(file: IO[bytes], name: str, version: str) -> np.ndarray:
    path = _folder() / f"{name}.{version}"
    with locked_file(path.with_name("lock")):
        if not path.exists():
            forget_copy(name)
            partial = path.with_name("partial")
            try:
                with open(partial, "wb") as copy:
                    _copy(file, copy)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        with open(path, "rb") as mapped:
            return map_file(mapped.fileno(), writable=False)


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"mixfeed-indexes-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's")
    return folder


def _copy(file: IO[bytes], copy: IO[bytes]) -> None:
    file.seek(0)
    shutil.copyfileobj(file, copy, 1 << 20)
    copy.flush()
