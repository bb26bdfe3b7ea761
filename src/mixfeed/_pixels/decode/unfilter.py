"""Undoing PNG's row filters.

A pixel waits for its left neighbour and for the row above, so one row alone leaves the processor mostly idle. Four
rows go at once, each a pixel behind the one above it: that diagonal is one vector of 4 rows by 4 channels.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types, uint8
from numba.extending import intrinsic, models, register_model

from mixfeed._pixels.kernel import array, copy, helper, kernel
from mixfeed._pixels.simd import address

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_ROWS = 4
_MARGIN = 16  # bytes before and after a row, where the diagonal hangs over its ends

# The rows of a workspace. Row 0 is the last one done.
_DONE = 1
_FILTERED = _DONE + _ROWS

_INT = ir.IntType(32)
_PIXELS = ir.VectorType(_INT, 4)
_BYTES = ir.VectorType(ir.IntType(8), 16)
_SHORTS = ir.VectorType(ir.IntType(16), 16)


class _Diagonal(types.Type):
    """Numba's type for a pixel from each of four rows, as sixteen 16-bit values."""


@register_model(_Diagonal)
class _DiagonalModel(models.PrimitiveModel):
    def __init__(self, manager: Any, diagonal: _Diagonal) -> None:
        super().__init__(manager, diagonal, _SHORTS)


_DIAGONAL = _Diagonal("mixfeed.Diagonal")


def _pixel_pointers(context: Any, builder: Any, array_type: Any, data: Any, at: Any, gap: Any) -> list[Any]:
    offsets = (builder.add(at, builder.mul(gap, gap.type(row))) for row in range(_ROWS))
    pixel = ir.VectorType(_BYTES.element, 4)
    pointers = (address(context, builder, array_type, data, offset, pixel) for offset in offsets)
    return [builder.bitcast(pointer, _INT.as_pointer()) for pointer in pointers]


@intrinsic
def _gather(_: Any, data: Any, at: Any, gap: Any) -> Any:
    """Four bytes from each of ``data[at]``, ``data[at + gap]`` and so on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pixels = ir.Constant(_PIXELS, None)
        for row, pointer in enumerate(_pixel_pointers(context, builder, data, *arguments)):
            pixels = builder.insert_element(pixels, builder.load(pointer, align=1), _INT(row))
        return builder.zext(builder.bitcast(pixels, _BYTES), _SHORTS)

    return _DIAGONAL(data, types.intp, types.intp), emit


@intrinsic
def _scatter(_: Any, data: Any, at: Any, gap: Any, diagonal: Any) -> Any:
    """Write a diagonal to where ``_gather`` would read it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *where, values = arguments
        pixels = builder.bitcast(builder.trunc(values, _BYTES), _PIXELS)
        for row, pointer in enumerate(_pixel_pointers(context, builder, data, *where)):
            builder.store(builder.extract_element(pixels, _INT(row)), pointer, align=1)

    return types.none(data, types.intp, types.intp, _DIAGONAL), emit


@intrinsic
def _move_down(_: Any, diagonal: Any, entering: Any) -> Any:
    """Each row's pixel goes to the row below, and the first row takes that of ``entering``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(*arguments, ir.Constant(ir.VectorType(_INT, 16), [16, 17, 18, 19, *range(12)]))

    return _DIAGONAL(_DIAGONAL, _DIAGONAL), emit


@intrinsic
def _reconstruct(_: Any, kinds: Any, raw: Any, left: Any, above: Any, corner: Any) -> Any:
    """``raw`` plus what each row's kind of filter predicts."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds, raw, left, above, corner = arguments

        def each(value: int) -> ir.Constant:
            return ir.Constant(_SHORTS, [value] * 16)

        def if_at_most(value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.icmp_signed("<=", value, bound), then, otherwise)

        # Paeth's predictor, rearranged so that few steps wait for the pixel before.
        threshold = builder.sub(builder.sub(builder.mul(corner, each(3)), above), left)
        low = if_at_most(left, above, left, above)
        high = if_at_most(left, above, above, left)
        paeth = if_at_most(threshold, low, high, if_at_most(high, threshold, low, corner))
        average = builder.lshr(builder.add(left, above), each(1))
        predicted = each(0)
        for kind, prediction in ((_SUB, left), (_UP, above), (_AVERAGE, average), (_PAETH, paeth)):
            predicted = builder.select(builder.icmp_signed("==", kinds, each(kind)), prediction, predicted)
        return builder.and_(builder.add(raw, predicted), each(255))

    return _DIAGONAL(*[_DIAGONAL] * 5), emit


