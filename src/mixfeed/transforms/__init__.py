"""Transforms, with torchvision v2's names and parameter distributions where it has the same thing.

A torchvision transform, an Albumentations pipeline or a function of the sample can stand anywhere among them.
"""

from mixfeed.transforms._colour import (
    ColorJitter,
    GaussianBlur,
    PhotometricDistortion,
    RandomGrayscale,
    RandomSolarize,
)
from mixfeed.transforms._containers import RandomApply, Views
from mixfeed.transforms._geometry import (
    CenterCrop,
    RandomCrop,
    RandomDihedral,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomScale,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ScaleJitter,
)
from mixfeed.transforms._output import Normalize, ToFloat, ToLuma

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "GaussianBlur",
    "Normalize",
    "PhotometricDistortion",
    "RandomApply",
    "RandomCrop",
    "RandomDihedral",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomScale",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ScaleJitter",
    "ToFloat",
    "ToLuma",
    "Views",
]
