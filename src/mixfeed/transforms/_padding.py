"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixfeed._base.arguments import check_choice, check_int, check_probability, check_range, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.operations import PADDING_MODES
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._arguments import check_fill, is_coloured
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw


class Padding(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Pad(Geometry):
    """Add pixels around the image.

    Args:
        padding: One number for all sides, (left and right, top and bottom), or (left, top, right, bottom).
        fill: One level, or one for each channel, from 0 to 255. Masks are padded with their ignore index.
        padding_mode: ``"constant"``; or ``"edge"``, ``"reflect"`` or ``"symmetric"``, which repeat or mirror the
            image, masks and dense fields. Objects are not repeated.

    Example:
        ``Pad(4, padding_mode="reflect")``
    """

    def __init__(
        self, padding: int | Sequence[int], fill: int | Sequence[int] = 0, padding_mode: str = "constant"
    ) -> None:
        self.padding = check_padding(padding)
        self.fill = check_fill(fill)
        self.padding_mode = check_choice("padding_mode", padding_mode, PADDING_MODES)
        self._needs_rgb = is_coloured(self.fill)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        pad(sample, self.padding, self.fill, self.padding_mode)


class RandomZoomOut(Geometry):
    """With probability ``p``, put the image anywhere on a canvas of ``fill`` whose sides are a uniform factor longer.

    A resize that follows draws only the image, so the canvas costs nothing.

    Example:
        ``RandomZoomOut(fill=(123, 117, 104), side_range=(1, 4))``
    """

    def __init__(self, fill: int | Sequence[int] = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        self.fill = check_fill(fill)
        self.side_range = check_range("side_range", side_range, least=1)
        self.p = check_probability(p)
        self._needs_rgb = is_coloured(self.fill)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if draw.chance(self.p):
            factor = draw.uniform(*self.side_range)
            height, width = sample.size
            rows = int(height * factor)
            columns = int(width * factor)
            left = int((columns - width) * draw.uniform())
            top = int((rows - height) * draw.uniform())
            sample.crop(-top, -left, rows, columns, self.fill)
            sample.window.folds = True


def check_padding(padding: Any) -> Padding:
    sides = list(padding) if is_sequence(padding) else [padding]
    if len(sides) not in (1, 2, 4):
        raise MixfeedError(f"padding must be one number, two, or (left, top, right, bottom), not {padding!r}.")
    return Padding(*(check_int("padding", side, least=0) for side in sides * (4 // len(sides))))


def pad(sample: LazySample, padding: Padding, fill: tuple[int, ...], padding_mode: str) -> None:
    left, top, right, bottom = sample.in_image_pixels(*padding)
    height, width = sample.size
    region = -top, -left, top + height + bottom, left + width + right
    if padding_mode == "constant":
        sample.crop(*region, fill)
    else:
        sample.extend(*region, padding_mode)
