"""From what a user gives as ``shards`` to a list of files.

braceexpand would do this worse: it spells out every range before it can be counted, so a mistyped one fills the
memory. So would fsspec's ``glob``, which passes over linked folders in silence, and would go to a server without the
retries and the care for credentials that ``storage.scan`` has.
"""

from __future__ import annotations

import fnmatch
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError
from mixfeed._index.listing import is_litter
from mixfeed._storage import files as storage
from mixfeed._storage.locations import Locations
from mixfeed._storage.url import Url

MAX_SHARDS = 10**6

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")  # {000..127} or {a,b}
_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")
_ARCHIVE = re.compile(r".*\.(tar(\.(gz|bz2|xz|zst))?|tgz)", re.I)  # compressed ones are refused, not missed


class _Choices(NamedTuple):
    """What one piece of a pattern may stand for. Numbers are padded with zeros to ``digits``."""

    values: Sequence[int] | Sequence[str]
    digits: int = 0


def find_shards(given: Any, locations: Locations) -> list[str]:
    """Lists and braces keep their order. What a folder or a wildcard gives is sorted."""
    is_list = isinstance(given, Iterable) and not isinstance(given, (str, os.PathLike))
    shards: list[str] = []
    for written in given if is_list else [given]:
        pattern = locations.locate("Tar's shards", written)
        is_literal = not isinstance(pattern, Url) and os.path.exists(pattern)  # a real name may hold braces or stars
        for path in [pattern] if is_literal else _expand_braces(pattern):
            found = list(_glob(path)) if not is_literal and _has_wildcard(path) else _archives_at(path)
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


def _archives_at(path: str) -> list[str]:
    """A folder's archives, or else ``path`` itself."""
    listing = None if _ARCHIVE.fullmatch(path) else storage.scan(path)
    if listing is None:
        return [path]
    return [storage.join(path, name) for name in listing.files if _ARCHIVE.fullmatch(name) and not is_litter(name)]


def _expand_braces(pattern: str) -> Iterator[str]:
    texts = _BRACES.split(pattern)  # plain text and the insides of braces, by turns
    pieces = [_read_braces(text) if number % 2 else _Choices([text]) for number, text in enumerate(texts)]
    count = math.prod(len(piece.values) for piece in pieces)
    if not count:
        raise SourceError(f"Tar's shards {pattern} has a range that runs backwards.")
    _check_count(count)
    spellings = [[str(value).zfill(piece.digits) for value in piece.values] for piece in pieces]
    for chosen in itertools.product(*spellings):
        yield storage.beside(pattern, "".join(chosen))


def _read_braces(inside: str) -> _Choices:
    if "," in inside:
        return _Choices(inside.split(","))
    first, last = inside.split("..")
    return _Choices(range(int(first), int(last) + 1), digits=len(first))


def _has_wildcard(path: str) -> bool:
    after_host = path.split("://")[-1].partition("/")[2]  # a host may have brackets
    return bool(_WILDCARD.search(after_host))


def _glob(pattern: str) -> Iterator[str]:
    parts = pattern.split("/")
    fixed = 3 if isinstance(pattern, Url) else 1  # the scheme and the host, or the root
    while not _WILDCARD.search(parts[fixed]):
        fixed += 1
    folder = storage.beside(pattern, "/".join(parts[:fixed]) or "/")
    return _matches(folder, parts[fixed:])


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    listing = storage.scan(folder)
    if listing is None:
        return
    part, *rest = parts
    if part == "**":  # no folder at all, or any folder and then `**` again
        yield from _matches(folder, rest or ["*.tar"])
        rest = parts
    for name in listing.folders if rest else listing.files:
        if fnmatch.fnmatchcase(name, part) and not is_litter(name):
            path = storage.join(folder, name)
            yield from _matches(path, rest) if rest else [path]
