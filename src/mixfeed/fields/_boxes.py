"""Bounding boxes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.kind import Kind, Stage
from mixfeed.fields._arrays import as_numbers, plain_tensor, torchvision_type
from mixfeed.fields._per_object import Numbers

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table

FORMATS = ("xyxy", "xywh", "cxcywh")
_LEAST_SIDE = 1e-5

VISIBLE = "visible share of each box"


class Boxes(Numbers):
    """``(n, 4)`` boxes in pixels. They are clipped, and an object with no area left is dropped from every field.

    A batch has a list of float32 ``(n, 4)`` tensors, which are XYXY whatever the dataset's format.

    Args:
        format: The dataset's: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"``. torchvision's ``BoundingBoxes`` tell their own.

    Example:
        ``Boxes("xywh")`` reads ``[8, 8, 20, 10]`` as ``[8, 8, 28, 18]``.
    """

    _moves = True
    _finds_objects = True
    _dtype = np.float32

    def __init__(self, format: str = "xyxy") -> None:
        self.format = check_choice("format", format.lower() if isinstance(format, str) else format, FORMATS)

    def _open(self, value: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return value * np.array(size[::-1] * 2, np.float32) if self._in_fractions else value

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        format = self._format_of(value)
        if format not in FORMATS:
            raise MixfeedError(f"{name!r} holds {format.upper()} boxes, which are rotated. Give upright ones.")
        given = as_numbers(name, value, np.float32)
        if given.size and given.shape[-1] != 4 and (given.ndim > 1 or given.size % 4):
            raise MixfeedError(f"{name!r} must be (n, 4), not {given.shape}. Put other columns in a PerObject() field.")
        boxes = to_corners(given.reshape(-1, 4), format)
        if len(boxes):
            _warn_of_other_formats(sample, name, boxes, format)
        sample.add(name, self, boxes)

    def _hold(self, sample: LazySample, name: str, value: Any) -> None:
        needs_no_type = torchvision_type(value) and self._format_of(value) == "xyxy"
        super()._hold(sample, name, plain_tensor(value) if needs_no_type else value)

    def _move(self, value: np.ndarray, stage: Stage, sample: LazySample) -> np.ndarray:
        whole = stage.window.project_boxes(value)
        top_left, bottom_right = stage.window.corners
        clipped = np.minimum(np.maximum(whole, top_left), bottom_right)
        if VISIBLE in sample.values and value is sample.values[sample.schema.leaders[""]]:
            sample.values[VISIBLE] = sample.values[VISIBLE] * visible_shares(clipped, whole)
        return clipped.astype(np.float32).reshape(-1, 4)

    def _survivors(self, value: np.ndarray) -> np.ndarray:
        sides = value[:, 2:] - value[:, :2]
        return (np.minimum(sides[:, 0], sides[:, 1]) > _LEAST_SIDE).nonzero()[0]

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        return super()._collate(values, np.empty((0, 4), np.float32) if example is None else example, table)

    def _as_delivered(self) -> Kind:
        return self if self.format == "xyxy" else self._with(format="xyxy")

    def _format_of(self, value: Any) -> str:
        return value.format.name.lower() if torchvision_type(value) == "BoundingBoxes" else self.format


class _Visible(Numbers):
    """The share of each box that crops have left. It is kept only for ``SanitizeBoxes``, and never delivered."""

    _dtype = np.float64
    _is_nested = True

    def _complete(self, name: str, columns: dict[str, Any], table: Table) -> None:
        del columns[name]


def track_visibility(sample: LazySample) -> None:
    leader = sample.schema.leaders.get("")
    if leader is not None and VISIBLE not in sample.values:
        sample.add(VISIBLE, _VISIBLE_KIND, np.ones(len(sample.values[leader])))


def visible_shares(clipped: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Both are (n, 2, 2) corners."""
    clipped_sides = clipped[:, 1] - clipped[:, 0]
    whole_sides = whole[:, 1] - whole[:, 0]
    shares = clipped_sides / np.maximum(whole_sides, _LEAST_SIDE)
    return shares[:, 0] * shares[:, 1]


_VISIBLE_KIND = _Visible()


def to_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return boxes
    sides = boxes[:, 2:]
    top_left = boxes[:, :2] if format == "xywh" else boxes[:, :2] - sides / 2
    return np.concatenate([top_left, top_left + sides], axis=1)


def from_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return boxes
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.concatenate([boxes[:, :2] if format == "xywh" else boxes[:, :2] + sides / 2, sides], axis=1)


def _warn_of_other_formats(sample: LazySample, name: str, boxes: np.ndarray, format: str) -> None:
    far_corner = np.array(sample.size[::-1]) + 1
    sides = boxes[:, 2:] - boxes[:, :2]
    declare = f"Declare the format with sources.Dataset(fields={{{name!r}: fields.Boxes(format=...)}})."
    if not np.isfinite(boxes).all():
        raise MixfeedError(f"{name!r} holds a value that is not finite. Mend or remove that box.")
    if (sides < 0).any():
        warn(f"{name!r} is read as {format}, but then a box ends before it begins. {declare}", once=True)
    elif 0 < boxes.max() <= 1 and far_corner.min() > 8:
        warn(f"{name!r} is read in pixels, but runs only from 0 to 1. Multiply by the image's size.", once=True)
    elif format == "xywh" and (boxes[:, 2:] > far_corner).any() and (sides > boxes[:, :2]).all():
        warn(f"{name!r} is read as xywh, but leaves the image and would fit as xyxy. {declare}", once=True)
