"""Resizes, crops and flips. A run of them folds into one resample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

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
from mixfeed._base.keys import Generator
from mixfeed._pixels.resample import BICUBIC, BILINEAR, NEAREST
from mixfeed._sample.draft import Draft
from mixfeed.transforms._base import Transform

_FILTERS = {"nearest": NEAREST, "nearest-exact": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC}
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_ATTEMPTS = 10


class _Resampling(Transform):
    def __init__(self, interpolation: Any, antialias: bool | None = True) -> None:
        name = getattr(interpolation, "value", interpolation)  # torchvision's and Pillow's enums
        name = _PILLOW_FILTERS.get(name, name) if isinstance(name, int) else name
        self.interpolation = check_choice("interpolation", name.lower() if isinstance(name, str) else name, _FILTERS)
        self._filter = _FILTERS[self.interpolation]
        if antialias not in (True, None):
            raise MixfeedError("mixfeed always antialiases. For antialias=False, use torchvision's transform.")

    def _scale(self, draft: Draft, factor: float) -> None:
        height, width = draft.size
        draft.resize(max(1, int(height * factor)), max(1, int(width * factor)), self._filter)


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
        self.size, self.max_size = size, None if max_size is None else check_int("max_size", max_size, least=1)
        self._both_sides = is_sequence(size) and len(size) == 2  # type: ignore[arg-type]
        self._size = None if size is None else check_size("size", size)
        if self._size is None and max_size is None:
            raise MixfeedError("Resize needs size or max_size.")
        if self._size and max_size is not None and (self._both_sides or max_size < self._size[0]):
            raise MixfeedError(f"max_size={max_size} needs size to be one number, and no larger; it is {size!r}.")

    def _apply(self, draft: Draft, generator: Generator) -> None:
        if self._size and self._both_sides:
            height, width = draft.in_image_pixels(*self._size)
        else:
            short, long = sorted(draft.size)
            if self._size:
                (side,) = draft.in_image_pixels(self._size[0])
                short, long = side, int(side * long / short)
            if self.max_size and (long > (cap := max(1, self.max_size // draft.scale)) or not self._size):
                short, long = max(1, int(cap * short / long)), cap
            height, width = (long, short) if draft.size[1] <= draft.size[0] else (short, long)
        draft.resize(height, width, self._filter)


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
        self.size, self.scale = check_size("size", size), check_range("scale", scale)
        self.ratio = check_positive_range("ratio", ratio)
        self._log_ratio = math.log(self.ratio[0]), math.log(self.ratio[1])

    def _apply(self, draft: Draft, generator: Generator) -> None:
        height, width = draft.size
        (least, most), (tallest, widest) = self.scale, self._log_ratio
        for _ in range(_ATTEMPTS):
            area, ratio = height * width * generator.uniform(least, most), math.exp(generator.uniform(tallest, widest))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = generator.below(height - rows + 1), generator.below(width - columns + 1)
                break
        else:
            rows = max(1, min(height, round(width / self.ratio[0])))
            columns = max(1, min(width, round(height * self.ratio[1])))
            top, left = (height - rows) // 2, (width - columns) // 2
        draft.crop(top, left, rows, columns)
        height, width = self.size if draft.scale == 1 else draft.in_image_pixels(*self.size)
        draft.resize(height, width, self._filter)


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

    def _apply(self, draft: Draft, generator: Generator) -> None:
        factor = self.min_size[generator.below(len(self.min_size))] / min(draft.size)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(draft.size))
        self._scale(draft, factor / draft.scale)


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

    def _apply(self, draft: Draft, generator: Generator) -> None:
        fit = min(self.target_size[1] / draft.size[0], self.target_size[0] / draft.size[1])
        self._scale(draft, fit * generator.uniform(*self.scale_range) / draft.scale)


class RandomScale(_Resampling):
    """Multiply both sides by a uniform factor from ``scale_range``, rounding down.

    Example:
        ``RandomScale((0.5, 2.0), interpolation="bicubic")``
    """

    def __init__(self, scale_range: Sequence[float], *, interpolation: Any = "bilinear") -> None:
        super().__init__(interpolation)
        self.scale_range = check_positive_range("scale_range", scale_range)

    def _apply(self, draft: Draft, generator: Generator) -> None:
        self._scale(draft, generator.uniform(*self.scale_range))


class CenterCrop(Transform):
    """Keep the middle ``size`` pixels. A shorter side is padded with 0 at both ends.

    Example:
        ``[Resize(256), CenterCrop(224)]``
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = check_size("size", size)

    def _apply(self, draft: Draft, generator: Generator) -> None:
        height, width = draft.in_image_pixels(*self.size)
        spare = draft.size[0] - height, draft.size[1] - width
        top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
        draft.crop(top, left, height, width, (0, 0, 0) if min(spare) < 0 else None)


