"""Upright bounding boxes."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed.fields._arrays import as_numbers, torchvision_type
from mixfeed.fields._kind import Box, Kind, Motion, Points, Size

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
_SMALLEST_PHOTO = 8  # in a smaller image, coordinates up to 1 may well be pixels


class Boxes(Points):
    """``(n, 4)`` boxes in pixels. They are clipped, and an object with no area left is dropped from every field.

    A batch has a list of float32 ``(n, 4)`` tensors, which are XYXY whatever the dataset's format.

    Args:
        format: The dataset's format. torchvision's ``BoundingBoxes`` tell their own.

    Example:
        ``Boxes("xywh")`` reads ``[8, 8, 20, 10]`` as ``[8, 8, 28, 18]``.
    """

    def __init__(self, format: BoxFormat = "xyxy") -> None:
        self.format = check_choice("format", format.lower() if isinstance(format, str) else format, FORMATS)

    def convert(self, name: str, value: Any, size: Size) -> np.ndarray:
        format = self.format_of(value)
        if format not in FORMATS:
            raise MixfeedError(f"{name!r} holds {format.upper()} boxes, which are rotated. Leave it undeclared.")
        given = as_numbers(name, value, np.float32)
        if given.size and given.shape[-1] != 4 and (given.ndim > 1 or given.size % 4):
            raise MixfeedError(f"{name!r} must be (n, 4), not {given.shape}. Put other columns in a PerObject() field.")
        boxes = to_corners(given.reshape(-1, 4), format)
        return boxes * np.array(size[::-1] * 2, np.float32) if self.in_fractions else boxes

    def check(self, name: str, value: np.ndarray, size: Size) -> None:
        if not len(value):
            return
        if not np.isfinite(value).all():
            raise MixfeedError(f"{name!r} holds a value that is not finite. Mend or remove that box.")
        declare = f"Declare its format with sources.Dataset(fields={{{name!r}: fields.Boxes(format=...)}})"
        sides = value[..., 2:] - value[..., :2]
        if are_fractions(value, size):
            raise MixfeedError(f"{name!r} runs only from 0 to 1, but must be pixels. Multiply by the image's size.")
        if (sides < 0).any():
            raise MixfeedError(f"{name!r} is read as {self.format}, but then a box ends before it begins. {declare}.")
        if self.format == "xywh" and _would_fit_as_corners(value, size):
            raise MixfeedError(
                f"{name!r} is read as xywh, but then its boxes leave the image, which they would fit as xyxy. "
                f"{declare}, or clip them."
            )

    def to_points(self, value: np.ndarray) -> np.ndarray:
        return value.take(_CORNERS, axis=-1)

    def from_points(self, value: np.ndarray, points: np.ndarray, motion: Motion) -> np.ndarray:
        left, top, right, bottom = motion.content
        points = np.minimum(np.maximum(points, (left, top)), (right, bottom))
        points.sort(axis=-2)
        return points[..., ::3, :].reshape(value.shape)

    def bounds(self, value: np.ndarray, content: Box) -> np.ndarray:
        return value

    def collate(self, values: list[Any], example: Any) -> Any:
        return super().collate(values, np.empty((0, 4), np.float32) if example is None else example)

    def delivered(self) -> Kind:
        return self if self.format == "xyxy" and not self.in_fractions else self.replace(**_IN_A_BATCH)

    def format_of(self, value: Any) -> Any:
        return value.format.name.lower() if torchvision_type(value) == "BoundingBoxes" else self.format


_IN_A_BATCH = {"format": "xyxy", "in_fractions": False}


def are_rotated(value: Any) -> bool:
    """Whether these are torchvision's boxes, in one of its rotated formats."""
    return torchvision_type(value) == "BoundingBoxes" and value.format.name.lower() not in FORMATS


def are_fractions(coordinates: np.ndarray, size: Size) -> bool:
    """Whether coordinates look like shares of the image's size. Whole ones, as in the corner pixel's box, do not."""
    return min(size) > _SMALLEST_PHOTO and coordinates.max() <= 1 and bool((coordinates % 1).any())


def _would_fit_as_corners(boxes: np.ndarray, size: Size) -> bool:
    """For boxes that were read as XYWH. One that leaves the image by a little is only loosely drawn."""
    far_corner = np.array(size[::-1])
    sides = boxes[..., 2:] - boxes[..., :2]
    would_fit = (sides > boxes[..., :2]).all() and (sides <= far_corner).all()
    return bool(would_fit and (boxes[..., 2:] > 1.1 * far_corner + 1).any())


def to_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return boxes
    sides = boxes[..., 2:]
    top_left = boxes[..., :2] if format == "xywh" else boxes[..., :2] - sides / 2
    return np.concatenate([top_left, top_left + sides], axis=-1)


def from_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return boxes
    sides = boxes[..., 2:] - boxes[..., :2]
    anchor = boxes[..., :2] if format == "xywh" else boxes[..., :2] + sides / 2
    return np.concatenate([anchor, sides], axis=-1)
