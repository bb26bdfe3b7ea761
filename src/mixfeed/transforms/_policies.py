"""The automatic augmentations of torchvision and timm. Unlike theirs, these move boxes, masks and keypoints too."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mixfeed._base.arguments import check_choice, check_int, check_number
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.geometry import Affine
from mixfeed._sample.operations import OperationName, check_fill
from mixfeed._sample.sample import Sample
from mixfeed.fields._kind import Interpolation
from mixfeed.transforms._arguments import WARP_FILTERS, InterpolationLike, check_interpolation
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._learned_policies import POLICIES
from mixfeed.transforms._transform import Transform

_RECOLOURINGS: dict[str, OperationName] = {
    "Color": "saturation",  # these three take a factor
    "Contrast": "contrast",
    "Sharpness": "sharpness",
    "Posterize": "posterize",  # the bits to keep
    "Solarize": "solarize",  # a threshold level
    "SolarizeAdd": "brighten_shadows",  # the levels to add
}
_WITHOUT_AMOUNT: dict[str, tuple[Any, ...]] = {
    "AutoContrast": ("autocontrast",),
    "Equalize": ("equalize",),
    "Invert": ("solarize", 0.0),
}


def augment(sample: Sample, name: str, amount: float, interpolation: Interpolation, fill: tuple[int, ...]) -> None:
    """``interpolation`` and ``fill`` are for the geometric operations, which move every field."""
    if name in _RECOLOURINGS:
        sample.recolour(_RECOLOURINGS[name], amount)
    elif name in _WITHOUT_AMOUNT:
        sample.recolour(*_WITHOUT_AMOUNT[name])
    elif name == "Brightness":
        sample.recolour("scale_levels", amount, 0.0)
    elif name == "GaussianBlur":
        side = 2 * math.ceil(3 * amount) + 1
        sample.recolour("gaussian_blur", side, side, amount)
    elif name != "Identity" and amount:
        # Each is a resample of its own in the recipes that these come from, and that blur is part of them.
        sample.warp(_matrix(name, amount, *sample.size), sample.size, interpolation, fill, folds=False)


def _matrix(name: str, amount: float, height: int, width: int) -> Affine:
    """A rotation is in degrees, counter-clockwise; a shear is a slope; a translation is in pixels."""
    if name == "Rotate":
        return Affine.rotation(-amount).about(width / 2, height / 2)
    term = {"ShearX": "xy", "ShearY": "yx", "TranslateX": "x0", "TranslateY": "y0"}[name]
    return Affine(**{term: -amount if name.startswith("Shear") else amount})


_FACTORS = ("Brightness", "Color", "Contrast", "Sharpness")
_OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *(*_FACTORS, "Posterize", "Solarize", "AutoContrast", "Equalize"),
)

_Fill = int | Sequence[int] | None


class _Limits(NamedTuple):
    """What the operations do at the greatest magnitude."""

    shear: float
    shift_share: float
    shift_pixels: float
    degrees: float
    factor_change: float
    bits_lost: int


_USUAL = _Limits(shear=0.3, shift_share=150 / 331, shift_pixels=0, degrees=30, factor_change=0.9, bits_lost=4)
_WIDE = _Limits(shear=0.99, shift_share=0, shift_pixels=32, degrees=135, factor_change=0.99, bits_lost=6)


class _Policy(Transform):
    crops = False
    needs_rgb = True
    _limits = _USUAL

    def __init__(self, interpolation: Any, fill: _Fill) -> None:
        self.interpolation = check_interpolation(interpolation, WARP_FILTERS)
        self.fill = check_fill(fill)

    def _augment(self, sample: Sample, name: str, strength: float, draw: Draw) -> None:
        """``strength`` runs from 0 to 1."""
        amount = self._amount(name, strength, draw.sign(), *sample.size)
        augment(sample, name, amount, self.interpolation, self.fill)

    def _amount(self, name: str, strength: float, sign: int, height: int, width: int) -> float:
        limits = self._limits
        if name in _FACTORS:
            return 1 + sign * strength * limits.factor_change
        if name.startswith("Translate"):
            side = width if name == "TranslateX" else height
            return sign * int(strength * (limits.shift_pixels + limits.shift_share * side))
        if name == "Posterize":
            return round(8 - strength * limits.bits_lost)
        if name == "Solarize":
            return 255 * (1 - strength)
        return sign * strength * (limits.degrees if name == "Rotate" else limits.shear)


class RandAugment(_Policy):
    """Apply ``num_ops`` of 14 operations, each at ``magnitude``, which counts from 0 up to ``num_magnitude_bins``.

    ``interpolation`` and ``fill`` are for rotations, shears and translations.

    Example:
        ``RandAugment(2, 9, interpolation="bilinear")``
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: InterpolationLike = "nearest",
        fill: _Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_ops = check_int("num_ops", num_ops, least=0)
        self.num_magnitude_bins = check_int("num_magnitude_bins", num_magnitude_bins, least=2)
        self.magnitude = check_int("magnitude", magnitude, least=0, most=self.num_magnitude_bins - 1)

    def apply(self, sample: Sample, draw: Draw) -> None:
        for _ in range(self.num_ops):
            name = _OPERATIONS[draw.below(len(_OPERATIONS))]
            self._augment(sample, name, self.magnitude / (self.num_magnitude_bins - 1), draw)


