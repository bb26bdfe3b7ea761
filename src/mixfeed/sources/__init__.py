"""Datasets on disk, read in place. Each has a length, ``source[i]`` and, where it applies, ``classes``."""

from mixfeed.sources._coco import Coco
from mixfeed.sources._folder import ImageFolder, ImageList

__all__ = ["Coco", "ImageFolder", "ImageList"]
