"""The views that a recipe may list under a source's ``then``. Each takes the source, and gives one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mixfeed._base.checks import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed.sources._adapting import as_source
from mixfeed.sources._base import Source


def _select(source: Any, indices: Any = None, start: int | None = None, stop: int | None = None) -> Source:
    if (indices is None) == (start is None and stop is None):
        raise MixfeedError("select takes a list of indices, or start and stop.")
    return as_source("select", source).select(slice(start, stop) if indices is None else indices)


def _split(
    source: Any, share: float, seed: int = 0, stratify: bool = False, take: str = "first", groups: Any = None
) -> Source:
    first, rest = as_source("split", source).split(share, seed, stratify, groups)
    return first if check_choice("take", take, ("first", "rest")) == "first" else rest


def _map_classes(source: Any, mapping: Any, classes: Any = None) -> Source:
    return as_source("map_classes", source).map_classes(mapping, classes)


def _as_tags(source: Any) -> Source:
    return as_source("as_tags", source).as_tags()


VIEWS: dict[str, Callable[..., Source]] = {
    "select": _select,
    "split": _split,
    "map_classes": _map_classes,
    "as_tags": _as_tags,
}