class TrivialAugmentWide(_Policy):
    """Apply one of 14 operations, at any of ``num_magnitude_bins`` magnitudes from a wide range.

    Example:
        ``TrivialAugmentWide(interpolation="bilinear")``
    """

    _limits = _WIDE

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: InterpolationLike = "nearest", fill: _Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = check_int("num_magnitude_bins", num_magnitude_bins, least=2)

    def apply(self, sample: Sample, draw: Draw) -> None:
        name = _OPERATIONS[draw.below(len(_OPERATIONS))]
        self._augment(sample, name, draw.below(self.num_magnitude_bins) / (self.num_magnitude_bins - 1), draw)


class AutoAugment(_Policy):
    """Apply one of the 25 pairs of operations that were learned for ``"imagenet"``, ``"cifar10"`` or ``"svhn"``.

    Example:
        ``AutoAugment("cifar10")``
    """

    def __init__(
        self, policy: Any = "imagenet", interpolation: InterpolationLike = "nearest", fill: _Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.policy = check_choice("policy", str(getattr(policy, "value", policy)).lower(), POLICIES)

    def apply(self, sample: Sample, draw: Draw) -> None:
        pairs = POLICIES[self.policy]
        for choice in pairs[draw.below(len(pairs))]:
            if draw.chance(choice.probability):
                self._augment(sample, choice.operation, choice.magnitude / 9, draw)


_FULL_MAGNITUDE = 10
_UNIFORM_ABOVE = 100  # a larger mstd means a magnitude that is uniform from 0
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_SECTION = re.compile(r"(mstd|mmax|inc|m|n|p)(\d+\.?\d*)|t(3aw|3a|weights)")

_TIMM_FACTORS = ("Color", "Contrast", "Brightness", "Sharpness")
_GEOMETRIC = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")
_STANDARD = ("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd", *_TIMM_FACTORS, *_GEOMETRIC)
_THREE_AUGMENT = ("Solarize", "Desaturate", "GaussianBlur")
_WEIGHTS: dict[str, dict[str, float]] = {
    "3aw": {
        **dict.fromkeys(_THREE_AUGMENT, 6),
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2},
        **dict.fromkeys(("Posterize", "AutoContrast", "Equalize", "Invert", *_TIMM_FACTORS), 1),
    },
    "weights": {
        **dict.fromkeys(_STANDARD, 0.05),
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2, "TranslateX": 1, "TranslateY": 1},
        **dict.fromkeys(("Color", "Sharpness", "AutoContrast"), 0.25),
    },
}


class TimmRandAugment(Transform):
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

    crops = False
    needs_rgb = True

    def __init__(
        self,
        config: str = "rand-m9-mstd0.5-inc1",
        interpolation: InterpolationLike | Literal["random"] = "random",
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

    def apply(self, sample: Sample, draw: Draw) -> None:
        for name in self._choose(draw):
            if draw.chance(self._probability):
                strength = self._draw_magnitude(draw) / _FULL_MAGNITUDE
                amount = self._amount(name, strength, draw.sign(), *sample.size)
                either: Interpolation = "bicubic" if draw.chance(0.5) else "bilinear"
                interpolation = either if self.interpolation == "random" else self.interpolation
                augment(sample, "Color" if name == "Desaturate" else name, amount, interpolation, self.fill)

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
