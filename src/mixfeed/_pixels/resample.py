"""The one resample: crop, antialiased resize, flips and transposition, from interleaved RGB to planes."""

from __future__ import annotations

import numpy as np
from numba import float64, int64, uint8

from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.output import convert_row
from mixfeed._pixels.simd import add_product, split_16_pixels, store_clamped, store_rounded, zeros

# A filter is named by its radius, in output pixels.
NEAREST, BILINEAR, BICUBIC = 0, 1, 2

Span = tuple[float, float, int, int, int, int, bool]
"""One source axis: output pixel ``i`` of ``count`` is centred on ``start + (i + 0.5) * step``, and the filter reads
only pixels ``low`` to ``high``. In order: start, step, count, low, high, filter, flipped."""

_LANES = 32
_BAND = 4  # rows that share each load of a horizontal weight


@helper
def _response(distance: float, radius: int) -> float:
    if radius == BILINEAR:
        return max(0.0, 1.0 - distance)
    if distance < 1.0:  # Keys' cubic with a = -0.5, as in Pillow
        return (1.5 * distance - 2.5) * distance * distance + 1.0
    return ((2.5 - 0.5 * distance) * distance - 4.0) * distance + 2.0 if distance < 2.0 else 0.0


@helper
def _weights(span: Span, reverse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each output pixel's first source pixel, and its weights. All have as many, which keeps branches predictable."""
    start, step, count, low, high, radius, _ = span
    stretch = max(step, 1.0)
    support = radius * stretch
    taps = max(1, min(int(np.ceil(2 * support)), high - low))
    firsts, weights = np.empty(count, np.int64), np.empty((count, taps), np.float32)
    for i in range(count):
        centre = start + ((count - 1 - i if reverse else i) + 0.5) * step
        firsts[i] = first = max(low, min(int(centre - support + 0.5 if radius else centre), high - taps))
        total = 0.0
        for tap in range(taps):
            weight = _response(abs(first + tap + 0.5 - centre) / stretch, radius) if taps > 1 else 1.0
            weights[i, tap] = weight
            total += weight
        for tap in range(taps):
            weights[i, tap] /= total
    return firsts, weights


@helper
def _span(v: np.ndarray) -> Span:
    return v[0], v[1], int(v[2]), int(v[3]), int(v[4]), int(v[5]), v[6] != 0


@kernel(array(uint8, 3, readonly=True), int64, array(float64, 1), array(uint8, 3))
def resample(pixels: np.ndarray, first_row: int, layout: np.ndarray, out: np.ndarray) -> None:
    """Resample ``pixels``, which is (h, w, 3) and starts at ``first_row`` of its image, into the planes ``out``.

    ``layout`` holds the rows' span, the columns' span, whether rows are resampled first, whether the output is
    transposed, and its top and left in ``out``. One array is much quicker to pass than so many numbers. If three
    shifts and three divisors follow, ``out`` is the bytes of float32 planes, and the output must not be transposed.

    There are three passes: down, across and down again. One of the two vertical ones only copies. Between them lie
    just a few rows, which stay in the processor's cache.
    """
    rows, columns = _span(layout[:7]), _span(layout[7:14])
    rows_first, transposed, top, left = layout[14] != 0, layout[15] != 0, int(layout[16]), int(layout[17])
    height, width, low, high = rows[2], columns[2], columns[3], columns[4]
    bottom, right = (top + width, left + height) if transposed else (top + height, left + width)
    inside = 0 <= low < high <= pixels.shape[1] and first_row <= rows[3] < rows[4] <= first_row + len(pixels)
    terms = layout[18:].astype(np.float32)
    fits = len(out) == 3 and bottom <= out.shape[1] and right * (4 if len(terms) else 1) <= out.shape[2]
    if not inside or not fits or pixels.shape[2] != 3:
        raise ValueError("the window lies outside the image or the buffer")
    copy_from, copy_to = (0, height) if rows_first else (rows[3], rows[4])
    copying = float(copy_from), 1.0, copy_to - copy_from, copy_from, copy_to, NEAREST, False
    early_firsts, early_weights = _weights(rows if rows_first else copying, False)
    late_firsts, late_weights = _weights(copying if rows_first else rows, False)
    first_columns, column_weights = _weights(columns, columns[6])
    early_taps, column_taps, late_taps = early_weights.shape[1], column_weights.shape[1], late_weights.shape[1]

    source, planes, plane_size = pixels.ravel(), out.ravel(), out.shape[1] * out.shape[2]
    source_stride, used = 3 * pixels.shape[1], 3 * (high - low)
    band_stride, ring_stride = used + 1, 3 * width + _LANES
    ring_rows = (late_taps + 2 * _BAND - 2) // _BAND * _BAND
    band, ring = np.zeros(_BAND * band_stride, np.float32), np.zeros(ring_rows * ring_stride, np.float32)
    line, ring_offsets = np.empty(ring_stride, np.uint8), np.empty(late_taps, np.int64)
    floats, ready = planes[: len(planes) // 4 * 4].view(np.float32), 0
    if len(terms):  # each row then goes through planes of its own, and on into the floats
        planes, plane_size = np.empty(3 * width, np.uint8), width

    for y in range(height):
        first = late_firsts[y] - copy_from
        while ready < first + late_taps:
            for k in range(_BAND):
                row = min(ready + k, len(early_firsts) - 1)
                at = (early_firsts[row] - first_row) * source_stride + 3 * low
                for block in range(0, used if used >= _LANES else 0, _LANES):
                    i, total = min(block, used - _LANES), zeros(_LANES)  # the last block overlaps, and reads no further
                    for tap in range(early_taps):
                        total = add_product(total, early_weights[row, tap], source, at + tap * source_stride + i)
                    store_clamped(band, k * band_stride + i, total)
                for i in range(used if used < _LANES else 0):
                    level = 0.0
                    for tap in range(early_taps):
                        level += early_weights[row, tap] * source[at + tap * source_stride + i]
                    band[k * band_stride + i] = min(max(level, 0.0), 255.0)

            slot = ready % ring_rows * ring_stride
            for x in range(width):
                a = b = c = d = zeros(4)  # one RGB pixel of each row; the next pixel overwrites the spare lane
                at = 3 * (first_columns[x] - low)
                for tap in range(column_taps):
                    weight = column_weights[x, tap]
                    a = add_product(a, weight, band, at)
                    b = add_product(b, weight, band, at + band_stride)
                    c = add_product(c, weight, band, at + 2 * band_stride)
                    d = add_product(d, weight, band, at + 3 * band_stride)
                    at += 3
                store_clamped(ring, slot + 3 * x, a)
                store_clamped(ring, slot + 3 * x + ring_stride, b)
                store_clamped(ring, slot + 3 * x + 2 * ring_stride, c)
                store_clamped(ring, slot + 3 * x + 3 * ring_stride, d)
            ready += _BAND

        for tap in range(late_taps):
            ring_offsets[tap] = (first + tap) % ring_rows * ring_stride
        for i in range(0, 3 * width, _LANES):
            total = zeros(_LANES)
            for tap in range(late_taps):
                total = add_product(total, late_weights[y, tap], ring, ring_offsets[tap] + i)
            store_rounded(line, i, total)

        place = height - 1 - y if rows[6] else y
        if transposed:
            at, stride, vectorised = top * out.shape[2] + left + place, out.shape[2], 0
        else:
            at, stride, vectorised = 0 if len(terms) else (top + place) * out.shape[2] + left, 1, width - width % 16
        for x in range(0, vectorised, 16):
            split_16_pixels(planes, at + x, plane_size, line, 3 * x)
        for x in range(vectorised, width):
            for channel in range(3):
                planes[at + x * stride + channel * plane_size] = line[3 * x + channel]
        for channel in range(len(terms) // 2):
            values = floats[(channel * out.shape[1] + top + place) * (out.shape[2] // 4) + left :]
            convert_row(planes[channel * width :][:width], terms[channel], terms[3 + channel], values)


@kernel(
    array(uint8, 2, readonly=True),
    array(int64, 1, readonly=True),
    array(int64, 1, readonly=True),
    array(int64, 1, readonly=True),
    array(int64, 2),
    int64,
    int64,
)
def pick_labels(
    mask: np.ndarray, rows: np.ndarray, columns: np.ndarray, table: np.ndarray, out: np.ndarray, top: int, left: int
) -> None:
    """``out[top:, left:] = table[mask[rows][:, columns]]``, for an 8-bit mask and a table of at least 256 labels."""
    for y in range(len(rows)):
        source, labels = mask[rows[y]], out[top + y, left:]
        for x in range(len(columns)):
            labels[x] = table[source[np.uintp(columns[x])]]
