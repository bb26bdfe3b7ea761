"""Cutting and joining batches by rows. They are collated already, by whichever loader made them.

A batch is a column, a mapping of batches, or a list or tuple of columns as ``DataLoader`` makes. A column is a tensor,
an array or a list of rows. At the top, a list that begins with a tensor holds columns. Inside a mapping, only
``views`` does, and ``view_fields`` holds a mapping of them for each view.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError


def count_rows(batch: Any, may_hold_columns: bool = True) -> int:
    """The batch's size."""
    if isinstance(batch, Mapping) and batch:
        key = next(iter(batch))
        return count_rows(batch[key], key == "views")
    return len(batch[0] if may_hold_columns and _holds_columns(batch) else _checked(batch))


def cut_rows(batch: Any, rows: slice) -> Any:
    """A batch of just these rows."""
    return _map_columns(lambda columns: _checked(columns[0])[rows], [batch])


def join_rows(batches: Sequence[Any]) -> Any:
    """One batch of all their rows."""
    return _map_columns(_concatenate, batches)


def _map_columns(function: Callable[[Sequence[Any]], Any], batches: Sequence[Any], key: Any = None) -> Any:
    """A batch like the first, with ``function`` of all the batches' columns in each column's place."""
    first = batches[0]
    try:
        if isinstance(first, Mapping):
            if any(batch.keys() != first.keys() for batch in batches):
                raise ValueError(f"their keys are {[list(batch) for batch in batches]}")
            return {name: _map_columns(function, [batch[name] for batch in batches], name) for name in first}
        holds_views = key == "view_fields" and bool(first) and isinstance(first[0], Mapping)
        if holds_views or (key in (None, "views") and _holds_columns(first)):
            return [_map_columns(function, columns, place) for place, columns in enumerate(zip(*batches, strict=True))]
        return function(batches)
    except (ValueError, TypeError, RuntimeError, AttributeError) as error:
        what = repr(key) if isinstance(key, str) else "batches"
        raise MixfeedError(f"The loaders' {what} cannot be mixed, as they differ in layout: {error}") from error


def _concatenate(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], torch.Tensor):
        return torch.cat(list(columns))
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return [row for column in columns for row in column]


def _holds_columns(batch: Any) -> bool:
    return isinstance(batch, (list, tuple)) and bool(batch) and getattr(batch[0], "ndim", 0) > 0


def _checked(column: Any) -> Any:
    if not isinstance(column, (list, tuple)) and getattr(column, "ndim", 0) == 0:
        raise MixfeedError(
            f"Mixed batches are made of rows, but a batch holds a {type(column).__name__}, which has none."
        )
    return column
