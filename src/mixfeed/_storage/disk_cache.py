"""Remote bytes on the local disk, within a budget that all of a host's processes share.

As in the decoded cache, nothing is evicted: when every sample comes once a pass, the first that fit serve best.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from isal import isal_zlib

from mixfeed._index.index import cache_folder
from mixfeed._storage.files import Extent

_BLOCK = 4096
_log = logging.getLogger("mixfeed")


class DiskCache:
    """An entry is a file of the bytes and their CRC-32. ``version`` changes with the dataset, and empties the cache."""

    def __init__(self, source: str, version: str, budget: int) -> None:
        self._source, self._version, self._budget = source, version, budget
        self._home = Path(cache_folder(), "downloads", source).absolute()
        self._is_full = False
        with contextlib.suppress(OSError):  # `put` tells of a folder that cannot be written
            self._reserve(0)

    def __reduce__(self) -> tuple:
        return DiskCache, (self._source, self._version, self._budget)  # another host has its own cache folder

    def holds(self, extent: Extent) -> bool:
        return os.path.exists(self._path(extent))

    def get(self, extent: Extent) -> bytes | None:
        try:
            stored = self._path(extent).read_bytes()
        except OSError:
            return None
        return stored[:-4] if stored[-4:] == _checksum(stored[:-4]) else None

    def put(self, extent: Extent, data: bytes) -> None:
        if self._is_full:
            return
        path, size = self._path(extent), -(-(len(data) + 4) // _BLOCK) * _BLOCK
        try:
            self._is_full = not (path.exists() or self._reserve(size))  # a damaged entry has its room already
            if not self._is_full:
                path.parent.mkdir(parents=True, exist_ok=True)
                descriptor, partial = tempfile.mkstemp(dir=path.parent)
                with open(descriptor, "wb") as file:
                    file.write(data + _checksum(data))
                os.replace(partial, path)
        except OSError as error:
            self._is_full = True
            _log.warning("The disk cache in %s takes no more (%s). Check MIXFEED_CACHE_DIR.", self._home, error)

    def _path(self, extent: Extent) -> Path:
        name = hashlib.sha256(ascii((self._version, str(extent.path), *extent[1:])).encode()).hexdigest()[:32]
        return self._home / "entries" / name[:2] / name[2:]

    def _reserve(self, size: int) -> bool:
        with self._ledger() as ledger:
            version, _, text = os.pread(ledger, 256, 0).decode("latin-1").partition(" ")
            used = int(text) if text.strip().isdecimal() else None
            if used is None or version != self._version or used > self._budget:
                shutil.rmtree(self._home / "entries", ignore_errors=True)
                used = 0
            fits = used + size <= self._budget
            os.pwrite(ledger, f"{self._version} {used + size * fits}".ljust(256).encode(), 0)
            return fits

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[int]:
        self._home.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._home / "used", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile would keep it otherwise
            os.close(descriptor)


def _checksum(data: bytes) -> bytes:
    return isal_zlib.crc32(data, 1).to_bytes(4, "little")
