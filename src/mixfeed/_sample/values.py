"""A column of dense values, such as depth or flow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Planes
from mixfeed._pixels.output import bits
from mixfeed._sample.draw import draw_values, dtype_of
from mixfeed._sample.items import Allocate
from mixfeed._sample.layer import Layer, root_of


class ValuesColumn:
    """A file tells its dtype only when it is decoded, so the memory is taken when the first row is drawn."""

    def __init__(
        self, layers: Sequence[Layer | None], example: Layer, axes: str, size: tuple[int, ...], allocate: Allocate
    ) -> None:
        self._layers = layers
        self._example = example
        self._axes = axes
        self._size = size
        self._allocate = allocate
        self.tensor: torch.Tensor | None = None

    def draw(self, row: int) -> None:
        layer = self._layers[row] or self._example
        values = draw_values(layer)
        picture = root_of(layer)
        dtype = dtype_of(picture) if isinstance(picture, Planes) else torch.from_numpy(np.empty(0, values.dtype)).dtype
        if self.tensor is None:
            rows, height, width = self._size
            shapes = {"hw": (height, width), "chw": (len(values), height, width), "hwc": (height, width, len(values))}
            self.tensor = self._allocate((rows, *shapes[self._axes]), dtype)
        out = self.tensor[row]
        out = out[None] if self._axes == "hw" else out.permute(2, 0, 1) if self._axes == "hwc" else out
        if (len(values), dtype) != (len(out), out.dtype):
            raise MixfeedError(
                f"A dense field has {len(values)} channels of {dtype} here, but {len(out)} of {out.dtype} in another "
                "row. Give it the same in every sample, or declare it as InstanceMasks() if it has a mask per object."
            )
        padded = np.full(out.shape, layer.fill, values.dtype)
        if self._layers[row] is not None:
            padded[:, : layer.height, : layer.width] = values
        bits(out)[...] = bits(torch.from_numpy(padded).to(dtype))
