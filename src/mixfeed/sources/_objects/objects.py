"""A dataset's objects, in no format's terms: repaired where that is possible, and then made into columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._base.log import track
from mixfeed._index.columns import Columns, offsets_of, pack_bytes
from mixfeed._index.index import BuildLog
from mixfeed.sources._objects.outlines import doubtful, read_segmentation

LONGEST_SIDE = 2**30

_MASKS_AT_ONCE = 256
_SLACK_AS_FRACTION = 1e-3


@dataclass
class Objects:
    """Each sequence has a row for each object."""

    images: np.ndarray
    """The row of its image."""
    classes: np.ndarray
    boxes: np.ndarray
    """float64 (n, 4) XYXY, or NaN."""
    describe: Callable[[int], str]
    """Names an object in messages."""
    in_fractions: bool = False
    """Whether all coordinates are fractions of the image's width and height."""
    shapes: list[Any] | None = None
    """The JSON text of a COCO ``segmentation``, if masks are wanted."""
    keypoints: np.ndarray | None = None
    fields: dict[str, Sequence[Any]] = field(default_factory=dict)
    slack: float = 0.011
    """Pixels by which the format's own rounding may put a box over the border. COCO keeps two decimals."""
    is_malformed: np.ndarray | None = None
    """Whether it is an object for certain, though its box is not four numbers."""
    is_repeat: np.ndarray | None = None
    """Whether it is an earlier object over again, in a format whose own readers drop those."""


