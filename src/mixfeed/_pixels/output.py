"""The last step: levels to the batch's floating-point dtype."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.kernel import borrower

_LUMA = np.array([65.481, 128.553, 24.966], np.float32) / 255  # ITU-R BT.601, from 16 to 235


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

    def convert_any(self, values: np.ndarray, white: float) -> torch.Tensor:
        """Convert ``(C, H, W)`` values of any dtype, which run from 0 to ``white``."""
        if self.luma:
            if len(values) != 3:
                raise MixfeedError(f"ToLuma needs RGB, but the image has {len(values)} channels. Use ToFloat.")
            red, green, blue = values.astype(np.float32) * np.float32(255 / white)
            return self.convert(torch.from_numpy(red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2] + 16)[None])
        shift, divisor = (self.terms(len(values)).astype(np.float64) / 255 * white)[:, :, None, None]
        return torch.from_numpy((values - shift) / divisor).to(self.dtype)

    @cached_property
    def for_rgb(self) -> np.ndarray:
        """What the renderer converts by: float32 shifts and divisors or, for half precision, each level's bits."""
        if self.dtype == torch.float32:
            return self.terms(3)
        return bits(self.convert(torch.arange(256, device="cpu").expand(3, 1, 256).contiguous()))[:, 0]

    def terms(self, channels: int) -> np.ndarray:
        """float32 (2, channels): the shifts, and the divisors."""
        terms = np.array([self.shift, self.divisor], np.float32)
        if len(self.shift) == channels:
            return terms
        if (terms != terms[:, :1]).any():
            raise MixfeedError(
                f"Normalize has {len(self.shift)} means, but the image has {channels} channels. "
                "Give it one mean and std for each channel, or one for all."
            )
        return terms[:, :1].repeat(channels, axis=1)


def bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of a tensor. Half-precision floats show as int16, since NumPy has no bfloat16."""
    return (tensor.view(torch.int16) if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).numpy()


@borrower
def convert_row(levels: np.ndarray, shift: float, divisor: float, values: np.ndarray) -> None:
    for x in range(len(levels)):
        values[x] = (np.float32(levels[x]) - shift) / divisor
