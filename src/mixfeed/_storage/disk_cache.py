"""Remote bytes on the local disk, within a budget that all of a host's processes share.

As in the decoded cache, nothing is evicted: when every sample comes once a pass, the first that fit serve best.

The diskcache package would do this worse. It unpickles whatever its folder says is a pickle, checks no checksum, and
keeps no limit on size without evicting. Its SQLite database is unsafe on NFS, where home folders often lie.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from isal import isal_zlib

from mixfeed._base.lock import locked_file
from mixfeed._base.log import warn
from mixfeed._storage.cache_folder import cache_folder
from mixfeed._storage.reading import Extent

_BLOCK_BYTES = 4096  # a file takes a whole number of these
_CHECKSUM_BYTES = 4
_LEDGER_BYTES = 256


class DiskCache:
    """One source's downloads. An entry is a file of the bytes and their CRC-32; a ledger counts the room they take.

    Args:
        source: Names the source's folder in the cache.
        version: Changes with the dataset, which empties the cache.
        budget: The most bytes that the entries may take.
    """

    def __init__(self, source: str, version: str, budget: int) -> None:
        self._source = source
        self._version = version
        self._budget = budget
        self._folder = Path(cache_folder(), "downloads", source)
        self._is_full = False
        with contextlib.suppress(OSError):  # `put` tells of a folder that cannot be written
            self._reserve(0)

    def __reduce__(self) -> tuple:
        return DiskCache, (self._source, self._version, self._budget)  # another host has its own cache folder

    def holds(self, extent: Extent) -> bool:
        """Whether there is an entry, which may yet prove damaged."""
        return os.path.exists(self._path(extent))

    def get(self, extent: Extent) -> bytes | None:
        """The bytes, or None if the entry is absent or damaged."""
        try:
            entry = self._path(extent).read_bytes()
        except OSError:
            return None
        data = entry[:-_CHECKSUM_BYTES]
        return data if entry[-_CHECKSUM_BYTES:] == _checksum(data) else None

    def put(self, extent: Extent, data: bytes) -> None:
        """Keep the bytes if they fit. After the first that do not, nothing more is tried."""
        if self._is_full:
            return
        path = self._path(extent)
        size = math.ceil((len(data) + _CHECKSUM_BYTES) / _BLOCK_BYTES) * _BLOCK_BYTES
        try:
            if path.exists() or self._reserve(size):  # a damaged entry has its room already
                _write_atomically(path, data + _checksum(data))
            else:
                self._is_full = True
        except OSError as error:
            self._is_full = True
            warn(f"The disk cache in {self._folder} takes no more ({error}). Check MIXFEED_CACHE_DIR.")

    def spoil(self, extent: Any) -> None:
        """Make an entry count as damaged. It stays, so that it is not given room twice."""
        with contextlib.suppress(OSError):
            os.truncate(self._path(extent), 0)

    def _path(self, extent: Extent) -> Path:
        key = ascii((self._version, str(extent.path), extent.member, extent.start, extent.stop))
        name = hashlib.sha256(key.encode()).hexdigest()[:32]
        return self._folder / "entries" / name[:2] / name[2:]

    def _reserve(self, size: int) -> bool:
        """Count ``size`` more bytes in the ledger if they fit. Entries of another version or budget go first."""
        with locked_file(self._folder / "used") as ledger:
            version, _, count = os.pread(ledger, _LEDGER_BYTES, 0).decode("latin-1").partition(" ")
            used = int(count) if count.strip().isdecimal() else None
            if used is None or version != self._version or used > self._budget:
                shutil.rmtree(self._folder / "entries", ignore_errors=True)
                used = 0
            fits = used + size <= self._budget
            if fits:
                used += size
            os.pwrite(ledger, f"{self._version} {used}".ljust(_LEDGER_BYTES).encode(), 0)
            return fits


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "wb") as file:
        file.write(data)
    os.replace(partial, path)


def _checksum(data: bytes) -> bytes:
    return isal_zlib.crc32(data, 1).to_bytes(_CHECKSUM_BYTES, "little")  # from 1, so that four zeros are no entry
