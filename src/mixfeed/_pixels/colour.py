"""Colour changes, made in place on contiguous (3, h, w) uint8 planes.

Each rounds down to 8 bits, as torchvision's tensor functions do, so that chains of them agree with it too.
"""

from __future__ import annotations

import numpy as np
from numba import float32, int32, uint8

from mixfeed._pixels.kernel import array, helper, kernel

_PLANES = array(uint8, 3)


@helper
def _level(value: float) -> int:
    return uint8(int32(min(max(value, float32(0)), float32(255))))


@helper
def _grey(red: int, green: int, blue: int) -> float:
    return np.floor(float32(0.2989) * float32(red) + float32(0.587) * float32(green) + float32(0.114) * float32(blue))


@helper
def _channels(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return planes[0].ravel(), planes[1].ravel(), planes[2].ravel()


@kernel(_PLANES, float32, float32)
def scale_levels(planes: np.ndarray, gain: float, offset: float) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = _level(float32(levels[i]) * gain + offset)


def adjust_contrast(planes: np.ndarray, factor: float) -> None:
    """Blend with the mean grey."""
    scale_levels(planes, factor, _mean_grey(planes) * (1 - factor))


@kernel(_PLANES)
def _mean_grey(planes: np.ndarray) -> float:
    red, green, blue = _channels(planes)
    total = 0
    for i in range(len(red)):
        total += int32(_grey(red[i], green[i], blue[i]))
    return total / len(red)


@kernel(_PLANES, float32)
def adjust_saturation(planes: np.ndarray, factor: float) -> None:
    """Blend each pixel with its grey; 0 gives greyscale."""
    red, green, blue = _channels(planes)
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        grey = _grey(r, g, b) * (float32(1) - factor)
        red[i] = _level(float32(r) * factor + grey)
        green[i] = _level(float32(g) * factor + grey)
        blue[i] = _level(float32(b) * factor + grey)


@helper
def _from_hue(sector: float, value: float, chroma: float) -> int:
    sector -= float32(6) * np.floor(sector * float32(1 / 6))
    dip = min(max(min(sector, float32(4) - sector), float32(0)), float32(1))
    return _level(value - chroma * dip + float32(0.5))


@kernel(_PLANES, float32, float32)
def adjust_hsv(planes: np.ndarray, turns: float, saturation: float) -> None:
    """Turn the hue by a fraction of the circle, and multiply HSV saturation. Rounds to nearest."""
    red, green, blue = _channels(planes)
    for i in range(len(red)):
        r, g, b = float32(red[i]), float32(green[i]), float32(blue[i])
        value = max(r, g, b)
        chroma = value - min(r, g, b)
        lean = r - g + float32(4) * chroma
        lean = b - r + float32(2) * chroma if value == g else lean
        lean = g - b if value == r else lean
        hue = lean / max(chroma, float32(1)) + float32(6) * turns
        chroma = min(chroma * saturation, value)
        red[i] = _from_hue(hue + float32(5), value, chroma)
        green[i] = _from_hue(hue + float32(3), value, chroma)
        blue[i] = _from_hue(hue + float32(1), value, chroma)


@kernel(_PLANES, float32)
def solarize(planes: np.ndarray, threshold: float) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = uint8(255 - levels[i]) if float32(levels[i]) >= threshold else levels[i]
