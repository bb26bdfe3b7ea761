"""The channels and dtype of a layer's pixels, and the dtype that the core works on them in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture
from mixfeed._sample.layer import Layer, root_of

CORE_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int32", "int64", "float32", "float64")))
"""In the order of ``Type`` in ``_core/image.hpp``. Each other dtype is worked on as the first that can hold it."""

HALVES = (torch.float16, torch.bfloat16)


class PixelType(NamedTuple):
    channels: int
    dtype: torch.dtype


RGB = PixelType(3, torch.uint8)


def type_of(picture: Any) -> PixelType:
    """That of an image's picture."""
    return RGB if isinstance(picture, Picture) else PixelType(picture.channels, torch_dtype(picture.dtype))


def pixel_type(name: str, layers: Sequence[Layer]) -> PixelType:
    """What these images become, which must be the same for all."""
    types = set()
    for own, format in distinct_kinds(layers):
        types.add(own if format is None else PixelType(1 if format.luma else own.channels, format.dtype))
    if len(types) > 1:
        raise MixfeedError(
            f"The rows of {name!r} differ in channels or dtype: {sorted(str(tuple(t)) for t in types)}. "
            "Parts that share batches must end their transforms alike."
        )
    return types.pop()


def distinct_kinds(layers: Sequence[Layer]) -> list[tuple[PixelType, Any]]:
    """Each pair of a picture's type and a format that these images have."""
    # Rows mostly share their format object, and its identity is much cheaper than its hash.
    formats = {(type_of(root_of(layer)), id(layer.format)): layer.format for layer in layers}
    return [(own, format) for (own, _), format in formats.items()]


@functools.cache
def torch_dtype(dtype: np.dtype | torch.dtype) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype


@functools.cache
def working_dtype(dtype: np.dtype | torch.dtype) -> np.dtype:
    """Half precision is rounded to only once, at the end."""
    if isinstance(dtype, torch.dtype):
        dtype = torch.empty(0, dtype=torch.float32 if dtype in HALVES else dtype, device="cpu").numpy().dtype
    candidates = CORE_DTYPES[-2:] if dtype.kind == "f" else CORE_DTYPES
    return next((core for core in candidates if np.can_cast(dtype, core)), CORE_DTYPES[-1])


@functools.cache
def white_of(dtype: torch.dtype) -> float:
    """The brightest value of an image."""
    return 1.0 if dtype.is_floating_point or dtype == torch.bool else float(torch.iinfo(dtype).max)


def planes_of(picture: Any) -> np.ndarray:
    """A decoded picture as (C, h, w), in its working dtype. It is a view where that is possible."""
    if isinstance(picture, Picture):
        return as_planes(picture.whole())
    values = picture.values
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return _workable(values)


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """The same for a decoder's (h, w, 3) or (h, w) pixels."""
    return _workable(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def _workable(values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        return values.view(np.uint8)
    dtype = working_dtype(values.dtype)
    return values if values.dtype == dtype and values.flags.aligned else values.astype(dtype)


def as_tensor(values: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """Values in a working dtype, back in their own."""
    tensor = torch.from_numpy(values)
    if tensor.dtype == dtype:
        return tensor
    if not dtype.is_floating_point and dtype != torch.bool:  # a filter may overshoot
        tensor = tensor.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return tensor.to(dtype)


def bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of a tensor. Half-precision floats show as uint16, since NumPy has no bfloat16."""
    return tensor.view(torch.int16).numpy().view(np.uint16) if tensor.dtype in HALVES else tensor.numpy()
