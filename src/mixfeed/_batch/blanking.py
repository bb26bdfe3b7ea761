"""Taking the targets out of an evaluation's filler rows and substitutes, so that no metric can count them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mixfeed.fields._arrays import dtype_of, is_array, is_raster, is_tensor
from mixfeed.fields._forms import count_objects
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind, PerObject, Plain
from mixfeed.fields._nested import Nested, is_nested
from mixfeed.fields._rasters import Image, Views


def blank_item(item: Any, kinds: Mapping[str, Kind]) -> Any:
    """A dict of fields or ``(input, target)``, without targets. The item itself is not changed."""
    if isinstance(item, Mapping):
        has_objects = count_objects(item, kinds) is not None
        return {name: _kind_of(name, value, kinds, has_objects).blank(value) for name, value in item.items()}
    if type(item) in (tuple, list) and len(item) == 2:
        is_mask = is_array(item[1]) and item[1].ndim == 2 and dtype_of(item[1]).kind != "f"
        name = "mask" if is_mask else "target" if is_raster(item[1]) else "label"
        return type(item)([item[0], _kind_of(name, item[1], kinds, False).blank(item[1])])
    return item


def blank_row(batch: dict[str, Any], row: int, kinds: Mapping[str, Kind]) -> None:
    """The same for one row of a batch."""
    for fields in batch.get("view_fields", ()):
        blank_row(fields, row, {**KINDS, **kinds, "objects": PerObject()})
    names = [name for name in batch if name in kinds and not isinstance(kinds[name], (Image, Views))]
    fields = {name: batch[name][row] for name in names if is_tensor(batch[name]) or isinstance(batch[name], list)}
    for name, value in blank_item(fields, kinds).items():
        if value is not fields[name]:
            batch[name][row] = value


def _kind_of(name: str, value: Any, kinds: Mapping[str, Kind], has_objects: bool) -> Kind:
    if is_nested(value):
        return Nested()
    kind = kinds.get(name) or KINDS.get(name)
    if kind is None and has_objects and name in ("labels", "masks", "keypoints"):
        return PerObject()
    is_label = name in ("label", "labels") and not (kind and kind.per_object)
    return KINDS["label"] if is_label else kind or Plain()
