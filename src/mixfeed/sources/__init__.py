"""Datasets on disk or at URLs, read in place.

Each is a ``Source``, as one of your own may be. It has a length and ``source[i]``; ``classes``, ``sizes``,
``labels`` and ``class_counts``; and the views ``select``, ``split``, ``map_classes``, ``as_tags``,
``as_objects``, ``as_tiles``, ``as_frames`` and ``as_clips``.
"""

from mixfeed.sources._arrays import Arrays
from mixfeed.sources._coco.panoptic import CocoPanoptic
from mixfeed.sources._coco.source import Coco
from mixfeed.sources._dataset import Dataset
from mixfeed.sources._dota import Dota
from mixfeed.sources._folder import ImageFolder, ImageList
from mixfeed.sources._paired import Paired
from mixfeed.sources._records import File
from mixfeed.sources._segmentation import Cityscapes, MaskFolder
from mixfeed.sources._source import Source
from mixfeed.sources._table.source import Table
from mixfeed.sources._tar.source import Tar
from mixfeed.sources._video_folder import VideoFolder
from mixfeed.sources._voc import Voc
from mixfeed.sources._yolo.source import Yolo

__all__ = [
    "Arrays",
    "Cityscapes",
    "Coco",
    "CocoPanoptic",
    "Dataset",
    "Dota",
    "File",
    "ImageFolder",
    "ImageList",
    "MaskFolder",
    "Paired",
    "Source",
    "Table",
    "Tar",
    "VideoFolder",
    "Voc",
    "Yolo",
]
