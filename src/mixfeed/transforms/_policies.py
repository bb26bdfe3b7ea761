"""torchvision's automatic augmentations. Unlike torchvision's, they move boxes, masks and keypoints too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixfeed._base.arguments import check_choice, check_int
from mixfeed._sample.operations import FILTERS
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._arguments import WARP_FILTERS, check_fill, check_interpolation
from mixfeed.transforms._augmentations import augment
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._learned_policies import POLICIES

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


class _Policy(Geometry):
    _needs_rgb = True
    _limits = _USUAL

    def __init__(self, interpolation: Any, fill: _Fill) -> None:
        self.interpolation = check_interpolation(interpolation, WARP_FILTERS)
        self.fill = check_fill(fill)

    def _augment(self, sample: LazySample, name: str, strength: float, draw: Draw) -> None:
        """``strength`` runs from 0 to 1."""
        amount = self._amount(name, strength, draw.sign(), *sample.size)
        augment(sample, name, amount, FILTERS[self.interpolation], self.fill)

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
        interpolation: Any = "nearest",
        fill: _Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_ops = check_int("num_ops", num_ops, least=0)
        self.num_magnitude_bins = check_int("num_magnitude_bins", num_magnitude_bins, least=2)
        self.magnitude = check_int("magnitude", magnitude, least=0, most=self.num_magnitude_bins - 1)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        for _ in range(self.num_ops):
            name = _OPERATIONS[draw.below(len(_OPERATIONS))]
            self._augment(sample, name, self.magnitude / (self.num_magnitude_bins - 1), draw)


class TrivialAugmentWide(_Policy):
    """Apply one of 14 operations, at any of ``num_magnitude_bins`` magnitudes from a wide range.

    Example:
        ``TrivialAugmentWide(interpolation="bilinear")``
    """

    _limits = _WIDE

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: _Fill = None) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = check_int("num_magnitude_bins", num_magnitude_bins, least=2)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        name = _OPERATIONS[draw.below(len(_OPERATIONS))]
        self._augment(sample, name, draw.below(self.num_magnitude_bins) / (self.num_magnitude_bins - 1), draw)


class AutoAugment(_Policy):
    """Apply one of the 25 pairs of operations that were learned for ``"imagenet"``, ``"cifar10"`` or ``"svhn"``.

    Example:
        ``AutoAugment("cifar10")``
    """

    def __init__(self, policy: Any = "imagenet", interpolation: Any = "nearest", fill: _Fill = None) -> None:
        super().__init__(interpolation, fill)
        self.policy = check_choice("policy", str(getattr(policy, "value", policy)).lower(), POLICIES)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        pairs = POLICIES[self.policy]
        for choice in pairs[draw.below(len(pairs))]:
            if draw.chance(choice.probability):
                self._augment(sample, choice.operation, choice.magnitude / 9, draw)
