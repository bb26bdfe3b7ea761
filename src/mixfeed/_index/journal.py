"""What has been worked out for each of many files, kept so that a build which is interrupted or repeated goes on.

It is one file in the cache folder, to which entries are appended. Each has a checksum, and whatever follows a damaged
one is dropped.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from mixfeed._base.host import anonymous_file, locked_file
from mixfeed._index.columns import key_of
from mixfeed._index.index import cache_name
from mixfeed._storage.locations import cache_folder

_CHECKSUM = struct.Struct("<I")  # of the rest of the entry
_HEADER = struct.Struct("<qqI")  # hashes of the file's name and of its version, and the length of the value
_VALUE_START = _CHECKSUM.size + _HEADER.size


class _Place(NamedTuple):
    start: int
    size: int
    version: int


class Journal:
    """Any thread may call ``get``, and one may call ``add``."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._places: dict[int, _Place] = {}
        self._end = 0
        self._read()
        if 2 * sum(place.size for place in self._places.values()) < self._end:
            self._drop_outdated()
        os.ftruncate(descriptor, self._end)

    def get(self, name: object, version: object) -> bytes | None:
        """The value that was added for this version of the file."""
        place = self._places.get(key_of(name))
        if place is None or place.version != key_of(version):
            return None
        return os.pread(self._descriptor, place.size, place.start)[_VALUE_START:]

    def add(self, name: object, version: object, value: bytes) -> None:
        rest = _HEADER.pack(key_of(name), key_of(version), len(value)) + value
        with contextlib.suppress(OSError):  # the disk may be full, which the index then tells of
            self._end += os.pwrite(self._descriptor, _CHECKSUM.pack(crc32(rest)) + rest, self._end)

    def _read(self) -> None:
        file_size = os.fstat(self._descriptor).st_size
        with open(self._descriptor, "rb", closefd=False) as file:
            while len(opening := file.read(_VALUE_START)) == _VALUE_START:
                (checksum,) = _CHECKSUM.unpack_from(opening)
                key, version, length = _HEADER.unpack_from(opening, _CHECKSUM.size)
                if length > file_size or crc32(opening[_CHECKSUM.size :] + file.read(length)) != checksum:
                    return
                self._places[key] = _Place(self._end, _VALUE_START + length, version)
                self._end += _VALUE_START + length

    def _drop_outdated(self) -> None:
        """Each entry that counts moves towards the file's start."""
        self._end = 0
        for key, place in sorted(self._places.items(), key=lambda item: item[1].start):
            os.pwrite(self._descriptor, os.pread(self._descriptor, place.size, place.start), self._end)
            self._places[key] = place._replace(start=self._end)
            self._end += place.size


@contextlib.contextmanager
def open_journal(key: Any) -> Iterator[Journal]:
    """The journal that ``key`` names, which one process has at a time. Without a cache folder, it is not kept."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(locked_file(os.path.join(cache_folder(), f"{cache_name(key)}.journal")))
        except OSError:
            descriptor = anonymous_file(0)
            stack.callback(os.close, descriptor)
        yield Journal(descriptor)
