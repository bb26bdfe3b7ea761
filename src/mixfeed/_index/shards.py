"""From what a user gives as ``shards`` to a list of files."""

from __future__ import annotations

import fnmatch
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mixfeed._base.errors import SourceError
from mixfeed._index.listing import is_litter
from mixfeed._storage import files as storage
from mixfeed._storage.locations import Locations
from mixfeed._storage.url import Url

MAX_SHARDS = 10**6

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")
_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")
_ARCHIVE = re.compile(r".*\.(tar(\.(gz|bz2|xz|zst))?|tgz)", re.I)  # compressed ones are refused, not missed


def find_shards(given: Any, locations: Locations) -> list[str]:
    """Lists and braces keep their order. What a folder or a wildcard gives is sorted."""
    patterns = [given] if isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable) else list(given)
    shards: list[str] = []
    for pattern in (locations.locate("Tar's shards", pattern) for pattern in patterns):
        is_literal = not isinstance(pattern, Url) and os.path.exists(pattern)
        for path in [pattern] if is_literal else _expand(pattern):
            if not is_literal and _WILDCARD.search(path.split("://")[-1].partition("/")[2]):
                found = list(_glob(path))
            elif not _ARCHIVE.fullmatch(path) and (listing := storage.scan(path)):
                found = [storage.join(path, n) for n in listing.files if _ARCHIVE.fullmatch(n) and not is_litter(n)]
            else:
                found = [path]
            if not found:
                raise SourceError(f"Tar's shards {path} names no .tar file. Check the path.")
            shards += found
            _check_count(len(shards))
    if not shards:
        raise SourceError("Tar's shards is an empty list. Give it a path, a folder, a pattern or a list of them.")
    return shards


def _check_count(count: int) -> None:
    if count > MAX_SHARDS:
        raise SourceError(f"Tar's shards names {count:,} files, over the limit of {MAX_SHARDS:,}. Use several parts.")


def _expand(pattern: str) -> Iterator[str]:
    def choices(group: str) -> tuple[Sequence[Any], str]:
        if "," in group:
            return group.split(","), "{}"
        first, last = group.split("..")
        return range(int(first), int(last) + 1), f"{{:0{len(first)}}}"

    pieces = _BRACES.split(pattern)
    groups = [choices(piece) if place % 2 else ([piece], "{}") for place, piece in enumerate(pieces)]
    if not (count := math.prod(len(values) for values, _ in groups)):
        raise SourceError(f"Tar's shards {pattern} has a range that runs backwards.")
    _check_count(count)
    for chosen in itertools.product(*([form.format(value) for value in values] for values, form in groups)):
        yield storage.beside(pattern, "".join(chosen))


def _glob(pattern: str) -> Iterator[str]:
    parts = pattern.split("/")
    fixed = 3 if isinstance(pattern, Url) else 1  # a host may have brackets
    first = next(place for place, part in enumerate(parts) if place >= fixed and _WILDCARD.search(part))
    yield from _matches(storage.beside(pattern, "/".join(parts[:first]) or "/"), parts[first:])


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    if not parts or (listing := storage.scan(folder)) is None:
        return
    part, *rest = parts
    if part == "**":
        yield from _matches(folder, rest or ["*.tar"])
        rest = parts
    for name in listing.folders if rest else listing.files:
        if fnmatch.fnmatchcase(name, part) and not is_litter(name):
            path = storage.join(folder, name)
            yield from _matches(path, rest) if rest else [path]
