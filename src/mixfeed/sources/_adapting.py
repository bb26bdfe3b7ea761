"""What a loader makes of whatever it is given as a source, and what its plan needs to know of that."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._plan.factors import Labels
from mixfeed.sources._dataset import Dataset, is_map_style
from mixfeed.sources._indexed import Indexed, is_built_in
from mixfeed.sources._splitting import check_rows
from mixfeed.sources._table.formats import plain_arguments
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


def length_of(name: str, source: Any) -> int:
    length = len(as_source(name, source))
    if length == 0:
        raise SourceError(f"Source {name!r} is empty. Remove its part, or check its path and filters.")
    return length


def identities_of(name: str, source: Any) -> tuple[str, ...]:
    """Its identity, and then those that earlier releases gave it."""
    source = as_source(name, source)
    return source._identity, *source._former_identities


def class_names_of(source: Any) -> list[str]:
    """The name of each label. Empty if the source does not say."""
    classes = getattr(source, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, (list, tuple)) else []


def sizes_of(name: str, source: Any) -> np.ndarray:
    """(n, 2) heights and widths."""
    sizes = _column(source, "sizes")
    if sizes is None or np.shape(sizes) != (len(source), 2):
        raise SourceError(
            f"group_by_aspect needs the image sizes of source {name!r}. "
            f"Give its dataset an attribute `sizes`: a (height, width) for each of its {len(source):,} samples."
        )
    return np.asarray(sizes)


def labels_of(name: str, source: Any, option: str) -> Labels:
    """``option`` says in an error what needs them."""
    labels = _column(source, "labels")
    if labels is None or not len(labels.values):
        raise SourceError(
            f"{option} needs the classes of source {name!r}, which has none. A dataset of your own gives them as an "
            f"attribute `labels`: a whole number, or a list of them, for each of its {len(source):,} samples."
        )
    return labels.compact()


def _column(source: Any, name: str) -> Any:
    """An attribute that a user has set comes before the source's own column."""
    given = Dataset(source)._column(name)
    view = as_built_in(source) if given is None else None
    return given if view is None else view._column(name)
