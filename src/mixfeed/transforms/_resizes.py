"""Resizes. They fold with the crops and flips around them into one resample."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from mixfeed._base.arguments import check_int, check_positive_range, check_size, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.operations import check_fill
from mixfeed._sample.sample import Sample
from mixfeed.transforms._arguments import InterpolationLike, check_interpolation, is_coloured
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform


class Resampling(Transform):
    crops = False

    def __init__(self, interpolation: Any, antialias: bool | None = True) -> None:
        self.interpolation = check_interpolation(interpolation)
        if antialias not in (True, None):
            raise MixfeedError("mixfeed always antialiases. For antialias=False, use torchvision's transform.")

    def _scale(self, sample: Sample, factor: float) -> None:
        height, width = sample.size
        sample.resize(max(1, int(height * factor)), max(1, int(width * factor)), self.interpolation)


class Resize(Resampling):
    """Resize the shorter side to ``size`` pixels, or both to ``(height, width)``.

    ``max_size`` caps the longer side. With ``size=None`` it sets the longer side.

    Example:
        ``Resize(256)`` turns 480 x 640 into 256 x 341.
    """

    _is_certain = True

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: InterpolationLike = "bilinear",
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

    def apply(self, sample: Sample, draw: Draw) -> None:
        if self._size and self._both_sides:
            height, width = sample.in_image_pixels(*self._size)
        else:
            short, long = self._sides(sample)
            is_portrait = sample.size[1] <= sample.size[0]
            height, width = (long, short) if is_portrait else (short, long)
        sample.resize(height, width, self.interpolation)

    def _sides(self, sample: Sample) -> tuple[int, int]:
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


class RandomShortestSize(Resampling):
    """Resize the shorter side to one of ``min_size``, or less if the longer side would pass ``max_size``.

    Example:
        ``RandomShortestSize([640, 720, 800], max_size=1333)``
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: InterpolationLike = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        sides: Any = min_size if is_sequence(min_size) else [min_size]
        self.min_size = [check_int("min_size", side, least=1) for side in sides]
        self.max_size = None if max_size is None else check_int("max_size", max_size, least=1)
        if not self.min_size:
            raise MixfeedError("min_size must hold at least one size.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        factor = self.min_size[draw.below(len(self.min_size))] / min(sample.size)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(sample.size))
        self._scale(sample, factor / sample.scale)


class ScaleJitter(Resampling):
    """Large-scale jitter: fit the image into ``target_size``, times a uniform factor from ``scale_range``.

    As in torchvision, ``target_size`` is read as (width, height).

    Example:
        ``[ScaleJitter((1024, 1024), (0.1, 2.0)), RandomCrop(1024)]``
    """

    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: InterpolationLike = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size = check_size("target_size", target_size)
        self.scale_range = check_positive_range("scale_range", scale_range)

    def apply(self, sample: Sample, draw: Draw) -> None:
        fit = min(self.target_size[1] / sample.size[0], self.target_size[0] / sample.size[1])
        self._scale(sample, fit * draw.uniform(*self.scale_range) / sample.scale)


class RandomScale(Resampling):
    """Multiply both sides by a uniform factor from ``scale_range``, rounding down.

    Example:
        ``RandomScale((0.5, 2.0), interpolation="bicubic")``
    """

    def __init__(self, scale_range: Sequence[float], *, interpolation: InterpolationLike = "bilinear") -> None:
        super().__init__(interpolation)
        self.scale_range = check_positive_range("scale_range", scale_range)

    def apply(self, sample: Sample, draw: Draw) -> None:
        self._scale(sample, draw.uniform(*self.scale_range))


class Letterbox(Resampling):
    """Fit the image into ``size``, keeping its aspect, and pad it equally on both sides, as YOLO does.

    ``size`` is one side or (height, width), and ``fill`` the padding's level or levels.

    Example:
        ``Letterbox(640)`` gives 480 x 640 the ``content`` ``[0, 80, 640, 560]``.
    """

    def __init__(
        self, size: int | Sequence[int], fill: int | Sequence[int] = 114, interpolation: InterpolationLike = "bilinear"
    ) -> None:
        super().__init__(interpolation)
        self.size = check_size("size", size)
        self.fill = check_fill(fill)
        self.needs_rgb = is_coloured(self.fill)

    def apply(self, sample: Sample, draw: Draw) -> None:
        height, width = sample.in_image_pixels(*self.size)
        factor = min(height / sample.size[0], width / sample.size[1])
        rows, columns = (max(1, round(side * factor)) for side in sample.size)
        sample.resize(rows, columns, self.interpolation)
        sample.crop(-((height - rows) // 2), -((width - columns) // 2), height, width, self.fill)


class ResizeToBucket(Resampling):
    """Cover the one of ``sizes`` whose aspect is nearest, and keep its middle. Each size is (height, width).

    Give the same transform as the loader's ``group_by_aspect``, and every batch has one size.

    Example:
        ``ResizeToBucket([(512, 512), (448, 576), (576, 448)], interpolation="lanczos")``
    """

    crops = True

    def __init__(self, sizes: Sequence[Sequence[int]], interpolation: InterpolationLike = "bilinear") -> None:
        super().__init__(interpolation)
        if not is_sequence(sizes) or not len(sizes) or not all(map(is_sequence, sizes)):
            raise MixfeedError(f"sizes must be a list of (height, width), not {sizes!r}.")
        self.sizes = sorted({check_size("Each of sizes", size) for size in sizes}, key=lambda size: size[1] / size[0])
        aspects = [width / height for height, width in self.sizes]
        if len(set(aspects)) < len(aspects):
            raise MixfeedError(f"Two of the sizes {self.sizes} have the same aspect, so one would never be used.")
        self._edges = tuple(math.sqrt(narrow * wide) for narrow, wide in itertools.pairwise(aspects))

    def apply(self, sample: Sample, draw: Draw) -> None:
        bucket = bisect.bisect_left(self._edges, sample.size[1] / sample.size[0])
        height, width = sample.in_image_pixels(*self.sizes[bucket])
        factor = max(height / sample.size[0], width / sample.size[1])
        rows, columns = (round(side * factor) for side in sample.size)
        sample.resize(rows, columns, self.interpolation)
        sample.crop((rows - height) // 2, (columns - width) // 2, height, width)
