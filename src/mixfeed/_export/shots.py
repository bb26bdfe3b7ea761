"""A batch as the pictures that a preview shows of each row: its image, its views or some of its frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._export.colours import images_as_rgb

MOST_FRAMES = 8
_VIEWS = ("views", "view_fields")
_TRACK_AXIS_FIRST = ("boxes", "oriented_boxes", "keypoints", "instance_masks", "masks", "visible")


class Shot(NamedTuple):
    """One panel of every row."""

    pictures: np.ndarray
    """uint8 (B, H, W, 3)."""
    fields: list[dict[str, Any]]
    """For each row, the fields that lie in this picture."""


def is_stack(value: Any) -> bool:
    """Whether it is a batch of images or of clips."""
    return isinstance(value, torch.Tensor) and value.ndim in (4, 5)


def rows_of(columns: Mapping[str, Any], batch_size: int, count: int) -> list[dict[str, Any]]:
    """The first ``count`` rows of those columns that have an entry for each row."""
    columns = {key: value for key, value in columns.items() if _has_rows(value, batch_size)}
    return [{key: column[row] for key, column in columns.items() if key not in _VIEWS} for row in range(count)]


def shots_of(stack: torch.Tensor, rows: list[dict[str, Any]]) -> list[Shot]:
    """Of a clip, frames that are evenly spread from its first to its last."""
    stack = stack[: len(rows)]
    if stack.ndim == 4:
        return [Shot(images_as_rgb(stack), rows)]
    length = stack.shape[1]
    numbers = np.linspace(0, length - 1, min(length, MOST_FRAMES)).round().astype(int).tolist()
    pictures = images_as_rgb(stack[:, numbers].flatten(0, 1))
    by_frame = pictures.reshape(len(rows), len(numbers), *pictures.shape[1:])
    return [
        Shot(by_frame[:, place], [_in_frame(fields, number, length) for fields in rows])
        for place, number in enumerate(numbers)
    ]


def _in_frame(fields: dict[str, Any], number: int, length: int) -> dict[str, Any]:
    """A clip's fields as those of one frame, with only the tracks that are in it."""
    is_shown = fields["visible"][:, number].cpu() if "visible" in fields else None
    own = {}
    for key, value in fields.items():
        if key in _TRACK_AXIS_FIRST and isinstance(value, torch.Tensor):
            value = value[:, number]
        elif isinstance(value, torch.Tensor) and (value.ndim > 2 or key == "frames") and len(value) == length:
            value = value[number]
        if is_shown is not None and key in (*_TRACK_AXIS_FIRST, "classes", "labels", "tracks") and len(value):
            value = torch.as_tensor(value).cpu()[is_shown]
        own[key] = value
    return own


def _has_rows(value: Any, count: int) -> bool:
    is_column = isinstance(value, list) or (isinstance(value, torch.Tensor) and value.ndim > 0)
    return is_column and len(value) == count
