"""The objects among a COCO file's annotations: their boxes, masks and keypoints, repaired where that is possible.

``rows`` always holds numbers of annotations.
"""

from __future__ import annotations

from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError, with_remedy
from mixfeed._base.progress import track
from mixfeed.sources._coco_segmentation import doubtful, read_segmentation
from mixfeed.sources._coco_tables import LONGEST_SIDE, Tables

_BORDER_SLACK = 0.011  # COCO rounds x and width to two decimals each
_MASKS_AT_ONCE = 256
_decode_keypoints = msgspec.json.Decoder(list[list[float] | float] | None).decode


def read_boxes(tables: Tables) -> tuple[np.ndarray, np.ndarray]:
    """Each annotation's XYXY box, which is NaN if it is not four numbers, and whether the annotation is an object."""
    absent = (np.nan,) * 4
    written = (box if box and len(box) == 4 else absent for box in map(attrgetter("bbox"), tables.annotations))
    boxes = np.fromiter(chain.from_iterable(written), np.float64, 4 * len(tables.annotations)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    has_box = tables.column("bbox")

    outlined = []
    for row in np.flatnonzero(~has_box & (tables.classes >= 0)).tolist():
        shape = read_segmentation(tables.annotations[row].segmentation).shape
        if shape:
            boxes[row] = _box_around(shape)
            has_box[row] = True
            outlined.append(row)
    tables.note("objects without a box got the one around their mask", np.array(outlined))

    is_object = has_box & (tables.image_rows >= 0)
    unclassed = np.flatnonzero(is_object & (tables.classes < 0))
    if unclassed.size:
        raise SourceError(f"{tables.describe(unclassed[0])} has a box but no category_id. Give every object one.")
    return boxes, is_object


def _box_around(shape: Any) -> tuple[float, ...]:
    from pycocotools import mask as coco_mask

    if isinstance(shape, list):
        points = np.concatenate(shape).reshape(-1, 2)
        return (*points.min(axis=0), *points.max(axis=0))
    x, y, width, height = coco_mask.toBbox(shape)
    return x, y, x + width, y + height


def without_crowds(tables: Tables, rows: np.ndarray, crowds: str) -> np.ndarray:
    """The objects that are not marked ``ignore``, nor ``iscrowd`` unless ``crowds`` is ``"keep"``."""
    is_ignored = tables.column("ignore")[rows]
    is_crowd = tables.column("iscrowd")[rows] & (crowds != "keep")
    if crowds == "auto" and len(rows) and is_crowd.all():
        error = SourceError(
            f"all its {len(rows):,} objects have iscrowd=1, and crowds are not targets. Some tools, such as "
            "CVAT, mark every run-length mask so. Pass crowds='keep' to train on them, or crowds='skip'."
        )
        raise with_remedy(error, crowds="keep")
    tables.note("crowd regions were left out", rows[is_crowd])
    tables.note("objects marked `ignore` were left out", rows[is_ignored & ~is_crowd])
    return rows[~(is_crowd | is_ignored)]


def clip_boxes(tables: Tables, rows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Clip ``boxes`` to their images in place, and return the objects that still have an area."""
    widths_and_heights = tables.sizes[tables.image_rows[rows], ::-1]
    limits = np.tile(widths_and_heights, 2)
    written = boxes[rows]
    clipped = written.clip(0, np.where(limits > 0, limits, LONGEST_SIDE))
    boxes[rows] = clipped
    has_area = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    crosses_border = (abs(clipped - written) > _BORDER_SLACK).any(axis=1)
    tables.note("objects whose box is malformed or has no area were left out", rows[~has_area])
    tables.note("boxes that cross the border were clipped", rows[has_area & crosses_border])
    return rows[has_area]


def repair_masks(tables: Tables, rows: np.ndarray) -> np.ndarray:
    """Repair segmentations in place, and return the objects that have a usable one."""
    unusable = []
    annotations = tables.annotations
    for start in track(range(0, len(rows), _MASKS_AT_ONCE), "Checking masks"):
        chunk = rows[start : start + _MASKS_AT_ONCE].tolist()
        for number in doubtful([annotations[row].segmentation for row in chunk]):
            if not _repair_mask(tables, chunk[number]):
                unusable.append(chunk[number])
    if unusable and len(unusable) == len(rows):
        raise SourceError("masks=True, but none of its objects has a usable `segmentation`. Pass masks=False.")
    tables.note("objects without a usable mask were left out", np.array(unusable))
    return rows[~np.isin(rows, unusable)]


def _repair_mask(tables: Tables, row: int) -> bool:
    annotation = tables.annotations[row]
    shape, dropped_polygons = read_segmentation(annotation.segmentation)
    if shape is None:
        return False
    image_size = tables.sizes[tables.image_rows[row]]
    if isinstance(shape, dict) and image_size.any() and shape["size"] != image_size.tolist():
        return False
    if dropped_polygons:
        what = "polygons with too few or wrong numbers were left out"
        tables.build_log.note(what, tables.describe(row), dropped_polygons)
    annotation.segmentation = msgspec.Raw(msgspec.json.encode(shape))
    return True


def read_keypoints(tables: Tables, rows: np.ndarray) -> np.ndarray:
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
