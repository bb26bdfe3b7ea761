"""Drawing objects' masks. Polygons are drawn at the output's resolution."""

from __future__ import annotations

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mixfeed._pixels.filters import NEAREST
from mixfeed._sample.draw import draw_warped
from mixfeed._sample.folding import folded
from mixfeed._sample.layer import Drawable, Layer, Outline
from mixfeed._sample.warp import Warp
from mixfeed._sample.window import Axis, Window


def draw_bitmaps(bitmaps: Any, size: tuple[int, int]) -> np.ndarray:
    """bool (n, h, w), from a list of drawables or from such an array."""
    if isinstance(bitmaps, np.ndarray):
        return bitmaps
    out = np.zeros((len(bitmaps), *size), bool)
    for drawable, canvas in zip(bitmaps, out):
        draw_bitmap(drawable, canvas)
    return out


def draw_bitmap(drawable: Drawable, out: np.ndarray) -> None:
    """Draw one object's mask into the top left of the bool (H, W) array ``out``, which must be all False."""
    layer = _as_layer(drawable)
    window = layer.window
    source: Any = layer.source
    if isinstance(window, Warp):
        if _is_polygons(source):
            _draw_runs(_warped_polygons(source.shape, window), out[: layer.height, : layer.width])
        else:
            draw_warped(_whole(source)[None], window, NEAREST, out[None, : layer.height, : layer.width])
        return
    rows, columns = window.source_axes
    if not rows.count or not columns.count:
        return
    canvas = out[window.content].T if window.transposed else out[window.content]
    if _is_polygons(source):
        # They are turned only after they are drawn, so that a flip is exact.
        turned = canvas[:: -1 if rows.flipped else 1, :: -1 if columns.flipped else 1]
        _draw_runs(_placed_polygons(source.shape, rows, columns), turned)
    else:
        canvas[...] = columns.pick(rows.pick(_whole(source), 0), 1)


def boxes_around(bitmaps: Any) -> np.ndarray:
    """float32 (n, 4) XYXY, tight around each mask's pixels. An empty mask gives zeros."""
    return np.array([_box_around(bitmap) for bitmap in bitmaps], np.float32).reshape(-1, 4)


def _box_around(bitmap: Any) -> tuple[float, float, float, float]:
    if not isinstance(bitmap, np.ndarray):
        layer = _as_layer(bitmap)
        if isinstance(layer.window, Window) and _is_polygons(layer.source) and not layer.window.transposed:
            return _box_around_polygons(layer.source.shape, layer.window)  # type: ignore[union-attr]
        bitmap = _whole(layer)
    rows = np.flatnonzero(bitmap.any(axis=1))
    if not len(rows):
        return 0, 0, 0, 0
    columns = np.flatnonzero(bitmap[rows[0] : rows[-1] + 1].any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _box_around_polygons(polygons: Any, window: Window) -> tuple[float, float, float, float]:
    """Run lengths tell this with nothing drawn."""
    y, x = window.y, window.x
    if not y.count or not x.count:
        return 0, 0, 0, 0
    left, top, width, height = coco_mask.toBbox(_placed_polygons(polygons, y, x)).tolist()
    left = x.before + (x.count - left - width if x.flipped else left)
    top = y.before + (y.count - top - height if y.flipped else top)
    return (left, top, left + width, top + height) if width else (0, 0, 0, 0)


def _as_layer(drawable: Any) -> Layer:
    return folded(drawable) if type(drawable) is Layer else Layer(drawable, Window(drawable.height, drawable.width))


def _is_polygons(drawable: Any) -> bool:
    return type(drawable) is Outline and isinstance(drawable.shape, list) and bool(drawable.shape)


def _whole(drawable: Any) -> np.ndarray:
    if type(drawable) is Outline and isinstance(drawable.shape, dict):
        return coco_mask.decode(drawable.shape)
    if type(drawable) not in (Layer, Outline):
        return drawable.values[0]
    bitmap = np.zeros((drawable.height, drawable.width), bool)
    if type(drawable) is Layer or drawable.shape:
        draw_bitmap(drawable, bitmap)
    return bitmap


def _placed_polygons(polygons: list, rows: Axis, columns: Axis) -> Any:
    origin = columns.start, rows.start
    step = columns.step, rows.step
    placed: Any = [((np.reshape(polygon, (-1, 2)) - origin) / step).ravel() for polygon in polygons]
    return coco_mask.merge(coco_mask.frPyObjects(placed, rows.count, columns.count))


def _warped_polygons(polygons: list, warp: Warp) -> Any:
    def runs_of(shapes: Any) -> Any:
        return coco_mask.merge(coco_mask.frPyObjects([shape.ravel() for shape in shapes], *warp.size))

    corners = [0, 1, 2, 1, 2, 3, 0, 3]
    shape = runs_of(warp.project(np.reshape(polygon, (-1, 2))) for polygon in polygons)
    readable = runs_of([warp.project(np.take(warp.readable, corners).reshape(4, 2))])
    bounds = runs_of([np.take(warp.bounds, corners).astype(np.float64)])
    return coco_mask.merge([shape, readable, bounds], intersect=True)


def _draw_runs(runs: Any, canvas: np.ndarray) -> None:
    left, top, width, height = coco_mask.toBbox(runs).astype(int)
    inked = np.s_[top : top + height, left : left + width]  # pycocotools is column-major, so copy little
    canvas[inked] = coco_mask.decode(runs)[inked]
