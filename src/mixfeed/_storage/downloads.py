"""The remote reads of one batch, begun together as soon as the batch is known."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

import numpy as np

from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed._storage.url import Url

if TYPE_CHECKING:
    from mixfeed._storage.disk_cache import DiskCache

_TICK = 0.1


class Downloads:
    def __init__(self, extents: Iterable[Extent], cache: DiskCache | None) -> None:
        self._cache = cache
        self._begun: dict[Extent, Future[bytes | None]] = {}
        self._begin(e for e in extents if isinstance(e.path, Url) and not (cache and cache.holds(e)))

    def read(self, extent: Extent, check: Callable[[], None] = lambda: None) -> np.ndarray:
        """Like ``storage.read``, for any extent. While it waits, it calls ``check``, which may raise to give up."""
        if not isinstance(extent.path, Url):
            return storage.read(extent)
        if extent not in self._begun:
            if self._cache and (kept := self._cache.get(extent)) is not None:
                return storage.received(extent, kept)
            self._begin([extent])
        future = self._begun[extent]
        while not (future.done() or wait([future], _TICK).done):
            check()
        if (data := future.result()) is not None and self._cache:
            self._cache.put(extent, data)
        return storage.received(extent, data)

    def _begin(self, extents: Iterable[Extent]) -> None:
        from mixfeed._storage.remote import begin_reads

        wanted: dict[Extent, Future[bytes | None]] = {extent: Future() for extent in extents}
        if wanted:
            self._begun |= wanted
            weakref.finalize(self, begin_reads(wanted).cancel).atexit = False
