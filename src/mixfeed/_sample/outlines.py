"""An object's outline as run lengths. pycocotools draws polygons, and does so at the output's resolution."""

from __future__ import annotations

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mixfeed._sample.geometry import Axis, Warp, Window

_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]


def polygons_as_runs(polygons: list, geometry: Window | Warp) -> tuple[dict[str, Any], Window]:
    """The run lengths of what ``geometry`` shows, and the window that puts them in their place."""
    if isinstance(geometry, Warp):
        return _warped(polygons, geometry), Window(*geometry.size)
    # They are turned only after they are drawn, so that a flip is exact.
    rows, columns = geometry.source_axes
    origin = columns.start, rows.start
    step = columns.step, rows.step
    placed = [(np.reshape(polygon, (-1, 2)) - origin) / step for polygon in polygons]
    window = Window(*geometry.size)
    window.y = _unscaled(geometry.y)
    window.x = _unscaled(geometry.x)
    window.transposed = geometry.transposed
    return _runs_of(placed, (rows.count, columns.count)), window


def box_around_polygons(polygons: list, window: Window) -> tuple[float, float, float, float]:
    """XYXY, for a window that is not transposed. Run lengths tell this with nothing drawn."""
    y, x = window.y, window.x
    if not y.count or not x.count:
        return 0, 0, 0, 0
    runs: Any = polygons_as_runs(polygons, window)[0]
    left, top, width, height = coco_mask.toBbox(runs).tolist()
    left = x.before + (x.count - left - width if x.flipped else left)
    top = y.before + (y.count - top - height if y.flipped else top)
    return (left, top, left + width, top + height) if width else (0, 0, 0, 0)


def _unscaled(axis: Axis) -> Axis:
    plain = Axis(axis.count)
    plain.size = axis.size
    plain.before = axis.before
    plain.flipped = axis.flipped
    return plain


def _warped(polygons: list, warp: Warp) -> Any:
    shape = _runs_of([warp.matrix.project(np.reshape(polygon, (-1, 2))) for polygon in polygons], warp.size)
    readable = _runs_of([warp.matrix.project(np.take(warp.readable, _CORNERS).reshape(4, 2))], warp.size)
    bounds = _runs_of([np.take(warp.bounds, _CORNERS).astype(np.float64)], warp.size)
    return coco_mask.merge([shape, readable, bounds], intersect=True)


def _runs_of(polygons: list[Any], size: tuple[int, int]) -> Any:
    return coco_mask.merge(coco_mask.frPyObjects([polygon.ravel() for polygon in polygons], *size))
