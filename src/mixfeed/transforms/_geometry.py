"""Resizes, crops and flips. A run of them folds into one resample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mixfeed._base.checks import (
    check_choice,
    check_int,
    check_number,
    check_positive_range,
    check_probability,
    check_range,
    check_size,
    is_sequence,
)
from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.filters import FILTERS
from mixfeed._sample.draw import class_areas
from mixfeed._sample.layer import Layer
from mixfeed._sample.sample import LazySample
from mixfeed._sample.window import BLACK
from mixfeed.fields import Mask
from mixfeed.transforms._base import Draw, Geometry

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_ATTEMPTS = 10


class Region(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class _Resampling(Geometry):
    def __init__(self, interpolation: Any, antialias: bool | None = True) -> None:
        name = getattr(interpolation, "value", interpolation)  # torchvision's and Pillow's enums
        name = _PILLOW_FILTERS.get(name, name) if isinstance(name, int) else name
        self.interpolation = check_choice("interpolation", name.lower() if isinstance(name, str) else name, FILTERS)
        self._filter = FILTERS[self.interpolation]
        if antialias not in (True, None):
            raise MixfeedError("mixfeed always antialiases. For antialias=False, use torchvision's transform.")

    def _scale(self, sample: LazySample, factor: float) -> None:
        height, width = sample.size
        sample.resize(max(1, int(height * factor)), max(1, int(width * factor)), self._filter)


class Resize(_Resampling):
    """Resize the shorter side to ``size`` pixels, or both to ``(height, width)``.

    ``max_size`` caps the longer side. With ``size=None`` it sets the longer side.

    Example:
        ``Resize(256)`` turns 480 x 640 into 256 x 341.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = size
        self.max_size = None if max_size is None else check_int("max_size", max_size, least=1)
        self._both_sides = is_sequence(size) and len(size) == 2  # type: ignore[arg-type]
        self._size = None if size is None else check_size("size", size)
        if self._size is None and max_size is None:
            raise MixfeedError("Resize needs size or max_size.")
        if self._size and max_size is not None and (self._both_sides or max_size < self._size[0]):
            raise MixfeedError(f"max_size={max_size} needs size to be one number, and no larger; it is {size!r}.")

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if self._size and self._both_sides:
            height, width = sample.in_image_pixels(*self._size)
        else:
            short, long = self._sides(sample)
            is_portrait = sample.size[1] <= sample.size[0]
            height, width = (long, short) if is_portrait else (short, long)
        sample.resize(height, width, self._filter)

    def _sides(self, sample: LazySample) -> tuple[int, int]:
        """The new shorter and longer side."""
        short, long = sorted(sample.size)
        if self._size:
            (side,) = sample.in_image_pixels(self._size[0])
            long = int(side * long / short)
            short = side
        if self.max_size:
            cap = max(1, self.max_size // sample.scale)
            if long > cap or not self._size:
                return max(1, int(cap * short / long)), cap
        return short, long


class RandomResizedCrop(_Resampling):
    """Crop a random share ``scale`` of the area, with a width / height in ``ratio``, and resize it to ``size``.

    Example:
        ``RandomResizedCrop(224, scale=(0.2, 1.0))``
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = check_size("size", size)
        self.scale = check_range("scale", scale)
        self.ratio = check_positive_range("ratio", ratio)
        self._log_ratio = math.log(self.ratio[0]), math.log(self.ratio[1])

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        sample.crop(*self._region(*sample.size, draw))
        height, width = self.size if sample.scale == 1 else sample.in_image_pixels(*self.size)
        sample.resize(height, width, self._filter)

    def _region(self, height: int, width: int, draw: Draw) -> Region:
        for _ in range(_ATTEMPTS):
            area = height * width * draw.uniform(*self.scale)
            ratio = math.exp(draw.uniform(*self._log_ratio))
            rows = round(math.sqrt(area / ratio))
            columns = round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top = draw.below(height - rows + 1)
                left = draw.below(width - columns + 1)
                return Region(top, left, rows, columns)
        # The largest central region whose ratio is allowed.
        rows = max(1, min(height, round(width / self.ratio[0])))
        columns = max(1, min(width, round(height * self.ratio[1])))
        return Region((height - rows) // 2, (width - columns) // 2, rows, columns)


class RandomShortestSize(_Resampling):
    """Resize the shorter side to one of ``min_size``, or less if the longer side would pass ``max_size``.

    Example:
        ``RandomShortestSize([640, 720, 800], max_size=1333)``
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        sides: Any = min_size if is_sequence(min_size) else [min_size]
        self.min_size = [check_int("min_size", side, least=1) for side in sides]
        self.max_size = None if max_size is None else check_int("max_size", max_size, least=1)
        if not self.min_size:
            raise MixfeedError("min_size must hold at least one size.")

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        factor = self.min_size[draw.below(len(self.min_size))] / min(sample.size)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(sample.size))
        self._scale(sample, factor / sample.scale)


