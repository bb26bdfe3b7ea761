"""What a loader makes of whatever it is given as a source."""

from __future__ import annotations

import sys
from typing import Any

from mixfeed._base.errors import SourceError
from mixfeed.sources._dataset import Dataset, is_map_style
from mixfeed.sources._indexed import Indexed, is_built_in
from mixfeed.sources._splitting import check_rows
from mixfeed.sources._table.hugging_face import plain_arguments
from mixfeed.sources._table.source import Table
from mixfeed.sources._view import View


def as_source(name: str, dataset: Any) -> Indexed | Dataset:
    """A built-in source or a view where that is possible, and else a ``Dataset``. ``name`` is for errors."""
    if not is_map_style(dataset):
        raise SourceError(
            f"Source {name!r} is a {type(dataset).__name__}, but must be one of mixfeed.sources or have __len__ and "
            "__getitem__. To mix iterables, use mixfeed.combine."
        )
    if isinstance(dataset, Dataset):
        return dataset
    source = as_built_in(dataset)
    if source is not None:
        return source
    wrapped = Dataset(dataset)
    wrapped._is_declared = False
    return wrapped


def as_built_in(dataset: Any) -> Indexed | None:
    """A built-in source itself, and torch's ``Subset`` and ``ConcatDataset`` of such sources as views."""
    if is_built_in(dataset):
        return dataset
    data = sys.modules.get("torch.utils.data")  # without which there is neither
    view = None
    if data and type(dataset) is data.Subset and len(dataset) and (member := as_built_in(dataset.dataset)):
        view = View(f"Subset({member._title})", [member], check_rows(dataset.indices, len(member)))
    elif data and type(dataset) is data.ConcatDataset:
        members = [member for member in map(as_built_in, dataset.datasets) if member is not None]
        if len(members) == len(dataset.datasets) and len({frozenset(member._schema) for member in members}) == 1:
            view = View(f"ConcatDataset({', '.join(member._title for member in members)})", members, None)
    if view is not None:
        view._former_identities = ("",)  # that of any user's dataset
    return view


def as_table(dataset: Any) -> Table | None:
    """A Hugging Face dataset as a table that gives the same fields, if there is such a table."""
    arguments = plain_arguments(dataset)
    return None if arguments is None else Table(dataset, **arguments)
