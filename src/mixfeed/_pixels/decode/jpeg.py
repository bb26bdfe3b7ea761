"""The fast way through an ordinary JPEG: libjpeg-turbo, stopped below the last row that is wanted."""

from __future__ import annotations

import numpy as np
import simplejpeg
from numba import int64, uint8

from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.scratch import scratch

_BASELINE, _EXTENDED, _PROGRESSIVE, _END, _SCAN, _APP1 = 0xC0, 0xC1, 0xC2, 0xD9, 0xDA, 0xE1
_ORIENTATION, _SHORT = 0x0112, 3
_CONTEXT_ROWS = 4  # chroma upsampling looks this far down

# libjpeg-turbo reports its first warning, unless an error followed. So this one means that all went well until the
# decoder met the rows that it was told do not exist.
_ROWS_LEFT_OVER = tuple(f"extraneous bytes before marker {marker:#x}" for marker in (_END, *range(0xD0, 0xD8)))


class Jpeg:
    """An upright grey or three-channel JPEG that reaches its end marker."""

    __slots__ = ("_data", "_height_at", "height", "width")

    def __init__(self, data: np.ndarray, height: int, width: int, height_at: int) -> None:
        self._data, self.height, self.width, self._height_at = data.data, height, width, height_at

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for anything else, which is left to Pillow."""
        height, width, height_at = _read_header(data)
        return cls(data, height, width, height_at) if height and width else None

    def decode(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int] | None:
        """Scratch RGB that covers the given rows and columns, and its first row. None if the decoder has doubts."""
        data, at, rows = self._data, self._height_at, bottom + _CONTEXT_ROWS
        if not at or rows >= self.height:
            at, rows = 0, self.height
        pixels = scratch.take("decoded", (rows, self.width, 3))
        try:
            if at:
                data[at], data[at + 1] = rows >> 8, rows & 255
            simplejpeg.decode_jpeg(data, buffer=pixels)
        except (ValueError, KeyError) as error:
            if not (at and str(error).endswith(_ROWS_LEFT_OVER)):
                return None
        finally:
            if at:
                data[at], data[at + 1] = self.height >> 8, self.height & 255
        return pixels, 0


@helper
def _two_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 8 | int64(data[at + 1])


@helper
def _exif_may_turn(tiff: np.ndarray) -> bool:
    """Whether the first directory of EXIF data is odd, or holds an orientation other than 0 or 1."""
    if len(tiff) < 8:
        return True
    high, low = (1, 0) if tiff[0] == ord("I") else (0, 1)  # the byte order

    def short(at: int) -> int:
        return int64(tiff[at + high]) << 8 | int64(tiff[at + low])

    directory = short(4 + 2 * high) << 16 | short(4 + 2 * low)
    if directory + 2 > len(tiff) or directory + 2 + 12 * short(directory) > len(tiff):
        return True
    for entry in range(directory + 2, directory + 2 + 12 * short(directory), 12):
        if short(entry) == _ORIENTATION:
            return short(entry + 2) != _SHORT or short(entry + 8) > 1
    return False


@helper
def _may_be_turned(segment: np.ndarray) -> bool:
    """Whether an EXIF or XMP segment may ask for a turn. Pillow settles any doubt."""
    if segment[0] == ord("E"):
        return _exif_may_turn(segment[6:])
    for i in range(len(segment) - 15):
        named = segment[i] == ord(":") and segment[i + 1] == ord("O") and segment[i + 11] == ord("n")  # :Orientation
        if named and ord("2") <= segment[i + (13 if segment[i + 12] == ord(">") else 14)] <= ord("8"):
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
