"""What a loader makes of whatever it is given as a source, and what its plan needs to know of that."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._plan.factors import Labels
from mixfeed.sources._dataset import Dataset, is_map_style
from mixfeed.sources._derived import identity_of_source
from mixfeed.sources._source import Source, View
from mixfeed.sources._splitting import check_rows
from mixfeed.sources._table.formats import plain_arguments
from mixfeed.sources._table.source import Table

_Column = TypeVar("_Column")


def as_source(name: str, dataset: Any) -> Source:
    """A source itself, a view where that is possible, and else a ``Dataset``. ``name`` is for errors."""
    if isinstance(dataset, (str, os.PathLike)):
        raise SourceError(
            f"Source {name!r} is a path. Open it first, as in mixfeed.sources.ImageFolder({str(dataset)!r}). Or let "
            "`mixfeed init` tell its format and write a recipe, which mixfeed.from_recipe opens."
        )
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.DataLoader):
        raise SourceError(
            f"Source {name!r} is a DataLoader. Pass its .dataset, which the loader then batches. To mix loaders as "
            "they are, use mixfeed.combine."
        )
    if not is_map_style(dataset):
        raise SourceError(
            f"Source {name!r} is a {type(dataset).__name__}, but must be one of mixfeed.sources or have __len__ and "
            "__getitem__. To mix iterables, use mixfeed.combine."
        )
    source = dataset if isinstance(dataset, Source) else _on_fast_path(dataset)
    if source is None:
        source = Dataset(dataset)
        source._is_declared = False
    return source


def _on_fast_path(dataset: Any) -> Source | None:
    """A source whose records the loader opens; or torch's ``Subset`` or ``ConcatDataset`` of such, as a view."""
    if isinstance(dataset, Source):
        return None if dataset._runs_user_code else dataset
    data = sys.modules.get("torch.utils.data")  # without which there is neither
    view = None
    if data and type(dataset) is data.Subset and len(dataset) and (member := _on_fast_path(dataset.dataset)):
        view = View(f"Subset({member._title})", [member], check_rows(dataset.indices, len(member)))
    elif data and type(dataset) is data.ConcatDataset:
        members = [member for member in map(_on_fast_path, dataset.datasets) if member is not None]
        fields = {frozenset(member._checked_schema) for member in members}
        if len(members) == len(dataset.datasets) and len(fields) == 1:
            view = View(f"ConcatDataset({', '.join(member._title for member in members)})", members, None)
    if view is not None:
        view._former_identities = ("",)  # the identity of any user's dataset
    return view


def wrapped_in(source: Any) -> Any:
    """What gives a ``Dataset``, or a view of user code, its items. None for anything else."""
    if isinstance(source, View) and source.schema is None:
        return source.members[0]
    return source.dataset if isinstance(source, Dataset) else None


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
    return identity_of_source(source), *source._former_identities


def class_names_of(source: Any) -> list[str]:
    """The name of each label. Empty if the source does not say."""
    classes = getattr(source, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, (list, tuple)) else []


def sizes_of(name: str, source: Any) -> np.ndarray:
    """(n, 2) heights and widths."""
    sizes = _column_of(name, source, Source._size_column)
    if sizes is None:
        raise SourceError(
            f"group_by_aspect needs the image sizes of source {name!r}. "
            f"Give its dataset an attribute `sizes`: a (height, width) for each of its {len(source):,} samples."
        )
    return sizes


def labels_of(name: str, source: Any, option: str) -> Labels:
    """``option`` says in an error what needs them."""
    labels = _column_of(name, source, Source._sampled_labels)
    if labels is None or not len(labels.values):
        raise SourceError(
            f"{option} needs the classes of source {name!r}, which has none. A dataset of your own gives them as an "
            f"attribute `labels`: a whole number, or a list of them, for each of its {len(source):,} samples."
        )
    return labels.compact()


def _column_of(name: str, source: Any, read: Callable[[Source], _Column | None]) -> _Column | None:
    """An attribute that a user has set on a ``Subset`` comes before the column of the source in it."""
    given = None if isinstance(source, Source) else read(Dataset(source))
    return read(as_source(name, source)) if given is None else given
