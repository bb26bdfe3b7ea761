"""The kinds of field. A field's kind says how it follows its image, and what it becomes in a batch.

A kind of your own is a subclass of ``Raster``, ``Points`` or ``Plain``.

Example:
    ``sources.Dataset(mine, fields={"heat": Dense(), "track": PerObject()})``
"""

from mixfeed.fields._boxes import Boxes
from mixfeed.fields._depth import Depth
from mixfeed.fields._flow import Flow
from mixfeed.fields._frames import PerFrame
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._kind import Kind, Motion, PerObject, Plain, Points, Raster
from mixfeed.fields._oriented_boxes import OrientedBoxes
from mixfeed.fields._rasters import Dense, Image, InstanceMasks, Mask

__all__ = [
    "Boxes",
    "Dense",
    "Depth",
    "Flow",
    "Image",
    "InstanceMasks",
    "Keypoints",
    "Kind",
    "Mask",
    "Motion",
    "OrientedBoxes",
    "PerFrame",
    "PerObject",
    "Plain",
    "Points",
    "Raster",
]
