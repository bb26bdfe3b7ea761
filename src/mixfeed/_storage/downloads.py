"""The remote reads of one batch, and the disk cache that keeps them within a budget shared by a host's processes.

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
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from isal import isal_zlib

from mixfeed._base.host import locked_file
from mixfeed._base.log import warn
from mixfeed._storage.files import WIDEST_GAP, Blob, Extent, system_of
from mixfeed._storage.locations import cache_folder
from mixfeed._storage.ranges import Chunks
from mixfeed._storage.url import Server, is_web_page, received

_BLOCK_BYTES = 4096  # a file takes a whole number of these
_CHECKSUM_BYTES = 4
_LEDGER_BYTES = 256


_SECONDS_BETWEEN_CHECKS = 0.1
_MOST_JOINED_BYTES = 16 << 20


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
        checksum = extent.seal if type(extent.seal) is int else None  # a listing need not show that a file has changed
        key = ascii((self._version, str(extent.path), extent.member, extent.start, extent.stop, checksum))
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


class _Begun(NamedTuple):
    """A request, and which of its bytes are one blob's."""

    future: Future[bytes | None]
    own: slice


class Downloads:
    """Begins to fetch those blobs that are remote and not in their disk cache. Dropping it abandons them.

    A remote blob is an ``Extent`` or a zip's ``Member``. Those that lie next to each other in one file share a request.
    """

    def __init__(self, wanted: Iterable[tuple[Blob, DiskCache | None]]) -> None:
        self._begun: dict[Any, _Begun] = {}
        remote: list[Any] = [pair for pair in wanted if system_of(pair[0].path).is_server]
        self._begin(blob for blob, cache in remote if not (cache and cache.holds(blob)))

    def read(self, blob: Any, cache: DiskCache | None = None, check: Callable[[], None] = lambda: None) -> np.ndarray:
        """The bytes of any blob. While it waits, it calls ``check``, which may raise to give up."""
        if not system_of(blob.path).is_server:
            return blob.read()
        if type(blob) is Chunks:
            new = (chunk for chunk in blob.extents if chunk not in self._begun)
            self._begin(chunk for chunk in new if not (cache and cache.holds(chunk)))
            return np.concatenate([self.read(chunk, cache, check) for chunk in blob.extents])
        cached = cache.get(blob) if cache and blob not in self._begun else None
        fetched = self._fetch(blob, check) if cached is None else cached
        data = blob.unpacked(received(blob, fetched))
        if cache and cached is None and fetched and not is_web_page(fetched):  # only now has it passed every check
            cache.put(blob, fetched)
        return data

    def _fetch(self, blob: Any, check: Callable[[], None]) -> bytes | None:
        if blob not in self._begun:
            self._begin([blob])
        future, own = self._begun[blob]
        while not (future.done() or wait([future], _SECONDS_BETWEEN_CHECKS).done):
            check()
        data = future.result()
        return data and data[own]

    def _begin(self, blobs: Iterable[Any]) -> None:
        wanted: dict[Server, dict[Extent, Future[bytes | None]]] = {}
        for run in _neighbours(blobs):
            first = run[0]
            stop = first.stop and max(blob.stop for blob in run)
            requests = wanted.setdefault(cast(Server, system_of(first.path)), {})
            future = requests.setdefault(Extent(first.path, first.member, first.start, stop), Future())
            for blob in run:
                own = slice(blob.start - first.start, blob.stop and blob.stop - first.start)
                self._begun[blob] = _Begun(future, own)
        for server, requests in wanted.items():
            fetching = server.begin_fetching(requests)
            weakref.finalize(self, fetching.cancel).atexit = False


def _neighbours(blobs: Iterable[Any]) -> Iterator[list[Any]]:
    run: list[Any] = []
    for blob in sorted(dict.fromkeys(blobs), key=lambda blob: (blob.path, blob.start)):
        are_ranges = run and blob.path == run[0].path and blob.stop and run[-1].stop
        if are_ranges and blob.start - run[-1].stop <= WIDEST_GAP and blob.stop - run[0].start <= _MOST_JOINED_BYTES:
            run.append(blob)
            continue
        if run:
            yield run
        run = [blob]
    if run:
        yield run
