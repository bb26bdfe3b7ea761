"""Kernels for what is not 8-bit RGB: masks, depth, and images of other dtypes and channels."""

from __future__ import annotations

import numpy as np
from numba import boolean, float64, int64, uint8

from mixfeed._pixels.filters import Span
from mixfeed._pixels.kernel import array, kernel
from mixfeed._pixels.resample import filter_weights

_INDICES = array(int64, 1, readonly=True)


@kernel(array(uint8, 2, readonly=True), _INDICES, _INDICES, _INDICES, array(int64, 2), int64, int64)
def pick_labels(
    mask: np.ndarray, rows: np.ndarray, columns: np.ndarray, table: np.ndarray, out: np.ndarray, top: int, left: int
) -> None:
    """``out[top:, left:] = table[mask[rows][:, columns]]``, for an 8-bit mask and a table of at least 256 labels."""
    for y in range(len(rows)):
        source = mask[rows[y]]
        labels = out[top + y, left:]
        for x in range(len(columns)):
            labels[x] = table[source[np.uintp(columns[x])]]


def resample_values(values: np.ndarray, rows: Span, columns: Span) -> np.ndarray:
    """Resample (C, h, w) values of any dtype, with the filters that images get. The result is float64."""
    region = values[:, rows.low : rows.high, columns.low : columns.high]
    shortened = _resample_down(np.ascontiguousarray(region, np.float64), *rows)
    return _resample_down(np.ascontiguousarray(shortened.swapaxes(1, 2)), *columns).swapaxes(1, 2)


@kernel(array(float64, 3, readonly=True), float64, float64, int64, int64, int64, int64, boolean)
def _resample_down(
    values: np.ndarray, start: float, step: float, length: int, low: int, high: int, radius: int, flipped: bool
) -> np.ndarray:
    firsts, weights = filter_weights(Span(start, step, length, low, high, radius, flipped), flipped)
    out = np.zeros((len(values), length, values.shape[2]))
    for y in range(length):
        total = weights[y].astype(np.float64).sum()  # the weights are float32, and a constant must stay constant
        for tap in range(weights.shape[1]):
            weight = weights[y, tap] / total
            if weight == 0:  # or a NaN would spread to pixels that do not depend on it
                continue
            for channel in range(len(values)):
                line = values[channel, firsts[y] + tap - low]
                sums = out[channel, y]
                for x in range(len(line)):
                    sums[x] += weight * line[x]
    return out
