"""A view is a sample of its own, with the image and all that follows it."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from mixfeed._sample.sample import Sample
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import PerObject
from mixfeed.fields._rasters import AlignedViews
from mixfeed.fields._schema import Absent, Schema

_OBJECTS = PerObject()
_ALIGNED = AlignedViews()
_NO_FIELDS = Schema({})


def as_view(sample: Sample) -> Sample:
    """A copy without the fields that all views share. ``objects`` has each object's place before there were views."""
    schema = sample.schema
    view = sample.copy()
    if len(schema.moving) < len(schema.kinds):
        view.remove([name for name in schema.kinds if name not in schema.moving])
    if "" in schema.leaders and "objects" not in view.values:
        view.put("objects", _OBJECTS, np.arange(view.count_objects()))
    return view


def put_views(sample: Sample, views: list[Sample], *, are_aligned: bool) -> None:
    """Put views in the place of the sample's image."""
    sample.remove([sample.schema.image_name] if are_aligned else sample.schema.moving)
    sample.put("views", _ALIGNED if are_aligned else KINDS["views"], views)


def has_aligned_views(sample: Sample) -> bool:
    return type(sample.schema.get("views")) is AlignedViews


def let_views_diverge(sample: Sample) -> None:
    """Leave the fields that move to the views alone, where they cannot go stale."""
    if has_aligned_views(sample):
        sample.remove([name for name in sample.schema.moving if name in sample.views[0].schema])
        sample.put("views", KINDS["views"], sample.views)


def with_views(sample: Sample, count: int, *, are_aligned: bool, moved: Collection[str] = ()) -> Sample:
    """A finished sample as a row of a batch that has ``count`` views. An image becomes the first, and the rest pad.

    ``moved`` names the fields that other rows have only in their views.
    """
    sample = sample.copy()
    if not sample.schema.has_views:
        put_views(sample, [as_view(sample)], are_aligned=are_aligned)
    if not are_aligned:
        let_views_diverge(sample)
        if absent := [name for name in moved if type(sample.schema.get(name)) is Absent]:
            sample.remove(absent)
    sample.values["views"] = sample.views + [_padding(sample) for _ in range(len(sample.views), count)]
    return sample


def _padding(sample: Sample) -> Sample:
    """A view with no pixels and no fields."""
    view = Sample(_NO_FIELDS, {}, 0, 0)
    view.original_size = sample.original_size
    view.place()
    return view
