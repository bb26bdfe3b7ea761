"""DINOv3's augmentation, its training loader, its mixture of loaders, and its collate function with iBOT masks.

Example:
    ``CombinedDataLoader([(small_crops, 0.9), (large_crops, 0.1)], batch_size=8, combining_mode=0)``
"""

from mixfeed.compat.dinov3._augmentation import DataAugmentationDINO
from mixfeed.compat.dinov3._collate import MaskingGenerator, collate_data_and_cast
from mixfeed.compat.dinov3._loading import CombinedDataLoader, make_data_loader, patch

__all__ = [
    "CombinedDataLoader",
    "DataAugmentationDINO",
    "MaskingGenerator",
    "collate_data_and_cast",
    "make_data_loader",
    "patch",
]