def workspace(width: int, channels: int) -> np.ndarray:
    """For one image's calls of ``unfilter``: the last row done, four rows being done, and those four as filtered."""
    return np.zeros((_FILTERED + _ROWS, width * channels + 2 * _MARGIN), np.uint8)


@helper
def _along_diagonals(filtered: np.ndarray, width: int, channels: int, lines: np.ndarray) -> None:
    """For any filters. Undoes up to four rows into the workspace."""
    flat = lines.ravel()
    length = lines.shape[1]
    for row in range(len(filtered)):
        lines[_DONE + row, :4] = filtered[row, 0]  # the margin before a finished row is free to hold its kind
        copy(filtered[row, 1 : 1 + width * channels], lines[_FILTERED + row, _MARGIN:])
    kinds = _gather(flat, _DONE * length, length)
    gap = length - channels  # one row down, and one pixel back
    left = _gather(flat, 0, 0)  # zeros, from the margin
    corner = left
    for x in range(width + _ROWS - 1):
        at = _MARGIN + x * channels
        above = _move_down(left, _gather(flat, at, 0))
        raw = _gather(flat, at + _FILTERED * length, gap)
        left = _reconstruct(kinds, raw, left, above, corner)
        corner = above
        _scatter(flat, at + _DONE * length, gap, left)


@helper
def _along_rows(filtered: np.ndarray, width: int, channels: int, lines: np.ndarray) -> None:
    """For the two filters that do not look to the left, of which masks are mostly made."""
    for row in range(len(filtered)):
        raw = filtered[row, 1 : 1 + width * channels]
        above = lines[_DONE + row - 1, _MARGIN:]
        line = lines[_DONE + row, _MARGIN:]
        keep = 255 if filtered[row, 0] == _UP else 0
        for i in range(len(raw)):
            line[i] = raw[i] + (above[i] & keep)


@kernel(array(uint8, 2, readonly=True), int64, array(uint8, 2), array(uint8, 1), array(uint8, 3), int64)
def unfilter(
    filtered: np.ndarray, channels: int, lines: np.ndarray, palette: np.ndarray, out: np.ndarray, first: int
) -> bool:
    """Undo the next rows' filters, as far as ``out`` is wide. They go to ``out[first:]``, where that is not below 0.

    Returns False for a kind of filter that PNG does not have.
    """
    width = out.shape[1]
    for start in range(0, len(filtered), _ROWS):
        rows = filtered[start : start + _ROWS]
        looks_left = False
        for kind in rows[:, 0]:
            if kind > _PAETH:
                return False
            looks_left |= kind != _NONE and kind != _UP
        if looks_left:
            _along_diagonals(rows, width, channels, lines)
        else:
            _along_rows(rows, width, channels, lines)
        copy(lines[len(rows), _MARGIN:], lines[0, _MARGIN:])

        for row in range(max(0, -(first + start)), len(rows)):
            line = lines[_DONE + row, _MARGIN : _MARGIN + width * channels]
            pixels = out[first + start + row].ravel()
            if channels == out.shape[2]:
                copy(line, pixels)
            else:  # drop the alpha, or look up a grey level or an index
                for x in range(width):
                    for c in range(3):
                        pixels[3 * x + c] = line[4 * x + c] if channels == 4 else palette[3 * line[channels * x] + c]
    return True
