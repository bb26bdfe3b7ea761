"""Padding that repeats or mirrors the picture."""

from __future__ import annotations

import numpy as np

from mixfeed._pixels.filters import PADDING_MODES
from mixfeed._pixels.kernel import helper
from mixfeed._pixels.operation import Operation

_EDGE = PADDING_MODES.index("edge")
_REFLECT = PADDING_MODES.index("reflect")


@helper
def _origin(i: int, first: int, count: int, mode: int) -> int:
    """The pixel of content that pixel ``i`` shows."""
    if mode == _EDGE:
        return min(max(i, first), first + count - 1)
    repeats_edge = mode != _REFLECT
    period = 2 * count if repeats_edge else max(1, 2 * count - 2)
    offset = (i - first) % period
    return first + (offset if offset < count else period - offset - repeats_edge)


@Operation
def extend_borders(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Fill all around the content, given by its top, left, height and width, as a padding mode says."""
    top, left, height, width, mode = parameters[:5].astype(np.int64)
    for channel in range(3):
        for y in range(top, top + height):
            line = planes[channel, y]
            for x in range(left):
                line[x] = line[_origin(x, left, width, mode)]
            for x in range(left + width, len(line)):
                line[x] = line[_origin(x, left, width, mode)]
        for y in range(planes.shape[1]):
            if not top <= y < top + height:
                line, origin = planes[channel, y], planes[channel, _origin(y, top, height, mode)]
                for x in range(len(line)):
                    line[x] = origin[x]
