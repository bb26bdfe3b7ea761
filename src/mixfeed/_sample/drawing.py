"""Drawing one field now, for the steps that must look at its pixels or want to let go of its picture.

A function that is given a renderer adds to its present row, and the result is whole only once that has run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mixfeed._decode.picture import Picture
from mixfeed._sample.folding import as_folded_layer
from mixfeed._sample.layer import Layer, Outline, root_of
from mixfeed._sample.outlines import box_around_polygons
from mixfeed._sample.pixel_types import as_tensor, torch_dtype, type_of, working_dtype
from mixfeed._sample.renderer import Renderer
from mixfeed._sample.window import Window


@contextlib.contextmanager
def _rendering(renderer: Renderer | None) -> Iterator[Renderer]:
    if renderer is not None:
        yield renderer
        return
    renderer = Renderer()
    renderer.begin_row()
    yield renderer
    for error in renderer.run().values():
        raise error


def draw_values(layer: Layer, renderer: Renderer | None = None) -> torch.Tensor:
    """An image or a dense field as (C, h, w), in its picture's dtype. No format is applied."""
    channels, dtype = type_of(root_of(layer))
    values = np.empty((channels, layer.height, layer.width), working_dtype(dtype))
    working = torch_dtype(values.dtype)
    with _rendering(renderer if working == dtype else None) as renderer:  # a cast must wait for the values
        renderer.image(layer, values, working, converts=False)
    return as_tensor(values, dtype)


def draw_labels(layer: Layer, renderer: Renderer | None = None) -> np.ndarray:
    """A mask as int64 (h, w)."""
    labels = np.empty((layer.height, layer.width), np.int64)
    with _rendering(renderer) as renderer:
        renderer.labels(layer, labels[None], layer.fill)
    return labels


def draw_bitmaps(bitmaps: Any, size: tuple[int, int], renderer: Renderer | None = None) -> np.ndarray:
    """Objects' masks as bool (n, h, w), from a list of drawables or from such an array."""
    if isinstance(bitmaps, np.ndarray):
        return bitmaps
    out = np.empty((len(bitmaps), *size), bool)
    with _rendering(renderer) as renderer:
        for drawable, canvas in zip(bitmaps, out):
            renderer.bitmap(drawable, canvas[None])
    return out


def class_areas(layer: Layer) -> np.ndarray:
    """How many of a mask's pixels each class that is not ignored has, in no particular order."""
    picture = root_of(layer)
    if isinstance(picture, Picture):
        picture.whole()  # several windows are tried
    # Masks are mostly long runs, so counting those is much quicker than counting pixels.
    flat = draw_labels(layer).ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    classes, class_of_run = np.unique(flat[starts], return_inverse=True)
    return np.bincount(class_of_run, np.diff(starts, append=len(flat)))[classes != layer.fill]


def boxes_around(bitmaps: Any) -> np.ndarray:
    """float32 (n, 4) XYXY, tight around each mask's pixels. An empty mask gives zeros."""
    return np.array([_box_around(bitmap) for bitmap in bitmaps], np.float32).reshape(-1, 4)


def _box_around(bitmap: Any) -> tuple[float, float, float, float]:
    if not isinstance(bitmap, np.ndarray):
        layer = as_folded_layer(bitmap)
        outline, window = layer.source, layer.window
        is_upright = isinstance(window, Window) and not window.transposed
        if is_upright and type(outline) is Outline and isinstance(outline.shape, list) and outline.shape:
            return box_around_polygons(outline.shape, window)  # type: ignore[arg-type]
        bitmap = draw_bitmaps([layer], (layer.height, layer.width))[0]
    rows = np.flatnonzero(bitmap.any(axis=1))
    if not len(rows):
        return 0, 0, 0, 0
    columns = np.flatnonzero(bitmap[rows[0] : rows[-1] + 1].any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
