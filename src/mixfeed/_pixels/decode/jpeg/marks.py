"""A file's entry in the block index: a cursor for every few MCUs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint8

from mixfeed._pixels.decode.jpeg.scan import MCU, OVERRUN, mark_of, new_cursor, open_scan, read_layout, walk
from mixfeed._pixels.kernel import array, kernel
from mixfeed._pixels.scratch import scratch

_LEAST_SPACING = 4  # closer marks save no time that can be measured


class Marks(NamedTuple):
    cursors: np.ndarray
    """int64."""
    spacing: int
    """The MCUs between them."""


NO_MARKS = Marks(np.frombuffer(b"", np.int64), 1)  # read-only, as mapped ones are


def find_marks(data: np.ndarray, frame: int, most: int) -> Marks | None:
    """At most so many. None unless the whole file is regular, so that only a file that decodes cleanly has any."""
    if most < 1:
        return None
    cursors = np.empty(most, np.int64)
    count, spacing = _find_marks(data, frame, scratch.at_least("splice", len(data) + OVERRUN), cursors)
    return Marks(cursors[:count], spacing) if count else None


@kernel(array(uint8, 1), int64, array(uint8, 1), array(int64, 1))
def _find_marks(data: np.ndarray, frame: int, stream: np.ndarray, marks: np.ndarray) -> tuple[int, int]:
    layout = read_layout(data, frame)
    if not layout.across:
        return 0, 0
    scan = open_scan(data, layout, stream)
    if not scan.is_whole:
        return 0, 0
    spacing = max(_LEAST_SPACING, scan.mcus // (len(marks) + 1) + 1)
    cursor = new_cursor()
    count = 0
    while cursor[MCU] < scan.mcus:
        next_mark = (count + 1) * spacing
        next_restart = (cursor[MCU] // scan.interval + 1) * scan.interval
        if not walk(scan, cursor, min(next_mark, next_restart, scan.mcus), marks[:0], spacing):
            return 0, 0
        if cursor[MCU] == next_mark:
            marks[count] = mark_of(cursor)
            if marks[count] < 0:
                return 0, 0
            count += 1
    return count, spacing
