"""Rendering one sample by itself: for user code, and to let go of pictures that are larger than what they show."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from mixfeed._pixels.decode.picture import Picture, Planes
from mixfeed._sample.draw import draw_bitmap, draw_labels, draw_values, dtype_of
from mixfeed._sample.images import draw_image, is_rgb
from mixfeed._sample.layer import Layer, root_of
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Table
from mixfeed._sample.window import Window

_SMALL = 1 << 20  # holding fewer bytes than this costs less than drawing twice


def render(sample: LazySample, *, nested: bool = True) -> dict[str, Any]:
    """Finish the sample, and give it as users see it: one row of a batch.

    With ``nested=False``, fields that only serve to rebuild a nested target are given too, and that is not rebuilt.
    """
    sample.finish()
    table = Table([sample])
    for error in table.render().values():
        raise error
    columns = table.complete(nested=nested)
    kinds = sample.schema.kinds
    return {
        name: kinds[name]._row(column, sample.values[name]) if name in kinds else column[0]
        for name, column in columns.items()
        if name in sample.values or name not in kinds  # a shard's sample may lack a member that others have
    }


def shrink(sample: LazySample) -> None:
    """Draw now those layers of a finished sample whose decoded pictures would otherwise wait for the whole batch."""
    for name, kind in sample.schema.moving:
        sample.values[name] = kind._shrink(sample.values[name], Shrinker)
    for branch in sample.branches or ():
        shrink(branch)


class Shrinker:
    """Each method gives a layer that shows the same as ``layer``, and holds no more than it must."""

    @staticmethod
    def image(layer: Layer) -> Layer:
        if not _is_wasteful(layer):
            return layer
        return _instead_of(layer, Planes(draw_image(layer)) if is_rgb(layer) else _planes(draw_image(layer), layer))

    @staticmethod
    def values(layer: Layer) -> Layer:
        return _instead_of(layer, _planes(draw_values(layer), layer)) if _is_wasteful(layer) else layer

    @staticmethod
    def labels(layer: Layer) -> Layer:
        if not _is_wasteful(layer):
            return layer
        labels = np.empty((layer.height, layer.width), np.int64)
        draw_labels(layer, labels)
        return _instead_of(layer, Picture(labels))

    @staticmethod
    def bitmaps(layers: list[Layer]) -> list[Layer] | np.ndarray:
        if not any(root_of(layer).held_bytes for layer in layers):
            return layers
        bitmaps = np.zeros((len(layers), layers[0].height, layers[0].width), bool)
        for layer, out in zip(layers, bitmaps):
            draw_bitmap(layer, out)
        return bitmaps


def _is_wasteful(layer: Layer) -> bool:
    picture = root_of(layer)
    return picture.held_bytes > _SMALL and picture.height * picture.width > 2 * layer.height * layer.width


def _planes(values: np.ndarray, layer: Layer) -> Planes:
    return Planes(torch.from_numpy(values.copy()).to(dtype_of(root_of(layer))))


def _instead_of(layer: Layer, picture: Picture | Planes) -> Layer:
    return Layer(picture, Window(layer.height, layer.width), format=layer.format, fill=layer.fill)
