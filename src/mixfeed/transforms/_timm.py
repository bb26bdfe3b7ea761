"""timm's RandAugment, which DeiT, MAE and most recent classifiers train with."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from mixfeed._base.arguments import check_int, check_number
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.operations import BICUBIC, BILINEAR, FILTERS
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._arguments import WARP_FILTERS, check_fill, check_interpolation
from mixfeed.transforms._augmentations import augment
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw

_FULL_MAGNITUDE = 10
_UNIFORM_ABOVE = 100  # a larger mstd means a magnitude that is uniform from 0
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_SECTION = re.compile(r"(mstd|mmax|inc|m|n|p)(\d+\.?\d*)|t(3aw|3a|weights)")

_FACTORS = ("Color", "Contrast", "Brightness", "Sharpness")
_GEOMETRIC = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")
_STANDARD = ("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd", *_FACTORS, *_GEOMETRIC)
_THREE_AUGMENT = ("Solarize", "Desaturate", "GaussianBlur")
_WEIGHTS: dict[str, dict[str, float]] = {
    "3aw": {
        **dict.fromkeys(_THREE_AUGMENT, 6),
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2},
        **dict.fromkeys(("Posterize", "AutoContrast", "Equalize", "Invert", *_FACTORS), 1),
    },
    "weights": {
        **dict.fromkeys(_STANDARD, 0.05),
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2, "TranslateX": 1, "TranslateY": 1},
        **dict.fromkeys(("Color", "Sharpness", "AutoContrast"), 0.25),
    },
}


class TimmRandAugment(Geometry):
    """timm's RandAugment, with its operations and magnitudes. It moves boxes, masks and keypoints too.

    Args:
        config: ``rand``, and then any of these, joined by dashes. ``m``: the magnitude, from 0 to 10. ``n``: the
            number of operations. ``p``: each one's probability. ``mstd``: noise on the magnitude. ``mmax``: its cap.
            ``inc1``: operations that all grow with the magnitude. ``t3a``, ``t3aw`` or ``tweights``: other sets.
        interpolation: ``"nearest"``, ``"bilinear"``, ``"bicubic"``, or ``"random"`` for either of the last two.
        fill: The levels outside a turned or shifted image. As in timm's training, the default is ImageNet's mean.

    Example:
        ``TimmRandAugment("rand-m9-mstd0.5-inc1", interpolation="bicubic")``
    """

    _needs_rgb = True

    def __init__(
        self,
        config: str = "rand-m9-mstd0.5-inc1",
        interpolation: Any = "random",
        fill: int | Sequence[int] = (124, 116, 104),
    ) -> None:
        self.config = config
        self.interpolation = check_interpolation(interpolation, (*WARP_FILTERS, "random"))
        self.fill = check_fill(fill)
        settings, self._set = _parse(config)
        self._magnitude = settings["m"]
        self._noise = settings["mstd"]
        self._cap = settings["mmax"] or _FULL_MAGNITUDE
        self._probability = check_number("p in config", settings["p"], most=1)
        self._is_increasing = bool(settings["inc"] or self._set)
        self._count = check_int("n in config", int(settings["n"]), most=len(_WEIGHTS.get(self._set, range(99))))

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        for name in self._choose(draw):
            if draw.chance(self._probability):
                strength = self._draw_magnitude(draw) / _FULL_MAGNITUDE
                amount = self._amount(name, strength, draw.sign(), *sample.size)
                filter = FILTERS.get(self.interpolation, BICUBIC if draw.chance(0.5) else BILINEAR)
                augment(sample, "Color" if name == "Desaturate" else name, amount, filter, self.fill)

    def _choose(self, draw: Draw) -> list[str]:
        if self._set not in _WEIGHTS:
            names = _THREE_AUGMENT if self._set else _STANDARD
            return [names[draw.below(len(names))] for _ in range(self._count)]
        left = dict(_WEIGHTS[self._set])  # weighted operations are drawn without replacement
        chosen = []
        for _ in range(self._count):
            chosen.append(list(left)[draw.weighted(list(left.values()))])
            del left[chosen[-1]]
        return chosen

    def _draw_magnitude(self, draw: Draw) -> float:
        if self._noise > _UNIFORM_ABOVE:
            return min(draw.uniform(0, self._magnitude), self._cap)
        return max(0.0, min(self._magnitude + self._noise * draw.normal(), self._cap))

    def _amount(self, name: str, strength: float, sign: int, height: int, width: int) -> float:
        if name in _FACTORS:
            return max(0.1, 1 + 0.9 * sign * strength) if self._is_increasing else 0.1 + 1.8 * strength
        if name == "Posterize":
            bits = int(4 * strength)
            return min(8, max(0, 4 - bits if self._is_increasing else bits))
        if name == "Solarize":
            level = min(256, int(256 * strength))
            return 256 - level if self._is_increasing else level
        if name == "SolarizeAdd":
            return min(128, int(110 * strength))
        if name == "Desaturate":
            return 0.5 - 0.5 * min(strength, 1)
        if name == "GaussianBlur":
            return 0.1 + 1.9 * min(strength, 1)
        greatest = {"Rotate": 30, "TranslateX": -0.45 * width, "TranslateY": -0.45 * height}
        return sign * strength * greatest.get(name, 0.3)


def _parse(config: Any) -> tuple[dict[str, float], str]:
    """The numbers in a policy string, and the name of its set of operations."""
    first, *sections = str(config).split("-")
    matches = [_SECTION.fullmatch(section) for section in sections]
    if first != "rand" or not all(matches):
        raise MixfeedError(
            f"{config!r} is not a RandAugment policy such as 'rand-m9-mstd0.5-inc1'. Its sections may be m, n, p, "
            "mstd, mmax, inc, t3a, t3aw and tweights. For timm's other policies, use OnImage."
        )
    numbers = {match[1]: float(match[2]) for match in matches if match and match[1]}
    return _DEFAULTS | numbers, next((match[3] for match in matches if match and match[3]), "")
