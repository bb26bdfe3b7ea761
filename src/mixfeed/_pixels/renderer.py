"""Rendering as data: a batch of 8-bit RGB images is an array of layers, which a loop runs without the GIL.

A layer resamples a source onto a canvas, runs pixel operations on the canvas, and stores it in the batch. Its source
is a decoded picture, or the canvas of an earlier layer.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import carray, int64, uint8

from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.filters import NEAREST, Span
from mixfeed._pixels.kernel import array, dtype_of, helper, kernel
from mixfeed._pixels.operation import PARAMETERS, call_operation
from mixfeed._pixels.output import convert_row
from mixfeed._pixels.resample import resample
from mixfeed._pixels.simd import pointer_to
from mixfeed._pixels.warp import WARPING, warp_rgb

PICTURE = -1
"""As a source: the pixels that were just decoded."""
IN_PLACE = -1
"""As a canvas: the destination itself."""
NO_WARP = -1


class Source(NamedTuple):
    offset: int
    """``PICTURE``, or where an earlier canvas lies in the workspace."""
    height: int
    width: int
    planar: bool


class Fill(NamedTuple):
    red: int
    green: int
    blue: int


class Destination(NamedTuple):
    """Contiguous (3, height, width) planes of the batch. A layer goes into their top left."""

    address: int
    """0 if the canvas is only kept for later layers."""
    height: int
    width: int
    item_size: int
    conversion: int
    """The address of ``FloatFormat.for_rgb``, unless the planes are uint8."""


class CompiledLayer(NamedTuple):
    source: Source
    rows: Span
    columns: Span
    rows_first: bool
    transposed: bool
    canvas: int
    """``IN_PLACE``, or where the canvas lies in the workspace."""
    height: int
    width: int
    top: int
    left: int
    """Where on the canvas the resampled pixels begin. Around them lies ``fill``."""
    fill: Fill
    fills: bool
    """False for a layer that draws on a canvas which others have begun."""
    warp: int
    """``NO_WARP``, or the number of the ``Warping`` that is drawn. The spans then only say what it reads."""
    first_operation: int
    operation_count: int
    destination: Destination


LAYER = dtype_of(CompiledLayer)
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
    warps = warp_bytes.view(WARPING)
    addresses = operation_bytes.view(np.int64)
    parameters = operation_bytes.view(np.float64)
    for number in range(start, stop):
        layer = layers[number]
        destination = layer.destination
        out = carray(
            pointer_to(destination.address), (3, destination.height, destination.width * destination.item_size), uint8
        )
        in_place = layer.canvas == IN_PLACE
        canvas = out if in_place else _planes_at(workspace, layer.canvas, layer.height, layer.width)
        terms = carray(pointer_to(destination.conversion), 6 if destination.item_size == 4 else 0, np.float32)

        if layer.fills:
            _fill_around(layer, canvas)
        if layer.warp != NO_WARP or (layer.rows.length and layer.columns.length):
            _draw(
                Patch(pixels, top, left, reduction), workspace, layer, warps, terms if in_place else terms[:0], canvas
            )
        for index in range(layer.first_operation, layer.first_operation + layer.operation_count):
            at = index * _OPERATION_WORDS
            call_operation(addresses[at], canvas, parameters[at + 1 : at + _OPERATION_WORDS])
        if destination.address and not in_place:
            _store(canvas, destination, terms, out)


@helper
def _planes_at(workspace: np.ndarray, offset: int, height: int, width: int) -> np.ndarray:
    return workspace[offset : offset + 3 * height * width].reshape(3, height, width)


@helper
def _fill_around(layer: Any, canvas: np.ndarray) -> None:
    bottom = layer.top + (layer.columns.length if layer.transposed else layer.rows.length)
    right = layer.left + (layer.rows.length if layer.transposed else layer.columns.length)
    if bottom - layer.top == layer.height and right - layer.left == layer.width:
        return
    for channel, level in enumerate((layer.fill.red, layer.fill.green, layer.fill.blue)):
        for y in range(layer.height):
            line = canvas[channel, y]
            if layer.top <= y < bottom:
                _set(line[: layer.left], level)
                _set(line[right : layer.width], level)
            else:
                _set(line[: layer.width], level)


@helper
def _set(levels: np.ndarray, level: int) -> None:
    for x in range(len(levels)):
        levels[x] = level


@helper
def _copy(levels: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(levels)):
        out[x] = levels[x]


@helper
def _draw(
    patch: Patch, workspace: np.ndarray, layer: Any, warps: np.ndarray, terms: np.ndarray, canvas: np.ndarray
) -> None:
    source = layer.source
    pixels, top, left, reduction = patch
    if source.offset != PICTURE:
        pixels = _planes_at(workspace, source.offset, source.height, source.width)
    if source.planar:
        is_copy = _only_crops(layer.rows) and _only_crops(layer.columns) and not layer.transposed
        if is_copy and layer.warp == NO_WARP and not len(terms):
            _crop_planes(pixels, layer, canvas)
            return
        top, left, reduction = layer.rows.low, 0, 1
        pixels = _interleave(pixels, top, layer.rows.high, layer.columns.high)
    if layer.warp == NO_WARP:
        resample(Patch(pixels, top, left, reduction), layer, terms, canvas)
    else:
        warp_rgb(Patch(pixels, top, left, reduction), warps[layer.warp], canvas)


@helper
def _only_crops(span: Any) -> bool:
    return span.step == 1.0 and span.radius == NEAREST and span.start == int(span.start) and not span.flipped


@helper
def _crop_planes(planes: np.ndarray, layer: Any, canvas: np.ndarray) -> None:
    top = int(layer.rows.start)
    left = int(layer.columns.start)
    for channel in range(3):
        for y in range(layer.rows.length):
            levels = planes[channel, top + y, left : left + layer.columns.length]
            _copy(levels, canvas[channel, layer.top + y, layer.left :])


@helper
def _interleave(planes: np.ndarray, top: int, bottom: int, right: int) -> np.ndarray:
    pixels = np.empty((bottom - top, right, 3), np.uint8)
    for y in range(top, bottom):
        red, green, blue = planes[0, y], planes[1, y], planes[2, y]
        line = pixels[y - top].ravel()
        for x in range(right):
            line[3 * x] = red[x]
            line[3 * x + 1] = green[x]
            line[3 * x + 2] = blue[x]
    return pixels


@helper
def _store(canvas: np.ndarray, destination: Any, terms: np.ndarray, out: np.ndarray) -> None:
    for channel in range(3):
        for y in range(canvas.shape[1]):
            levels = canvas[channel, y]
            if destination.item_size == 1:
                _copy(levels, out[channel, y])
            elif destination.item_size == 4:
                convert_row(levels, terms[channel], terms[3 + channel], out[channel, y].view(np.float32))
            else:
                table = carray(pointer_to(destination.conversion), (3, 256), np.int16)[channel]
                values = out[channel, y].view(np.int16)
                for x in range(len(levels)):
                    values[x] = table[levels[x]]
