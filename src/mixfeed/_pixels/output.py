"""The last step: 8-bit planes to the batch's dtype."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numba import float32, int16, uint8

from mixfeed._pixels.kernel import array, helper, kernel

_LUMA = np.array([65.481, 128.553, 24.966], np.float32) / 255  # ITU-R BT.601, from 16 to 235


@dataclass(frozen=True)
class FloatFormat:
    """``(level - shift) / divisor`` for each channel, worked out in float32 and then cast to ``dtype``."""

    dtype: torch.dtype
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    divisor: tuple[float, ...] = (255.0, 255.0, 255.0)

    @property
    def channels(self) -> int:
        """3, or 1 for luma."""
        return len(self.shift)

    def convert(self, levels: torch.Tensor) -> torch.Tensor:
        """The values that ``write`` gives, for a ``(..., 3, H, W)`` tensor on any device."""
        shift, divisor = torch.from_numpy(self._terms).to(levels.device, non_blocking=True)[:, :, None, None]
        return levels.to(torch.float32, copy=True).sub_(shift).div_(divisor).to(self.dtype)

    def write(self, planes: np.ndarray, out: np.ndarray) -> None:
        """Convert ``planes`` into the top left of ``out``, which is a view as ``bits`` gives."""
        if self.is_plain_float32:
            _write_floats(planes, self._terms, out)
        elif self.channels == 3 and self.dtype.itemsize == 2:
            _write_from_table(planes, self._table, out)
        else:
            levels = planes.astype(np.float32)
            if self.channels == 1:
                levels = (levels[0] * _LUMA[0] + levels[1] * _LUMA[1] + levels[2] * _LUMA[2] + 16)[None]
            out[:, : planes.shape[1], : planes.shape[2]] = bits(self.convert(torch.from_numpy(levels)))

    @cached_property
    def is_plain_float32(self) -> bool:
        return self.channels == 3 and self.dtype == torch.float32

    @cached_property
    def _terms(self) -> np.ndarray:
        return np.array([self.shift, self.divisor], np.float32)

    @cached_property
    def _table(self) -> np.ndarray:
        return bits(self.convert(torch.arange(256).expand(3, 1, 256).contiguous()))[:, 0]


def bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of a tensor. Half-precision floats show as int16, since NumPy has no bfloat16."""
    return (tensor.view(torch.int16) if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).numpy()


@helper
def convert_row(levels: np.ndarray, shift: float, divisor: float, values: np.ndarray) -> None:
    for x in range(len(levels)):
        values[x] = (np.float32(levels[x]) - shift) / divisor


@kernel(array(uint8, 3), array(float32, 2), array(float32, 3))
def _write_floats(planes: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    for channel in range(3):
        for y in range(planes.shape[1]):
            convert_row(planes[channel, y], terms[0, channel], terms[1, channel], out[channel, y])


@kernel(array(uint8, 3), array(int16, 2), array(int16, 3))
def _write_from_table(planes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for channel in range(3):
        entries = table[channel]
        for y in range(planes.shape[1]):
            levels, values = planes[channel, y], out[channel, y]
            for x in range(len(levels)):
                values[x] = entries[levels[x]]
