"""The operations that change an image's colours."""

from __future__ import annotations

import enum


class Operation(enum.IntEnum):
    """In the order of ``_core/colour.hpp``, which gives each one's parameters."""

    SCALE_LEVELS = 0
    ADJUST_CONTRAST = 1
    ADJUST_SATURATION = 2
    ADJUST_HSV = 3
    ADJUST_SHARPNESS = 4
    SOLARIZE = 5
    POSTERIZE = 6
    BRIGHTEN_SHADOWS = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9
    PERMUTE_CHANNELS = 10
    GAUSSIAN_BLUR = 11


NEED_GREY_OR_RGB = {
    Operation.ADJUST_CONTRAST,
    Operation.ADJUST_SATURATION,
    Operation.ADJUST_HSV,
    Operation.PERMUTE_CHANNELS,
}
