"""A table's objects: Hugging Face's ``objects``, a column of boxes, or a row for each box."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError, nearest
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed.sources._objects.boxes import BoxStyle, read_boxes
from mixfeed.sources._objects.objects import Objects, UsableObjects
from mixfeed.sources._table.cells import NOT_GIVEN, CellError, Numbers, as_list
from mixfeed.sources._table.labels import Labels, Reading

_BOX_MEMBERS = ("bbox", "boxes", "bboxes", "box")
_CLASS_MEMBERS = (
    "category",
    "categories",
    "category_id",
    "label",
    "labels",
    "classes",
    "class",
    "category_name",
    "name",
)
_CROWD_MEMBERS = ("iscrowd", "is_crowd")
_MOST_CROWDS = 0.1  # as a share of the objects. COCO has 0.01
_FEW_CROWDS = 2


class TableObjects:
    """Gathers them.

    Args:
        class_names: The sheet's.
        column: That of the objects, or of their classes.
        members: The further members of ``objects`` that are wanted.

    Attributes:
        classes: The objects'.
        cut_images: Once the index is made, the rows of the images whose size has clipped a box.
    """

    def __init__(
        self, class_names: Mapping[str, list[str]], column: str, members: Sequence[str], reading: Reading
    ) -> None:
        keys = [column, *(f"{column}.{member}" for member in _CLASS_MEMBERS)]
        own_names = next((class_names[key] for key in keys if key in class_names), None)
        self.classes = Labels(column, own_names, reading)
        self.cut_images: list[int] = []
        self._numbers = Numbers()
        self._images = array("q")
        self._boxes = array("d")
        self._is_crowd = array("b")
        self._fields: dict[str, Any] = {member: [] for member in members}

    def add_nested(self, image: int, cell: Any) -> None:
        """``cell`` is a mapping of lists, or a list of mappings."""
        cell = _by_member(cell)
        if not cell:
            return
        boxes = _member(cell, _BOX_MEMBERS) if isinstance(cell, dict) else None
        if boxes is None:
            raise CellError("has objects with no `bbox`. Pass objects=False, or name another column")
        for key, values in self._fields.items():
            if key not in cell:
                raise CellError(f"has objects with no {key!r}. {nearest(key, list(cell)).rstrip('.')}")
            values += _per_box(cell[key], boxes)
        classes = _member(cell, _CLASS_MEMBERS)
        if classes is None and boxes and len(cell) > 1:
            raise CellError(
                f"has objects with {list(cell)}, but none of {_CLASS_MEMBERS}. Rename that of their classes"
            )
        boxes = [self._as_box(box) for box in _per_box(boxes, boxes)]
        self._add(image, boxes, classes, _member(cell, _CROWD_MEMBERS))

    def add_flat(self, image: int, box_cells: Sequence[Any], class_cells: Sequence[Any]) -> None:
        """``box_cells`` are four corners, or one cell with a box or a list of boxes."""
        boxes = self._boxes_in(box_cells)
        if boxes and _is_background(boxes):
            if class_cells and any(cell not in ("", None) and cell == cell for cell in box_cells):
                self.classes.add_background(class_cells[0])
        elif boxes:
            is_one = len(box_cells) == 4 or not isinstance((as_list(box_cells[0]) or [0])[0], list)
            classes = None if not class_cells else [class_cells[0]] if is_one else as_list(class_cells[0]) or []
            self._add(image, boxes, classes, None)

    def pass_over_nested(self, cell: Any) -> None:
        """Take in the classes of a row that is left out."""
        cell = _by_member(cell)
        if isinstance(cell, dict):
            self.classes.pass_over(_member(cell, _CLASS_MEMBERS))

    def pass_over_flat(self, box_cells: Sequence[Any], class_cells: Sequence[Any]) -> None:
        """Likewise."""
        if class_cells and not _is_background(self._boxes_in(box_cells)):
            self.classes.pass_over(class_cells[0])

    def _boxes_in(self, cells: Sequence[Any]) -> list[list[float]]:
        boxes = list(cells) if len(cells) == 4 else as_list(cells[0])
        if boxes is None and cells[0] == cells[0] and str(cells[0]).lower() not in NOT_GIVEN:
            raise CellError(f"has {cells[0]!r} for a box, which must be a list of four numbers")
        if not boxes:
            return []
        return [*map(self._as_box, boxes if isinstance(boxes[0], list) else [boxes])]

    def _as_box(self, box: Any) -> list[float]:
        """Infinite if it is not four cells, and so is no mark of a background."""
        return [*map(self._numbers.read, box)] if isinstance(box, list) and len(box) == 4 else [math.inf] * 4

    def _add(self, image: int, boxes: list[Any], classes: Any, crowds: Any) -> None:
        for box, label, is_crowd in zip(boxes, _per_box(classes, boxes), _per_box(crowds, boxes)):
            self._boxes.extend(box)
            self._images.append(image)
            self.classes.add_one(label)
            self._is_crowd.append(bool(is_crowd))

    def index(
        self, sizes: np.ndarray, style: BoxStyle, crowds: str, bad_objects: str, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        images = np.array(self._images, np.int64)
        self._numbers.check()
        labels, classes = self.classes.settle(build_log)
        if labels.dtype.kind == "f" or (labels < 0).any():
            raise SourceError("some of its objects have no class, or a fraction for one. Give each a number or a name.")
        written = np.array(self._boxes).reshape(-1, 4)
        is_malformed = ~np.isfinite(written).all(axis=1)
        written[is_malformed] = np.nan
        boxes, in_fractions = read_boxes(written, sizes[images], style, build_log)
        if not in_fractions:
            is_beyond = (boxes > np.tile(sizes[images, ::-1], 2)).any(axis=1)
            self.cut_images = np.unique(images[is_beyond]).tolist()
        kept = self._without_crowds(crowds, build_log)
        if bad_objects == "auto" and len(malformed := kept[is_malformed[kept]]):
            build_log.doubt(
                f"{len(malformed):,} objects have a box that is not four numbers, such as one of sample "
                f"{images[malformed[0]]}. Mend them, or pass bad_objects='skip' to take them for background."
            )
        objects = Objects(
            images=images[kept],
            classes=labels[kept],
            boxes=boxes[kept],
            describe=lambda number: f"an object of sample {images[kept[number]]}",
            in_fractions=in_fractions,
            fields={key: [values[row] for row in kept.tolist()] for key, values in self._fields.items()},
        )
        columns, facts = UsableObjects(objects, sizes, build_log, bad_objects).index(range(len(sizes)))
        return columns, facts | {"classes": classes}

    def _without_crowds(self, crowds: str, build_log: BuildLog) -> np.ndarray:
        is_crowd = np.array(self._is_crowd, bool) & (crowds != "keep")
        count = int(is_crowd.sum())
        are_many = count > max(_FEW_CROWDS, _MOST_CROWDS * len(is_crowd)) or 0 < count == len(is_crowd)
        if crowds == "auto" and are_many:
            build_log.doubt(
                f"{count:,} of its {len(is_crowd):,} objects have iscrowd, and crowds are not targets. Pass "
                "crowds='keep' to train on them, or crowds='skip'.",
                crowds="keep",
            )
        build_log.note("crowd regions were left out", "iscrowd", count)
        return np.flatnonzero(~is_crowd)


def _by_member(cell: Any) -> Any:
    """A list of mappings as a mapping of lists."""
    if isinstance(cell, list) and all(isinstance(entry, dict) for entry in cell):
        return {key: [entry.get(key) for entry in cell] for key in {key for entry in cell for key in entry}}
    return cell


def _is_background(boxes: list[list[float]]) -> bool:
    """Blanks or zeros stand for no object."""
    return all(number == 0 or math.isnan(number) for box in boxes for number in box)


def _member(cell: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((cell[key] for key in keys if cell.get(key) is not None), None)


def _per_box(values: Any, boxes: Any) -> list[Any]:
    """Zeros, if there are no values."""
    if not isinstance(boxes, list) or not (values is None or (isinstance(values, list) and len(values) == len(boxes))):
        raise CellError("has lists of different lengths for its objects. Give each box one class")
    return [0] * len(boxes) if values is None else values
