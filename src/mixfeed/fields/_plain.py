"""Fields that no transform touches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.kind import Kind
from mixfeed.fields._arrays import as_array, has_rows, is_array, is_tensor

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table

NO_LABEL = -100  # what cross_entropy ignores


class Plain(Kind):
    """Untouched by transforms. A batch stacks numbers and arrays of one shape, and lists anything else.

    Example:
        ``Plain()`` for a camera's matrix, or for an array that only happens to have the image's size.
    """

    def _objects_dropped(self, sample: LazySample, name: str, count: int) -> None:
        if self._inferred:
            warn_if_per_object(sample, name, count)

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        are_numbers = all(isinstance(value, (int, float, np.number)) or _is_numeric_array(value) for value in values)
        return table.stack(values) if are_numbers and len({np.shape(value) for value in values}) == 1 else values

    def _can_collate(self, other: Kind) -> bool:
        return isinstance(other, Plain)

    def _row(self, column: Any, value: Any) -> Any:
        return value


class Label(Plain):
    """An image's class: int64 ``(B,)``, with ``NO_LABEL`` in rows that have none."""

    _inferred = True

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        if set(map(type, values)) == {int}:
            return table.tensor(np.array(values, np.int64))
        if _is_whole(example) and all(value is None or _is_whole(value) for value in values):
            return table.tensor(np.array([NO_LABEL if value is None else int(value) for value in values], np.int64))
        if example is None:
            return table.tensor(np.full(len(values), NO_LABEL, np.int64))
        return super()._collate(values, example, table)

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        if _is_whole(values[0]):
            warn(
                f"Several images were joined, and {name!r} is only the first one's. For labels, use MixUp or CutMix.",
                once=True,
            )
        return values[0]

    def _relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        if type(value) is int or np.ndim(value) == 0:
            label = table.item(int(value)) if value >= 0 else -1
            return label if label >= 0 else NO_LABEL
        merged = np.full(count, np.nan, np.float32)  # the value has a number for each class
        np.fmax.at(merged, table[table >= 0], as_array(value)[table >= 0])
        return np.where(np.isin(np.arange(count), table), merged, np.float32(0))

    def _row(self, column: Any, value: Any) -> Any:
        return column[0] if type(value) is int else value


class Listed(Plain):
    """Never stacked."""

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        return values


class Lists(Plain):
    """A list for each image, which is empty in rows that have none."""

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        return [[] if value is None else value for value in values]

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        return list(dict.fromkeys(entry for value in values for entry in value))


class ClassList(Lists):
    """Classes that describe the whole image."""

    def _relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        return [label for label in dict.fromkeys(table[as_array(value, np.int64)].tolist()) if label >= 0]


class AbsentClasses(ClassList):
    """Classes that an image is known not to hold."""

    def _relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        """A merged class is absent only if all that went into it are."""
        may_be_there = np.delete(table, as_array(value, np.int64))
        return [label for label in super()._relabel(value, table, count) if label not in may_be_there]

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        return [entry for entry in values[0] if all(entry in value for value in values)]


class Mixture(NamedTuple):
    """A label that may be mixed with others."""

    shares: np.ndarray
    """Each class's, before smoothing."""
    smoothing: float


class SoftLabel(Kind):
    """The value is a ``Mixture``. A batch has float32 ``(B, classes)``, with zeros in rows that have no label."""

    _inferred = True

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        sample.add(name, self, Mixture(as_array(value, np.float32), smoothing=0))

    def _accepts(self, value: Any) -> bool:
        return is_array(value) and value.ndim == 1

    def _can_collate(self, other: Kind) -> bool:
        if type(other) is Label and not other._is_absent:
            raise MixfeedError(
                "MixUp or CutMix has made some rows' labels soft, but not all. Give it to every part that shares "
                "batches, with RandomApply(p=0) around it where nothing should be mixed."
            )
        return super()._can_collate(other)

    def _collate(self, values: list[Any], example: Mixture, table: Table) -> Any:
        classes = len(example.shares)
        column = np.zeros((len(values), classes), np.float32)
        for row, value in zip(column, values):
            if value is not None:
                row[:] = value.shares * (1 - value.smoothing) + value.smoothing / classes
        return table.tensor(column)


class Unmovable(Plain):
    """A value that looks as if it should follow the image, in a form that no kind reads."""

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        sample.add(name, self, value)
        warn(
            f"{name!r} looks like an annotation, but mixfeed cannot read its form, so it does not move with the image. "
            f"Give it a kind from mixfeed.fields with sources.Dataset(fields=); if it should stay, that is Plain().",
            once=True,
        )


def warn_if_per_object(sample: LazySample, name: str, count: int) -> None:
    value: Any = sample.values.get(name)
    if has_rows(value) and len(value) == count:
        warn(did_not_follow(name), once=True)


def did_not_follow(name: str) -> str:
    return (
        f"A box was dropped or added, and {name!r} has a row for each box but did not follow. Declare it with "
        f"sources.Dataset(fields={{{name!r}: fields.PerObject()}}), or as Plain() if it describes the whole image."
    )


def _is_numeric_array(value: Any) -> bool:
    return is_array(value) and (is_tensor(value) or value.dtype.kind in "biufc")


def _is_whole(value: Any) -> bool:
    if is_tensor(value):
        return value.ndim == 0 and not value.is_floating_point()
    return isinstance(value, (int, np.integer))
