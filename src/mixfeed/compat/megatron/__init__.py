"""Megatron-LM's Cityscapes segmentation datasets. Seed and dtype are keywords, in place of global arguments."""

from mixfeed.compat.megatron._datasets import (
    RandomSeedSegmentationDataset,
    build_cityscapes_train_valid_datasets,
    build_train_valid_datasets,
)
from mixfeed.compat.megatron._transforms import (
    VitSegmentationImageTransform,
    VitSegmentationJointTransform,
    VitSegmentationTargetTransform,
)

__all__ = [
    "RandomSeedSegmentationDataset",
    "VitSegmentationImageTransform",
    "VitSegmentationJointTransform",
    "VitSegmentationTargetTransform",
    "build_cityscapes_train_valid_datasets",
    "build_train_valid_datasets",
]
