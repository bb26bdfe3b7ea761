"""Transforms that draw further samples from the row's part, each through the chain so far."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mixfeed._base.arguments import check_int, check_probability, check_size
from mixfeed._sample.drawing import boxes_around, draw_bitmaps
from mixfeed._sample.joining import join_objects, join_tiles, paste_over
from mixfeed._sample.sample import LazySample
from mixfeed._sample.window import BLACK
from mixfeed.transforms._arguments import check_fill, is_coloured
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._objects import masks_of

# Simple Copy-Paste keeps a covered object if its box has moved no more than this, or so many of its pixels are left.
_MOST_BOX_CHANGE = 10
_LEAST_PIXELS_LEFT = 300


class Mosaic(Geometry):
    """With probability ``p``, put the sample and three partners around a point on a canvas of twice ``size``.

    The point is uniform in the middle half of each side. The tiles keep their sizes, so resize first, and cut the
    output from the canvas with ``RandomAffine(size=)``. Only what stays in view is decoded and drawn.

    Args:
        size: Half the canvas's side, or half its (height, width).
        fill: The level or levels between the tiles. Masks get their ignore index.
        p: The probability.

    Example:
        ``[Resize(None, max_size=640), Mosaic(640), RandomAffine(0, scale=(0.5, 1.5), fill=114, size=640)]``
    """

    _partners = 3

    def __init__(self, size: int | Sequence[int], fill: int | Sequence[int] = 114, p: float = 1) -> None:
        self.size = check_size("size", size)
        self.fill = check_fill(fill)
        self.p = check_probability(p)
        self._needs_rgb = is_coloured(self.fill)

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if not draw.chance(self.p):
            return
        height, width = sample.in_image_pixels(*self.size)
        y = int(draw.uniform(height / 2, 3 * height / 2))
        x = int(draw.uniform(width / 2, 3 * width / 2))
        partners = [draw.partner() for _ in range(self._partners)]
        for place, tile in enumerate([sample, *partners]):
            is_below, is_right = divmod(place, 2)
            top = y if is_below else y - tile.size[0]
            left = x if is_right else x - tile.size[1]
            tile.crop(-top, -left, 2 * height, 2 * width, self.fill)
        join_tiles(sample, partners, self.fill)


class CopyPaste(Geometry):
    """Simple Copy-Paste: with probability ``p``, paste some of a partner's objects by their masks, where they lie.

    Their number is uniform from 0 to all, but at most ``max_objects``. What they cover is taken from the sample's own
    masks and boxes. An object stays if its box has changed by at most 10 pixels, or over 300 of its pixels are left.

    Example:
        ``[ScaleJitter(1024), RandomCrop(1024), CopyPaste()]``
    """

    _partners = 1
    _has_demands = True

    def __init__(self, p: float = 0.5, max_objects: int = 100) -> None:
        self.p = check_probability(p)
        self.max_objects = check_int("max_objects", max_objects, least=1)

    def _check(self, sample: LazySample) -> None:
        masks_of(sample, "CopyPaste")

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if not draw.chance(self.p):
            return
        partner = draw.partner()
        partner.crop(0, 0, *sample.size, BLACK if partner.size != sample.size else None)
        partner.flush()
        available = partner.count_objects()
        count = draw.between(0, min(available, self.max_objects))
        if not count:
            return
        partner.keep_objects(np.sort(draw.shuffled(available)[:count]))
        name = masks_of(partner, "CopyPaste")
        pasted = partner.values[name] = draw_bitmaps(partner.values[name], partner.size)
        partner.keep_objects(np.flatnonzero(pasted.any(axis=(1, 2))))

        sample.flush()
        if name in sample.values:
            before = sample.values[name] = draw_bitmaps(sample.values[name], sample.size)
        paste_over(sample, partner, pasted.any(axis=0))
        if name in sample.values:
            _update_covered(sample, before, draw_bitmaps(sample.values[name], sample.size))
        join_objects(sample, [partner])


def _update_covered(sample: LazySample, before: np.ndarray, after: np.ndarray) -> None:
    areas = np.array([np.count_nonzero(mask) for mask in after], int)
    covered = np.flatnonzero(areas != [np.count_nonzero(mask) for mask in before])
    boxes = boxes_around([after[row] for row in covered])
    has_moved = abs(boxes - boxes_around([before[row] for row in covered])).max(axis=1, initial=0) > _MOST_BOX_CHANGE
    is_lost = (areas[covered] == 0) | (has_moved & (areas[covered] <= _LEAST_PIXELS_LEFT))
    leader = sample.schema.leaders.get("")
    if leader is not None:
        sample.values[leader] = sample.values[leader].copy()
        sample.values[leader][covered] = boxes
    sample.keep_objects(np.delete(np.arange(len(after)), covered[is_lost]))
