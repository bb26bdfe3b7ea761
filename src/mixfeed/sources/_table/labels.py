"""A table's labels: numbers, names, lists of either, or a column for each class."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.classes import LabelSpace, classes_argument, numbered_classes, whole_labels
from mixfeed._index.columns import Columns, offsets_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import composed
from mixfeed.fields._plain import NO_LABEL
from mixfeed.sources._table.cells import BLANK_MARKS, NOT_GIVEN, NUMBER, CellError, Numbers, as_list, as_number
from mixfeed.sources._table.doubts import are_strays, doubt_names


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
