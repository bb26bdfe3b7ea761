"""Going through a nested batch."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

from mixfeed._sample.deferred import Narrowed, Unconverted

Deferred = Unconverted | Narrowed
"""Stands for the tensor that its ``convert`` gives."""

_MOST_COLUMN_BYTES = 4 << 20  # beyond this, joining the tensors would cost more than their separate copies do


def map_batch(value: Any, on_tensor: Callable[[Any], Any], on_other: Callable[[Any], Any] | None = None) -> Any:
    """``on_tensor`` gets each tensor and each ``Deferred``. ``on_other`` is offered each other value before it is
    taken apart, and returns NotImplemented to pass it up.
    """
    if isinstance(value, (torch.Tensor, Unconverted, Narrowed)):
        return on_tensor(value)
    if isinstance(value, (str, int, float)) or value is None:
        return value
    result = on_other(value) if on_other else NotImplemented
    if result is not NotImplemented:
        return result
    if isinstance(value, Mapping):
        mapped = {key: map_batch(item, on_tensor, on_other) for key, item in value.items()}
        if type(value) is dict or not isinstance(value, MutableMapping):
            return mapped
        clone = copy.copy(value)
        clone.update(mapped)
        return clone
    if isinstance(value, (list, tuple)):
        items = [map_batch(item, on_tensor, on_other) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    record = value if isinstance(value, type) or not _attributes_of(value) else copy.copy(value)
    for name in _attributes_of(value) if record is not value else ():
        object.__setattr__(record, name, map_batch(getattr(value, name), on_tensor, on_other))
    return record


def _attributes_of(value: Any) -> list[str]:
    """A dataclass's, or those of a batch type as ``DataLoader``'s manual describes it."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", ())) if hasattr(value, "pin_memory") and not moves_itself(value) else []


def moves_itself(value: Any) -> bool:
    """Whether this is an object such as Detectron2's ``Instances``, which only its own ``to`` can move."""
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):  # a named tuple, of which a part must stay on the CPU
        return True
    is_walked = isinstance(value, (Mapping, list, tuple, type, torch.nn.Module)) or dataclasses.is_dataclass(value)
    return not is_walked and callable(getattr(value, "to", None))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is none of sparse, nested and quantized."""
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def is_column(value: Any) -> bool:
    """Whether this is a list of small tensors of one dtype, such as each image's boxes."""
    if type(value) is not list or len(value) < 2 or not all(type(row) is torch.Tensor for row in value):
        return False
    are_plain = all(row.is_cpu and is_dense(row) and not row.requires_grad for row in value)
    return (
        are_plain and len({row.dtype for row in value}) == 1 and sum(row.nbytes for row in value) <= _MOST_COLUMN_BYTES
    )
