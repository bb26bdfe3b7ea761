"""A small JPEG of just the MCUs that a crop needs, which decodes to the same pixels as they do in the whole file.

Each row of MCUs is copied bit for bit, but for its first DC differences: those are written anew, against the predictors
that the row above leaves. The result has no restart markers, which would switch off libjpeg-turbo's fast path.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint8, uint64

from mixfeed._pixels.decode.jpeg import markers
from mixfeed._pixels.decode.jpeg.bits import copy_bits, peek, put, stuff
from mixfeed._pixels.decode.jpeg.huffman import DC_SIZES, LONGEST_CODE, dc_difference, length_of, single_step
from mixfeed._pixels.decode.jpeg.markers import two_bytes, write_two_bytes
from mixfeed._pixels.decode.jpeg.scan import (
    DC_TABLE,
    MCU,
    OVERRUN,
    POSITION,
    PREDICTORS,
    Layout,
    Scan,
    new_cursor,
    open_scan,
    pass_restart,
    read_layout,
    skip_component,
    walk,
)
from mixfeed._pixels.kernel import array, borrower, kernel, section

_MARGIN = 2  # chroma upsampling looks this many decoded pixels to each side
_LEAST_ACROSS = 3  # libjpeg-turbo upsamples a very narrow image in another way

# Costs, where decoding a pixel's worth of the file is 1.
_WALK_COST = 0.3
_COPY_COST = 0.03
_SET_UP_COST = 4000

_BYTES = array(uint8, 1)


class _Mcus(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


def room_to_splice(file_bytes: int, height: int, width: int) -> int:
    """The bytes of memory that ``splice`` needs: a quarter for each of two streams, and half for the new file."""
    longest_rewrites = 11 * (height // 8 + 1) * (width // 8 + 1)  # three DC differences in every MCU
    return 4 * (file_bytes + longest_rewrites + OVERRUN)


@kernel(_BYTES, int64, int64, int64, int64, int64, int64, array(int64, 1, readonly=True), int64, _BYTES)
def splice(
    data: np.ndarray,
    frame: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    reduction: int,
    marks: np.ndarray,
    spacing: int,
    room: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Write the new file at the start of ``room``. It will be decoded at 1 / ``reduction``.

    Returns the file's size in bytes, and its top, left, height and width in the image. All are 0 where
    the data is not regular, or where decoding the original down to the crop would be quicker.
    """
    layout = read_layout(data, frame)
    if not layout.across:
        return 0, 0, 0, 0, 0
    is_subsampled = layout.mcu_width * layout.mcu_height > 64
    margin = (_MARGIN * is_subsampled + 1) * reduction - 1  # a reduced pixel may reach past the crop
    stop = min(layout.across, -(-(right + margin) // layout.mcu_width))
    start = max(0, min((left - margin) // layout.mcu_width, stop - _LEAST_ACROSS))
    mcus = _Mcus(
        top=max(0, (top - margin) // layout.mcu_height),
        bottom=min(layout.down, -(-(bottom + margin) // layout.mcu_height)),
        left=start,
        right=min(layout.across, max(stop, _LEAST_ACROSS)),
    )
    if not _pays(layout, mcus, len(marks), spacing):
        return 0, 0, 0, 0, 0

    top = mcus.top * layout.mcu_height
    left = mcus.left * layout.mcu_width
    height = min(mcus.bottom * layout.mcu_height, two_bytes(data, frame + markers.HEIGHT_AT)) - top
    width = min(mcus.right * layout.mcu_width, two_bytes(data, frame + markers.WIDTH_AT)) - left
    quarter = len(room) // 4
    file = room[: 2 * quarter]
    spliced = room[2 * quarter : 3 * quarter]
    scan = open_scan(data, layout, room[3 * quarter :])
    if not len(scan.ends):
        return 0, 0, 0, 0, 0

    dc_codes = np.empty((len(layout.components), DC_SIZES), np.int64)
    size = _write_header(data, layout, file, dc_codes)
    bits = _copy_mcus(scan, layout.across, mcus, marks, spacing, dc_codes, spliced) if size else 0
    if not bits:
        return 0, 0, 0, 0, 0
    write_two_bytes(file, frame + markers.HEIGHT_AT, height)
    write_two_bytes(file, frame + markers.WIDTH_AT, width)
    put(spliced, bits, ~uint64(0))  # the last byte is filled with ones
    size = stuff(spliced, (bits + 7) // 8, file, size)
    write_two_bytes(file, size, 0xFF00 | markers.END)
    return size + 2, top, left, height, width


@section
def _pays(layout: Layout, mcus: _Mcus, mark_count: int, spacing: int) -> bool:
    rows = mcus.bottom - mcus.top
    kept = rows * (mcus.right - mcus.left)
    down_to_the_crop = mcus.bottom * layout.across
    walked = min(down_to_the_crop, kept + rows * layout.interval)
    if mark_count:
        walked = min(walked, rows * spacing)
    saved = down_to_the_crop - (1 + _COPY_COST) * kept - _WALK_COST * walked
    return saved * layout.mcu_width * layout.mcu_height > _SET_UP_COST


@section
def _write_header(data: np.ndarray, layout: Layout, file: np.ndarray, dc_codes: np.ndarray) -> int:
    """The original's segments, and then those that override some of them. Returns the size, or 0."""
    at = _copy_bytes(data, 0, layout.scan_at, file, 0)
    write_two_bytes(file, at, 0xFF00 | markers.RESTART_INTERVAL)
    write_two_bytes(file, at + markers.LENGTH_AT, 4)
    write_two_bytes(file, at + markers.CONTENT_AT, 0)
    at += markers.CONTENT_AT + 2
    for component in range(len(layout.components)):
        slot = layout.components[component, DC_TABLE]
        at = _write_dc_table(data, layout.definitions[slot], file, at, dc_codes[component])
        if not at:
            return 0
    return _copy_bytes(data, layout.scan_at, 2 + two_bytes(data, layout.scan_at + markers.LENGTH_AT), file, at)


@borrower
def _copy_bytes(data: np.ndarray, start: int, count: int, file: np.ndarray, at: int) -> int:
    for index in range(count):
        file[uint64(at + index)] = data[uint64(start + index)]
    return at + count


@borrower
def _write_dc_table(data: np.ndarray, definition: int, file: np.ndarray, at: int, codes: np.ndarray) -> int:
    """Write the table with a code for every size, which an optimised one lacks. Returns where it ends, or 0.

    The missing sizes become the last of the longest codes, so no other code changes. ``codes`` gets each size's code,
    behind a 1 that shows its length.
    """
    for size in range(DC_SIZES):
        codes[size] = 0
    code = 0
    symbols = 0
    for length in range(1, LONGEST_CODE + 1):
        code <<= 1
        for _ in range(data[definition + length - 1]):
            codes[data[definition + LONGEST_CODE + symbols]] = 1 << length | code
            code += 1
            symbols += 1
    end = _copy_bytes(data, definition - 1, 1 + LONGEST_CODE + symbols, file, at + markers.CONTENT_AT)
    for size in range(DC_SIZES):
        if not codes[size]:
            codes[size] = 1 << LONGEST_CODE | code
            code += 1
            file[at + markers.CONTENT_AT + LONGEST_CODE] += 1
            file[end] = size
            end += 1
    write_two_bytes(file, at, 0xFF00 | markers.HUFFMAN_TABLES)
    write_two_bytes(file, at + markers.LENGTH_AT, end - at - 2)
    return end if code < 1 << LONGEST_CODE and symbols <= DC_SIZES else 0


@section
def _copy_mcus(
    scan: Scan, across: int, mcus: _Mcus, marks: np.ndarray, spacing: int, dc_codes: np.ndarray, out: np.ndarray
) -> int:
    """Returns the number of bits written, or 0."""
    cursor = new_cursor()
    written = new_cursor()  # that of whoever will decode ``out``
    for row in range(mcus.top, mcus.bottom):
        first = row * across + mcus.left
        if first % scan.interval and not walk(scan, cursor, first, marks, spacing):
            return 0
        while first < row * across + mcus.right:  # a restart marker cuts the row into runs
            stop = min(row * across + mcus.right, (first // scan.interval + 1) * scan.interval)
            cursor[MCU] = first
            if not (pass_restart(scan, cursor) and _rewrite_mcu(scan, cursor, dc_codes, out, written)):
                return 0
            start = cursor[POSITION]
            if not walk(scan, cursor, stop, marks, spacing) or cursor[POSITION] < start:
                return 0
            written[POSITION] = copy_bits(scan.stream, start, cursor[POSITION], out, written[POSITION])
            for component in range(3):
                written[PREDICTORS + component] = cursor[PREDICTORS + component]
            first = stop
    return written[POSITION]


@borrower
def _rewrite_mcu(scan: Scan, cursor: np.ndarray, dc_codes: np.ndarray, out: np.ndarray, written: np.ndarray) -> bool:
    for component in range(len(scan.components)):
        bits = peek(scan.stream, cursor[POSITION])
        step = single_step(scan.tables[scan.components[component, DC_TABLE]], bits)
        difference = cursor[PREDICTORS + component] + dc_difference(step, bits) - written[PREDICTORS + component]
        size = _bit_length(abs(difference))
        stop = skip_component(scan, cursor, component, cursor[POSITION])
        if size >= DC_SIZES or not 0 <= stop <= scan.ends[len(scan.ends) - 1]:
            return False
        code = dc_codes[component, size] << size | (difference - (difference < 0)) & (1 << size) - 1
        length = _bit_length(code) - 1
        put(out, written[POSITION], uint64(code) << (64 - length))
        start = cursor[POSITION] + length_of(step)
        written[POSITION] = copy_bits(scan.stream, start, stop, out, written[POSITION] + length)
        cursor[POSITION] = stop
    cursor[MCU] += 1
    return True


@borrower
def _bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length