class UsableObjects:
    """The objects that can be trained on.

    Args:
        sizes: Each image's height and width, or zeros.
        bad_objects: The argument of that name.

    Attributes:
        spoilt_images: The rows of the images that ``bad_objects="skip_image"`` leaves out.
    """

    def __init__(self, objects: Objects, sizes: np.ndarray, build_log: BuildLog, bad_objects: str = "auto") -> None:
        self._objects = objects
        self._sizes = sizes
        self._build_log = build_log
        self._bad_objects = bad_objects
        self.spoilt_images: list[int] = []
        if objects.is_malformed is not None:
            self._settle("have a box that is not four numbers", np.flatnonzero(objects.is_malformed))
        rows = self._clip_boxes()
        if objects.shapes is not None:
            rows = self._repair_masks(objects.shapes, rows)
        self._with_repeats = rows[np.argsort(objects.images[rows], kind="stable")]
        self._rows = self._with_repeats
        if objects.is_repeat is not None:
            self._rows = self._rows[~objects.is_repeat[self._rows]]
            self._note("objects that were written twice were read once", np.flatnonzero(objects.is_repeat))

    def per_image(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each image's number of objects, or the sum of their ``weights``."""
        own_weights = None if weights is None else weights[self._rows]
        return np.bincount(self._objects.images[self._rows], own_weights, minlength=len(self._sizes))

    def index(self, images: Sequence[int]) -> tuple[Columns, dict[str, Any]]:
        """The columns and facts of these images' objects. Every column has the offsets of ``classes``."""
        objects = self._objects
        rows = self._rows[np.isin(objects.images[self._rows], images)]
        columns = {
            "classes": objects.classes[rows],
            "boxes": objects.boxes[rows].astype(np.float32),
            "classes.offsets": offsets_of(self.per_image()[images]),
        }
        if objects.shapes is not None:
            columns |= pack_bytes("shapes", map(objects.shapes.__getitem__, rows.tolist()))
        if objects.keypoints is not None:
            columns["keypoints"] = objects.keypoints[rows]
        for name, values in objects.fields.items():
            columns |= _field_columns(f"object field {name}", [values[row] for row in rows.tolist()])
        return columns, {"in_fractions": objects.in_fractions, "object_fields": list(objects.fields)}

    def written_classes(self, images: Sequence[int]) -> Columns:
        """The column ``classes`` with its repeats. A source's identity comes from this, as in stored states."""
        objects = self._objects
        rows = self._with_repeats[np.isin(objects.images[self._with_repeats], images)]
        counts = np.bincount(objects.images[rows], minlength=len(self._sizes))
        return {"classes": objects.classes[rows], "classes.offsets": offsets_of(counts[images])}

    def _settle(self, fault: str, rows: Any) -> None:
        """Deal with objects that cannot be mended. Merely to drop one would teach that it is background."""
        if not len(rows):
            return
        if self._bad_objects == "auto":
            self._build_log.doubt(
                f"{len(rows):,} objects {fault}, such as {self._objects.describe(rows[0])}. Mend them; or pass "
                "bad_objects='skip_image' to leave their images out, or bad_objects='skip' to take them for "
                "background.",
                bad_objects="skip_image",
            )
        elif self._bad_objects == "skip_image":
            self.spoilt_images += self._objects.images[rows].tolist()
        else:
            self._note(f"objects that {fault} were left out", rows)

    def _note(self, what: str, rows: Any) -> None:
        if len(rows):
            self._build_log.note(what, self._objects.describe(rows[0]), len(rows))

    def _clip_boxes(self) -> np.ndarray:
        """Clip the boxes to their images, and return the objects that still have an area."""
        objects = self._objects
        limits = 1 if objects.in_fractions else np.tile(self._sizes[objects.images, ::-1], 2)
        written = objects.boxes if self._bad_objects == "skip" else _in_order(objects.boxes)
        is_reversed = (written < objects.boxes).any(axis=1)
        objects.boxes = written.clip(0, np.where(limits > 0, limits, LONGEST_SIDE))
        has_area = (objects.boxes[:, 2:] > objects.boxes[:, :2]).all(axis=1)
        slack = _SLACK_AS_FRACTION if objects.in_fractions else objects.slack
        crosses_border = (abs(objects.boxes - written) > slack).any(axis=1)
        if (has_area & is_reversed).any():
            self._build_log.earlier_readings.add('bad_objects="skip"')
        self._note("boxes whose corners were reversed were put in order", np.flatnonzero(has_area & is_reversed))
        self._note("objects whose box has no area were left out", np.flatnonzero(~has_area))
        self._note("boxes that cross the border were clipped", np.flatnonzero(has_area & crosses_border))
        return np.flatnonzero(has_area)

    def _repair_masks(self, shapes: list[Any], rows: np.ndarray) -> np.ndarray:
        """Repair ``shapes`` in place, and return the objects that have a usable one."""
        unusable = []
        for start in track(range(0, len(rows), _MASKS_AT_ONCE), "Checking masks"):
            chunk = rows[start : start + _MASKS_AT_ONCE].tolist()
            for number in doubtful([shapes[row] for row in chunk]):
                if not self._repair_mask(shapes, chunk[number]):
                    unusable.append(chunk[number])
        if unusable and len(unusable) == len(rows):
            raise SourceError(
                "masks=True, but none of its objects has a usable `segmentation`: polygons of finite x, y pairs, or "
                "run lengths that fill the image. Mend them, or pass masks=False."
            )
        self._settle("have no usable mask", unusable)
        return rows[~np.isin(rows, unusable)]

    def _repair_mask(self, shapes: list[Any], row: int) -> bool:
        shape, dropped_polygons = read_segmentation(shapes[row])
        if shape is None:
            return False
        image_size = self._sizes[self._objects.images[row]]
        if isinstance(shape, dict) and image_size.any() and shape["size"] != image_size.tolist():
            return False
        self._note("polygons with too few or wrong numbers were left out", [row] * dropped_polygons)
        shapes[row] = msgspec.json.encode(shape)
        return True


def _in_order(corners: np.ndarray) -> np.ndarray:
    """Two corners give one box, whichever way it was dragged."""
    first = corners[:, :2]
    second = corners[:, 2:]
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def _field_columns(name: str, values: list[Any]) -> Columns:
    """An array if the values are all numbers, and else their JSON."""
    kinds = set(map(type, values))
    if kinds <= {bool, int} and max(map(abs, values), default=0) < 2**63:
        return {name: np.array(values, np.int64)}
    if kinds <= {bool, int, float}:
        return {name: np.array(values, np.float32)}
    return pack_bytes(name, map(msgspec.json.encode, values))
