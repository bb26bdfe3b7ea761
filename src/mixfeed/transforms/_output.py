"""The conversions to floating point that end a chain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from mixfeed._base.arguments import check_number, check_positive, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.layers import planes_of, root_of
from mixfeed._sample.operations import FloatFormat
from mixfeed._sample.sample import Sample
from mixfeed.fields._rasters import Photo
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_BRIGHTEST_FLOAT = 2  # which leaves room for noise, and for a filter's overshoot
_DTYPES = {
    **dict.fromkeys(("float32", "fp32", torch.float32), torch.float32),
    **dict.fromkeys(("float16", "fp16", torch.float16), torch.float16),
    **dict.fromkeys(("bfloat16", "bf16", torch.bfloat16), torch.bfloat16),
}


def _check_dtype(dtype: Any) -> torch.dtype:
    name = dtype.lower().removeprefix("torch.") if isinstance(dtype, str) else dtype
    if not isinstance(name, (str, torch.dtype)) or name not in _DTYPES:
        raise MixfeedError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}.")
    return _DTYPES[name]


class ToFloat(Transform):
    """Levels become floats from 0 to 1. White is 255 in uint8 and 65535 in uint16; floats are only cast.

    Example:
        ``ToFloat(dtype=torch.bfloat16)``
    """

    moves = False
    makes_float = True

    def __init__(self, *, dtype: torch.dtype | str = torch.float32) -> None:
        self.dtype = _check_dtype(dtype)
        self._format = FloatFormat(self.dtype)

    def apply(self, sample: Sample, draw: Draw) -> None:
        sample.format = self._format


class ToLuma(ToFloat):
    """RGB becomes one float channel: (65.481 R + 128.553 G + 24.966 B + 16) / 255, with R, G and B from 0 to 1.

    Example:
        ``[RandomCrop(128), ToLuma()]`` gives ``(B, 1, H, W)``.
    """

    needs_rgb = True

    def __init__(self, *, dtype: torch.dtype | str = torch.float32) -> None:
        super().__init__(dtype=dtype)
        self._format = FloatFormat(self.dtype, luma=True)


class Normalize(Transform):
    """``(level / 255 - mean) / std`` for each channel. No ``ToFloat`` is needed first.

    For a uint16 image, 65535 stands in place of 255, and for a float image, 1.

    Args:
        mean: One value, or one for each channel, on the scale from 0 to 1. The default is ImageNet's.
        std: Likewise.
        dtype: float32, float16 or bfloat16. The default is that of a preceding ``ToFloat``, or float32.

    Example:
        ``Normalize(0.5, 0.5)`` gives values from -1 to 1.
    """

    moves = False
    needs_levels = False
    makes_float = True

    def __init__(
        self,
        mean: float | Sequence[float] = _IMAGENET_MEAN,
        std: float | Sequence[float] = _IMAGENET_STD,
        *,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        means, stds = _per_channel(mean, std)
        self.mean = tuple(check_number("mean, on the 0-1 scale,", value, most=1) for value in means)
        self.std = tuple(check_positive("std", value) for value in stds)
        self.needs_rgb = len(self.mean) == 3 and len(set(zip(self.mean, self.std))) > 1
        self.dtype = None if dtype is None else _check_dtype(dtype)
        shift = tuple(255 * value for value in self.mean)
        divisor = tuple(255 * value for value in self.std)
        self._format = FloatFormat(self.dtype or torch.float32, shift, divisor)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if sample.format is not None:
            sample.format = self._after(sample.format)
        elif sample.earlier_format is not None:
            sample.format = replace(self._after(sample.earlier_format), luma=False)
        else:
            sample.format = self._format
        if type(sample.values[sample.schema.image_name]) is not Picture:  # which has 8 bits
            self._check_floats(sample)

    def _check_floats(self, sample: Sample) -> None:
        """Only undeclared floats can be on another scale unawares."""
        name = sample.schema.image_name
        picture = root_of(sample.values[name])
        if type(picture) is not Planes or type(sample.schema[name]) is not Photo:
            return
        values = planes_of(picture)
        if values.dtype.kind == "f" and values.max() > _BRIGHTEST_FLOAT * max(1, *self.std):
            raise MixfeedError(
                f"Normalize takes float images from 0 to 1, but {name!r} holds {values.max():g}. Divide it by 255, or "
                "remove the Normalize if it is normalised already. If those values are meant, declare "
                f"sources.Dataset(fields={{{name!r}: fields.Image()}})."
            )

    def _after(self, before: FloatFormat) -> FloatFormat:
        if any(before.shift) or set(before.divisor) != {255.0}:
            raise MixfeedError("The image is normalised twice. Remove one Normalize.")
        if before.luma and (len(set(self.mean)) > 1 or len(set(self.std)) > 1):
            raise MixfeedError("After ToLuma, Normalize takes one mean and one std.")
        if not before.luma and (self.dtype or before.dtype) == self._format.dtype:
            return self._format  # rows that share a format object are the quickest to collate
        return replace(self._format, dtype=self.dtype or before.dtype, luma=before.luma)


def _per_channel(mean: Any, std: Any) -> tuple[list[Any], list[Any]]:
    """One value stands for all channels."""
    means, stds = _as_list(mean), _as_list(std)
    lengths = {len(means), len(stds)} - {1} or {3}
    if len(lengths) > 1 or 0 in lengths:
        raise MixfeedError(
            f"mean and std must hold one value, or one for each channel, not {len(means)} and {len(stds)}."
        )
    channels = lengths.pop()
    return means * (channels // len(means)), stds * (channels // len(stds))


def _as_list(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if is_sequence(values) else [values]
