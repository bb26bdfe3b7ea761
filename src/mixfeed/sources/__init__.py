"""Datasets on disk or at URLs, read in place. Each has a length, ``source[i]`` and, where it applies, ``classes``."""

from mixfeed.sources._arrays import Arrays
from mixfeed.sources._cityscapes import Cityscapes
from mixfeed.sources._coco import Coco
from mixfeed.sources._dataset import Dataset
from mixfeed.sources._folder import ImageFolder, ImageList
from mixfeed.sources._paired import Paired
from mixfeed.sources._segmentation import MaskFolder
from mixfeed.sources._tar import Tar

__all__ = ["Arrays", "Cityscapes", "Coco", "Dataset", "ImageFolder", "ImageList", "MaskFolder", "Paired", "Tar"]
