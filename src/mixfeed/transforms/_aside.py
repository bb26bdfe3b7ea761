"""Keeping masks at their original size, for evaluation."""

from __future__ import annotations

from mixfeed._sample.kind import Schema
from mixfeed._sample.render import render
from mixfeed._sample.sample import LazySample
from mixfeed.fields import PerObject
from mixfeed.fields._plain import Listed
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw


class SetMasksAside(Geometry):
    """A chain's first step. It draws all that covers the image and is no image, and takes it out of later geometry."""

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        kinds = {name: kind for name, kind in sample.schema.moving if kind._covers_image and not kind._is_image}
        masks = LazySample(Schema(kinds), {name: sample.values[name] for name in kinds}, *sample.size)
        drawn = render(masks)
        for name, kind in kinds.items():
            sample.add(name, PerObject()._with(_group=kind._group) if kind._per_object else Listed(), drawn[name])
