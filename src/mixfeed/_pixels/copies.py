"""Drawing a layer that only crops and flips, which needs no filter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import uint64

from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.kernel import copy
from mixfeed._pixels.layers import Drawer
from mixfeed._pixels.simd import split_16_pixels, split_16_pixels_mirrored


@Drawer
def crop_planes(patch: Patch, layer: Any, warp_bytes: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """From planes to levels, with no flip."""
    top = int(layer.rows.start)
    left = int(layer.columns.start)
    for channel in range(3):
        for y in range(layer.rows.length):
            levels = patch.pixels[channel, top + y, left : left + layer.columns.length]
            copy(levels, out[channel, layer.canvas.top + y, layer.canvas.left :])


@Drawer
def crop_pixels(patch: Patch, layer: Any, warp_bytes: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """From interleaved pixels to levels."""
    height = layer.rows.length
    width = layer.columns.length
    top = int(layer.rows.start) - patch.top
    left = int(layer.columns.start) - patch.left
    is_inside = top >= 0 and left >= 0 and top + height <= len(patch.pixels) and left + width <= patch.pixels.shape[1]
    fits = layer.canvas.top + height <= out.shape[1] and layer.canvas.left + width <= out.shape[2]
    if not (is_inside and fits):
        raise ValueError("the crop lies outside the image or the buffer")

    source = patch.pixels.ravel()
    planes = out.ravel()
    plane_size = out.shape[1] * out.shape[2]
    for y in range(height):
        row = top + (height - 1 - y if layer.rows.flipped else y)
        first = 3 * (row * patch.pixels.shape[1] + left)
        at = (layer.canvas.top + y) * out.shape[2] + layer.canvas.left
        for block in range(0, width if width >= 16 else 0, 16):
            x = min(block, width - 16)  # the last block overlaps
            if layer.columns.flipped:
                split_16_pixels_mirrored(planes, at + x, plane_size, source, first + 3 * (width - 16 - x))
            else:
                split_16_pixels(planes, at + x, plane_size, source, first + 3 * x)
        for x in range(width if width < 16 else 0):
            pixel = first + 3 * (width - 1 - x if layer.columns.flipped else x)
            for channel in range(3):
                planes[uint64(at + x + channel * plane_size)] = source[uint64(pixel + channel)]
