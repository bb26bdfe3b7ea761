"""The remote reads of one batch, begun together as soon as the batch is known."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._storage.reading import Extent, received
from mixfeed._storage.url import Url

if TYPE_CHECKING:
    from mixfeed._storage.disk_cache import DiskCache

_SECONDS_BETWEEN_CHECKS = 0.1


class Downloads:
    """Begins to fetch those ``extents`` that are remote and not in ``cache``. Dropping it abandons them."""

    def __init__(self, extents: Iterable[Any], cache: DiskCache | None) -> None:
        self._cache = cache
        self._begun: dict[Extent, Future[bytes | None]] = {}
        remote = (extent for extent in extents if isinstance(extent.path, Url))
        self._begin(extent for extent in remote if not (cache and cache.holds(extent)))

    def read(self, extent: Any, check: Callable[[], None] = lambda: None) -> np.ndarray:
        """The bytes of any blob. While it waits, it calls ``check``, which may raise to give up."""
        if not isinstance(extent.path, Url):
            return extent.read()
        if extent not in self._begun:
            cached = self._cache.get(extent) if self._cache else None
            if cached is not None:
                return received(extent, cached)
            self._begin([extent])
        future = self._begun[extent]
        while not (future.done() or wait([future], _SECONDS_BETWEEN_CHECKS).done):
            check()
        data = future.result()
        if data is not None and self._cache:
            self._cache.put(extent, data)
        return received(extent, data)

    def _begin(self, extents: Iterable[Extent]) -> None:
        from mixfeed._storage.remote import begin_reads  # which needs the extra `remote`

        wanted: dict[Extent, Future[bytes | None]] = {extent: Future() for extent in extents}
        if wanted:
            self._begun |= wanted
            reads = begin_reads(wanted)
            weakref.finalize(self, reads.cancel).atexit = False
