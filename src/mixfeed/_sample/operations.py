"""What the core can do to pixels, numbered as it numbers them: filters, colour operations and float formats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch

from mixfeed._base.arguments import check_int, is_sequence
from mixfeed._base.errors import MixfeedError, counted

# A filter is named by its radius, in output pixels.
NEAREST = 0
BILINEAR = 1
BICUBIC = 2
LANCZOS = 3

FILTERS = {"nearest": NEAREST, "nearest-exact": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC, "lanczos": LANCZOS}
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]
PADDING_MODES: tuple[PaddingMode, ...] = get_args(PaddingMode)
Fill = int | Sequence[int] | None


_LUMA = (65.481, 128.553, 24.966)  # ITU-R BT.601, from 16 to 235
_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)  # in the order of `Precision` in _core/finish.hpp


# In the order of _core/colour.hpp, which gives each one's parameters. Each commutes with flips, which fold in ahead.
OperationName = Literal[
    "scale_levels",
    "contrast",
    "saturation",
    "hsv",
    "sharpness",
    "solarize",
    "posterize",
    "brighten_shadows",
    "autocontrast",
    "equalize",
    "permute_channels",
    "gaussian_blur",
]
OPERATIONS = {name: number for number, name in enumerate(get_args(OperationName))}
PARAMETER_COUNTS = dict(zip(OPERATIONS, (2, 1, 1, 3, 1, 1, 1, 1, 0, 0, 3, 3), strict=True))
NEED_GREY_OR_RGB = {OPERATIONS[name] for name in ("contrast", "saturation", "hsv", "permute_channels")}


def check_fill(fill: Any) -> tuple[int, ...]:
    """Levels from 0 to 255: one for each channel. One level, or None for 0, becomes three."""
    if isinstance(fill, dict):
        raise MixfeedError(
            "fill is the image's alone. Masks are padded with their ignore index, and Dense with its fill."
        )
    levels = list(fill) if is_sequence(fill) else [0 if fill is None else fill]
    if len(levels) in (0, 2):
        raise MixfeedError(f"fill must be one level or (red, green, blue), not {fill!r}.")
    return tuple(check_int("fill", level, least=0, most=255) for level in (levels * 3 if len(levels) == 1 else levels))


@dataclass(frozen=True)
class FloatFormat:
    """``(level - shift) / divisor`` for each channel, worked out in float32 and then cast to ``dtype``.

    Levels run from 0 to 255. With ``luma``, RGB first becomes one channel.
    """

    dtype: torch.dtype
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    divisor: tuple[float, ...] = (255.0, 255.0, 255.0)
    luma: bool = False

    def convert(self, levels: torch.Tensor) -> torch.Tensor:
        """The values that the renderer gives, for a ``(..., C, H, W)`` tensor on any device."""
        terms = torch.from_numpy(self.terms(levels.shape[-3])).to(levels.device, non_blocking=True)
        shift, divisor = terms[:, :, None, None]
        return levels.to(torch.float32, copy=True).sub_(shift).div_(divisor).to(self.dtype)

    def conversion(self, channels: int, white: float, dtype: torch.dtype) -> Any:
        """The core's ``Conversion`` into ``dtype``, for an image whose values run from 0 to ``white``."""
        key = channels, white, dtype
        if key not in self._conversions:
            if self.luma and channels != 3:
                raise MixfeedError(f"ToLuma needs RGB, but the image has {counted(channels, 'channels')}. Use ToFloat.")
            terms = self.terms(1) if self.luma else self.terms(channels).astype(np.float64) * white / 255
            luma = [weight / white for weight in _LUMA] if self.luma else []
            self._conversions[key] = *terms.tolist(), luma, _PRECISIONS.index(dtype)
        return self._conversions[key]

    @cached_property
    def _conversions(self) -> dict[tuple[int, float, torch.dtype], Any]:
        return {}

    def terms(self, channels: int) -> np.ndarray:
        """float32 (2, channels): the shifts, and the divisors."""
        terms = np.array([self.shift, self.divisor], np.float32)
        if len(self.shift) == channels:
            return terms
        if (terms != terms[:, :1]).any():
            raise MixfeedError(
                f"Normalize has {counted(len(self.shift), 'means')}, but the image has "
                f"{counted(channels, 'channels')}. Give it one mean and std for each channel, or one for all."
            )
        return terms[:, :1].repeat(channels, axis=1)
