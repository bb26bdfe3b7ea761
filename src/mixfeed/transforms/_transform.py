"""The base of all transforms that only add pending work, and calling one outside a loader."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import render
from mixfeed.fields import Image
from mixfeed.fields._arrays import torchvision_type
from mixfeed.fields._items import as_values
from mixfeed.fields._nested import in_form_of
from mixfeed.fields._schema import NOTHING_DECLARED, Declared
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import Context, Draw
from mixfeed.transforms._library import to_pillow
from mixfeed.transforms._step import Step

_GREY_STAYS = Declared({"image": Image()})


class Transform(Step):
    """The base of the built-in transforms, and of yours. A subclass gives ``apply``, and is as quick as they are.

    It takes all its random numbers from ``draw``, keeps no state between calls, and tells ``sample`` what to do.

    Attributes:
        moves: Whether it may change where anything lies. Set it to False if it only changes colours or labels.
        crops: Whether a transform that moves may cut some of the image off.
        needs_levels: Whether it must come before the conversion to floating point.
        needs_rgb: Whether it cannot take an image of four channels.

    Example:
        ::

            class RandomHalf(Transform):
                def apply(self, sample, draw):
                    height, width = sample.size
                    sample.crop(0, draw.below(2) * (width // 2), height, width // 2)
    """

    moves = True
    crops = True
    needs_levels = True

    def apply(self, sample: Sample, draw: Draw) -> None:
        """Add this transform's work to the sample."""
        raise NotImplementedError(f"{type(self).__name__} needs the method apply(self, sample, draw).")

    def run(self, sample: Sample, draw: Draw) -> Any:
        self.apply(sample, draw)
        return sample

    def __call__(self, *item: Any) -> Any:
        """Transform an image, a sample dict or ``(image, target)`` now, with random numbers from torch's generator.

        The result has the form that was given. An image stays a PIL image or an array, unless it becomes floats.
        """
        return _call(self, item[0] if len(item) == 1 else item)

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def _call(transform: Transform, item: Any) -> Any:
    chain = Chain([transform])
    if chain.mixes or chain.partners:
        raise MixfeedError(f"{type(transform).__name__} uses other samples, so it works only in a Loader's chain.")
    values = as_values(item)
    if values is None:
        raise MixfeedError(
            "A transform takes one image, a dict with 'image', or (image, target); not a batch, or more arguments. "
            f"This is a {type(item).__name__} that is none of those."
        )
    key = int(torch.randint(2**63 - 1, (), device="cpu"))
    draw = Draw(key, Context(seed=key, step=0))
    image = values.get("image")
    if _is_grey(image):  # which a loader would make RGB, so that it can share a batch
        grey = np.asarray(image) if isinstance(image, PIL.Image.Image) else image
        sample = chain.run({**values, "image": grey}, draw, declared=_GREY_STAYS)
    else:
        sample = chain.run(values, draw, declared=NOTHING_DECLARED)
    schema = sample.schema
    row = render(sample)
    for name in values.keys() & {*schema.images, *schema.targets}:
        given = values[name]
        if name in schema.images:
            row[name] = _image_like(given, row[name])
        if torchvision_type(given):
            row[name] = in_form_of(given, row[name], schema[name], sample.size)
    if "views" in row and "views" not in values:
        row["image"] = row["views"] = [_image_like(image, view) for view in row["views"]]
    if isinstance(item, Mapping):
        return {name: value for name, value in row.items() if name != "image" or "views" not in row}
    return tuple(row[name] for name in values) if isinstance(item, (tuple, list)) else row["image"]


def _is_grey(image: Any) -> bool:
    if isinstance(image, PIL.Image.Image):
        return image.mode in ("L", "I;16", "I", "F")
    return isinstance(image, torch.Tensor) and image.shape[:-2] in ((), (1,))


def _image_like(given: Any, image: torch.Tensor) -> Any:
    if isinstance(given, PIL.Image.Image):
        is_deep = given.mode in ("I;16", "I", "F") and image.dtype == torch.from_numpy(np.array(given)).dtype
        return PIL.Image.fromarray(image[0].numpy()) if is_deep else to_pillow(image)
    if isinstance(given, np.ndarray) and str(image.dtype) == f"torch.{given.dtype}":
        return image.permute(1, 2, 0).contiguous().numpy()
    return image
