"""Taking the targets out of an evaluation's filler rows and substitutes, so that no metric can count them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._sample.kind import Kind
from mixfeed.fields import Mask
from mixfeed.fields._arrays import has_rows, is_array, is_raster, is_tensor, number_kind
from mixfeed.fields._conventions import KINDS, PER_IMAGE_MEMBERS, count_objects
from mixfeed.fields._dense import can_hold
from mixfeed.fields._nested import is_nested
from mixfeed.fields._plain import NO_LABEL, ClassList

_LABELS = ("label", "labels")


def blank_item(item: Any, kinds: Mapping[str, Kind]) -> Any:
    """A dataset's dict or ``(input, target)``, without targets. The item itself is not changed."""
    if isinstance(item, Mapping):
        count = count_objects(item, kinds)
        return {name: _blank(name, value, kinds, count) for name, value in item.items()}
    if type(item) in (tuple, list) and len(item) == 2:
        is_mask = is_array(item[1]) and item[1].ndim == 2 and number_kind(item[1]) != "f"
        name = "mask" if is_mask else "target" if is_raster(item[1]) else "label"
        return type(item)([item[0], _blank(name, item[1], kinds, None)])
    return item


def blank_row(batch: dict[str, Any], row: int, kinds: Mapping[str, Kind]) -> None:
    """Take one row's targets out of a batch."""
    fields = {name: column[row] for name, column in batch.items() if _may_hold_targets(name, column, kinds)}
    for name, value in blank_item(fields, kinds).items():
        if value is not fields[name]:
            batch[name][row] = value


def _may_hold_targets(name: str, column: Any, kinds: Mapping[str, Kind]) -> bool:
    is_pixels = name not in kinds or kinds[name]._is_image or kinds[name]._has_branches
    return not is_pixels and (is_tensor(column) or isinstance(column, list))


def _blank(name: str, value: Any, kinds: Mapping[str, Kind], object_count: int | None) -> Any:
    kind = kinds.get(name) or KINDS.get(name)
    if is_nested(value):
        return _without_objects(value)
    if isinstance(kind, Mask):
        return _filled(value, kind.ignore_index)
    is_per_object = kind._per_object if kind else object_count is not None and name in ("labels", "masks", "keypoints")
    if is_per_object or isinstance(kind, ClassList):
        return value[:0] if has_rows(value) else value
    return _filled(value, NO_LABEL) if name in _LABELS else value


def _without_objects(target: Any) -> Any:
    """For a list of objects, or a dict whose members have a row for each."""
    if not isinstance(target, Mapping):
        return target[:0]
    return {key: rows[:0] if has_rows(rows) and key not in PER_IMAGE_MEMBERS else rows for key, rows in target.items()}


def _filled(value: Any, number: int) -> Any:
    """``number`` in the type and the shape of ``value``, if that can hold it."""
    if type(value) in (int, float):
        return type(value)(number)
    if isinstance(value, np.number):
        return _filled(np.asarray(value), number)[()]
    if not is_array(value) or not can_hold(value.reshape(-1), number):
        return value
    filled = value.copy() if isinstance(value, np.ndarray) else value.clone()
    filled[...] = number
    return filled
