"""Decoded images in memory that a loader's workers share.

Nothing is ever evicted: when every image comes once a pass, no policy has more hits than keeping the first that fit.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing.context
import multiprocessing.reduction
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.host import anonymous_file, locked, map_file
from mixfeed._decode.picture import Picture

_BYTES_PER_SLOT = 512  # keeps the table under 2% of the budget, however long the source is
_WORD = 8
_ENTRY_HEADER = struct.Struct("qq")  # the row, and its number of pictures
_PICTURE_HEADER = struct.Struct("qqq7sb")  # height, width, channels, dtype and number of axes
_EMPTY = 0
_BEING_WRITTEN = -1


def entry_key(row: int, reduces: bool) -> int:
    """Under reduced decoding an entry holds its files' bytes too, so it has a key of its own."""
    return ~row if reduces else row


class DecodedCache:
    """The pictures of a source's rows, as many as fit.

    The memory holds the number of bytes used, a table of the entries' offsets by row, and the entries. An entry is a
    header and then, for each picture, a header and the pixels.

    Args:
        budget: Bytes of memory.
        rows: The length of the source.
        descriptor: The memory of the parent's cache, in a child process.
    """

    def __init__(self, budget: int, rows: int, descriptor: Any = None) -> None:
        self._budget = max(budget, _BYTES_PER_SLOT)
        self._rows = rows
        self._descriptor = anonymous_file(self._budget) if descriptor is None else descriptor.detach()
        weakref.finalize(self, os.close, self._descriptor)
        self._memory = map_file(self._descriptor, writable=True)
        self._bytes = self._memory.data

        slots = min(rows, self._budget // _BYTES_PER_SLOT)
        words = self._memory[: _WORD * (1 + slots)].view(np.int64)
        self._used = words[:1]
        self._table = words[1:]
        self._entries_start = words.nbytes

    def __reduce__(self) -> tuple:
        # A child process on this machine shares the memory. Anyone else gets an empty cache.
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        descriptor = multiprocessing.reduction.DupFd(self._descriptor) if is_for_child else None
        return DecodedCache, (self._budget, self._rows, descriptor)

    def holds(self, row: int) -> bool:
        """Whether ``pictures`` would find this row here."""
        offset = self._table.item(self._slot(row))
        if offset in (_EMPTY, _BEING_WRITTEN):
            return False
        kept_row, _ = _ENTRY_HEADER.unpack_from(self._bytes, offset)
        return kept_row == row

    def pictures(self, row: int, load: Callable[[], list[Picture]]) -> list[Picture]:
        """A row's pictures: from here if they are here, else from ``load``, and kept if they fit."""
        slot = self._slot(row)
        if self.holds(row):
            return [Picture(pixels) for pixels in self._read(self._table.item(slot))]
        pictures = load()
        # A byte a value is the least that they can take. Decoding whole what cannot be kept would be wasted.
        least_size = _entry_size([picture.height * picture.width * picture.channels for picture in pictures])
        if self._has_room(slot, least_size):
            # A file that is damaged outside the crop must give the batch that it gives without a cache.
            with contextlib.suppress(BadFile):
                self._store(row, [picture.whole() for picture in pictures])
        return pictures

    def _slot(self, row: int) -> int:
        return row % len(self._table)

    def _has_room(self, slot: int, size: int) -> bool:
        return self._table.item(slot) == _EMPTY and self._entries_start + self._used.item() + size <= self._budget

    def _store(self, row: int, arrays: list[np.ndarray]) -> None:
        slot = self._slot(row)
        size = _entry_size([array.nbytes for array in arrays])
        with locked(self._descriptor):
            if not self._has_room(slot, size):
                return
            offset = self._entries_start + self._used.item()
            self._used += size
            self._table[slot] = _BEING_WRITTEN
        self._write(offset, row, arrays)
        with locked(self._descriptor):  # also a barrier: whoever sees the offset sees the pixels
            self._table[slot] = offset

    def _write(self, offset: int, row: int, arrays: list[np.ndarray]) -> None:
        _ENTRY_HEADER.pack_into(self._bytes, offset, row, len(arrays))
        offset += _ENTRY_HEADER.size
        for array in arrays:
            height, width = array.shape[:2]
            channels = math.prod(array.shape[2:])
            dtype = array.dtype.str.encode()
            _PICTURE_HEADER.pack_into(self._bytes, offset, height, width, channels, dtype, array.ndim)
            offset += _PICTURE_HEADER.size
            np.ndarray(array.shape, array.dtype, self._memory, offset)[...] = array
            offset += _padded(array.nbytes)

    def _read(self, offset: int) -> Iterator[np.ndarray]:
        _, count = _ENTRY_HEADER.unpack_from(self._bytes, offset)
        offset += _ENTRY_HEADER.size
        for _ in range(count):
            height, width, channels, dtype, axes = _PICTURE_HEADER.unpack_from(self._bytes, offset)
            offset += _PICTURE_HEADER.size
            pixels = np.ndarray((height, width, channels)[:axes], dtype.rstrip(b"\0").decode(), self._memory, offset)
            yield pixels
            offset += _padded(pixels.nbytes)


class LastDecoded(threading.local):
    """The pictures of the sample that each worker opened last."""

    key: tuple[int, int] | None = None
    pictures: list[Picture]
    repeats = 0

    def __reduce__(self) -> tuple:
        return LastDecoded, ()


class SharedDecode(NamedTuple):
    """Stands in for one sample's cache. A worker that opens the sample twice running decodes it whole, once.

    So neighbouring tiles share a decode, while a shuffled tile costs only its own region. A file that can be decoded in
    part waits for the third time, since chance makes pairs.
    """

    last: LastDecoded
    sample: int
    cache: DecodedCache | SharedDecode | None

    def holds(self, row: int) -> bool:
        return self.cache is not None and self.cache.holds(row)

    def pictures(self, row: int, load: Callable[[], list[Picture]]) -> list[Picture]:
        last = self.last
        last.repeats = last.repeats + 1 if last.key == (self.sample, row) else 0
        if last.repeats and last.repeats > any(picture.decodes_in_part for picture in last.pictures):
            with contextlib.suppress(BadFile):  # a file that is damaged outside this tile still gives the tile
                return [Picture(picture.whole()) for picture in last.pictures]
        pictures = load() if self.cache is None else self.cache.pictures(row, load)
        last.key, last.pictures = (self.sample, row), pictures
        return pictures


def _entry_size(picture_sizes: list[int]) -> int:
    return _ENTRY_HEADER.size + sum(_PICTURE_HEADER.size + _padded(size) for size in picture_sizes)


def _padded(size: int) -> int:
    """Rounded up to whole words, so that values of any dtype are aligned."""
    return size + -size % _WORD
