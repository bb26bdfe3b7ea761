"""A source's index: flat arrays, built once, kept in the user's cache folder and mapped by every worker and rank.

An index file is a fixed prefix, a JSON header and the arrays. It is used only if its version and checksum hold and
nothing that its build looked at has changed since.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import math
import multiprocessing.context
import os
import struct
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from isal import isal_zlib

from mixfeed._base.errors import BadFile, SourceError, remedy_of, with_remedy
from mixfeed._base.lock import locked_file
from mixfeed._base.memory import map_file
from mixfeed._index.columns import Columns, RaggedColumn, pack_strings
from mixfeed._storage import files as storage
from mixfeed._storage.cache_folder import cache_folder
from mixfeed._storage.locations import Locations
from mixfeed._storage.url import Url

VERSION = 1

_MAGIC = b"mixfeed\0"
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of all that follows, length of the header
_ALIGNMENT = 64
_log = logging.getLogger("mixfeed")


class BuildLog:
    """What a build looked at, and what it repaired or left out."""

    def __init__(self) -> None:
        self.watched: list[str] = []
        self.stamps = hashlib.sha256()
        self.notes: dict[str, tuple[int, str]] = {}
        self._lock = threading.Lock()

    def watch(self, path: str) -> storage.Stamp | None:
        """Make the index depend on a file's content. Call this before reading it."""
        stamp = storage.stamp(path)
        if stamp is not None:
            # File times are coarse, so a second edit right after the last could leave the stamp as it is.
            tick = 0.02 if stamp.changed_ns % 10**9 else 2.0
            if 0 < (wait := stamp.changed_ns / 1e9 + tick - time.time()) <= tick:
                time.sleep(wait)
        self._record(path, stamp)
        return stamp

    def scan(self, folder: str) -> storage.Listing | None:
        """List a folder, and make the index depend on its names."""
        if not isinstance(folder, Url):
            stamp = self.watch(folder)
            listing = stamp and storage.scan(folder)
            return listing and listing._replace(stamp=stamp)
        listing = storage.scan(folder)
        self._record(f"{folder}/", listing and listing.stamp)
        return listing

    def note(self, what: str, example: object, count: int = 1) -> None:
        """Count something that was repaired or left out. ``what`` reads on from a number."""
        if count:
            with self._lock:
                earlier, first = self.notes.get(what, (0, str(example)))
                self.notes[what] = earlier + int(count), first

    def _record(self, path: str, stamp: storage.Stamp | None) -> None:
        with self._lock:
            self.watched.append(path)
            self.stamps.update(repr(stamp).encode())


class Index:
    """``columns`` are read-only arrays; ``facts`` and ``notes`` are plain values."""

    def __init__(self, columns: Columns, header: dict[str, Any], file: tuple[str, Any] | None = None) -> None:
        self.columns, self._header, self._file = columns, header, file
        self.facts: dict[str, Any] = header["facts"]
        self.notes: dict[str, tuple[int, str]] = header["notes"]
        self.stamps: str = header["stamps"]

    def __reduce__(self) -> tuple:
        # A child process on this machine maps the same file. Anyone else may have no such file, and gets the arrays.
        starting_child = multiprocessing.context.get_spawning_popen() is not None
        if starting_child and self._file and storage.stamp(self._file[0]) == self._file[1]:
            return _reopen, (self._file[0], self.stamps)
        return Index, (self.columns, self._header)

    def is_current(self, locations: Locations) -> bool:
        stamps, paths = hashlib.sha256(), RaggedColumn(self.columns, "watched").strings()
        for stamp in (
            storage.concurrently(storage.stamp, map(locations.revive, paths))
            if locations.any_remote
            else map(storage.stamp, paths)
        ):
            stamps.update(repr(stamp).encode())
        return stamps.hexdigest() == self.stamps


Build = Callable[[BuildLog], tuple[Columns, dict[str, Any]]]


def cache_name(key: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, key]).encode()).hexdigest()[:32]


