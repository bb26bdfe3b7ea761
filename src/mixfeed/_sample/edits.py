"""Changes to an image that is otherwise finished: erasing, blending and pasting. They may follow ``Normalize``."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.blend import blend_floats, blend_levels, convert_planes
from mixfeed._pixels.decode.picture import Planes
from mixfeed._pixels.scratch import scratch
from mixfeed._sample.draw import cast, white_of
from mixfeed._sample.images import PixelType, draw_image, pixel_type
from mixfeed._sample.layer import Layer
from mixfeed._sample.sample import LazySample

Where = Any
"""(rows, columns) slices, or a bool (h, w) array."""


class Erase(NamedTuple):
    where: Where
    values: np.ndarray
    other: None = None

    def apply(self, pixels: np.ndarray, depth: int) -> None:
        pixels[(slice(None), *self.where)] = self.values


class Blend(NamedTuple):
    other: Edited
    own_share: float

    def apply(self, pixels: np.ndarray, depth: int) -> None:
        other = self.other.in_scratch(depth)
        blend = {np.float32: blend_floats, np.uint8: blend_levels}.get(pixels.dtype.type)
        if blend is None:
            pixels[...] = cast(self.own_share * pixels + (1 - self.own_share) * other, pixels.dtype)
        else:
            blend(pixels.reshape(-1), other.reshape(-1), self.own_share)


class Paste(NamedTuple):
    other: Edited
    where: Where

    def apply(self, pixels: np.ndarray, depth: int) -> None:
        other = self.other.in_scratch(depth)
        if isinstance(self.where, np.ndarray):
            np.copyto(pixels, other, where=self.where)
        else:
            pixels[(slice(None), *self.where)] = other[(slice(None), *self.where)]


class Edited(Planes):
    """``base``, converted as its format says, and then changed by ``edits``. It is drawn when it is first needed."""

    def __init__(self, base: Layer, edits: tuple[Any, ...] = (), type: PixelType | None = None) -> None:
        self.base = base
        self.edits = edits
        self.height = base.height
        self.width = base.width
        self.type = type or pixel_type("image", [base])

    def with_edit(self, edit: Erase | Blend | Paste) -> Edited:
        if edit.other is not None and edit.other.type != self.type:
            kinds = f"{tuple(self.type)} and {tuple(edit.other.type)}"
            raise MixfeedError(f"Images that are mixed must have the same channels and dtype, not {kinds}.")
        return Edited(self.base, (*self.edits, edit), self.type)

    @property
    def channels(self) -> int:
        return self.type.channels

    @property
    def dtype(self) -> torch.dtype:
        return self.type.dtype

    @property
    def held_bytes(self) -> int:
        return 0

    @property
    def working_dtype(self) -> np.dtype:
        """Half precision is rounded to only once, at the end."""
        return _working_dtype(self.type.dtype)

    @functools.cached_property
    def values(self) -> torch.Tensor:
        pixels = np.empty((self.channels, self.height, self.width), self.working_dtype)
        self.draw(pixels)
        return torch.from_numpy(pixels).to(self.type.dtype)

    def draw(self, out: np.ndarray, depth: int = 0) -> None:
        """``out`` is contiguous, and has the working dtype. ``depth`` counts the images that are waiting for this."""
        levels = draw_image(self.base)
        format = self.base.format
        if format is None:
            out[...] = levels
        elif levels.dtype == np.uint8 and not format.luma:
            convert_planes(np.ascontiguousarray(levels), format.terms(len(levels)), out)
        else:
            out[...] = format.convert_any(levels, white_of(levels)).float().numpy()
        for edit in self.edits:
            edit.apply(out, depth + 1)

    def in_scratch(self, depth: int) -> np.ndarray:
        shape = self.channels, self.height, self.width * self.working_dtype.itemsize
        pixels = scratch.take(f"edited {depth}", shape).view(self.working_dtype)
        self.draw(pixels, depth)
        return pixels


def editable_images(sample: LazySample) -> dict[str, Edited]:
    """Close the sample's stage, its conversion included. Put edited images back into its ``values``."""
    sample.flush(converts=True)
    images = {}
    for name in sample.schema.images:
        layer = sample.values[name]
        beneath = layer
        while type(beneath) is Layer and beneath.shows_only_source:
            beneath = beneath.source
        images[name] = sample.values[name] = beneath if type(beneath) is Edited else Edited(layer)
    return images


def scaled_region(where: Where, scale: int) -> Where:
    """The same region of an image that is ``scale`` times as large."""
    if isinstance(where, np.ndarray):
        return where if scale == 1 else where.repeat(scale, axis=0).repeat(scale, axis=1)
    return tuple(slice(span.start * scale, span.stop * scale) for span in where)


@functools.cache
def _working_dtype(dtype: torch.dtype) -> np.dtype:
    return (
        np.dtype(np.float32) if dtype in (torch.float16, torch.bfloat16) else torch.empty(0, dtype=dtype).numpy().dtype
    )
