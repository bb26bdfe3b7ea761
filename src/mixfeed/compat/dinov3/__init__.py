"""DINOv3's augmentation, its training loader, its mixture of loaders, and its collate function with iBOT masks.

Example:
    ``CombinedDataLoader([(small_crops, 0.9), (large_crops, 0.1)], batch_size=8, combining_mode=0)``
"""

from mixfeed.compat.dinov3._augmentation import DataAugmentationDINO
from mixfeed.compat.dinov3._build import make_data_loader
from mixfeed.compat.dinov3._collate import collate_data_and_cast
from mixfeed.compat.dinov3._combined import CombinedDataLoader
from mixfeed.compat.dinov3._masks import MaskingGenerator
from mixfeed.compat.dinov3._patch import patch

__all__ = [
    "CombinedDataLoader",
    "DataAugmentationDINO",
    "MaskingGenerator",
    "collate_data_and_cast",
    "make_data_loader",
    "patch",
]
