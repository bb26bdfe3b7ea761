"""The three steps of a segmentation sample, as callables over built-in transforms, and Megatron's arguments."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from mixfeed import transforms as T
from mixfeed._base.arguments import check_int, check_size
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import render
from mixfeed.fields import Mask
from mixfeed.fields._schema import Declared
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform

IGNORE_INDEX = 19
MEAN_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_DECLARED = Declared({"mask": Mask(IGNORE_INDEX)})

Resolution = int | Sequence[int] | None
_HOMES = ("megatron.training", "megatron")  # of get_args, since and before March 2024
_USUAL_SEED = 1234


class _PadBothEnds(Transform):
    """Where ``RandomCrop`` alone would put a small image in the top left corner."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size

    def apply(self, sample: Sample, draw: Draw) -> None:
        rows, columns = ((want - has) // 2 + 1 if want > has else 0 for want, has in zip(self.size, sample.size))
        if rows or columns:
            sample.crop(-rows, -columns, sample.size[0] + 2 * rows, sample.size[1] + 2 * columns, (0, 0, 0))


class _Step:
    def __init__(self, train: bool, resolution: Resolution, steps: list[Any]) -> None:
        self.train = train
        self.resolution = resolution
        self._steps = steps

    def _run(self, sample: dict[str, Any]) -> dict[str, Any]:
        # Called directly, this is user code to whichever dataset or loader runs it, and that seeds `random`.
        draw = Draw(random.getrandbits(64) if self.train else 0)
        return render(Chain(self._steps).run(sample, draw, declared=_DECLARED))


class VitSegmentationJointTransform(_Step):
    """In training: scale by 0.5 to 2, crop ``resolution`` (height, width) and flip. PIL images come back as such."""

    def __init__(self, train: bool = True, resolution: Resolution = None) -> None:
        steps: list[Any] = []
        if train:
            if resolution is None:
                raise MixfeedError("Training crops need a size. Pass resolution=(height, width).")
            size = check_size("resolution", resolution)
            steps = [T.RandomScale((0.5, 2), interpolation="bicubic"), _PadBothEnds(size)]
            steps += [T.RandomCrop(size, max_class_share=0.75), T.RandomHorizontalFlip()]
        super().__init__(train, resolution, steps)

    def __call__(self, img: Any, mask: Any) -> tuple[Any, Any]:
        if not self.train:
            return img, mask
        sample = self._run({"image": img, "mask": mask})
        image, labels = sample["image"], sample["mask"]
        if isinstance(img, Image.Image):
            image = Image.fromarray(image.permute(1, 2, 0).numpy())
        if isinstance(mask, Image.Image):
            labels = Image.fromarray(labels.numpy().astype(np.uint8 if mask.mode in ("L", "P") else np.int32))
        return image, labels


class VitSegmentationImageTransform(_Step):
    """Photometric distortion in training, then a normalised (3, H, W) tensor of ``dtype``.

    Inside Megatron, ``--fp16`` or ``--bf16`` gives the default, and its ``mean_std`` is used. Outside it, float32.
    """

    def __init__(
        self, train: bool = True, resolution: Resolution = None, *, dtype: torch.dtype | str | None = None
    ) -> None:
        distortion = [T.PhotometricDistortion()] if train else []
        mean, std = getattr(arguments(), "mean_std", MEAN_STD)
        super().__init__(train, resolution, [*distortion, T.Normalize(mean, std, dtype=dtype_from(dtype))])

    def __call__(self, input: Any) -> torch.Tensor:
        return self._run({"image": input})["image"]


class VitSegmentationTargetTransform(_Step):
    """A mask as an int64 (H, W) tensor."""

    def __init__(self, train: bool = True, resolution: Resolution = None) -> None:
        super().__init__(train, resolution, [])

    def __call__(self, input: Any) -> torch.Tensor:
        return torch.from_numpy(np.asarray(input).astype(np.int64))


def arguments() -> Any:
    """Megatron's global arguments. Outside its trainers, an empty namespace that nobody keeps."""
    for home in _HOMES:
        get_args = getattr(sys.modules.get(home), "get_args", None)
        if get_args is not None:
            with contextlib.suppress(AssertionError):  # they have not been parsed
                return get_args()
    return SimpleNamespace()


def seed_from(given: int | None) -> int:
    return check_int("seed", getattr(arguments(), "seed", _USUAL_SEED) if given is None else given)


def dtype_from(given: torch.dtype | str | None) -> torch.dtype | str:
    if given is not None:
        return given
    if getattr(arguments(), "fp16", False):
        return torch.float16
    return torch.bfloat16 if getattr(arguments(), "bf16", False) else torch.float32
