"""Datasets on disk, read in place. Each has a length, ``source[i]`` and, where it applies, ``classes``."""

from mixfeed.sources._cityscapes import Cityscapes
from mixfeed.sources._coco import Coco
from mixfeed.sources._folder import ImageFolder, ImageList
from mixfeed.sources._paired import Paired
from mixfeed.sources._segmentation import MaskFolder

__all__ = ["Cityscapes", "Coco", "ImageFolder", "ImageList", "MaskFolder", "Paired"]
