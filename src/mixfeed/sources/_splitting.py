"""Choosing some of a source's rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError, counted
from mixfeed._base.keys import named_key
from mixfeed._index.listing import composed
from mixfeed._plan.factors import Labels
from mixfeed.fields._arrays import as_array, is_array

_COPY_MARK = re.compile(r"\.rf\.[0-9a-f]{32}")  # Roboflow names each copy `photo_jpg.rf.<hash>.jpg`


def check_rows(indices: Any, length: int) -> np.ndarray:
    """The argument ``indices`` as int64 rows. Negative ones count from the end."""
    if isinstance(indices, slice):
        indices = range(length)[indices]
    if isinstance(indices, (set, frozenset)):
        indices = sorted(indices)
    if isinstance(indices, str) or not isinstance(indices, Iterable):
        raise SourceError(f"indices must be a list of samples' numbers, not {indices!r}.")
    rows = as_array(indices if is_array(indices) else list(indices))
    if rows.dtype == bool and rows.shape == (length,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise SourceError("indices selects no sample.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise SourceError(f"indices must be whole numbers, or {length:,} bools, not {rows.shape} of {rows.dtype}.")
    for outside in rows[(rows < -length) | (rows >= length)][:1]:
        raise SourceError(f"indices holds {outside}, but the source has {counted(length, 'samples')}.")
    return rows.astype(np.int64) % length


def check_groups(groups: Any, length: int) -> list[Any]:
    """The argument ``groups``, where it gives a key for each sample."""
    if isinstance(groups, (str, Mapping, Set)) or not isinstance(groups, Iterable):
        raise SourceError(f"groups must be a list with a key for each sample, not a {type(groups).__name__}.")
    keys = [key.tolist() if hasattr(key, "tolist") else key for key in groups]  # NumPy's and torch's print otherwise
    if len(keys) != length:
        raise SourceError(
            f"groups has {counted(len(keys), 'keys')}, but the source has {counted(length, 'samples')}. Give one for "
            "each."
        )
    for row, key in enumerate(keys):
        if key is None or key != key:
            raise SourceError(f"groups has no key for sample {row}. Give each sample one, such as its own id.")
        if type(key).__repr__ is object.__repr__:
            raise SourceError(f"groups holds a {type(key).__name__}, which differs between runs. Give text or numbers.")
    return keys


def ids_of_copies(samples: Iterable[tuple[Any, str]]) -> dict[Any, Any]:
    """From samples' ids and file names: for each augmented copy of a photo but the first, the id of the first."""
    by_photo: dict[str, set[Any]] = {}
    for id, name in samples:
        if mark := _COPY_MARK.search(name):
            by_photo.setdefault(name[: mark.start()], set()).add(id)
    in_order = (sorted(ids, key=str) for ids in by_photo.values())
    return {id: first for first, *others in in_order for id in others}


def first_share(ids: Iterable[Any], share: float, seed: int, labels: Labels | None) -> np.ndarray:
    """Whether each sample is among the ``share`` whose ids hash lowest, in each class if there are ``labels``.

    Samples that have one id stay together. Users' splits rely on this never changing.
    """
    keys = np.fromiter((named_key(seed, "split", composed(str(id))) for id in ids), np.uint64)
    _, first_rows, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    strata = np.zeros(len(sizes), np.int64) if labels is None else _rarest_classes(labels.compact())[first_rows]
    _, strata = np.unique(strata, return_inverse=True)
    totals = np.bincount(strata, sizes)

    order = np.argsort(strata, kind="stable")
    ahead = np.empty(len(sizes))  # the samples of its stratum that come before each group
    ahead[order] = np.cumsum(sizes[order]) - sizes[order]
    ahead -= (np.cumsum(totals) - totals)[strata]
    return (ahead + sizes / 2 <= _quotas(totals, share)[strata])[groups]


def _quotas(totals: np.ndarray, share: float) -> np.ndarray:
    """Whole numbers near ``totals * share`` that add up to the nearest whole share of the sum."""
    exact = totals * share
    quotas = np.floor(exact)
    left_over = round(totals.sum() * share) - int(quotas.sum())
    quotas[np.argsort(quotas - exact, kind="stable")[:left_over]] += 1
    return quotas


def _rarest_classes(labels: Labels) -> np.ndarray:
    """For each image, a number that stands for its rarest class; -1 if it has none."""
    rarity = np.argsort(np.argsort(-labels.images_per_class(), kind="stable"))
    return labels.largest(rarity, default=-1).astype(np.int64)
