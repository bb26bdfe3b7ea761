"""The names of a JPEG's markers, each of which follows a byte of 0xFF, and the layout of their segments."""

from __future__ import annotations

import numpy as np
from numba import int64

from mixfeed._pixels.kernel import borrower

BASELINE_FRAME = 0xC0
EXTENDED_FRAME = 0xC1
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_TABLES = 0xC4  # the one among the frames' markers that is no frame
LAST_FRAME = 0xCF
FIRST_RESTART = 0xD0
START = 0xD8
END = 0xD9
SCAN = 0xDA
RESTART_INTERVAL = 0xDD
APP1 = 0xE1  # EXIF or XMP

# Where a segment holds what, in bytes from its marker's 0xFF.
LENGTH_AT = 2
CONTENT_AT = 4
PRECISION_AT = 4  # this and the next three are a frame's
HEIGHT_AT = 5
WIDTH_AT = 7
COMPONENTS_AT = 9  # their number, and then each one's id, sampling factors and quantisation table
SCAN_COMPONENTS_AT = 4  # their number, and then each one's id and Huffman tables


@borrower
def two_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 8 | int64(data[at + 1])


@borrower
def write_two_bytes(data: np.ndarray, at: int, value: int) -> None:
    data[at] = value >> 8
    data[at + 1] = value & 255
