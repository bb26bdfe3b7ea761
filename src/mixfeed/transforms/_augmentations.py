"""The operations that AutoAugment and its successors choose from. Each takes one amount, in its own unit."""

from __future__ import annotations

import math
from typing import Any

from mixfeed._sample.affine import Affine
from mixfeed._sample.operations import Operation
from mixfeed._sample.sample import LazySample

_RECOLOURINGS = {
    "Color": Operation.ADJUST_SATURATION,  # these three take a factor
    "Contrast": Operation.ADJUST_CONTRAST,
    "Sharpness": Operation.ADJUST_SHARPNESS,
    "Posterize": Operation.POSTERIZE,  # the bits to keep
    "Solarize": Operation.SOLARIZE,  # a threshold level
    "SolarizeAdd": Operation.BRIGHTEN_SHADOWS,  # the levels to add
}
_WITHOUT_AMOUNT: dict[str, tuple[Any, ...]] = {
    "AutoContrast": (Operation.AUTOCONTRAST,),
    "Equalize": (Operation.EQUALIZE,),
    "Invert": (Operation.SOLARIZE, 0.0),
}


def augment(sample: LazySample, name: str, amount: float, filter: int, fill: tuple[int, ...]) -> None:
    """``filter`` and ``fill`` are for the geometric operations, which move every field."""
    if name in _RECOLOURINGS:
        sample.recolour(_RECOLOURINGS[name], amount)
    elif name in _WITHOUT_AMOUNT:
        sample.recolour(*_WITHOUT_AMOUNT[name])
    elif name == "Brightness":
        sample.recolour(Operation.SCALE_LEVELS, amount, 0.0)
    elif name == "GaussianBlur":
        side = 2 * math.ceil(3 * amount) + 1
        sample.recolour(Operation.GAUSSIAN_BLUR, side, side, amount)
    elif name != "Identity" and amount:
        # Each is a resample of its own in the recipes that these come from, and that blur is part of them.
        sample.warp(_matrix(name, amount, *sample.size), sample.size, filter, fill, folds=False)


def _matrix(name: str, amount: float, height: int, width: int) -> Affine:
    """A rotation is in degrees, counter-clockwise; a shear is a slope; a translation is in pixels."""
    if name == "Rotate":
        return Affine.rotation(-amount).about(width / 2, height / 2)
    term = {"ShearX": "xy", "ShearY": "yx", "TranslateX": "x0", "TranslateY": "y0"}[name]
    return Affine(**{term: -amount if name.startswith("Shear") else amount})
