"""The kinds of field. A field's kind says how it follows its image, and what it becomes in a batch.

A kind of your own is a subclass of ``Raster``, ``Points`` or ``Plain``.

Example:
    ``sources.Dataset(mine, fields={"heat": Dense(), "track": PerObject()})``
"""

from mixfeed.fields._boxes import Boxes
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._kind import Kind, Motion, PerObject, Plain, Points, Raster
from mixfeed.fields._rasters import Dense, Image, InstanceMasks, Mask

__all__ = [
    "Boxes",
    "Dense",
    "Image",
    "InstanceMasks",
    "Keypoints",
    "Kind",
    "Mask",
    "Motion",
    "PerObject",
    "Plain",
    "Points",
    "Raster",
]
