"""A view is a sample of its own, with the image and all that follows it."""

from __future__ import annotations

import numpy as np

from mixfeed._sample.sample import Sample
from mixfeed.fields._kind import PerObject

_OBJECTS = PerObject()


def as_view(sample: Sample) -> Sample:
    """A copy without the fields that all views share. ``objects`` has each object's place before there were views."""
    schema = sample.schema
    view = sample.copy()
    if len(schema.moving) < len(schema.kinds):
        view.remove([name for name in schema.kinds if name not in schema.moving])
    if "" in schema.leaders and "objects" not in view.values:
        view.put("objects", _OBJECTS, np.arange(view.count_objects()))
    return view
