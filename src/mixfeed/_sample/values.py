"""A column of dense values, such as depth or flow."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.drawing import draw_values
from mixfeed._sample.items import Allocate
from mixfeed._sample.layer import Layer, root_of
from mixfeed._sample.pixel_types import bits, type_of


class ValuesColumn:
    """``tensor`` has each row in the order of ``axes``: "hw", "chw" or "hwc"."""

    def __init__(
        self, layers: Sequence[Layer | None], example: Layer, axes: str, size: tuple[int, ...], allocate: Allocate
    ) -> None:
        self._layers = layers
        self._example = example
        self._type = channels, dtype = type_of(root_of(example))
        rows, height, width = size
        shapes = {"hw": (height, width), "chw": (channels, height, width), "hwc": (height, width, channels)}
        self.tensor = tensor = allocate((rows, *shapes[axes]), dtype)
        self._planes = bits(
            tensor[:, None] if axes == "hw" else tensor.permute(0, 3, 1, 2) if axes == "hwc" else tensor
        )

    def draw(self, row: int) -> None:
        layer = self._layers[row]
        own = type_of(root_of(layer or self._example))
        if own != self._type:
            raise MixfeedError(
                f"A dense field has {own[0]} channels of {own[1]} here, but {self._type[0]} of {self._type[1]} in "
                "another row. Give it the same in every sample, or declare it as InstanceMasks() if it has a mask per "
                "object."
            )
        out = self._planes[row]
        out[...] = bits(
            torch.tensor((layer or self._example).fill or 0, dtype=torch.float64, device="cpu").to(own.dtype)
        )
        if layer is not None:
            out[:, : layer.height, : layer.width] = bits(draw_values(layer))
