"""Boxes, keypoints and instance masks, and how they follow a window."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mixfeed._sample.window import Axis, Window

Shape = list | dict | np.ndarray
"""An object's outline: a list of flat x, y polygons, a compressed COCO run-length dict, or an (H, W) bitmap."""

_LEAST_SIDE = 1e-5
_SIDE_WORD = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Objects:
    """Parallel fields, each with an entry per object or None."""

    boxes: np.ndarray | None = None
    classes: np.ndarray | None = None
    keypoints: np.ndarray | None = None
    shapes: Sequence[Shape] | None = None
    mirror_order: np.ndarray | None = None
    """Each keypoint's counterpart in a mirror: (K,), or (classes, K) if that depends on the class."""

    def moved(self, window: Window) -> Objects:
        """Boxes and keypoints in output coordinates, less the objects that have no area left.

        Shapes stay in source coordinates until ``draw_shapes`` has somewhere to draw them.
        """
        rows, columns = window.content
        low, high = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
        objects = self
        if self.keypoints is not None:
            points = window.project(self.keypoints[..., :2].astype(np.float64))
            visible = (self.keypoints[..., 2] > 0) & ((points >= low) & (points <= high)).all(axis=-1)
            moved = np.where(visible[..., None], np.concatenate([points, self.keypoints[..., 2:]], axis=-1), 0)
            if window.mirrored and (order := self.mirror_order) is not None:
                order = order[None] if order.ndim == 1 else order[self.classes]
                moved = np.take_along_axis(moved, order[..., None], axis=1)
            objects = replace(objects, keypoints=moved.astype(np.float32))
        if self.boxes is None:
            return objects
        corners = window.project(self.boxes.reshape(-1, 2, 2).astype(np.float64))
        corners = np.sort(corners, axis=1).clip(low, high).astype(np.float32)
        kept = np.flatnonzero((corners[:, 1] - corners[:, 0] > _LEAST_SIDE).all(axis=1))
        return Objects(
            corners.reshape(-1, 4)[kept],
            None if self.classes is None else self.classes[kept],
            None if objects.keypoints is None else objects.keypoints[kept],
            None if self.shapes is None else [self.shapes[i] for i in kept.tolist()],
            self.mirror_order,
        )


def draw_shapes(shapes: Sequence[Shape], window: Window, out: np.ndarray) -> None:
    """Draw each shape as the window shows it, into the top left of a bool (n, H, W) array."""
    out[...] = False
    rows, columns = window.source_axes
    if not rows.count or not columns.count:
        return
    for shape, canvas in zip(shapes, out):
        canvas = canvas[window.content].T if window.transposed else canvas[window.content]
        if isinstance(shape, list):
            # Polygons are drawn at the output's resolution, and turned afterwards so that a flip is exact.
            _draw_polygons(shape, rows, columns, canvas[:: -1 if rows.flipped else 1, :: -1 if columns.flipped else 1])
        else:
            bitmap = coco_mask.decode(shape) if isinstance(shape, dict) else shape
            canvas[...] = bitmap[rows.nearest()][:, columns.nearest()]


def _draw_polygons(polygons: list, rows: Axis, columns: Axis, canvas: np.ndarray) -> None:
    origin, step = (columns.start, rows.start), (columns.step, rows.step)
    placed: Any = [((np.reshape(polygon, (-1, 2)) - origin) / step).ravel() for polygon in polygons]
    runs = coco_mask.merge(coco_mask.frPyObjects(placed, rows.count, columns.count))
    left, top, width, height = coco_mask.toBbox(runs).astype(int)
    inked = np.s_[top : top + height, left : left + width]  # pycocotools is column-major, so copy little
    canvas[inked] = coco_mask.decode(runs)[inked]


def mirror_order(names: Sequence[str]) -> np.ndarray:
    """Pair "left_eye" with "right_eye", "L_Hip" with "R_Hip" and "leftEar" with "rightEar"."""
    words = [re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", "_", name).lower() for name in names]
    opposites = (_SIDE_WORD.sub(lambda side: _OTHER_SIDE[side[0]], word) for word in words)
    return np.array(
        [words.index(other) if other != words[i] and other in words else i for i, other in enumerate(opposites)], int
    )