def open_index(title: str, key: Any, build: Build, locations: Locations) -> Index:
    """The index that ``key`` names, from the cache or from ``build``. ``title`` names the source in messages."""
    path = os.path.join(cache_folder(), f"{cache_name(key)}.index")
    try:
        index = _load_current(path, locations) or _build_once(path, build, locations)
    except (OSError, BadFile) as error:
        raise SourceError(f"{title} cannot be opened: {error}.") from error
    except SourceError as error:
        raise with_remedy(SourceError(f"{title}: {error}"), **remedy_of(error)) from error.__cause__
    if index.notes:
        notes = "; ".join(f"{count:,} {what} (first: {first})" for what, (count, first) in index.notes.items())
        _log.warning("%s: %s.", title, notes, extra={"notes": index.notes})
    return index


def _build_once(path: str, build: Build, locations: Locations) -> Index:
    """Of all the ranks that get here at once, one builds and the others wait for it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked_file(f"{path}.lock"))
        except OSError as error:
            return _uncached(_run(build), path, error)
        if cached := _load_current(path, locations):
            return cached
        index = _run(build)
        try:
            _write(index, path)
        except OSError as error:
            return _uncached(index, path, error)
        return _load(path) or index


def _uncached(index: Index, path: str, error: Exception) -> Index:
    advice = "It is held in memory and will be built again next time. Set MIXFEED_CACHE_DIR to a writable folder."
    _log.warning("The index cannot be cached in %s (%s). %s", os.path.dirname(path), error, advice)
    return index


def _run(build: Build) -> Index:
    columns, facts = build(build_log := BuildLog())
    columns = {**columns, **pack_strings("watched", build_log.watched)}
    header = {"facts": facts, "notes": build_log.notes, "stamps": build_log.stamps.hexdigest()}
    return Index({name: np.ascontiguousarray(column) for name, column in columns.items()}, header)


def _write(index: Index, path: str) -> None:
    layout = {name: (column.dtype.str, column.shape) for name, column in index.columns.items()}
    header = json.dumps({**index._header, "layout": layout}).encode()
    partial, checksum = f"{path}.partial", 0  # the lock makes this name ours, and a killed build's is written over
    try:
        with open(partial, "wb") as file:
            file.seek(_PREFIX.size)
            arrays = (column.reshape(-1).view(np.uint8).data for column in index.columns.values())
            for piece in (memoryview(header), *arrays):
                for data in (piece, memoryview(bytes(-(file.tell() + len(piece)) % _ALIGNMENT))):
                    file.write(data)
                    checksum = isal_zlib.crc32(data, checksum)
            file.seek(0)
            file.write(_PREFIX.pack(_MAGIC, VERSION, checksum, len(header)))
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _load(path: str) -> Index | None:
    try:
        with open(path, "rb") as file:
            stamp, data = storage.stamp(path), map_file(file.fileno(), writable=False)
        magic, version, checksum, length = _PREFIX.unpack_from(data.data)
        if (magic, version, checksum) != (_MAGIC, VERSION, isal_zlib.crc32(data[_PREFIX.size :].data)):
            return None
        at = _PREFIX.size + length
        header, columns = json.loads(data[_PREFIX.size : at].tobytes()), {}
    except (OSError, ValueError, struct.error):
        return None
    for name, (dtype, shape) in header.pop("layout").items():
        at += -at % _ALIGNMENT
        columns[name] = np.frombuffer(data, dtype, math.prod(shape), at).reshape(shape)
        at += columns[name].nbytes
    return Index(columns, header, (path, stamp))


def _load_current(path: str, locations: Locations) -> Index | None:
    index = _load(path)
    return index if index and index.is_current(locations) else None


def _reopen(path: str, stamps: str) -> Index:
    index = _load(path)
    if index is None or index.stamps != stamps:
        raise SourceError(f"The index {path} changed while a worker was starting. Open the source again.")
    return index
