"""Telling an ordinary JPEG from one that is left to Pillow."""

from __future__ import annotations

import numpy as np
from numba import int64, uint8

from mixfeed._pixels.decode.jpeg import markers
from mixfeed._pixels.decode.jpeg.markers import two_bytes
from mixfeed._pixels.kernel import array, kernel, section

_ORIENTATION_TAG = 0x0112
_SHORT_TYPE = 3
_TIFF_ENTRY_BYTES = 12


@section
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


@kernel(array(uint8, 1))
def read_header(data: np.ndarray) -> tuple[int, int, int]:
    """Height, width and where the frame's header is (0 unless the file is one scan). All 0 for an unusual file."""
    if len(data) < 4 or two_bytes(data, 0) != 0xFF00 | markers.START:
        return 0, 0, 0
    at = 2
    frame = 0  # where the frame's header is
    while True:
        if at + 4 > len(data) or data[at] != 0xFF:
            return 0, 0, 0
        marker = data[at + 1]
        length = two_bytes(data, at + 2)
        has_no_length = (
            marker < markers.BASELINE_FRAME or markers.FIRST_RESTART <= marker <= markers.END or marker == 0xFF
        )
        if has_no_length or length < 3 or at + 2 + length > len(data):
            return 0, 0, 0
        if marker == markers.SCAN:
            break
        if markers.BASELINE_FRAME <= marker <= markers.LAST_FRAME and marker != markers.HUFFMAN_TABLES:
            if frame or marker > markers.PROGRESSIVE_FRAME or length < 8 or data[at + markers.PRECISION_AT] != 8:
                return 0, 0, 0
            frame = at
        if marker == markers.APP1 and data[at + 4] == ord("E") and _exif_may_turn(data[at + 10 : at + 2 + length]):
            return 0, 0, 0
        at += 2 + length
    components = data[frame + markers.COMPONENTS_AT] if frame else 0
    if components != 1 and components != 3:
        return 0, 0, 0

    # Coded data never holds the end marker, so a file without one is cut short, wherever the crop may lie.
    end = len(data) - 2
    while end > at and two_bytes(data, end) != 0xFF00 | markers.END:
        end -= 1
    if end <= at:
        return 0, 0, 0
    height = two_bytes(data, frame + markers.HEIGHT_AT)
    width = two_bytes(data, frame + markers.WIDTH_AT)
    is_one_scan = data[frame + 1] <= markers.EXTENDED_FRAME and data[at + markers.SCAN_COMPONENTS_AT] == components
    return height, width, frame if is_one_scan else 0
