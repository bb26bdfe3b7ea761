"""What a loader can learn about a user's own map-style dataset."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.columns import offsets_of
from mixfeed._plan.factors import Labels
from mixfeed.sources._base import Source


def is_built_in(source: Any) -> bool:
    """A subclass with a ``__getitem__`` of its own is user code, which the fast path must not skip."""
    kind = type(source)
    return isinstance(source, Source) and kind.__getitem__ is Source.__getitem__ and kind.__len__ is Source.__len__


def length_of(name: str, source: Any) -> int:
    if isinstance(source, (str, bytes)) or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise SourceError(
            f"Source {name!r} is a {type(source).__name__}, but must be one of mixfeed.sources or have __len__ and "
            "__getitem__. To mix iterables, use mixfeed.combine."
        )
    if len(source) == 0:
        raise SourceError(f"Source {name!r} is empty. Remove its part, or check its path and filters.")
    return len(source)


def identity_of(source: Any) -> str:
    return source._index.facts["identity"] if isinstance(source, Source) else ""


def sizes_of(name: str, source: Any) -> np.ndarray:
    """(n, 2) heights and widths."""
    sizes = getattr(source, "sizes", None)
    if sizes is None and isinstance(source, Source):
        sizes = source._sizes()
    if sizes is None or np.shape(sizes) != (len(source), 2):
        raise SourceError(
            f"group_by_aspect needs the image sizes of source {name!r}. "
            f"Give its dataset an attribute `sizes`: a (height, width) for each of its {len(source):,} samples."
        )
    return np.asarray(sizes)


def labels_of(name: str, source: Any, option: str) -> Labels:
    given: Any = next((v for key in ("labels", "targets") if (v := getattr(source, key, None)) is not None), None)
    labels = None
    if given is None and isinstance(source, Source):
        labels = source._labels()
    elif hasattr(given, "__len__") and len(given) == len(source):
        labels = _as_labels(given)
    if labels is None or not len(labels.values):
        raise SourceError(
            f"{option} needs the classes of source {name!r}, which has none. A dataset of your own gives them as an "
            f"attribute `labels`: a whole number, or a list of them, for each of its {len(source):,} samples."
        )
    if labels.values.max() > 2**24:  # sparse ids would make the per-class tables huge
        labels = Labels(np.unique(labels.values, return_inverse=True)[1], labels.offsets)
    return labels


def _as_labels(given: Any) -> Labels | None:
    try:
        if np.ndim(given[0]) == 0 and not isinstance(given[0], (set, frozenset)):
            return Labels.one_each(np.asarray(given).astype(np.int64, casting="same_kind"))
        labels = Labels(np.fromiter(chain.from_iterable(given), np.int64), offsets_of(map(len, given)))
    except (TypeError, ValueError):
        return None
    return labels if labels.values.min(initial=0) >= 0 else None
