"""Affine warps that turn or shear. Those that only scale and shift go through the quicker, separable resample."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int64, uint8

from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.filters import BICUBIC, BILINEAR, NEAREST
from mixfeed._pixels.kernel import array, dtype_of, helper, kernel
from mixfeed._pixels.layers import Drawer
from mixfeed._pixels.simd import add_product, add_scaled, split_16_pixels, store_rounded, zeros

_SLACK = 1e-6


class SourceAxis(NamedTuple):
    """Output pixel (x, y) lies at ``per_x * (x + 0.5) + per_y * (y + 0.5) + origin`` on this axis of the source."""

    per_x: float
    per_y: float
    origin: float
    start: float
    stop: float
    """Output pixels that fall outside ``start`` to ``stop`` are left alone."""
    low: int
    high: int
    """The filter reads only the source pixels from ``low`` up to this one, and repeats those at the edge."""
    stretch: float
    """How much the filter is widened, against aliasing."""


class Warping(NamedTuple):
    columns: SourceAxis
    rows: SourceAxis
    radius: int
    left: int
    top: int
    right: int
    bottom: int
    """The part of the output that may be drawn."""


WARPING = dtype_of(Warping)


@helper
def _within(axis: Any, y: int, first: int, stop: int) -> tuple[int, int]:
    """Those of the columns ``first`` to ``stop`` of row ``y`` that fall on the source along this axis."""
    base = axis.per_y * (y + 0.5) + axis.origin
    if abs(axis.per_x) < 1e-12:
        return (first, stop) if axis.start <= base + _SLACK < axis.stop else (first, first)
    one_end = (axis.start - base) / axis.per_x - 0.5 - _SLACK
    other_end = (axis.stop - base) / axis.per_x - 0.5 - _SLACK
    low = min(max(min(one_end, other_end), first), stop)
    high = min(max(max(one_end, other_end), first), stop)
    return int(np.ceil(low)), int(np.ceil(high))


@helper
def _covered(warp: Any, y: int) -> tuple[int, int]:
    first, stop = _within(warp.columns, y, warp.left, warp.right)
    return _within(warp.rows, y, first, stop)


@helper
def _position(axis: Any, x: int, y: int) -> float:
    return axis.per_x * (x + 0.5) + (axis.per_y * (y + 0.5) + axis.origin)


@helper
def _nearest(axis: Any, x: int, y: int) -> int:
    return min(max(int(_position(axis, x, y) + _SLACK), axis.low), axis.high - 1)


@helper
def _cubic(t: float) -> tuple[float, float, float, float]:
    """The weights of the four pixels around a point that lies ``t`` past the second. Pillow's warps have a = -1."""
    u = float32(1) - t
    return -t * u * u, u + t * u * u, t + u * t * t, -u * t * t


@helper
def _tap_count(axis: Any, radius: int) -> int:
    return int(np.ceil(2 * radius * axis.stretch))


@helper
def _taps(axis: Any, centre: float, radius: int, indices: np.ndarray, weights: np.ndarray) -> None:
    first = int(np.floor(centre - radius * axis.stretch + 0.5))
    offset = float32(first + 0.5 - centre)
    per_pixel = float32(1 / axis.stretch)
    total = float32(0)
    for tap in range(len(weights)):
        distance = abs(offset + float32(tap)) * per_pixel
        weight = max(float32(0), float32(1) - distance)
        if radius == BICUBIC and distance < 2:
            weight = _cubic(distance)[1] if distance < 1 else _cubic(distance - float32(1))[0]
        indices[tap] = min(max(first + tap, axis.low), axis.high - 1)
        weights[tap] = weight
        total += weight
    for tap in range(len(weights)):
        weights[tap] /= total


