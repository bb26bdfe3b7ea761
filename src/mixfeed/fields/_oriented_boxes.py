"""Boxes at any angle. Like a user's own kind, they need only mixfeed's public names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed.fields._kind import Motion, Points

_Box = tuple[float, float, float, float]
_Polygon = list[Sequence[float]]

_CORNERS = 4
_ROUNDING = 1e-3  # in pixels, or in square pixels
_SMALLEST_PHOTO = 8  # in a smaller image, coordinates up to 1 may well be pixels


class OrientedBoxes(Points):
    """``(n, 4, 2)``: the x and y of each object's four corners, in pixels and in their order around it.

    ``(n, 8)`` and torchvision's rotated ``BoundingBoxes`` are read too. The corners move with the image, keep their
    order, and are never clipped. ``boxes`` is rebuilt as the upright box around the part of each polygon that is in
    view, and an object with no such part is dropped from every field. A batch has a list of float32 ``(n, 4, 2)``.

    Example:
        ``Dataset(mine, fields={"oriented_boxes": OrientedBoxes()})``, with ``SanitizeBoxes(min_visibility=0.7)`` to
        keep objects as DOTA's tiles do.
    """

    # Inside a sample, each object's corners are followed by the outline of its part in view. The corners alone would
    # not show that a part which was cropped away is still gone once the image has been padded, turned or tiled.

    sets_boxes = True

    def convert(self, name: str, value: Any, size: tuple[int, int]) -> np.ndarray:
        if hasattr(value, "canvas_size"):
            value = _corners_from_torchvision(name, value)
        given = super().convert(name, value, size)
        if given.size and given.shape[1:] not in ((_CORNERS, 2), (2 * _CORNERS,)):
            raise MixfeedError(f"{name!r} must be (n, 4, 2), the x and y of four corners, not {given.shape}.")
        corners = given.reshape(-1, _CORNERS, 2)
        if not np.isfinite(corners).all():
            raise MixfeedError(f"{name!r} holds a value that is not finite. Mend or remove that box.")
        height, width = size
        if self.in_fractions:
            corners = corners * np.array([width, height], np.float32)
        return np.concatenate([corners, _clipped(corners, (0, 0, width, height))], axis=1)

    def check(self, name: str, value: np.ndarray, size: tuple[int, int]) -> None:
        corners = self.present(value)
        if len(corners) and min(size) > _SMALLEST_PHOTO and corners.max() <= 1 and (corners % 1).any():
            raise MixfeedError(f"{name!r} runs only from 0 to 1, but must be pixels. Multiply by the image's size.")
        if _cross_themselves(corners).any():
            raise MixfeedError(f"The sides of a box in {name!r} cross. Give its corners in their order around it.")

    def present(self, value: np.ndarray) -> np.ndarray:
        return value[:, :_CORNERS]

    def to_points(self, value: np.ndarray) -> np.ndarray:
        return value

    def from_points(self, value: np.ndarray, points: np.ndarray, motion: Motion) -> np.ndarray:
        return np.concatenate([points[:, :_CORNERS], _clipped(points[:, _CORNERS:], motion.content)], axis=1)

    def bounds(self, value: np.ndarray, content: _Box) -> np.ndarray:
        outlines = _clipped(value[:, _CORNERS:], content)
        return np.concatenate([outlines.min(axis=1), outlines.max(axis=1)], axis=1)

    def keep(self, value: np.ndarray, content: _Box) -> np.ndarray:
        return _areas(_clipped(value[:, _CORNERS:], content)) > _ROUNDING

    def visibility(self, points: np.ndarray, content: _Box, earlier: np.ndarray) -> np.ndarray:
        outlines = points[:, _CORNERS:]
        return earlier * _areas(_clipped(outlines, content)) / np.maximum(_areas(outlines), _ROUNDING)

    def join(self, values: Sequence[Any]) -> np.ndarray:
        longest = max(value.shape[1] for value in values)
        return np.concatenate([_padded(value, longest) for value in values])

    def collate(self, values: list[Any], example: Any) -> Any:
        return super().collate(values, np.empty((0, _CORNERS, 2), np.float32) if example is None else example)


def _corners_from_torchvision(name: str, boxes: Any) -> Any:
    from torchvision import tv_tensors  # it is installed, since it made them
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    if not isinstance(boxes, tv_tensors.BoundingBoxes):
        return boxes
    if not tv_tensors.is_rotated_bounding_format(boxes.format):
        raise MixfeedError(f"{name!r} holds {boxes.format.name} boxes, which are upright. Declare it as Boxes().")
    return convert_bounding_box_format(boxes, new_format="XYXYXYXY")


def _clipped(polygons: np.ndarray, content: _Box) -> np.ndarray:
    """(n, m, 2): the part of each polygon that lies in ``content``. One with fewer points repeats its last."""
    top_left = np.array(content[:2], polygons.dtype)
    bottom_right = np.array(content[2:], polygons.dtype)
    low = polygons.min(axis=1)
    high = polygons.max(axis=1)
    overlaps = ((high > top_left) & (low < bottom_right)).all(axis=1)
    leaves = ((low < top_left - _ROUNDING) | (high > bottom_right + _ROUNDING)).any(axis=1)
    parts = {row: _clip(polygons[row].tolist(), content) for row in np.flatnonzero(overlaps & leaves).tolist()}

    length = max([polygons.shape[1], *map(len, parts.values())])
    clipped = _padded(polygons, length).clip(top_left, bottom_right)  # which flattens those that lie outside
    for row, part in parts.items():
        clipped[row] = part + part[-1:] * (length - len(part)) if part else top_left
    return clipped


def _clip(polygon: _Polygon, content: _Box) -> _Polygon:
    """Sutherland and Hodgman's way: cut along each side of the box in turn."""
    left, top, right, bottom = content
    polygon = [point for point, before in zip(polygon, polygon[-1:] + polygon) if point != before]
    for axis, limit, inwards in ((0, left, 1), (1, top, 1), (0, right, -1), (1, bottom, -1)):
        kept: _Polygon = []
        for start, end in zip(polygon[-1:] + polygon, polygon):
            start_depth = (start[axis] - limit) * inwards
            end_depth = (end[axis] - limit) * inwards
            if start_depth * end_depth < 0:
                share = start_depth / (start_depth - end_depth)
                kept.append([start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])])
            if end_depth >= 0:
                kept.append(end)
        polygon = kept
    return polygon


def _padded(polygons: np.ndarray, length: int) -> np.ndarray:
    return polygons.take(np.arange(length), axis=1, mode="clip")


def _turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cross products of two arrays of vectors."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _areas(polygons: np.ndarray) -> np.ndarray:
    spokes = (polygons - polygons[:, :1]).astype(np.float64)
    return abs(_turns(spokes[:, :-1], spokes[:, 1:]).sum(axis=1)) / 2


def _cross_themselves(corners: np.ndarray) -> np.ndarray:
    """A bow tie turns left at two corners, and right at the other two."""
    sides = np.roll(corners, -1, axis=1) - corners
    turns = _turns(sides, np.roll(sides, -1, axis=1))
    return ((turns > _ROUNDING).sum(axis=1) == 2) & ((turns < -_ROUNDING).sum(axis=1) == 2)
