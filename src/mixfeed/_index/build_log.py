"""What the build of an index looked at, what it repaired, and what it could not settle."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mixfeed._storage import files as storage
from mixfeed._storage.url import Url
from mixfeed._storage.zip import ZipPath

_FINE_TICK = 0.02  # seconds between the file times that a local disk can tell apart
_COARSE_TICK = 2.0  # and where times are whole seconds, as on FAT and some network file systems


class Note(NamedTuple):
    """How often one kind of thing was repaired or left out, and the first of them."""

    times: int
    first: str


class Doubt(NamedTuple):
    """A question that the files leave open, and that only an argument can settle."""

    message: str
    remedy: dict[str, Any]


class Crowd(NamedTuple):
    """Many small files in one local folder."""

    folder: str
    names: bytes
    """Joined by slashes."""
    times: int | None
    """What ``times_of`` gave."""


class BuildLog:
    """A build reads through this, so that the index can tell later whether it is out of date. Threads may share it.

    Attributes:
        encoding: That of the dataset's text files, if the user has named one.
        watched: Files and folders.
        crowds: For each local folder with many watched files, their names and the sum of their times.
        earlier_readings: Arguments, as text, with which the build would give the samples that release 0.1 gave.
    """

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding
        self.watched: list[str] = []
        self.crowds: list[Crowd] = []
        self._archives: set[str] = set()
        self.notes: dict[str, Note] = {}
        self.doubts: list[Doubt] = []
        self.earlier_readings: set[str] = set()
        self._stamps: list[storage.Stamp | None] = []
        self._lock = threading.Lock()

    @property
    def stamps(self) -> str:
        """What ``digest_of`` gives for the stamps that ``watched`` had."""
        return digest_of(self._stamps, [crowd.times for crowd in self.crowds])

    def watch(self, path: str) -> storage.Stamp | None:
        """Make the index depend on a file's content. Call this before reading it."""
        stamp = storage.stamp(path)
        if isinstance(path, ZipPath):
            self._watch_archive(path)
            return stamp
        if stamp is not None:
            _wait_for_next_tick(stamp)
        self._record(path, stamp)
        return stamp

    def watch_many(self, paths: Sequence[str]) -> None:
        """``watch`` for files whose folders have been scanned. A bucket's or an archive's listing covers its files."""
        urls = [path for path in paths if isinstance(path, Url)]
        if urls and not storage.is_versioned_in_listing(urls[0]):
            for url, stamp in zip(urls, storage.concurrently(storage.stamp, urls)):
                self._record(url, stamp)
        folders: dict[str, list[str]] = {}
        for path in paths:
            if type(path) is str:
                folder, _, name = path.rpartition("/")
                folders.setdefault(folder or "/", []).append(name)
        if folders:
            time.sleep(_FINE_TICK)  # so that an edit from now on gets a later time
        for folder, names in folders.items():
            joined = os.fsencode("/".join(names))
            self.crowds.append(Crowd(folder, joined, times_of(folder, joined)))

    def files_in(self, folder: str) -> Iterator[str] | None:
        """``scan`` for the names of the files alone, in any order and with little memory."""
        if type(folder) is str:
            return storage.files_in(folder) if self.watch(folder) else None
        listing = self.scan(folder)
        return iter(listing.files) if listing else None

    def scan(self, folder: str) -> storage.Listing | None:
        """List a folder, and make the index depend on its names."""
        if isinstance(folder, ZipPath):
            self._watch_archive(folder)
            return storage.scan(folder)
        if isinstance(folder, Url):
            listing = storage.scan(folder)
            self._record(f"{folder}/", listing.stamp if listing else None)
            return listing
        stamp = self.watch(folder)
        listing = storage.scan(folder) if stamp else None
        return listing._replace(stamp=stamp) if listing else None

    def note(self, what: str, example: object, count: int = 1) -> None:
        """Count a repair that has only one reading, or what was rightly left out. ``what`` reads on from a number."""
        if count:
            with self._lock:
                earlier = self.notes.get(what) or Note(0, str(example))
                self.notes[what] = Note(earlier.times + int(count), earlier.first)

    def doubt(self, message: str, **remedy: Any) -> None:
        """Refuse the source once the build has ended, so that one error tells of every open question.

        Args:
            message: Whole sentences that name the file, the cause and the argument that settles it.
            remedy: That argument, where one value is plainly the likeliest. ``mixfeed init`` writes it.
        """
        with self._lock:
            self.doubts.append(Doubt(message, remedy))

    def _watch_archive(self, path: ZipPath) -> None:
        if path.archive.path not in self._archives:
            self._archives.add(path.archive.path)
            self.watch(path.archive.path)
            self.earlier_readings.update(path.archive.earlier_readings)

    def _record(self, path: str, stamp: storage.Stamp | None) -> None:
        with self._lock:
            self.watched.append(path)
            self._stamps.append(stamp)


def digest_of(stamps: Iterable[storage.Stamp | None], times: Sequence[int | None]) -> str:
    """One value that changes if any of the stamps, or of the crowds' times, does."""
    digest = hashlib.sha256(repr(times).encode())
    for stamp in stamps:
        digest.update(repr(stamp).encode())
    return digest.hexdigest()


def times_of(folder: str, names: bytes) -> int | None:
    """A number that changes when any of these files does. It costs a third of what their stamps would."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            return sum([os.stat(name, dir_fd=descriptor).st_ctime_ns for name in names.split(b"/")])
        finally:
            os.close(descriptor)
    return None


def _wait_for_next_tick(stamp: storage.Stamp) -> None:
    """File times are coarse, so a second edit right after the last could leave the stamp as it is."""
    tick = _FINE_TICK if stamp.changed_ns % 10**9 else _COARSE_TICK
    wait = stamp.changed_ns / 1e9 + tick - time.time()
    if 0 < wait <= tick:
        time.sleep(wait)
