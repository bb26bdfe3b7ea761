"""Samples to a batch: drafts by the batch table's rules, and anything else as ``DataLoader`` would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.adopt import adopt, as_sample
from mixfeed._sample.draft import NO_LABEL, Draft
from mixfeed._sample.render import Allocate, Table

_LARGE = 1 << 16
_LISTS = frozenset({"tags", "captions", "negative_classes", "non_exhaustive_classes"})


class EarlyStacks:
    """Moves a user's large tensors into the batch as they come, while they are still in the processor's cache."""

    def __init__(self, rows: int, allocate: Allocate) -> None:
        self._rows, self._allocate = rows, allocate
        self._stacks: dict[Any, torch.Tensor] = {}

    def place(self, row: int, item: Any) -> Any:
        """``item``, with views of the batch in place of the large tensors at its top level."""
        if type(item) is dict:
            return {key: self._placed(row, key, value) for key, value in item.items()}
        if type(item) in (tuple, list):
            return type(item)(self._placed(row, key, value) for key, value in enumerate(item))
        return self._placed(row, None, item)

    def _placed(self, row: int, key: Any, value: Any) -> Any:
        if not _is_plain_tensor(value) or value.nbytes < _LARGE:
            return value
        if row == 0:
            self._stacks[key] = self._allocate((self._rows, *value.shape), value.dtype)
        stack = self._stacks.get(key)
        if stack is None or stack.shape[1:] != value.shape or stack.dtype != value.dtype:
            return value
        view: Any = stack[row].copy_(value)
        view._mixfeed_stack = stack
        return view


def collate_rows(
    rows: Sequence[Any], allocate: Allocate, begin_row: Callable[[int], None], *, convert_later: bool
) -> Any:
    """``begin_row`` is told of each row just before its pixels are worked on, and of -1 after the last."""
    if Draft not in map(type, rows) and not _holds_pil_image(rows[0]):
        return _collate_items(rows, allocate)
    drafts = [row if type(row) is Draft else _adopt(row) for row in rows]
    table = Table(drafts, allocate, convert_later=convert_later)
    for row in range(len(drafts)):
        begin_row(row)
        table.paint(row)
    begin_row(-1)
    keys = dict.fromkeys(key for draft in drafts for key in draft.fields)
    fields = {key: _collate_field(key, [draft.fields.get(key) for draft in drafts], allocate) for key in keys}
    return {**fields, **table.columns}


def _holds_pil_image(item: Any) -> bool:
    """``DataLoader`` could not collate such an item, so there is no behaviour of its to keep."""
    return isinstance((as_sample(item) or {}).get("image"), Image.Image)


def _adopt(item: Any) -> Draft:
    if (sample := as_sample(item)) is None:
        raise MixfeedError(
            f"A {type(item).__name__} cannot share a batch with images. Let the dataset give a dict with 'image', "
            "an image or (image, label); or set alone=True on its part; or pass a collate_fn."
        )
    return adopt(sample)


def _collate_field(key: str, values: list[Any], allocate: Allocate) -> Any:
    if key == "label" and set(map(type, values)) == {int}:
        return torch.from_numpy(np.array(values, np.int64))
    if key == "label" and all(value is None or _is_whole(value) for value in values):
        return torch.from_numpy(np.array([NO_LABEL if value is None else int(value) for value in values], np.int64))
    if key in _LISTS:
        return [[] if value is None else value for value in values]
    # Only numbers and arrays of one shape stack; the rest stays a list with an entry for each row.
    if key in ("id", "json") or not all(
        isinstance(v, (int, float, np.number, np.ndarray, torch.Tensor)) for v in values
    ):
        return values
    return _collate_items(values, allocate) if len({np.shape(value) for value in values}) == 1 else values


def _is_plain_tensor(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided and value.is_cpu and not value.requires_grad


def _is_whole(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0 and not value.is_floating_point()
    return isinstance(value, (int, np.integer))


def _collate_items(items: Sequence[Any], allocate: Allocate) -> Any:
    def stack(tensors: Sequence[torch.Tensor], *, collate_fn_map: Any = None) -> torch.Tensor:
        first = tensors[0]
        if not all(_is_plain_tensor(tensor) and tensor.dtype == first.dtype for tensor in tensors):
            return default_collate_fn_map[torch.Tensor](tensors, collate_fn_map=collate_fn_map)
        if all(hasattr(tensor, "_mixfeed_stack") for tensor in tensors):
            return first._mixfeed_stack  # type: ignore[attr-defined]
        return torch.stack(tuple(tensors), out=allocate((len(tensors), *first.shape), first.dtype))

    return collate(list(items), collate_fn_map={**default_collate_fn_map, torch.Tensor: stack})
