"""Flips and affine maps. They fold with the crops and resizes around them into one resample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mixfeed._base.arguments import (
    check_flag,
    check_number,
    check_positive_range,
    check_probability,
    check_range,
    check_size,
    is_sequence,
)
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.geometry import Affine, Rectangle
from mixfeed._sample.operations import check_fill
from mixfeed._sample.sample import Sample
from mixfeed.transforms._arguments import WARP_FILTERS, InterpolationLike, check_interpolation, is_coloured
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform


class _Flip(Transform):
    crops = False
    needs_levels = False

    def __init__(self, p: float = 0.5) -> None:
        self.p = check_probability(p)
        self._is_certain = self.p in (0, 1)


class RandomHorizontalFlip(_Flip):
    """Mirror left to right with probability ``p``. Left and right keypoints change places."""

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_horizontally()


class RandomVerticalFlip(_Flip):
    """Mirror top to bottom with probability ``p``. Left and right keypoints change places, as in any mirror."""

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_vertically()


class RandomDihedral(Transform):
    """One of the eight flips and quarter turns, each as likely as the others. Height and width may change places."""

    crops = False
    needs_levels = False

    def apply(self, sample: Sample, draw: Draw) -> None:
        symmetry = draw.below(8)
        if symmetry & 1:
            sample.flip_horizontally()
        if symmetry & 2:
            sample.flip_vertically()
        if symmetry & 4:
            sample.transpose()


_Angles = float | Sequence[float]


class _Warping(Transform):
    def __init__(self, degrees: _Angles, interpolation: Any, fill: Any, center: Sequence[float] | None) -> None:
        self.degrees = _check_angles("degrees", degrees)
        self.interpolation = check_interpolation(interpolation, WARP_FILTERS)
        self.fill = check_fill(fill)
        self.center = None if center is None else _check_pair("center", center)
        self.needs_rgb = is_coloured(self.fill)

    def _pivot(self, sample: Sample) -> tuple[float, float]:
        if self.center is None:
            return sample.size[1] / 2, sample.size[0] / 2
        return self.center[0] / sample.scale, self.center[1] / sample.scale


class RandomRotation(_Warping):
    """Turn counter-clockwise by a uniform angle. A box becomes the upright box around its corners.

    Args:
        degrees: (low, high), or the most either way.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        expand: Grow the output to hold the whole image. ``center`` then has no effect.
        center: The (x, y) to turn about. The default is the image's middle.
        fill: The level or levels outside the image. Masks get their ignore index.

    Example:
        ``RandomRotation(10, "bilinear")``
    """

    def __init__(
        self,
        degrees: _Angles,
        interpolation: InterpolationLike = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: int | Sequence[int] = 0,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        self.expand = check_flag("expand", expand)
        self.crops = not self.expand

    def apply(self, sample: Sample, draw: Draw) -> None:
        rotation = Affine.rotation(-draw.uniform(*self.degrees))
        height, width = size = sample.size
        if self.expand:
            matrix = rotation.about(width / 2, height / 2)
            size = _size_around(matrix.around(Rectangle(0, 0, width, height)), matrix, size)
            matrix = matrix.then(Affine.shift((size[1] - width) / 2, (size[0] - height) / 2))
        else:
            matrix = rotation.about(*self._pivot(sample))
        sample.warp(matrix, size, self.interpolation, self.fill)


class RandomAffine(_Warping):
    """Shear, scale, turn clockwise and shift, each by a uniform amount. It is antialiased where it shrinks.

    Args:
        degrees: (low, high), or the most either way.
        translate: The largest shift along x and along y, as shares of the output's width and height.
        scale: The range of a factor.
        shear: Degrees along x: the most either way, or (low, high). Four numbers give the ranges along x and y.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        fill: The level or levels outside the image. Masks get their ignore index.
        center: The (x, y) to turn about. The default is the image's middle.
        size: The output's side or (height, width), around the image's middle. The default is the image's size.

    Example:
        ``RandomAffine(0, translate=(0.1, 0.1), scale=(0.5, 1.5), interpolation="bilinear", fill=114, size=640)``
    """

    def __init__(
        self,
        degrees: _Angles,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: _Angles | None = None,
        interpolation: InterpolationLike = "nearest",
        fill: int | Sequence[int] = 0,
        center: Sequence[float] | None = None,
        *,
        size: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        self.translate = (0.0, 0.0) if translate is None else _check_pair("translate", translate, least=0, most=1)
        self.scale = (1.0, 1.0) if scale is None else check_positive_range("scale", scale)
        self.shear = _check_shear(shear)
        self.size = None if size is None else check_size("size", size)

    def apply(self, sample: Sample, draw: Draw) -> None:
        height, width = sample.size if self.size is None else sample.in_image_pixels(*self.size)
        rotation = Affine.rotation(draw.uniform(*self.degrees))
        shift_x = round(draw.uniform(-1, 1) * self.translate[0] * width) + (width - sample.size[1]) / 2
        shift_y = round(draw.uniform(-1, 1) * self.translate[1] * height) + (height - sample.size[0]) / 2
        factor = draw.uniform(*self.scale)
        along_x = Affine(xy=-math.tan(math.radians(draw.uniform(*self.shear[:2]))))
        along_y = Affine(yx=-math.tan(math.radians(draw.uniform(*self.shear[2:]))))
        linear = along_x.then(along_y).then(Affine(xx=factor, yy=factor)).then(rotation)
        matrix = linear.about(*self._pivot(sample)).then(Affine.shift(shift_x, shift_y))
        sample.warp(matrix, (height, width), self.interpolation, self.fill)


def _size_around(turned: Rectangle, matrix: Affine, size: tuple[int, int]) -> tuple[int, int]:
    """As in Pillow: the whole pixels that the turned image touches."""
    if matrix.transposes:
        return size[1], size[0]
    left, top, right, bottom = (round(edge, 6) for edge in turned)
    return math.ceil(bottom) - math.floor(top), math.ceil(right) - math.floor(left)


def _check_angles(name: str, angles: Any, most: float | None = None) -> tuple[float, float]:
    if not is_sequence(angles):
        spread = check_number(name, angles, least=0)
        angles = -spread, spread
    return check_range(name, angles, least=None if most is None else -most, most=most)


def _check_shear(shear: Any) -> tuple[float, ...]:
    has_both = is_sequence(shear) and len(shear) == 4
    along_x, along_y = (shear[:2], shear[2:]) if has_both else (0 if shear is None else shear, 0)
    return *_check_angles("shear", along_x, most=89), *_check_angles("shear", along_y, most=89)


def _check_pair(name: str, pair: Any, least: float | None = None, most: float | None = None) -> tuple[float, float]:
    if not is_sequence(pair) or len(pair) != 2:
        raise MixfeedError(f"{name} must be (x, y), not {pair!r}.")
    return check_number(name, pair[0], least=least, most=most), check_number(name, pair[1], least=least, most=most)
