"""The fast way through an ordinary JPEG: libjpeg-turbo, stopped below the last row that is wanted."""

from __future__ import annotations

import numpy as np
import simplejpeg
from numba import int64, uint8

from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.scratch import scratch

# Markers. Each follows a byte of 0xFF.
_BASELINE_FRAME = 0xC0
_EXTENDED_FRAME = 0xC1
_PROGRESSIVE_FRAME = 0xC2
_HUFFMAN_TABLE = 0xC4  # the one among the frames' markers that is no frame
_LAST_FRAME = 0xCF
_FIRST_RESTART = 0xD0
_START = 0xD8
_END = 0xD9
_SCAN = 0xDA
_APP1 = 0xE1  # EXIF or XMP

# Where a frame's header holds what, in bytes from its marker's 0xFF.
_PRECISION_AT = 4
_HEIGHT_AT = 5
_WIDTH_AT = 7
_COMPONENTS_AT = 9
_SCAN_COMPONENTS_AT = 4  # likewise, in a scan's header

_ORIENTATION_TAG = 0x0112
_SHORT_TYPE = 3
_TIFF_ENTRY_BYTES = 12
_CONTEXT_ROWS = 4  # chroma upsampling looks this far down

# libjpeg-turbo reports its first warning, unless an error followed. So this one means that all went well until the
# decoder met the rows that it was told do not exist.
_ROWS_LEFT_OVER = tuple(
    f"extraneous bytes before marker {marker:#x}" for marker in (_END, *range(_FIRST_RESTART, _START))
)


class Jpeg:
    """An upright grey or three-channel JPEG that reaches its end marker."""

    __slots__ = ("_data", "_height_at", "height", "width")

    def __init__(self, data: np.ndarray, height: int, width: int, height_at: int) -> None:
        self._data = data.data
        self._height_at = height_at
        self.height = height
        self.width = width

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for anything else, which is left to Pillow."""
        height, width, height_at = _read_header(data)
        return cls(data, height, width, height_at) if height and width else None

    def decode(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int] | None:
        """Scratch RGB that covers the given rows and columns, and its first row. None if the decoder has doubts."""
        rows = bottom + _CONTEXT_ROWS
        stops_early = self._height_at > 0 and rows < self.height
        pixels = scratch.take("decoded", (rows if stops_early else self.height, self.width, 3))
        try:
            if stops_early:
                self._write_height(rows)
            simplejpeg.decode_jpeg(self._data, buffer=pixels)
        except (ValueError, KeyError) as error:
            if not (stops_early and str(error).endswith(_ROWS_LEFT_OVER)):
                return None
        finally:
            if stops_early:
                self._write_height(self.height)
        return pixels, 0

    def _write_height(self, height: int) -> None:
        """The decoder has no way to stop early, so the header is made to say that the image ends there."""
        self._data[self._height_at] = height >> 8
        self._data[self._height_at + 1] = height & 255


@helper
def _two_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 8 | int64(data[at + 1])


@helper
def _exif_may_turn(tiff: np.ndarray) -> bool:
    """Whether the first directory of EXIF data is odd, or holds an orientation other than 0 or 1."""
    if len(tiff) < 8:
        return True
    high = 1 if tiff[0] == ord("I") else 0  # which of two bytes is the high one
    low = 1 - high

    def short(at: int) -> int:
        return int64(tiff[at + high]) << 8 | int64(tiff[at + low])

    directory = short(4 + 2 * high) << 16 | short(4 + 2 * low)
    first_entry = directory + 2
    if first_entry > len(tiff):
        return True
    end = first_entry + _TIFF_ENTRY_BYTES * short(directory)
    if end > len(tiff):
        return True
    for entry in range(first_entry, end, _TIFF_ENTRY_BYTES):
        if short(entry) == _ORIENTATION_TAG:
            value_type = short(entry + 2)
            value = short(entry + 8)
            return value_type != _SHORT_TYPE or value > 1
    return False


@helper
def _may_be_turned(segment: np.ndarray) -> bool:
    """Whether an EXIF or XMP segment may ask for a turn. Pillow settles any doubt."""
    if segment[0] == ord("E"):
        return _exif_may_turn(segment[6:])
    for i in range(len(segment) - 15):
        if segment[i] == ord(":") and segment[i + 1] == ord("O") and segment[i + 11] == ord("n"):
            value_at = i + (13 if segment[i + 12] == ord(">") else 14)  # :Orientation>6 or :Orientation="6"
            if ord("2") <= segment[value_at] <= ord("8"):
                return True
    return False


@kernel(array(uint8, 1))
def _read_header(data: np.ndarray) -> tuple[int, int, int]:
    """Height, width and where the height is written (0 if it may not be lowered). All 0 for an unusual file."""
    if len(data) < 4 or _two_bytes(data, 0) != 0xFF00 | _START:
        return 0, 0, 0
    at = 2
    frame = 0  # where the frame's header is
    while True:
        if at + 4 > len(data) or data[at] != 0xFF:
            return 0, 0, 0
        marker = data[at + 1]
        length = _two_bytes(data, at + 2)
        has_no_length = marker < _BASELINE_FRAME or _FIRST_RESTART <= marker <= _END or marker == 0xFF
        if has_no_length or length < 3 or at + 2 + length > len(data):
            return 0, 0, 0
        if marker == _SCAN:
            break
        if _BASELINE_FRAME <= marker <= _LAST_FRAME and marker != _HUFFMAN_TABLE:
            if frame or marker > _PROGRESSIVE_FRAME or length < 8 or data[at + _PRECISION_AT] != 8:
                return 0, 0, 0
            frame = at
        if marker == _APP1 and _may_be_turned(data[at + 4 : at + 2 + length]):
            return 0, 0, 0
        at += 2 + length
    components = data[frame + _COMPONENTS_AT] if frame else 0
    if components != 1 and components != 3:
        return 0, 0, 0

    # Coded data never holds the end marker, so a file without one is cut short, wherever the crop may lie.
    end = len(data) - 2
    while end > at and _two_bytes(data, end) != 0xFF00 | _END:
        end -= 1
    if end <= at:
        return 0, 0, 0
    height = _two_bytes(data, frame + _HEIGHT_AT)
    width = _two_bytes(data, frame + _WIDTH_AT)
    is_one_scan = data[frame + 1] <= _EXTENDED_FRAME and data[at + _SCAN_COMPONENTS_AT] == components
    return height, width, frame + _HEIGHT_AT if is_one_scan else 0
