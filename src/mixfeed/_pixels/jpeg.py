"""The fast way through an ordinary JPEG: libjpeg-turbo, stopped below the last row that is wanted."""

from __future__ import annotations

import re

import numpy as np
import simplejpeg
from numba import int64, uint8

from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.scratch import scratch

_BASELINE, _EXTENDED, _PROGRESSIVE, _END, _SCAN, _APP1 = 0xC0, 0xC1, 0xC2, 0xD9, 0xDA, 0xE1
_CONTEXT_ROWS = 4  # chroma upsampling looks this far down

# libjpeg-turbo reports its first warning, unless an error followed. So this one means that all went well until the
# decoder met the rows that it was told do not exist.
_ROWS_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd[0-79]$")


class Jpeg:
    """An upright grey or three-channel JPEG that reaches its end marker."""

    __slots__ = ("_data", "_height_at", "height", "width")

    def __init__(self, data: np.ndarray, height: int, width: int, height_at: int) -> None:
        self._data, self.height, self.width, self._height_at = data, height, width, height_at

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for anything else, which is left to Pillow."""
        height, width, height_at = _read_header(data)
        return cls(data, height, width, height_at) if height and width else None

    def decode(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int] | None:
        """Scratch RGB that covers the given rows and columns, and its first row. None if the decoder has doubts."""
        data, rows = self._data, self.height
        cut = self._height_at and bottom + _CONTEXT_ROWS < rows
        if cut:
            rows = bottom + _CONTEXT_ROWS
            data[self._height_at], data[self._height_at + 1] = divmod(rows, 256)
        pixels = scratch.take("decoded", (rows, self.width, 3))
        try:
            simplejpeg.decode_jpeg(data, buffer=pixels)
        except (ValueError, KeyError) as error:
            if not (cut and _ROWS_LEFT_OVER.search(str(error))):
                return None
        finally:
            if cut:
                data[self._height_at], data[self._height_at + 1] = divmod(self.height, 256)
        return pixels, 0


@helper
def _two_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 8 | int64(data[at + 1])


@helper
def _may_be_turned(segment: np.ndarray) -> bool:
    """Whether EXIF or XMP may hold an orientation other than 1, in either byte order. Pillow settles any doubt."""
    exif = len(segment) > 4 and segment[0] == ord("E")
    for i in range(len(segment) - 11):
        if exif:
            tag = _two_bytes(segment, i)
            if tag == 0x0112 and segment[i + 2] == 0 and (segment[i + 3] != 3 or _two_bytes(segment, i + 8) != 1):
                return True
            if tag == 0x1201 and segment[i + 3] == 0 and (segment[i + 2] != 3 or _two_bytes(segment, i + 8) != 256):
                return True
        elif segment[i] == ord(":") and segment[i + 1] == ord("O") and segment[i + 11] == ord("n"):  # :Orientation
            value = segment[i + 12 : i + 15]
            if len(value) < 3 or value[1 if value[0] == ord(">") else 2] != ord("1"):
                return True
    return False


@kernel(array(uint8, 1))
def _read_header(data: np.ndarray) -> tuple[int, int, int]:
    """Height, width and where the height is written (0 if it may not be lowered). All 0 for an unusual file."""
    if len(data) < 4 or _two_bytes(data, 0) != 0xFFD8:
        return 0, 0, 0
    at, frame = 2, 0
    while True:
        if at + 4 > len(data) or data[at] != 0xFF:
            return 0, 0, 0
        marker, length = data[at + 1], _two_bytes(data, at + 2)
        if length < 3 or at + 2 + length > len(data) or marker < 0xC0 or 0xD0 <= marker <= _END or marker == 0xFF:
            return 0, 0, 0
        if marker == _SCAN:
            break
        if _BASELINE <= marker <= 0xCF and marker != 0xC4:
            if frame or marker > _PROGRESSIVE or length < 8 or data[at + 4] != 8:
                return 0, 0, 0
            frame = at
        if marker == _APP1 and _may_be_turned(data[at + 4 : at + 2 + length]):
            return 0, 0, 0
        at += 2 + length
    if not frame or (data[frame + 9] != 1 and data[frame + 9] != 3):
        return 0, 0, 0

    # Coded data never holds the end marker, so a file without one is cut short, wherever the crop may lie.
    end = len(data) - 2
    while end > at and _two_bytes(data, end) != 0xFF00 | _END:
        end -= 1
    if end <= at:
        return 0, 0, 0
    one_scan = data[frame + 1] <= _EXTENDED and data[at + 4] == data[frame + 9]
    return _two_bytes(data, frame + 5), _two_bytes(data, frame + 7), frame + 5 if one_scan else 0
