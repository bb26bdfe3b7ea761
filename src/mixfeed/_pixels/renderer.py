"""The loop that runs a batch's layers of 8-bit RGB, without the GIL.

A layer draws a source onto a canvas, runs pixel operations on the canvas, and stores it in the batch. Its source is a
decoded picture, or the canvas of an earlier layer.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray, int64, uint8

from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.kernel import array, borrower, copy, helper, kernel
from mixfeed._pixels.layers import IN_PLACE, LAYER, PICTURE, call_drawer
from mixfeed._pixels.operation import PARAMETERS, call_operation
from mixfeed._pixels.output import convert_row
from mixfeed._pixels.simd import pointer_to

OPERATION = np.dtype([("address", np.int64), ("parameters", np.float64, PARAMETERS)])

_OPERATION_WORDS = 1 + PARAMETERS
_BYTES = array(uint8, 1)


@kernel(array(uint8, 3, readonly=True), int64, int64, int64, _BYTES, int64, int64, _BYTES, _BYTES, _BYTES)
def render_layers(
    pixels: np.ndarray,
    top: int,
    left: int,
    reduction: int,
    layer_bytes: np.ndarray,
    start: int,
    stop: int,
    operation_bytes: np.ndarray,
    warp_bytes: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Run layers ``start`` to ``stop``, whose picture is the ``Patch`` in the first four arguments.

    The ``LAYER``, ``OPERATION`` and ``WARPING`` arrays come as bytes, which Numba takes several times quicker.
    """
    layers = layer_bytes.view(LAYER)
    addresses = operation_bytes.view(np.int64)
    parameters = operation_bytes.view(np.float64)
    for number in range(start, stop):
        layer = layers[number]
        source, drawing, destination = layer.source, layer.drawing, layer.destination
        shape = 3, destination.height, destination.width * destination.item_size
        out = carray(pointer_to(destination.address), shape, uint8)
        in_place = layer.canvas.offset == IN_PLACE
        canvas = out
        if not in_place:
            canvas = _planes_at(workspace, layer.canvas.offset, layer.canvas.height, layer.canvas.width)
        terms = carray(pointer_to(destination.conversion), 6 if destination.item_size == 4 else 0, np.float32)

        if layer.fill.red >= 0:
            _fill_around(layer, canvas)
        if drawing.drawer:
            shown = pixels
            if source.offset != PICTURE:
                shown = _planes_at(workspace, source.offset, source.height, source.width)
            corner = (top, left, reduction) if source.offset == PICTURE else (0, 0, 1)
            if drawing.interleaves:
                corner = layer.rows.low, layer.columns.low, 1
                shown = _interleaved(shown, layer.rows, layer.columns)
            patch = Patch(shown, corner[0], corner[1], corner[2])
            call_drawer(drawing.drawer, (patch, layer, warp_bytes, terms[: len(terms) * in_place], canvas))
        for index in range(drawing.first_operation, drawing.first_operation + drawing.operation_count):
            at = index * _OPERATION_WORDS
            call_operation(addresses[at], (canvas, parameters[at + 1 : at + _OPERATION_WORDS]))
        if destination.address and not in_place:
            _store(canvas, destination, terms, out)


@helper
def _planes_at(workspace: np.ndarray, offset: int, height: int, width: int) -> np.ndarray:
    return workspace[offset : offset + 3 * height * width].reshape(3, height, width)


@borrower
def _fill_around(layer: Any, canvas: np.ndarray) -> None:
    height, width, top, left = layer.canvas.height, layer.canvas.width, layer.canvas.top, layer.canvas.left
    bottom = top + (layer.columns.length if layer.drawing.transposed else layer.rows.length)
    right = left + (layer.rows.length if layer.drawing.transposed else layer.columns.length)
    if bottom - top == height and right - left == width:
        return
    levels = layer.fill.red, layer.fill.green, layer.fill.blue
    for channel in range(3):
        for y in range(height):
            is_drawn = top <= y < bottom
            _set(canvas[channel, y, : left if is_drawn else width], levels[channel])
            _set(canvas[channel, y, right if is_drawn else width : width], levels[channel])


@borrower
def _set(levels: np.ndarray, level: int) -> None:
    for x in range(len(levels)):
        levels[x] = level


@helper
def _interleaved(planes: np.ndarray, rows: Any, columns: Any) -> np.ndarray:
    """The part of the planes that the spans read."""
    width = columns.high - columns.low
    pixels = np.empty((rows.high - rows.low, width, 3), np.uint8)
    for y in range(rows.low, rows.high):
        red, green, blue = planes[0, y, columns.low :], planes[1, y, columns.low :], planes[2, y, columns.low :]
        line = carray(pointer_to(pixels[y - rows.low].ctypes.data), 3 * width, uint8)
        for x in range(width):
            line[3 * x] = red[x]
            line[3 * x + 1] = green[x]
            line[3 * x + 2] = blue[x]
    return pixels


@helper
def _store(canvas: np.ndarray, destination: Any, terms: np.ndarray, out: np.ndarray) -> None:
    _, height, width = canvas.shape
    if width == destination.width:  # so a plane is one long row
        height, width = 1, height * width
    for channel in range(3):
        for y in range(height):
            levels = carray(pointer_to(canvas[channel, y].ctypes.data), width, uint8)
            row = pointer_to(out[channel, y].ctypes.data)
            if destination.item_size == 1:
                copy(levels, carray(row, width, uint8))
            elif destination.item_size == 4:
                convert_row(levels, terms[channel], terms[3 + channel], carray(row, width, np.float32))
            else:
                table = carray(pointer_to(destination.conversion), (3, 256), np.int16)
                values = carray(row, width, np.int16)
                for x in range(width):
                    values[x] = table[channel, levels[x]]
