"""Decoded images in memory that a loader's workers share.

Nothing is ever evicted: when every image comes once a pass, no policy has more hits than keeping the first that fit.
"""

from __future__ import annotations

import contextlib
import fcntl
import math
import multiprocessing.context
import multiprocessing.reduction
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.memory import anonymous_file, map_file
from mixfeed._pixels.decode.picture import Picture

_BYTES_PER_SLOT = 512  # keeps the table under 2% of the budget, however long the source is
_ENTRY_HEADER = 64  # int64s: the row, the number of pictures, and each one's height, width and channels
_EMPTY, _BEING_WRITTEN = 0, -1


class DecodedCache:
    """The memory is: the number of bytes used, a table of the entries' offsets by row, and the entries."""

    def __init__(self, budget: int, rows: int, descriptor: Any = None) -> None:
        self._budget, self._rows = max(budget, _BYTES_PER_SLOT), rows
        self._descriptor = anonymous_file(self._budget) if descriptor is None else descriptor.detach()
        weakref.finalize(self, os.close, self._descriptor)
        self._memory = map_file(self._descriptor, writable=True)
        words = self._memory[: 8 * (1 + min(rows, self._budget // _BYTES_PER_SLOT))].view(np.int64)
        self._used, self._table, self._start = words[:1], words[1:], words.nbytes
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple:
        shared = multiprocessing.context.get_spawning_popen() is not None
        return DecodedCache, (
            self._budget,
            self._rows,
            multiprocessing.reduction.DupFd(self._descriptor) if shared else None,
        )

    def holds(self, row: int) -> bool:
        offset = self._table.item(row % len(self._table))
        return offset > 0 and self._header(offset).item(0) == row

    def pictures(self, row: int, load: Callable[[], list[Picture]], channels: tuple[int, int]) -> list[Picture]:
        """A sample's one or two pictures: from here if they are here, else from ``load``, and kept if they fit."""
        slot = row % len(self._table)
        if self.holds(row):
            return [Picture(pixels) for pixels in self._arrays(self._table.item(slot))]
        pictures = load()
        shapes = [(picture.height, picture.width, count) for picture, count in zip(pictures, channels)]
        size = _ENTRY_HEADER + -(-sum(map(math.prod, shapes)) // 8) * 8
        if self._has_room(slot, size):
            # A file that is damaged outside the crop must give the batch that it gives without a cache.
            with contextlib.suppress(BadFile):
                arrays = [picture.whole() for picture in pictures]
                if all(array.dtype == np.uint8 for array in arrays):
                    self._store(row, slot, size, shapes, arrays)
        return pictures

    def _has_room(self, slot: int, size: int) -> bool:
        return self._table.item(slot) == _EMPTY and self._start + self._used.item() + size <= self._budget

    def _store(
        self, row: int, slot: int, size: int, shapes: list[tuple[int, int, int]], arrays: list[np.ndarray]
    ) -> None:
        with self._locked():
            if not self._has_room(slot, size):
                return
            offset = self._start + self._used.item()
            self._used += size
            self._table[slot] = _BEING_WRITTEN
        self._header(offset)[: 2 + 3 * len(shapes)] = row, len(shapes), *np.ravel(shapes)
        for kept, array in zip(self._arrays(offset), arrays):
            kept[...] = array
        with self._locked():  # also a barrier: whoever sees the offset sees the pixels
            self._table[slot] = offset

    def _header(self, offset: int) -> np.ndarray:
        return self._memory[offset : offset + _ENTRY_HEADER].view(np.int64)

    def _arrays(self, offset: int) -> Iterator[np.ndarray]:
        _, count, *sizes = self._header(offset).tolist()
        offset += _ENTRY_HEADER
        for height, width, channels in (sizes[:3], sizes[3:])[:count]:
            yield np.ndarray((height, width) if channels == 1 else (height, width, 3), np.uint8, self._memory, offset)
            offset += height * width * channels

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """A file lock is let go when its holder is killed, but does not keep one process's threads apart."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
