"""A table's targets: labels as numbers, names, lists or columns; and objects, nested or with a row for each box."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import SourceError, counted, nearest
from mixfeed._index.classes import LabelSpace, classes_argument, doubt_near_twins, numbered_classes, whole_labels
from mixfeed._index.columns import Columns, offsets_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import composed
from mixfeed.fields._labels import NO_LABEL
from mixfeed.sources._objects import BoxStyle, Objects, UsableObjects, read_boxes
from mixfeed.sources._table.sheet import (
    BLANK_MARKS,
    NOT_GIVEN,
    NUMBER,
    PLAIN_NUMBERS,
    SHOWN_NUMBER,
    CellError,
    Numbers,
    as_list,
    as_number,
)

_SEPARATORS = ("|", ";", ",", " ")
_OR_CLASSES = "If the cells are the names of classes as they stand, list them in classes=."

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


class Reading(NamedTuple):
    """The arguments of ``Table`` that say how cells become labels."""

    space: LabelSpace | None
    separator: str | None
    no_label: list[str]


class Labels:
    """Gathers the labels of one column. Only its last cell settles whether they are numbers or names.

    Rows that are left out count towards the classes, so that every split of a table numbers them alike.

    Args:
        own_names: What the file calls the classes that its numbers stand for.

    Attributes:
        sorted_names: The classes, if they were settled by sorting the names in the column.
    """

    def __init__(self, column: str, own_names: list[str] | None, reading: Reading) -> None:
        self._column = column
        self._own_names = own_names or None
        self._space, self._separator, self._no_label = reading
        self._places: dict[Any, int] = {}
        self._codes = array("i")
        self._counts: array | None = None
        self._lengths: set[int] = set()
        self._backgrounds: set[str] = set()
        self._are_numbers = False
        self.sorted_names: list[str] = []

    def add(self, cell: Any) -> None:
        entries = self._entries(cell)
        if entries is not None and self._counts is None:
            self._counts = array("i", [1]) * len(self._codes)
        if self._counts is not None:
            self._counts.append(1 if entries is None else len(entries))
        for entry in (cell,) if entries is None else entries:
            self.add_one(entry)

    def add_one(self, entry: Any) -> None:
        self._codes.append(self._place_of(entry))

    def pass_over(self, cell: Any) -> None:
        """Take in the classes of a row that is left out."""
        entries = self._entries(cell)
        for entry in (cell,) if entries is None else entries:
            self._place_of(entry)

    def add_background(self, entry: Any) -> None:
        """Take in a word such as "No finding", which marks an image without objects and is no class."""
        self._backgrounds.add(_text_of(entry))

    def names_seen(self) -> list[str]:
        """The sorted texts of all rows so far."""
        return sorted({*map(_text_of, self._places)} - {*BLANK_MARKS, *self._no_label})

    def settle(self, build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
        """Each entry's label, or ``NO_LABEL``, and the classes. Numbers with fractions give floats, and no classes."""
        codes = np.frombuffer(self._codes, np.int32)
        used = np.flatnonzero(np.bincount(codes)).tolist()
        written = self._written(used)
        own = {written[place] for place in used if written[place].lower() not in NOT_GIVEN}
        self._are_numbers = self._holds_numbers(written, own)
        if self._are_numbers:
            written = [text if text in own or NUMBER.fullmatch(text) else "" for text in written]

        names_them = self._space is not None and not self._own_names and own <= self._space.labels.keys()
        if self._are_numbers and any(written) and not names_them:
            labels, classes = self._from_numbers(np.array([*map(as_number, written)]), used, build_log)
        else:
            labels, classes = self._from_names(written, used, build_log)
        return labels[codes], classes

    def index(self, build_log: BuildLog) -> tuple[Columns, list[str]]:
        """The column ``labels``, ``tags`` or ``values``, and the classes."""
        labels, classes = self.settle(build_log)
        is_given = ~np.isnan(labels) if labels.dtype.kind == "f" else labels >= 0
        if self._counts is None:
            build_log.note("rows have no label", f"sample {is_given.argmin()}", (~is_given).sum())
            return {"values" if labels.dtype.kind == "f" else "labels": labels}, classes
        counts = np.frombuffer(self._counts, np.int32)
        are_flags = self._are_flags(labels, counts)
        if labels.dtype.kind != "f" and not are_flags:
            return {"tags": labels[is_given], "tags.offsets": offsets_of(is_given)[offsets_of(counts)]}, classes
        if np.ptp(counts):
            raise SourceError(f"the lists of fractions in its column {self._column!r} differ in length.")
        if are_flags and counts[0] == 2:
            build_log.earlier_readings.add("classes=['0', '1']")
        values = np.where(is_given, labels, np.nan).astype(np.float32).reshape(len(counts), -1)
        return _with_tags(values), numbered_classes(self._space, values.shape[1]) if are_flags else []

    def _entries(self, cell: Any) -> list[Any] | None:
        is_plain = type(cell) is int or (type(cell) is str and cell[:1] != "[")
        entries = None if is_plain and not self._separator else as_list(cell, self._separator)
        if entries:
            self._lengths.add(len(entries))
        return entries

    def _place_of(self, entry: Any) -> int:
        if isinstance(entry, (list, dict)):
            raise CellError(f"has {str(entry)[:60]} in {self._column!r}, which is no label. Pass another label=")
        return self._places.setdefault(None if entry != entry else entry, len(self._places))

    def _written(self, used: list[int]) -> list[str]:
        """The text of each distinct entry, or nothing if it means no label."""
        written = [*map(_text_of, self._places)]
        blanks = {text for text in written if text.lower() in BLANK_MARKS} - {written[place] for place in used}
        return ["" if text in blanks or self._means_no_label(text) else text for text in written]

    def _holds_numbers(self, written: list[str], own: set[str]) -> bool:
        """``own`` are the texts of the rows that are read. A stray word in the others, like "unknown", is no name."""
        if set(map(type, self._places)) <= {bool, type(None)}:
            return True
        given = list({text for text in written if text.lower() not in NOT_GIVEN})
        words = [text for text in given if not NUMBER.fullmatch(text)]
        return not words or (own.isdisjoint(words) and (self._space is not None or are_strays(words, given)))

    def _means_no_label(self, text: str) -> bool:
        return text in self._no_label or text.removesuffix(".0") in self._no_label

    def _are_flags(self, labels: np.ndarray, counts: np.ndarray) -> bool:
        """Whether lists are like [0, 1, 1, 0], with a number for each class, and not lists of classes."""
        if self._own_names or not self._are_numbers or len(self._lengths) != 1 or np.ptp(counts) or counts[0] < 2:
            return False
        if counts[0] == 2 and self._space and self._space.names == ["0", "1"]:
            return False  # the entries are then the classes' names
        numbers = {float(text) for text in self.names_seen() if NUMBER.fullmatch(text)}
        return numbers <= {-1, 0, 1} and bool(np.isin(labels, (0, 1)).all())

    def _from_numbers(self, numbers: np.ndarray, used: list[int], build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
        """``numbers`` has one for each distinct entry, and ``used`` the places of those that a sample has."""
        space = self._space
        if (numbers[~np.isnan(numbers)] % 1).any():
            return numbers.astype(np.float32), []
        if (abs(numbers) >= 2**53).any():
            raise SourceError(f"its column {self._column!r} has numbers too large for labels. Pass another label=.")
        if self._own_names:
            numbers = np.where(numbers == -1, np.nan, numbers)  # ClassLabel's mark for none
        as_they_are = f" If they are measurements, pass label=False and fields={[self._column]!r}."
        labels = whole_labels(numbers, f"its column {self._column!r}", build_log, as_they_are)
        labels[labels < 0] = NO_LABEL
        count = int((labels[used] if space else labels).max(initial=-1)) + 1
        if self._own_names is None:
            return labels, numbered_classes(space, count)
        names = numbered_classes(LabelSpace.of(self._own_names), count)
        if space is None:
            return labels, names
        shared = np.array(space.labels_of(names, set(labels[used].tolist()) - {NO_LABEL}), np.int64)
        return np.where(labels >= 0, shared[labels.clip(0, len(names) - 1)], NO_LABEL), space.names

    def _from_names(self, written: list[str], used: list[int], build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
        space = self._space or LabelSpace.of(self._own_names or sorted(set(written) - {""}))
        labels = space.labels_of(written, [place for place in used if written[place]])
        if not (self._space or self._own_names):
            self.sorted_names = space.names
            doubt_names(space.names, self._column, build_log)
            earlier = sorted(({written[place] for place in used} | self._backgrounds) - {""})
            if earlier != space.names:
                build_log.earlier_readings.add(classes_argument(earlier, "the sorted names in the rows that are read"))
        return np.array([label if name else NO_LABEL for name, label in zip(written, labels)], np.int64), space.names


class LabelColumns:
    """Gathers a number from each of several columns."""

    def __init__(self, columns: Sequence[str], reading: Reading) -> None:
        self._columns = list(columns)
        self._reading = reading
        self._numbers = Numbers()
        self._values = array("f")

    def add(self, *cells: Any) -> None:
        no_label = self._reading.no_label
        self._values.extend(self._numbers.read(None if no_label and str(cell) in no_label else cell) for cell in cells)

    def index(self, build_log: BuildLog) -> tuple[Columns, list[str]]:
        self._numbers.check()
        space = self._reading.space
        values = np.frombuffer(self._values, np.float32).reshape(-1, len(self._columns))
        if np.isin(values, (-1, 1)).all():  # as CelebA's are
            build_log.note("label cells are -1, where all are -1 or 1, and were read as 0", -1, (values < 0).sum())
            values = values.clip(0)
        is_blank = np.isnan(values)
        build_log.note(
            "label cells are blank, and became NaN", self._columns[is_blank.any(axis=0).argmax()], is_blank.sum()
        )
        if space is None:
            return _with_tags(values), self._columns
        shared = np.zeros((len(values), len(space.names)), np.float32)
        shared[:, space.labels_of(self._columns, range(len(self._columns)))] = values
        return _with_tags(shared), space.names


def _text_of(entry: Any) -> str:
    return "" if entry is None else composed(str(entry).strip())


def _with_tags(values: np.ndarray) -> Columns:
    """Where the values say yes or no, the classes that are 1 are also tags."""
    if not np.isin(values[~np.isnan(values)], (-1, 0, 1)).all():
        return {"values": values}
    return {"values": values, "tags": np.nonzero(values == 1)[1], "tags.offsets": offsets_of((values == 1).sum(axis=1))}


def doubt_names(names: Sequence[str], column: str, build_log: BuildLog) -> None:
    """Look for signs that a label column's distinct texts are not simply the names of classes."""
    doubt_near_twins(names, build_log)
    words = [name for name in names if not NUMBER.fullmatch(name)]
    marks = [name for name in words if name.lower() in BLANK_MARKS]
    has = f"its column {column!r} has"
    if found := _list_among(names):
        example, separator = found
        is_number_too = separator == "," and SHOWN_NUMBER.fullmatch(example)
        as_number = " If it is one number, save it with a decimal point." if is_number_too else ""
        message = f"{has} {example!r}. If that is a list, pass label_separator={separator!r}.{as_number} {_OR_CLASSES}"
        build_log.doubt(message, **({} if is_number_too else {"label_separator": separator}))
    elif shown := _shown_number_among(words):
        build_log.doubt(f"{has} {shown!r}, which looks like a number. {PLAIN_NUMBERS}. {_OR_CLASSES}")
    elif marks:
        message = f"{has} {marks[0]!r}. If that means no label, pass no_label={marks!r}. {_OR_CLASSES}"
        build_log.doubt(message, no_label=marks)
    elif are_strays(words, names):
        build_log.doubt(f"{has} {words[0]!r} among numbers. If it means no label, list it in no_label=. {_OR_CLASSES}")


def are_strays(words: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the ``words`` among these texts are too few to make the numbers names as well."""
    return 0 < len(words) <= len(names) - len(words)


def _shown_number_among(words: Sequence[str]) -> str | None:
    given = [word for word in words if word.lower() not in NOT_GIVEN]
    return given[0] if given and all(map(SHOWN_NUMBER.fullmatch, given)) else None


def _list_among(names: Sequence[str]) -> tuple[str, str] | None:
    """A text that is likely a list of classes, and its separator."""
    for separator in _SEPARATORS:
        joined = [name for name in names if separator in name.strip(separator)]
        if joined and (separator in "|;" or _are_lists(names, separator)):
            return joined[0], separator
    return None


def _are_lists(names: Sequence[str], separator: str) -> bool:
    """Commas and spaces also occur within names, such as ``tench, Tinca tinca`` and ``ace of spades``."""
    entries = {frozenset(piece.strip() for piece in name.split(separator)) for name in names}
    pieces = frozenset().union(*entries)
    longer = [entry for entry in entries if len(entry) > 1]
    are_numbers = all(map(str.isdecimal, pieces))
    joins_classes = any(all(frozenset([piece]) in entries for piece in entry) for entry in longer)
    extends_another = any(entry - {piece} in entries for entry in longer for piece in entry)
    return are_numbers or joins_classes or (extends_another and len(pieces) < len(entries))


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
                f"{counted(len(malformed), 'objects have')} a box that is not four numbers, such as one of sample "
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
                f"{counted(count, f'of its {len(is_crowd):,} objects have')} iscrowd, and crowds are not targets. Pass "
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
