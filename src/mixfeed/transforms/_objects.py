"""Tidying a sample's objects."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.arguments import check_flag, check_number
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.drawing import boxes_around
from mixfeed._sample.sample import LazySample
from mixfeed.fields._boxes import VISIBLE, visible_shares
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw


class SanitizeBoxes(Geometry):
    """Drop slivers from every per-object field. A sample without boxes is left as it is.

    Args:
        min_size: The least width and height, in pixels, of a box that stays.
        min_visibility: The least share of its area that the crops and warps so far must have left it.
        from_masks: First make each box the tightest around its instance mask. A crop can leave a box far too large.

    Example:
        ``SanitizeBoxes(min_size=2, min_visibility=0.1)`` is Ultralytics' rule for labels that are boxes.
    """

    _needs_levels = False

    def __init__(self, min_size: float = 1, min_visibility: float = 0, from_masks: bool = False) -> None:
        self.min_size = check_number("min_size", min_size, least=0)
        self.min_visibility = check_number("min_visibility", min_visibility, least=0, most=1)
        self.from_masks = check_flag("from_masks", from_masks)
        self._needs_visibility = self.min_visibility > 0
        self._has_demands = self.from_masks

    def _check(self, sample: LazySample) -> None:
        if self.from_masks and sample.boxes() is not None:
            masks_of(sample, "SanitizeBoxes(from_masks=True)")

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        leader = sample.schema.leaders.get("")
        if leader is None:
            return
        if self.from_masks:
            sample.flush(folds=True)
            sample.values[leader] = boxes_around(sample.values[masks_of(sample, "SanitizeBoxes(from_masks=True)")])
        whole = sample.window.project_boxes(sample.values[leader])
        clipped = whole.clip(*sample.window.corners)
        stays = ((clipped[:, 1] - clipped[:, 0]).astype(np.float32) * sample.scale >= self.min_size).all(axis=1)
        if VISIBLE in sample.values:
            stays &= sample.values[VISIBLE] * visible_shares(clipped, whole) >= self.min_visibility
        sample.keep_objects(np.flatnonzero(stays))


def masks_of(sample: LazySample, user: Any) -> str:
    """The name of the sample's instance masks. ``user`` says in an error what needs them."""
    for name, kind in sample.schema.moving:
        if kind._covers_image and kind._per_object and not kind._group:
            return name
    raise MixfeedError(
        f"{user} needs instance masks, which these samples lack. Pass masks=True to Coco, or declare them with "
        "sources.Dataset(fields=)."
    )
