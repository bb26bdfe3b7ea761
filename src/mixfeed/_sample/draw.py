"""Drawing one layer with NumPy: masks, dense values, and images that are not 8-bit RGB."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture, Planes
from mixfeed._pixels.filters import NEAREST
from mixfeed._pixels.float_colour import apply_to_floats
from mixfeed._pixels.values import pick_labels, resample_values
from mixfeed._sample.layer import Drawable, Layer, Outline, root_of
from mixfeed._sample.window import Axis, Window, fill_around

_UNCHANGED = np.arange(256)


def draw_labels(layer: Layer, out: np.ndarray) -> None:
    """Resample a mask by centred nearest neighbour into the top left of the int64 (H, W) array ``out``."""
    window = layer.window
    if window.padded:
        fill_around(out[: layer.height, : layer.width], *window.content, layer.fill)
    rows, columns = (axis.nearest() for axis in window.source_axes)
    if not len(rows) or not len(columns):
        return
    source: Any = layer.source
    table = layer.table
    while type(source) is Layer and table is None and source.window.shows_all_of(source.source):
        source, table = source.source, source.table
    if type(source) is Layer:
        values, first_row = np.empty((source.height, source.width), np.int64), 0
        draw_labels(source, values)
    else:
        values, first_row = source.patch(int(rows.min()), int(rows.max()) + 1, int(columns.max()) + 1)
    rows -= first_row
    if values.dtype == np.uint8 and not window.transposed:
        pick_labels(
            values, rows, columns, _UNCHANGED if table is None else table, out, window.y.before, window.x.before
        )
        return
    labels = values[rows][:, columns].astype(np.int64)
    if table is not None:
        labels = np.where(labels < len(table), table.take(labels, mode="clip"), labels)
    out[window.content] = labels.T if window.transposed else labels


def class_areas(layer: Layer) -> np.ndarray:
    """How many of a mask's pixels each class that is not ignored has, in no particular order."""
    picture = root_of(layer)
    if isinstance(picture, Picture):
        picture.whole()  # several windows are tried
    labels = np.empty((layer.height, layer.width), np.int64)
    draw_labels(layer, labels)
    # Masks are mostly long runs, so counting those is much quicker than counting pixels.
    flat = labels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    classes, class_of_run = np.unique(flat[starts], return_inverse=True)
    return np.bincount(class_of_run, np.diff(starts, append=len(flat)))[classes != layer.fill]


def draw_bitmap(drawable: Drawable, out: np.ndarray) -> None:
    """Draw one object's mask into the top left of the bool (H, W) array ``out``, which must be all False."""
    layer = drawable if type(drawable) is Layer else Layer(drawable, Window(drawable.height, drawable.width))
    window = layer.window
    source: Any = layer.source
    rows, columns = window.source_axes
    if not rows.count or not columns.count or (type(source) is Outline and not source.shape):
        return
    canvas = out[window.content].T if window.transposed else out[window.content]
    if type(source) is Outline and isinstance(source.shape, list):
        # Polygons are drawn at the output's resolution, and turned afterwards so that a flip is exact.
        turned = canvas[:: -1 if rows.flipped else 1, :: -1 if columns.flipped else 1]
        _draw_polygons(source.shape, rows, columns, turned)
        return
    if type(source) is Outline:
        bitmap = coco_mask.decode(source.shape)
    elif type(source) is Layer:
        bitmap = np.zeros((source.height, source.width), bool)
        draw_bitmap(source, bitmap)
    else:
        bitmap = source.values[0]
    canvas[...] = columns.pick(rows.pick(bitmap, 0), 1)


def _draw_polygons(polygons: list, rows: Axis, columns: Axis, canvas: np.ndarray) -> None:
    origin = columns.start, rows.start
    step = columns.step, rows.step
    placed: Any = [((np.reshape(polygon, (-1, 2)) - origin) / step).ravel() for polygon in polygons]
    runs = coco_mask.merge(coco_mask.frPyObjects(placed, rows.count, columns.count))
    left, top, width, height = coco_mask.toBbox(runs).astype(int)
    inked = np.s_[top : top + height, left : left + width]  # pycocotools is column-major, so copy little
    canvas[inked] = coco_mask.decode(runs)[inked]


def draw_values(drawable: Drawable) -> np.ndarray:
    """A layer's (C, h, w) values, in the dtype of its picture. They may be a view of that picture."""
    if type(drawable) is not Layer:
        return planes_of(drawable)
    values = _through_window(draw_values(drawable.source), drawable.window, drawable.fill)
    return _recoloured(values, drawable) if drawable.operations else values


def planes_of(picture: Any) -> np.ndarray:
    """A picture as (C, h, w). bfloat16, which NumPy lacks, becomes float32."""
    if isinstance(picture, Picture):
        pixels, _ = picture.patch(0, picture.height, picture.width)
        return np.moveaxis(np.atleast_3d(pixels), 2, 0)
    values = picture.values
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return values


def dtype_of(picture: Picture | Planes) -> torch.dtype:
    if isinstance(picture, Planes) and isinstance(picture.values, torch.Tensor):
        return picture.values.dtype
    return torch.from_numpy(np.empty(0, planes_of(picture).dtype)).dtype


def white_of(values: np.ndarray) -> float:
    """The brightest value of an image of this dtype."""
    return float(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else 1.0


def _through_window(values: np.ndarray, window: Window, fill: float | None) -> np.ndarray:
    """``fill=None`` pads with the window's own levels, as an image is padded."""
    rows, columns = window.source_axes
    if not rows.count or not columns.count:
        content = np.empty((len(values), rows.count, columns.count), values.dtype)
    elif window.filter == NEAREST or values.dtype == bool or not (rows.resamples or columns.resamples):
        content = columns.pick(rows.pick(values, 1), 2)
    else:
        content = _cast(resample_values(values, rows.span(window.filter), columns.span(window.filter)), values.dtype)
    if window.transposed:
        content = content.swapaxes(1, 2)
    if not window.padded:
        return content
    out = np.empty((len(values), *window.size), values.dtype)
    out[...] = _image_fill(window.fill, values) if fill is None else fill
    out[(slice(None), *window.content)] = content
    return out


def _image_fill(levels: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    if len(set(levels)) > 1 and len(levels) != len(values):
        raise MixfeedError(f"fill has {len(levels)} levels, but the image has {len(values)} channels. Give it one.")
    per_channel = np.resize(levels, (len(values), 1, 1))
    return _cast(per_channel * white_of(values) / 255, values.dtype)


def _recoloured(values: np.ndarray, layer: Layer) -> np.ndarray:
    white = white_of(values)
    given = planes_of(root_of(layer))
    if not (given.min() >= 0 and given.max() <= white):
        raise MixfeedError(
            f"Colour transforms take {values.dtype} images from 0 to {white:g}, but this one runs from {given.min():g} "
            f"to {given.max():g}. Scale it to that range, and put colour transforms before any normalising."
        )
    floats = (values / white).clip(0, 1)
    for operation, parameters in layer.operations:
        floats = apply_to_floats(operation, parameters, floats)
    return _cast(floats * white, values.dtype)


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        values = np.floor(values + 0.5).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
