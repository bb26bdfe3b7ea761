"""What the build of an index looked at, and what it repaired or left out."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from mixfeed._storage import files as storage
from mixfeed._storage.url import Url

_FINE_TICK = 0.02  # seconds between the file times that a local disk can tell apart
_COARSE_TICK = 2.0  # and where times are whole seconds, as on FAT and some network file systems


class Note(NamedTuple):
    """How often one kind of thing was repaired or left out, and the first of them."""

    times: int
    first: str


class BuildLog:
    """A build reads through this, so that the index can tell later whether it is out of date. Threads may share it."""

    def __init__(self) -> None:
        self.watched: list[str] = []
        self.notes: dict[str, Note] = {}
        self._stamps = hashlib.sha256()
        self._lock = threading.Lock()

    @property
    def stamps(self) -> str:
        """What ``digest_of`` gives for the stamps that ``watched`` had."""
        return self._stamps.hexdigest()

    def watch(self, path: str) -> storage.Stamp | None:
        """Make the index depend on a file's content. Call this before reading it."""
        stamp = storage.stamp(path)
        if stamp is not None:
            _wait_for_next_tick(stamp)
        self._record(path, stamp)
        return stamp

    def scan(self, folder: str) -> storage.Listing | None:
        """List a folder, and make the index depend on its names."""
        if isinstance(folder, Url):
            listing = storage.scan(folder)
            self._record(f"{folder}/", listing.stamp if listing else None)
            return listing
        stamp = self.watch(folder)
        listing = storage.scan(folder) if stamp else None
        return listing._replace(stamp=stamp) if listing else None

    def note(self, what: str, example: object, count: int = 1) -> None:
        """Count something that was repaired or left out. ``what`` reads on from a number."""
        if count:
            with self._lock:
                earlier = self.notes.get(what) or Note(0, str(example))
                self.notes[what] = Note(earlier.times + int(count), earlier.first)

    def _record(self, path: str, stamp: storage.Stamp | None) -> None:
        with self._lock:
            self.watched.append(path)
            self._stamps.update(repr(stamp).encode())


def digest_of(stamps: Iterable[storage.Stamp | None]) -> str:
    """One value that changes if any of the stamps does."""
    digest = hashlib.sha256()
    for stamp in stamps:
        digest.update(repr(stamp).encode())
    return digest.hexdigest()


def _wait_for_next_tick(stamp: storage.Stamp) -> None:
    """File times are coarse, so a second edit right after the last could leave the stamp as it is."""
    tick = _FINE_TICK if stamp.changed_ns % 10**9 else _COARSE_TICK
    wait = stamp.changed_ns / 1e9 + tick - time.time()
    if 0 < wait <= tick:
        time.sleep(wait)
