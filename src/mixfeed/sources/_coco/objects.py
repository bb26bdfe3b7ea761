"""The objects among a COCO file's annotations. ``rows`` always holds numbers of annotations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError, with_remedy
from mixfeed._base.log import track
from mixfeed.sources._coco.file import extra_field
from mixfeed.sources._coco.tables import Tables
from mixfeed.sources._objects.boxes import TURNED_NOTE, BoxStyle, around_turned, read_boxes
from mixfeed.sources._objects.objects import Objects
from mixfeed.sources._objects.outlines import read_segmentation

_MOST_CROWDS = 0.1  # as a share of the objects. COCO has 0.01
_FEW_CROWDS = 2
_decode_keypoints = msgspec.json.Decoder(list[list[float] | float] | None).decode


class ObjectOptions(NamedTuple):
    """The arguments of ``Coco`` that bear on objects."""

    masks: bool
    keypoints: bool
    crowds: str
    style: BoxStyle
    fields: dict[str, str]


class Boxes(NamedTuple):
    """Each sequence has a row for each annotation."""

    corners: np.ndarray
    """NaN where it is not four numbers."""
    is_object: np.ndarray
    in_fractions: bool


def boxes_of(tables: Tables, style: BoxStyle) -> Boxes:
    absent = (np.nan,) * 4
    rows = (box if box and len(box) == 4 else absent for box in map(attrgetter("bbox"), tables.annotations))
    written = np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(tables.annotations)).reshape(-1, 4)
    corners, in_fractions = read_boxes(written, tables.sizes[tables.image_rows], style, tables.build_log)
    has_box = tables.column("bbox")
    if has_box.any() and all(len(each.bbox) == 5 for each in tables.annotations if each.bbox):
        raise SourceError("its boxes have five numbers, so they are rotated. Give their corners as `segmentation`.")
    _turn_boxes(tables, corners)

    outlined = []
    for row in np.flatnonzero(~has_box & (tables.classes >= 0)).tolist():
        shape = read_segmentation(tables.annotations[row].segmentation).shape
        if shape:
            corners[row] = _box_around(shape)
            has_box[row] = True
            outlined.append(row)
    tables.note("objects without a box got the one around their mask", np.array(outlined))

    is_object = has_box & (tables.image_rows >= 0)
    unclassed = np.flatnonzero(is_object & (tables.classes < 0))
    if unclassed.size:
        raise SourceError(f"{tables.describe(unclassed[0])} has a box but no category_id. Give every object one.")
    return Boxes(corners, is_object, in_fractions)


def _turn_boxes(tables: Tables, corners: np.ndarray) -> None:
    """CVAT writes a rotated box as if it were upright, with its angle in degrees among the ``attributes``."""
    angles = {}
    for row in np.flatnonzero(tables.column("attributes", len)).tolist():
        attributes = msgspec.json.decode(tables.annotations[row].attributes)
        angle = attributes.get("rotation") if isinstance(attributes, dict) else None
        if isinstance(angle, (int, float)) and angle % 180:
            angles[row] = angle
    rows = np.array(list(angles), np.int64)
    corners[rows] = around_turned(corners[rows], np.radians(list(angles.values())))
    tables.note(TURNED_NOTE, rows)


def _box_around(shape: Any) -> tuple[float, ...]:
    from pycocotools import mask as coco_mask

    if isinstance(shape, list):
        points = np.concatenate(shape).reshape(-1, 2)
        return (*points.min(axis=0), *points.max(axis=0))
    x, y, width, height = coco_mask.toBbox(shape)
    return x, y, x + width, y + height


def objects_of(tables: Tables, boxes: Boxes, options: ObjectOptions) -> Objects:
    if boxes.in_fractions and (options.masks or options.keypoints):
        raise SourceError("its boxes are not in pixels, so its masks and keypoints may not be. Convert all to pixels.")
    rows = _without_crowds(tables, np.flatnonzero(boxes.is_object), options.crowds)
    annotations = [tables.annotations[row] for row in rows.tolist()]
    return Objects(
        images=tables.image_rows[rows],
        classes=tables.classes[rows],
        boxes=boxes.corners[rows],
        describe=lambda number: tables.describe(rows[number]),
        in_fractions=boxes.in_fractions,
        shapes=[annotation.segmentation for annotation in annotations] if options.masks else None,
        keypoints=_read_keypoints(tables, rows) if options.keypoints else None,
        fields=extra_fields(annotations, options.fields, "object"),
        is_malformed=~np.isfinite(boxes.corners[rows]).all(axis=1),
    )


def extra_fields(entries: Sequence[Any], names: Mapping[str, str], noun: str) -> dict[str, Sequence[Any]]:
    """Each entry's value for each of the file's keys in ``names``, by the batch's key."""
    fields: dict[str, Sequence[Any]] = {}
    for key, name in names.items():
        fields[name] = [extra_field(entry, key) for entry in entries]
        if key == "iscrowd":  # which LVIS leaves out
            fields[name] = [int(value or 0) for value in fields[name]]
        if entries and all(value is None for value in fields[name]):
            raise SourceError(f"{noun}_fields names {key!r}, which no {noun} has. Check its spelling.")
    return fields


