"""Transforms, with torchvision v2's names and parameter distributions where it has the same thing.

A torchvision transform, an Albumentations pipeline or a function of the sample can stand anywhere among them.
"""

from mixfeed.transforms._colour import (
    ColorJitter,
    GaussianBlur,
    PhotometricDistortion,
    RandomGrayscale,
    RandomHSV,
    RandomPhotometricDistort,
    RandomSolarize,
)
from mixfeed.transforms._containers import PerStep, RandomApply, RandomChoice, Views
from mixfeed.transforms._crops import CenterCrop, RandomCrop, RandomIoUCrop, RandomResizedCrop, RandomSizeCrop
from mixfeed.transforms._erasing import RandomErasing
from mixfeed.transforms._flips import RandomDihedral, RandomHorizontalFlip, RandomVerticalFlip
from mixfeed.transforms._foreign.on_image import OnImage
from mixfeed.transforms._mixing import CutMix, MixUp
from mixfeed.transforms._objects import SanitizeBoxes
from mixfeed.transforms._output import Normalize, ToFloat, ToLuma
from mixfeed.transforms._padding import Pad, RandomZoomOut
from mixfeed.transforms._partners import CopyPaste, Mosaic
from mixfeed.transforms._policies import AutoAugment, RandAugment, TrivialAugmentWide
from mixfeed.transforms._resizes import Letterbox, RandomScale, RandomShortestSize, Resize, ResizeToBucket, ScaleJitter
from mixfeed.transforms._timm import TimmRandAugment
from mixfeed.transforms._warps import RandomAffine, RandomRotation

__all__ = [
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "CopyPaste",
    "CutMix",
    "GaussianBlur",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OnImage",
    "Pad",
    "PerStep",
    "PhotometricDistortion",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomDihedral",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPhotometricDistort",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomScale",
    "RandomShortestSize",
    "RandomSizeCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ResizeToBucket",
    "SanitizeBoxes",
    "ScaleJitter",
    "TimmRandAugment",
    "ToFloat",
    "ToLuma",
    "TrivialAugmentWide",
    "Views",
]
