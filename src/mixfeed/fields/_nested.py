"""Targets that hold their objects inside one field: torchvision's dicts, COCO's lists and Hugging Face's ``objects``.

Their members are unpacked before a chain, move as fields of their own, and are packed again after it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed.fields._arrays import as_array, has_rows, is_array, is_tensor, torchvision_type
from mixfeed.fields._boxes import Boxes, are_rotated, from_corners
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._kind import Kind, Raster, Size
from mixfeed.fields._labels import Listed
from mixfeed.fields._rasters import InstanceMasks

COCO_BOX = "bbox"
PER_IMAGE_MEMBERS = ("image_id", "size", "orig_size")
"""With one or two entries, these are not rows of objects even where their length agrees."""


class Member(NamedTuple):
    key: str
    """The member's key in the target."""
    field: str
    """The name under which it moves. One with a dot is never delivered."""
    kind: Kind


class Nested(Listed):
    """The value is the target as it was given. Unless ``moves``, it is delivered so."""

    def __init__(self, members: Sequence[Member] = (), moves: bool = False) -> None:
        self.members = members
        self.moves = moves

    def unpack(self, target: Any) -> list[Any]:
        """Each member's value."""
        columns = columns_of(target)
        values = [columns[member.key] for member in self.members]
        if COCO_BOX not in columns:
            return values
        return [
            as_array(value).reshape(len(value), -1, 3) if isinstance(member.kind, Keypoints) else value
            for member, value in zip(self.members, values)
        ]

    def pack(self, target: Any, moved: Sequence[Any], size: Size) -> Any:
        """The target in its own form, with the values that its members have now."""
        before = columns_of(target)
        after = dict(before)
        for (key, _, kind), value in zip(self.members, moved):
            after[key] = in_form_of(before[key], value, kind, size, is_coco=COCO_BOX in before)
        if isinstance(target, Mapping):
            return after
        return [dict(zip(after, values)) for values in zip(*after.values())]

    def blank(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value[:0] if has_rows(value) else value
        return {
            key: rows[:0] if has_rows(rows) and key not in PER_IMAGE_MEMBERS else rows for key, rows in value.items()
        }


def is_nested(value: Any) -> bool:
    if isinstance(value, Mapping):
        has_objects = any(has_rows(value.get(key)) for key in ("boxes", "masks", "keypoints"))
        return has_objects or _are_boxes(value.get(COCO_BOX)) or any(map(torchvision_type, value.values()))
    if not isinstance(value, (list, tuple)) or not value or not isinstance(value[0], Mapping):
        return False
    return all(isinstance(row, Mapping) and _are_boxes([row.get(COCO_BOX)]) for row in value)


def columns_of(target: Any) -> Mapping[str, Any]:
    """A dict of members, from that or from a list with a dict for each object."""
    if isinstance(target, Mapping):
        return target
    keys = dict.fromkeys(key for row in target for key in row)
    return {key: [row.get(key) for row in target] for key in keys}


def in_form_of(original: Any, moved: Any, kind: Kind, size: Size, is_coco: bool = False) -> Any:
    """A field's delivered value, in the type and the format that its dataset gave it."""
    if not is_tensor(moved) or torchvision_type(moved):  # a library has given it the format that was asked for
        return moved
    if are_rotated(original):
        return _rotated_like(original, moved, size)
    if isinstance(kind, Boxes):
        moved = moved.new_tensor(from_corners(moved.numpy(), kind.format_of(original)))
    elif isinstance(kind, InstanceMasks) and is_coco:
        return [_runs(bitmap[: size[0], : size[1]].numpy()) for bitmap in moved]
    elif isinstance(kind, Keypoints) and is_coco:
        moved = moved.flatten(1)
    elif isinstance(kind, Raster):
        moved = moved[: size[0], : size[1]] if kind.axes == "hwc" else moved[..., : size[0], : size[1]]
        moved = moved.to(original.dtype) if is_tensor(original) and not kind.is_image else moved
    if torchvision_type(original):
        frame = {"canvas_size": size} if hasattr(original, "canvas_size") else {}
        layout = {"format": original.format} if hasattr(original, "format") else {}
        return type(original)(moved, **frame, **layout)
    if isinstance(original, np.ndarray):
        return moved.numpy()
    return moved if is_array(original) or isinstance(kind, Raster) else moved.tolist()


def _rotated_like(original: Any, corners: Any, size: Size) -> Any:
    from torchvision.transforms.v2.functional import convert_bounding_box_format  # it is installed, since it made them

    boxes = type(original)(corners.flatten(1), format="XYXYXYXY", canvas_size=size)
    return convert_bounding_box_format(boxes, new_format=original.format)


def _are_boxes(rows: Any) -> bool:
    return has_rows(rows) and all(has_rows(row) and len(row) == 4 for row in rows)


def _runs(bitmap: np.ndarray) -> dict[str, Any]:
    """COCO's uncompressed run lengths, which pycocotools reads wherever it reads polygons."""
    flat = np.concatenate([[False], bitmap.ravel("F")])
    edges = np.flatnonzero(flat[1:] != flat[:-1])
    return {"size": list(bitmap.shape), "counts": np.diff(edges, prepend=0, append=bitmap.size).tolist()}
