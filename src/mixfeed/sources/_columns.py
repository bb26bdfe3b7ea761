"""What a plan needs to know of a source, or an error that says how to supply it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._plan.factors import Labels
from mixfeed.sources._adapting import as_built_in, as_source
from mixfeed.sources._dataset import Dataset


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