class RandomCrop(Transform):
    """Keep ``size`` pixels from a uniform position. On a pair, ``size`` is the target's.

    Args:
        size: One side, or (height, width).
        fill: The level, or the RGB levels, from 0 to 255, that pad a shorter side on the right or at the bottom.
            Masks are padded with their ignore index.
        max_class_share: Try up to ten times for a window whose mask has two classes or more, the largest of them
            under this share of the pixels that are not ignored. After that, any window is taken.

    Example:
        ``RandomCrop(768, max_class_share=0.75)``
    """

    def __init__(
        self, size: int | Sequence[int], *, fill: int | Sequence[int] = 0, max_class_share: float | None = None
    ) -> None:
        self.size = check_size("size", size)
        levels: Any = fill if is_sequence(fill) else [fill] * 3
        if len(levels) != 3:
            raise MixfeedError(f"fill must be one level or (red, green, blue), not {fill!r}.")
        red, green, blue = (check_int("fill", level, least=0, most=255) for level in levels)
        self.fill = red, green, blue
        self.max_class_share = max_class_share
        if max_class_share is not None:
            check_number("max_class_share", max_class_share, least=0, most=1)

    def _apply(self, draft: Draft, generator: Generator) -> None:
        height, width = draft.in_image_pixels(*self.size)
        spare_rows, spare_columns = draft.size[0] - height, draft.size[1] - width
        for attempt in range(_ATTEMPTS + 1):
            top, left = generator.below(max(0, spare_rows) + 1), generator.below(max(0, spare_columns) + 1)
            if attempt == _ATTEMPTS or self._varied_enough(draft, top, left, height, width):
                break
        draft.crop(top, left, height, width, self.fill if min(spare_rows, spare_columns) < 0 else None)

    def _varied_enough(self, draft: Draft, top: int, left: int, height: int, width: int) -> bool:
        if self.max_class_share is None or draft.mask is None:
            return True
        window = draft.window.scaled(1)
        window.y.crop(top, height)
        window.x.crop(left, width)
        counts = draft.mask.class_areas(window)
        return len(counts) > 1 and bool(counts.max() < self.max_class_share * counts.sum())


class _Flip(Transform):
    _needs_levels = False

    def __init__(self, p: float = 0.5) -> None:
        self.p = check_probability(p)


class RandomHorizontalFlip(_Flip):
    """Mirror left to right with probability ``p``. Left and right keypoints change places."""

    def _apply(self, draft: Draft, generator: Generator) -> None:
        if generator.chance(self.p):
            draft.window.x.flip()


class RandomVerticalFlip(_Flip):
    """Mirror top to bottom with probability ``p``. Left and right keypoints change places, as in any mirror."""

    def _apply(self, draft: Draft, generator: Generator) -> None:
        if generator.chance(self.p):
            draft.window.y.flip()


class RandomDihedral(Transform):
    """One of the eight flips and quarter turns, each as likely as the others. Height and width may change places."""

    _needs_levels = False

    def _apply(self, draft: Draft, generator: Generator) -> None:
        symmetry = generator.below(8)
        if symmetry & 1:
            draft.window.x.flip()
        if symmetry & 2:
            draft.window.y.flip()
        if symmetry & 4:
            if draft.colour:  # a blur need not be square
                draft.settle()
            draft.window.transpose()
