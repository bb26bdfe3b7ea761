"""Tidying a sample's objects, and keeping its masks at their original size for evaluation."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_flag, check_number
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.drawing import boxes_around
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import render
from mixfeed.fields import Boxes, Kind, PerObject
from mixfeed.fields._frames import for_stills
from mixfeed.fields._kind import LEAST_SIDE
from mixfeed.fields._labels import Listed
from mixfeed.fields._schema import Schema
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform


class SanitizeBoxes(Transform):
    """Drop slivers from every per-object field. A sample without boxes is left as it is.

    Args:
        min_size: The least width and height, in pixels, of a box that stays.
        min_visibility: The least share of its area that the crops and warps so far must have left it.
        from_masks: First make each box the tightest around its instance mask. A crop can leave a box far too large.

    Example:
        ``SanitizeBoxes(min_size=2, min_visibility=0.1)`` is Ultralytics' rule for labels that are boxes.
    """

    crops = False
    needs_levels = False

    def __init__(self, min_size: float = 1, min_visibility: float = 0, from_masks: bool = False) -> None:
        self.min_size = check_number("min_size", min_size, least=0)
        self.min_visibility = check_number("min_visibility", min_visibility, least=0, most=1)
        self.from_masks = check_flag("from_masks", from_masks)
        self.needs_visibility = self.min_visibility > 0
        self.has_demands = self.from_masks

    def check(self, sample: Sample) -> None:
        if self.from_masks and sample.boxes is not None:
            masks_of(sample, "SanitizeBoxes(from_masks=True)")

    def apply(self, sample: Sample, draw: Draw) -> None:
        if self.from_masks and sample.boxes is not None:
            sample.flush(folds=True)
            masks = sample.values[masks_of(sample, "SanitizeBoxes(from_masks=True)")]
            set_boxes(sample, np.arange(len(masks)), boxes_around(masks))
        boxes = sample.boxes
        if boxes is None:
            return
        stays = ((boxes[..., 2:] - boxes[..., :2]) * sample.scale >= max(self.min_size, LEAST_SIDE)).all(axis=-1)
        if self.min_visibility:
            stays &= sample.present_visibility() >= self.min_visibility
        sample.keep_objects(stays)


def set_boxes(sample: Sample, objects: np.ndarray, boxes: np.ndarray) -> None:
    """Give these objects of a flushed sample new upright boxes. Those of another kind keep their own shape."""
    name = sample.schema.leaders.get("")
    if name is not None and isinstance(for_stills(sample.schema[name]), Boxes) and len(objects):
        sample.values[name] = sample.values[name].copy()
        sample.values[name][objects] = boxes


def masks_of(sample: Sample, user: Any) -> str:
    """The name of the sample's instance masks. ``user`` says in an error what needs them."""
    for name, kind in sample.schema.bitmaps.items():
        if not kind.group:
            return name
    raise MixfeedError(
        f"{user} needs instance masks, which these samples lack. Pass masks=True to Coco, or declare them with "
        "sources.Dataset(fields=)."
    )


class SetMasksAside(Transform):
    """A chain's first step. It draws all that covers the image and is no image, and takes it out of later geometry."""

    crops = False

    def apply(self, sample: Sample, draw: Draw) -> None:
        kinds = {**sample.schema.maps, **sample.schema.bitmaps}
        if kinds and sample.schema.is_clip:
            raise MixfeedError("original_masks takes stills, not clips. Leave it out, and resize the predictions.")
        if kinds and not sample.window.shows_all_of(sample.values[sample.schema.image_name]):
            sample.flush(folds=True)  # the source has cut a piece out of its file
        drawn = render(Sample(Schema({**kinds}), {name: sample.values[name] for name in kinds}, *sample.size))
        for name, kind in kinds.items():
            sample.put(name, _aside(kind.per_object, kind.group), drawn[name])


@functools.cache
def _aside(per_object: bool, group: str) -> Kind:
    return PerObject().replace(group=group) if per_object else Listed()
