"""The remote reads of one batch, begun together as soon as the batch is known."""

from __future__ import annotations

import concurrent.futures
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from mixfeed.sources import _storage
from mixfeed.sources._storage import Extent
from mixfeed.sources._url import Url

if TYPE_CHECKING:
    from mixfeed.sources._disk_cache import DiskCache

_TICK = 0.1


class Downloads:
    def __init__(self, extents: Iterable[Extent], cache: DiskCache | None) -> None:
        self._cache = cache
        self._begun = {
            extent: extent.path.remote.read(extent.path, extent.start, extent.stop)
            for extent in dict.fromkeys(extents)
            if isinstance(extent.path, Url) and not (cache and cache.holds(extent))
        }
        weakref.finalize(self, _cancel, self._begun.values()).atexit = False

    def read(self, extent: Extent, check: Callable[[], None] = lambda: None) -> np.ndarray:
        """Like ``_storage.read``, for any extent. While it waits, it calls ``check``, which may raise to give up."""
        if not isinstance(url := extent.path, Url):
            return _storage.read(extent)
        if extent not in self._begun:
            if self._cache and (kept := self._cache.get(extent)) is not None:
                return _storage.received(extent, kept)
            self._begun[extent] = url.remote.read(url, extent.start, extent.stop)
        future = self._begun[extent]
        while not (future.done() or concurrent.futures.wait([future], _TICK).done):
            check()
        if (data := future.result()) is not None and self._cache:
            self._cache.put(extent, data)
        return _storage.received(extent, data)


def _cancel(futures: Iterable[concurrent.futures.Future]) -> None:
    for future in futures:
        future.cancel()