class ScaleJitter(_Resampling):
    """Large-scale jitter: fit the image into ``target_size``, times a uniform factor from ``scale_range``.

    As in torchvision, ``target_size`` is read as (width, height).

    Example:
        ``[ScaleJitter((1024, 1024), (0.1, 2.0)), RandomCrop(1024)]``
    """

    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size = check_size("target_size", target_size)
        self.scale_range = check_positive_range("scale_range", scale_range)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        fit = min(self.target_size[1] / sample.size[0], self.target_size[0] / sample.size[1])
        self._scale(sample, fit * draw.uniform(*self.scale_range) / sample.scale)


class RandomScale(_Resampling):
    """Multiply both sides by a uniform factor from ``scale_range``, rounding down.

    Example:
        ``RandomScale((0.5, 2.0), interpolation="bicubic")``
    """

    def __init__(self, scale_range: Sequence[float], *, interpolation: Any = "bilinear") -> None:
        super().__init__(interpolation)
        self.scale_range = check_positive_range("scale_range", scale_range)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        self._scale(sample, draw.uniform(*self.scale_range))


class CenterCrop(Geometry):
    """Keep the middle ``size`` pixels. A shorter side is padded with 0 at both ends.

    Example:
        ``[Resize(256), CenterCrop(224)]``
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = check_size("size", size)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        height, width = sample.in_image_pixels(*self.size)
        spare = sample.size[0] - height, sample.size[1] - width
        top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
        sample.crop(top, left, height, width, BLACK if min(spare) < 0 else None)


class RandomCrop(Geometry):
    """Keep ``size`` pixels from a uniform position. On a pair, ``size`` is the target's.

    Args:
        size: One side, or (height, width).
        fill: One level, or one for each channel, from 0 to 255, that pads a shorter side on the right or at the
            bottom. Masks are padded with their ignore index.
        max_class_share: Try up to ten times for a window whose mask has two classes or more, the largest of them
            under this share of the pixels that are not ignored. After that, any window is taken.

    Example:
        ``RandomCrop(768, max_class_share=0.75)``
    """

    def __init__(
        self, size: int | Sequence[int], *, fill: int | Sequence[int] = 0, max_class_share: float | None = None
    ) -> None:
        self.size = check_size("size", size)
        self.fill = check_fill(fill)
        self._needs_rgb = len(self.fill) == 3 and len(set(self.fill)) > 1
        self.max_class_share = max_class_share
        if max_class_share is not None:
            check_number("max_class_share", max_class_share, least=0, most=1)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        height, width = sample.in_image_pixels(*self.size)
        spare_rows = sample.size[0] - height
        spare_columns = sample.size[1] - width
        for attempt in range(_ATTEMPTS + 1):
            top = draw.below(max(0, spare_rows) + 1)
            left = draw.below(max(0, spare_columns) + 1)
            region = Region(top, left, height, width)
            if self.max_class_share is None or attempt == _ATTEMPTS or _is_varied(sample, region, self.max_class_share):
                break
        sample.crop(*region, self.fill if min(spare_rows, spare_columns) < 0 else None)


def _is_varied(sample: LazySample, region: Region, max_class_share: float) -> bool:
    """Whether no class of the sample's first mask has that share of the region."""
    for name, kind in sample.schema.moving:
        if isinstance(kind, Mask):
            window = sample.window.copy()
            window.y.crop(region.top, region.height)
            window.x.crop(region.left, region.width)
            areas = class_areas(Layer(sample.values[name], window, fill=kind.ignore_index))
            return len(areas) > 1 and bool(areas.max() < max_class_share * areas.sum())
    return True


def check_fill(fill: Any) -> tuple[int, ...]:
    levels = list(fill) if is_sequence(fill) else [fill] * 3
    if len(levels) < 3:
        raise MixfeedError(f"fill must be one level or (red, green, blue), not {fill!r}.")
    return tuple(check_int("fill", level, least=0, most=255) for level in levels)


class _Flip(Geometry):
    _needs_levels = False

    def __init__(self, p: float = 0.5) -> None:
        self.p = check_probability(p)


class RandomHorizontalFlip(_Flip):
    """Mirror left to right with probability ``p``. Left and right keypoints change places."""

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_horizontally()


class RandomVerticalFlip(_Flip):
    """Mirror top to bottom with probability ``p``. Left and right keypoints change places, as in any mirror."""

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_vertically()


class RandomDihedral(Geometry):
    """One of the eight flips and quarter turns, each as likely as the others. Height and width may change places."""

    _needs_levels = False

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        symmetry = draw.below(8)
        if symmetry & 1:
            sample.flip_horizontally()
        if symmetry & 2:
            sample.flip_vertically()
        if symmetry & 4:
            sample.transpose()
