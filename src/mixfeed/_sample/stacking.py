"""Stacking items that are no samples as ``DataLoader`` would, but into memory of our choosing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
"""Gives an uninitialised, contiguous CPU tensor."""

_LARGE = 1 << 16


def allocate_new(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype, device="cpu")


def on_cpu() -> contextlib.AbstractContextManager[Any]:
    """Keeps a default device, such as ``torch.set_default_device`` sets, out of loading."""
    has_default = torch.overrides.has_torch_function((None,))  # true only under a mode, which slows every torch call
    return torch.device("cpu") if has_default else contextlib.nullcontext()


class Stacker:
    """Collates so many items. Large tensors move into the batch as they come, while the processor still caches them."""

    def __init__(self, rows: int, allocate: Allocate) -> None:
        self._rows = rows
        self._allocate = allocate
        self._stacks: dict[Any, torch.Tensor] = {}

    def place(self, row: int, item: Any) -> Any:
        """``item``, with views of the batch in place of the large tensors at its top level."""
        if type(item) is dict:
            return {key: self._placed(row, key, value) for key, value in item.items()}
        if type(item) in (tuple, list):
            return type(item)(self._placed(row, key, value) for key, value in enumerate(item))
        return self._placed(row, None, item)

    def collate(self, items: Sequence[Any]) -> Any:
        return collate(list(items), collate_fn_map={**default_collate_fn_map, torch.Tensor: self._stack})

    def _stack(self, tensors: Sequence[torch.Tensor], *, collate_fn_map: Any = None) -> torch.Tensor:
        first = tensors[0]
        if not all(_is_plain_tensor(tensor) and tensor.dtype == first.dtype for tensor in tensors):
            return default_collate_fn_map[torch.Tensor](tensors, collate_fn_map=collate_fn_map)
        addresses = [tensor.data_ptr() for tensor in tensors]
        for stack in self._stacks.values():
            if addresses == [stack.data_ptr() + row * first.nbytes for row in range(len(stack))]:
                return stack
        return torch.stack(tuple(tensors), out=self._allocate((len(tensors), *first.shape), first.dtype))

    def _placed(self, row: int, key: Any, value: Any) -> Any:
        if not _is_plain_tensor(value) or value.nbytes < _LARGE:
            return value
        if row == 0:
            self._stacks[key] = self._allocate((self._rows, *value.shape), value.dtype)
        stack = self._stacks.get(key)
        if stack is None or stack.shape[1:] != value.shape or stack.dtype != value.dtype:
            return value
        return stack[row].copy_(value)


def stack_items(items: Sequence[Any], allocate: Allocate) -> Any:
    return Stacker(len(items), allocate).collate(items)


def _is_plain_tensor(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided and value.is_cpu and not value.requires_grad
