"""Columns that stay small until they have crossed a bus or a network."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from mixfeed._sample.operations import FloatFormat


class Unconverted(NamedTuple):
    """Images that stay uint8 until they have crossed a bus or a network."""

    levels: torch.Tensor
    format: FloatFormat
    sizes: list[tuple[int, int]]

    def convert(self) -> torch.Tensor:
        images = self.format.convert(self.levels)
        for image, (height, width) in zip(images, self.sizes):
            if (height, width) != image.shape[-2:]:
                image[..., height:, :] = image[..., width:] = 0
        return images


class Narrowed(NamedTuple):
    """int64 masks that take a smaller dtype until they have crossed a bus or a network."""

    levels: torch.Tensor

    @classmethod
    def of(cls, labels: torch.Tensor) -> Narrowed | torch.Tensor:
        values = labels.numpy()
        lowest, highest = values.min(initial=0), values.max(initial=0)
        for dtype in (np.uint8, np.int16):
            if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
                return cls(torch.from_numpy(values.astype(dtype)))
        return labels

    def convert(self) -> torch.Tensor:
        return self.levels.to(torch.int64)
