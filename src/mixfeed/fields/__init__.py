"""The kinds of field. A field's kind says how it follows its image, and what it becomes in a batch.

Example:
    ``sources.Dataset(mine, fields={"depth": Dense(), "track": PerObject()})``
"""

from mixfeed.fields._boxes import Boxes
from mixfeed.fields._dense import Dense
from mixfeed.fields._image import Image
from mixfeed.fields._instance_masks import InstanceMasks
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._mask import Mask
from mixfeed.fields._per_object import PerObject
from mixfeed.fields._plain import Plain

__all__ = ["Boxes", "Dense", "Image", "InstanceMasks", "Keypoints", "Mask", "PerObject", "Plain"]