@Drawer
def warp_rgb(patch: Patch, layer: Any, warp_bytes: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """Into levels, from a patch that is not reduced."""
    warp = warp_bytes.view(WARPING)[layer.drawing.warp]
    pixels = patch.pixels
    columns, rows, radius = warp.columns, warp.rows, warp.radius
    has_rows = patch.top <= rows.low < rows.high <= patch.top + len(pixels)
    has_columns = patch.left <= columns.low < columns.high <= patch.left + pixels.shape[1]
    fits = warp.top >= 0 and warp.left >= 0 and warp.bottom <= out.shape[1] and warp.right <= out.shape[2]
    if not (has_rows and has_columns and fits and len(out) == pixels.shape[2] == 3):
        raise ValueError("the warp lies outside the image or the buffer")

    source = pixels.ravel()
    stride = 3 * pixels.shape[1]
    origin = -patch.top * stride - 3 * patch.left  # where the image's first pixel would be
    last_pixel = np.zeros(4, np.uint8)  # a pixel is loaded with the byte after it, which the last one lacks
    for channel in range(3):
        last_pixel[channel] = source[len(source) - 3 + channel]
    xs = np.empty(_tap_count(columns, radius), np.int64)
    ys = np.empty(_tap_count(rows, radius), np.int64)
    x_weights = np.empty(len(xs), np.float32)
    y_weights = np.empty(len(ys), np.float32)
    is_unstretched = columns.stretch == 1 and rows.stretch == 1
    line = np.empty(3 * out.shape[2] + 4, np.uint8)
    planes = out.ravel()
    plane_size = out.shape[1] * out.shape[2]

    for y in range(warp.top, warp.bottom):
        first, stop = _covered(warp, y)
        for x in range(first, stop):
            if radius == NEAREST:
                at = origin + _nearest(rows, x, y) * stride + 3 * _nearest(columns, x, y)
                for channel in range(3):
                    line[3 * x + channel] = source[np.uintp(at + channel)]
                continue
            across = _position(columns, x, y)
            down = _position(rows, x, y)
            left = int(across + 0.5) - radius
            top = int(down + 0.5) - radius
            is_inside = columns.low <= left < columns.high - 2 * radius and rows.low <= top <= rows.high - 2 * radius
            total = zeros(4)
            if is_unstretched and is_inside:
                at = origin + top * stride + 3 * left
                tx = float32(across + 0.5 - radius - left)
                ty = float32(down + 0.5 - radius - top)
                if radius == BILINEAR:
                    total = _add_bilinear(total, source, at, stride, tx, ty)
                else:
                    total = _add_bicubic(total, source, at, stride, tx, ty)
            else:
                _taps(columns, across, radius, xs, x_weights)
                _taps(rows, down, radius, ys, y_weights)
                for j in range(len(ys)):
                    for i in range(len(xs)):
                        at = origin + ys[j] * stride + 3 * xs[i]
                        if at + 4 <= len(source):
                            total = add_product(total, y_weights[j] * x_weights[i], source, at)
                        else:
                            total = add_product(total, y_weights[j] * x_weights[i], last_pixel, 0)
            store_rounded(line, 3 * x, total)

        vectorised = stop - (stop - first) % 16
        for x in range(first, vectorised, 16):
            split_16_pixels(planes, y * out.shape[2] + x, plane_size, line, 3 * x)
        for x in range(vectorised, stop):
            for channel in range(3):
                out[channel, y, x] = line[3 * x + channel]


@helper
def _add_bilinear(total: Any, source: np.ndarray, at: int, stride: int, tx: float, ty: float) -> Any:
    ux = float32(1) - tx
    uy = float32(1) - ty
    total = add_product(add_product(total, ux * uy, source, at), tx * uy, source, at + 3)
    return add_product(add_product(total, ux * ty, source, at + stride), tx * ty, source, at + stride + 3)


@helper
def _add_bicubic(total: Any, source: np.ndarray, at: int, stride: int, tx: float, ty: float) -> Any:
    a, b, c, d = _cubic(tx)
    for weight in _cubic(ty):
        row = add_product(add_product(zeros(4), a, source, at), b, source, at + 3)
        row = add_product(add_product(row, c, source, at + 6), d, source, at + 9)
        total = add_scaled(total, weight, row)
        at += stride
    return total


@kernel(array(uint8, 1), int64, array(int64, 2))
def warp_indices(warp_bytes: np.ndarray, source_width: int, out: np.ndarray) -> None:
    """The flat index of the source pixel under each pixel of ``out`` that the warp covers."""
    warp = warp_bytes.view(WARPING)[0]
    for y in range(warp.top, warp.bottom):
        first, stop = _covered(warp, y)
        for x in range(first, stop):
            out[y, x] = _nearest(warp.rows, x, y) * source_width + _nearest(warp.columns, x, y)


@kernel(array(float64, 3, readonly=True), array(uint8, 1), array(float64, 3))
def warp_values(values: np.ndarray, warp_bytes: np.ndarray, out: np.ndarray) -> None:
    """Interpolate (C, h, w) values into the pixels of ``out`` that the warp covers."""
    warp = warp_bytes.view(WARPING)[0]
    xs = np.empty(_tap_count(warp.columns, warp.radius), np.int64)
    ys = np.empty(_tap_count(warp.rows, warp.radius), np.int64)
    x_weights = np.empty(len(xs), np.float32)
    y_weights = np.empty(len(ys), np.float32)
    for y in range(warp.top, warp.bottom):
        first, stop = _covered(warp, y)
        for x in range(first, stop):
            _taps(warp.columns, _position(warp.columns, x, y), warp.radius, xs, x_weights)
            _taps(warp.rows, _position(warp.rows, x, y), warp.radius, ys, y_weights)
            for channel in range(len(values)):
                total = 0.0
                weights = 0.0  # they are float32, and a constant must stay constant
                for j in range(len(ys)):
                    for i in range(len(xs)):
                        weight = float64(y_weights[j]) * x_weights[i]
                        if weight != 0:  # or a NaN would spread to pixels that do not depend on it
                            total += weight * values[channel, ys[j], xs[i]]
                            weights += weight
                out[channel, y, x] = total / weights
