"""The plain kinds that hold classes, and those of the other keys that built-in sources give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed.fields._arrays import as_array, as_numbers, filled, has_rows, is_tensor
from mixfeed.fields._kind import Kind, PerObject, Plain, Size

NO_LABEL = -100  # what cross_entropy ignores


class Label(Plain):
    """An image's class: int64 ``(B,)``, with ``NO_LABEL`` in rows that have none."""

    def collate(self, values: list[Any], example: Any) -> Any:
        if set(map(type, values)) == {int}:
            return np.array(values, np.int64)
        if example is None or all(value is None or is_whole(value) for value in (example, *values)):
            return np.array([NO_LABEL if value is None else int(value) for value in values], np.int64)
        return values

    def blank(self, value: Any) -> Any:
        return filled(value, NO_LABEL)

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        if type(value) is int or np.ndim(value) == 0:
            label = table.item(int(value)) if value >= 0 else -1
            return label if label >= 0 else NO_LABEL
        merged = np.full(count, np.nan, np.float32)  # the value has a number for each class
        np.fmax.at(merged, table[table >= 0], as_array(value)[table >= 0])
        return np.where(np.isin(np.arange(count), table), merged, np.float32(0))


class Shares(NamedTuple):
    """A label that may be mixed with others."""

    shares: np.ndarray
    """Each class's share, before smoothing."""
    smoothing: float


class SoftLabel(Plain):
    """The value is ``Shares``. A batch has float32 ``(B, classes)``, with zeros in rows that have no label."""

    def convert(self, name: str, value: Any, size: Size) -> Shares:
        return Shares(as_array(value, np.float32), smoothing=0)

    def collate(self, values: list[Any], example: Any) -> np.ndarray:
        present = [value for value in (*values, example) if value is not None]
        if not all(type(value) is Shares for value in present):
            raise MixfeedError(
                "MixUp or CutMix has made some rows' labels soft, but not all. Give it to every part that shares "
                "batches, with RandomApply(p=0) around it where nothing should be mixed."
            )
        classes, *others = {len(value.shares) for value in present}
        if others:
            raise MixfeedError("Parts that share batches must give MixUp and CutMix the same num_classes.")
        column = np.zeros((len(values), classes), np.float32)
        for row, value in zip(column, values):
            if value is not None:
                row[:] = value.shares * (1 - value.smoothing) + value.smoothing / classes
        return column

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, (SoftLabel, Label))


class Classes(PerObject):
    """Each object's class, as int64."""

    def convert(self, name: str, value: Any, size: Size) -> np.ndarray:
        return super().convert(name, as_numbers(name, value, np.int64), size)

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        labels = table[as_array(value, np.int64)]
        return value.new_tensor(labels) if is_tensor(value) else labels


class Listed(Plain):
    """Never stacked."""

    stacks = False


class Lists(Listed):
    """A list for each image, which is empty in rows that have none."""

    def collate(self, values: list[Any], example: Any) -> Any:
        return [[] if value is None else value for value in values]

    def join(self, values: Sequence[Any]) -> Any:
        return list(dict.fromkeys(entry for value in values for entry in value))


class ClassList(Lists):
    """Classes that describe the whole image."""

    def blank(self, value: Any) -> Any:
        return value[:0] if has_rows(value) else value

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        return [label for label in dict.fromkeys(table[as_array(value, np.int64)].tolist()) if label >= 0]


class AbsentClasses(ClassList):
    """Classes that an image is known not to hold."""

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        """A merged class is absent only if all that went into it are."""
        may_be_there = np.delete(table, as_array(value, np.int64))
        return [label for label in super().relabel(value, table, count) if label not in may_be_there]

    def join(self, values: Sequence[Any]) -> Any:
        return [entry for entry in values[0] if all(entry in value for value in values)]


def is_whole(value: Any) -> bool:
    if is_tensor(value):
        return value.ndim == 0 and not value.is_floating_point()
    return isinstance(value, (int, np.integer))
