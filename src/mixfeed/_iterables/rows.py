"""Cutting and joining other loaders' batches by rows.

A batch is a tensor, an array, a list of rows, a mapping of batches, or a list or tuple of columns as ``DataLoader``
makes. At the top, a list that begins with a tensor holds columns; inside a mapping only ``views`` does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError

_ARRAYS = (torch.Tensor, np.ndarray)


def count_rows(batch: Any, columns: bool = True) -> int:
    """The batch's size. ``columns`` says whether a list here may hold columns."""
    if isinstance(batch, Mapping) and batch:
        key = next(iter(batch))
        return count_rows(batch[key], key == "views")
    return len(batch[0] if _has_columns(batch, columns) else _checked(batch))


def cut_rows(batch: Any, rows: slice, columns: bool = True) -> Any:
    """A batch of just these rows."""
    if isinstance(batch, Mapping):
        return {key: cut_rows(value, rows, key == "views") for key, value in batch.items()}
    if _has_columns(batch, columns):
        return [cut_rows(column, rows, False) for column in batch]
    return _checked(batch)[rows]


def join_rows(batches: Sequence[Any], columns: bool = True, what: str = "batches") -> Any:
    """One batch of all their rows. ``what`` names them in an error."""
    first = batches[0]
    try:
        if isinstance(first, Mapping):
            if any(batch.keys() != first.keys() for batch in batches):
                raise ValueError(f"their keys are {[list(batch) for batch in batches]}")
            return {key: join_rows([batch[key] for batch in batches], key == "views", repr(key)) for key in first}
        if _has_columns(first, columns):
            return [join_rows(column, False, what) for column in zip(*batches, strict=True)]
        if isinstance(first, _ARRAYS):
            return torch.cat(list(batches)) if isinstance(first, torch.Tensor) else np.concatenate(batches)
        return [row for batch in batches for row in batch]
    except (ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise MixfeedError(f"The loaders' {what} cannot be mixed, as they differ in layout: {error}") from error


def _has_columns(batch: Any, possible: bool) -> bool:
    return possible and isinstance(batch, (list, tuple)) and bool(batch) and getattr(batch[0], "ndim", 0) > 0


def _checked(rows: Any) -> Any:
    if not isinstance(rows, (list, tuple)) and getattr(rows, "ndim", 0) == 0:
        raise MixfeedError(
            f"Mixed batches are made of rows, but a batch holds a {type(rows).__name__}, which has none."
        )
    return rows
