"""Transforms, with torchvision v2's names and parameter distributions where it has the same thing.

A torchvision transform, an Albumentations pipeline or a function of the sample can stand anywhere among them.
"""

import typing as _typing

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

_TENSORS = "Leave it out: images come as uint8 tensors. ToFloat makes them floats from 0 to 1, as Normalize does first."
_answers = {
    "Compose": "Write a plain list, as in transform=[Resize(256), CenterCrop(224)].",
    **dict.fromkeys(("ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype"), _TENSORS),
}

if not _typing.TYPE_CHECKING:  # which would then let any name pass

    def __getattr__(name: str) -> _typing.NoReturn:
        answer = _answers.get(name, "A torchvision transform can stand in the list as it is.")
        raise AttributeError(f"mixfeed.transforms has no {name}. {answer}")
