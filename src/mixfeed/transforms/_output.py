"""The conversions to floating point that end a chain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from mixfeed._base.checks import check_number, check_positive, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import Generator
from mixfeed._pixels.output import FloatFormat
from mixfeed._sample.draft import Draft
from mixfeed.transforms._base import Transform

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
    """Levels from 0 to 255 become floats from 0 to 1.

    Example:
        ``ToFloat(dtype=torch.bfloat16)``
    """

    _makes_float = True

    def __init__(self, *, dtype: torch.dtype | str = torch.float32) -> None:
        self.dtype = _check_dtype(dtype)
        self._format = FloatFormat(self.dtype)

    def _apply(self, draft: Draft, generator: Generator) -> None:
        draft.format = self._format


class ToLuma(ToFloat):
    """RGB becomes one float channel: (65.481 R + 128.553 G + 24.966 B + 16) / 255, with R, G and B from 0 to 1.

    Example:
        ``[RandomCrop(128), ToLuma()]`` gives ``(B, 1, H, W)``.
    """

    def __init__(self, *, dtype: torch.dtype | str = torch.float32) -> None:
        super().__init__(dtype=dtype)
        self._format = FloatFormat(self.dtype, (0.0,), (255.0,))


class Normalize(Transform):
    """``(level / 255 - mean) / std`` for each channel. It takes uint8, so no ``ToFloat`` is needed first.

    Args:
        mean: One value or three, on the scale from 0 to 1. The default is ImageNet's.
        std: Likewise.
        dtype: float32, float16 or bfloat16. The default is that of a preceding ``ToFloat``, or float32.

    Example:
        ``Normalize(0.5, 0.5)`` gives values from -1 to 1.
    """

    _needs_levels, _makes_float = False, True

    def __init__(
        self,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        self.mean = tuple(check_number("mean, on the 0-1 scale,", v, most=1) for v in _per_channel("mean", mean))
        self.std = tuple(check_positive("std", value) for value in _per_channel("std", std))
        self.dtype = None if dtype is None else _check_dtype(dtype)
        shift, divisor = (tuple(255 * value for value in values) for values in (self.mean, self.std))
        self._format = FloatFormat(self.dtype or torch.float32, shift, divisor)

    def _apply(self, draft: Draft, generator: Generator) -> None:
        before, format = draft.format, self._format
        if before is not None:
            if any(before.shift) or set(before.divisor) != {255.0}:
                raise MixfeedError("The image is normalised twice. Remove one Normalize.")
            if before.channels == 1:
                if len(set(self.mean)) > 1 or len(set(self.std)) > 1:
                    raise MixfeedError("After ToLuma, Normalize takes one mean and one std.")
                format = FloatFormat(format.dtype, format.shift[:1], format.divisor[:1])
            if self.dtype is None and before.dtype != format.dtype:
                format = replace(format, dtype=before.dtype)
        draft.format = format


def _per_channel(name: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    values = list(values) if is_sequence(values) else [values]
    if len(values) not in (1, 3):
        raise MixfeedError(f"{name} must hold one value or three, not {len(values)}.")
    return values * (3 // len(values))
