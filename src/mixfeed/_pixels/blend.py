"""Kernels for whole, finished images."""

from __future__ import annotations

import numpy as np
from numba import float32, uint8

from mixfeed._pixels.colour import to_level
from mixfeed._pixels.kernel import array, kernel
from mixfeed._pixels.output import convert_row


@kernel(array(uint8, 3, readonly=True), array(float32, 2), array(float32, 3))
def convert_planes(levels: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """``out = (levels - shift) / divisor``. ``terms`` has each channel's shift, and then each one's divisor."""
    for channel in range(len(levels)):
        convert_row(levels[channel].ravel(), terms[0, channel], terms[1, channel], out[channel].ravel())


@kernel(array(float32, 1), array(float32, 1, readonly=True), float32)
def blend_floats(own: np.ndarray, other: np.ndarray, share: float) -> None:
    """``own = share * own + (1 - share) * other``."""
    rest = float32(1) - share
    for i in range(len(own)):
        own[i] = share * own[i] + rest * other[i]


@kernel(array(uint8, 1), array(uint8, 1, readonly=True), float32)
def blend_levels(own: np.ndarray, other: np.ndarray, share: float) -> None:
    """``blend_floats``, rounded to the nearest level."""
    rest = float32(1) - share
    for i in range(len(own)):
        own[i] = to_level(share * float32(own[i]) + rest * float32(other[i]) + float32(0.5))