def _without_crowds(tables: Tables, rows: np.ndarray, crowds: str) -> np.ndarray:
    """The objects that are not marked ``ignore``, nor ``iscrowd`` unless ``crowds`` is ``"keep"``."""
    is_ignored = tables.column("ignore")[rows]
    is_crowd = tables.column("iscrowd")[rows] & (crowds != "keep")
    if crowds == "auto" and _may_be_targets(tables, rows[is_crowd], len(rows)):
        share = "all" if is_crowd.all() else f"{is_crowd.sum():,} of"
        error = SourceError(
            f"{share} its {len(rows):,} objects have iscrowd=1, and crowds are not targets. Some tools, "
            "such as CVAT, mark every run-length mask so. Pass crowds='keep' to train on them, or crowds='skip'."
        )
        raise with_remedy(error, crowds="keep")
    tables.note("crowd regions were left out", rows[is_crowd])
    tables.note("objects marked `ignore` were left out", rows[is_ignored & ~is_crowd])
    return rows[~(is_crowd | is_ignored)]


def _may_be_targets(tables: Tables, crowds: np.ndarray, object_count: int) -> bool:
    """Whether these crowds are many, or have the attribute that CVAT gives to every shape."""
    are_many = len(crowds) > max(_FEW_CROWDS, _MOST_CROWDS * object_count) or 0 < len(crowds) == object_count
    return are_many or any(b'"occluded"' in bytes(tables.annotations[row].attributes) for row in crowds.tolist())


def _read_keypoints(tables: Tables, rows: np.ndarray) -> np.ndarray:
    """(objects, keypoints, 3) x, y and visibility. A keypoint that is not labelled is all zeros."""
    per_object = [_keypoints_of(tables, row) for row in track(rows.tolist(), "Reading keypoints")]
    most_given = max(map(len, per_object), default=0)
    if per_object and not most_given:
        raise SourceError("keypoints are asked for, but none of its objects has any. Use a keypoints file.")
    most_named = max((len(category.keypoints or ()) for category in tables.categories), default=0)
    keypoints = np.zeros((len(rows), max(most_given, most_named), 3), np.float32)
    for number, points in enumerate(per_object):
        keypoints[number, : len(points)] = points
    keypoints[..., :2] += 0.5  # COCO gives a pixel's index; we give its centre
    keypoints[keypoints[..., 2] <= 0] = 0
    return keypoints


def _keypoints_of(tables: Tables, row: int) -> np.ndarray:
    try:
        return np.array(_decode_keypoints(tables.annotations[row].keypoints) or (), np.float32).reshape(-1, 3)
    except (msgspec.ValidationError, ValueError) as error:
        raise SourceError(f"the keypoints of {tables.describe(row)} are not x, y, visibility triples.") from error
