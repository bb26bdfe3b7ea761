"""Transforms, with torchvision v2's names and parameter distributions where it has the same thing.

A torchvision transform, an Albumentations pipeline or a function of the sample can stand anywhere among them.
"""

from mixfeed._sample.sample import Sample
from mixfeed.transforms._colour import (
    ColorJitter,
    GaussianBlur,
    PhotometricDistortion,
    RandomErasing,
    RandomGrayscale,
    RandomHSV,
    RandomPhotometricDistort,
    RandomSolarize,
)
from mixfeed.transforms._containers import PerStep, RandomApply, RandomChoice, Views
from mixfeed.transforms._crops import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomIoUCrop,
    RandomResizedCrop,
    RandomSizeCrop,
    RandomZoomOut,
)
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._frames import MiddleTarget, RandomFrames, UniformFrames
from mixfeed.transforms._libraries import OnImage
from mixfeed.transforms._mixing import CopyPaste, CutMix, MixUp, Mosaic
from mixfeed.transforms._objects import SanitizeBoxes
from mixfeed.transforms._output import Normalize, ToFloat, ToLuma
from mixfeed.transforms._policies import AutoAugment, RandAugment, TimmRandAugment, TrivialAugmentWide
from mixfeed.transforms._resizes import Letterbox, RandomScale, RandomShortestSize, Resize, ResizeToBucket, ScaleJitter
from mixfeed.transforms._transform import Transform
from mixfeed.transforms._warps import (
    RandomAffine,
    RandomDihedral,
    RandomHorizontalFlip,
    RandomRotation,
    RandomVerticalFlip,
)

__all__ = [
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "CopyPaste",
    "CutMix",
    "Draw",
    "GaussianBlur",
    "Letterbox",
    "MiddleTarget",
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
    "RandomFrames",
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
    "Sample",
    "SanitizeBoxes",
    "ScaleJitter",
    "TimmRandAugment",
    "ToFloat",
    "ToLuma",
    "Transform",
    "TrivialAugmentWide",
    "UniformFrames",
    "Views",
]
