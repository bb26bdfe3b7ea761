"""Gaussian blur on 8-bit RGB."""

from __future__ import annotations

import numpy as np

from mixfeed._pixels.kernel import helper
from mixfeed._pixels.operation import Operation
from mixfeed._pixels.simd import add_product, store_clamped, store_rounded, zeros

_LANES = 32


@helper
def _bell(size: int, sigma: float) -> np.ndarray:
    weights = np.empty(size, np.float32)
    total = 0.0
    for i in range(size):
        weights[i] = np.exp(-0.5 * min(((i - size // 2) / sigma) ** 2, 100.0))  # no denormals: they are very slow
        total += weights[i]
    for i in range(size):
        weights[i] /= total
    return weights


@helper
def _reflect(i: int, length: int) -> int:
    period = max(1, 2 * length - 2)
    i = abs(i) % period
    return i if i < length else period - i


@Operation
def gaussian_blur(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Blur with a kernel of odd columns and rows, and a sigma. The edges reflect, as in torchvision."""
    columns = int(parameters[0])
    rows = int(parameters[1])
    sigma = parameters[2]
    _, height, width = planes.shape
    across = _bell(columns, sigma)
    down = _bell(rows, sigma)
    margin = columns // 2
    stride = (width + _LANES - 1) // _LANES * _LANES
    padded = np.zeros(stride + columns, np.float32)
    ring = np.empty(rows * stride, np.float32)  # the last few rows, blurred across
    line = np.empty(stride, np.uint8)
    offsets = np.empty(rows, np.int64)
    middle = padded[margin:]
    for channel in range(3):
        # A row is overwritten only once the ring has it, so the image can be its own output.
        next_row = 0
        for y in range(height):
            while next_row < min(y + rows // 2 + 1, height):
                levels = planes[channel, next_row]
                for x in range(width):
                    middle[x] = levels[x]
                for x in range(margin):
                    padded[x] = levels[_reflect(x - margin, width)]
                    middle[width + x] = levels[_reflect(width + x, width)]
                slot = next_row % rows * stride
                for x in range(0, width, _LANES):
                    total = zeros(_LANES)
                    for tap in range(columns):
                        total = add_product(total, across[tap], padded, x + tap)
                    store_clamped(ring, slot + x, total)
                next_row += 1
            for tap in range(rows):
                offsets[tap] = _reflect(y + tap - rows // 2, height) % rows * stride
            for x in range(0, width, _LANES):
                total = zeros(_LANES)
                for tap in range(rows):
                    total = add_product(total, down[tap], ring, offsets[tap] + x)
                store_rounded(line, x, total)
            levels = planes[channel, y]
            for x in range(width):
                levels[x] = line[x]
