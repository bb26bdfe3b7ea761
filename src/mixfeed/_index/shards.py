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
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError, some
from mixfeed._index.listing import splits_among
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter
from mixfeed._storage.locations import Locations

_MAX_SHARDS = 10**6
_FEW = 3  # so few may be in that order by chance

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")  # {000..127} or {a,b}
_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")


class FileType(NamedTuple):
    """The files that are looked for."""

    argument: str
    """Names them in errors."""
    noun: str
    pattern: re.Pattern[str]
    """Which of a folder's files count."""


class _Choices(NamedTuple):
    """What one piece of a pattern may stand for. Numbers are padded with zeros to ``digits``."""

    values: Sequence[int] | Sequence[str]
    digits: int = 0


def find_shards(given: Any, locations: Locations, file_type: FileType) -> list[str]:
    """Lists and braces keep their order. What a folder or a wildcard gives is sorted."""
    is_list = isinstance(given, Iterable) and not isinstance(given, (str, os.PathLike))
    if isinstance(given, Set):  # whose order differs from rank to rank
        given = sorted(given, key=str)
    elif is_list:
        given = list(given)
        _refuse_order_of_listing(given, file_type)
    shards: list[str] = []
    for written in given if is_list else [given]:
        folder, pattern = _split_at_pattern(locations.enter(file_type.argument, written))
        for choice in _expand_braces(pattern, file_type):
            found = list(_matches(folder, choice.split("/"), file_type)) if pattern else _files_at(folder, file_type)
            if not found:
                path = f"{folder}/{choice}" if pattern else folder
                raise SourceError(f"{file_type.argument} {path} names no {file_type.noun}. Check the path.")
            if not (pattern or is_list):
                _refuse_several_splits(folder, found)
            shards += found
            _check_count(len(shards), file_type)
    if not shards:
        raise SourceError(
            f"{file_type.argument} is an empty list. Give it a path, a folder, a pattern or a list of them."
        )
    return shards


def _refuse_several_splits(folder: str, files: list[str]) -> None:
    splits = splits_among([storage.name_of(file).partition(".")[0] for file in files])
    if splits:
        raise SourceError(f"{folder} holds several splits: {some(splits)}. Give a pattern, such as train*.")


def _refuse_order_of_listing(given: list[Any], file_type: FileType) -> None:
    """``glob`` and ``listdir`` give the file system's own order, which differs between copies of a folder.

    Sorting would be no cure: an order that was meant may match the listing on one node, and not on the next.
    """
    by_folder: dict[str, list[str]] = {}
    for path in given:
        folder, name = os.path.split(str(path))
        by_folder.setdefault(folder or ".", []).append(name)
    for folder, names in by_folder.items():
        if _is_as_listed(folder, names):
            raise SourceError(
                f"{file_type.argument}: the files in {folder} come in the order of its listing, which differs between "
                "nodes. Pass sorted(...) or a pattern. To keep this order, write it in braces, as in '{b,a}.tar'."
            )


def _is_as_listed(folder: str, names: list[str]) -> bool:
    is_sorted = names in (sorted(names), sorted(names, key=lambda name: (len(name), name)))
    is_one_series = len({re.sub(r"\d+", "", name) for name in names}) == 1
    if is_sorted or (len(names) <= _FEW and not is_one_series) or not os.access(folder, os.R_OK):
        return False
    wanted = set(names)
    return os.path.isdir(folder) and names == [name for name in os.listdir(folder) if name in wanted]


def _split_at_pattern(path: str) -> tuple[str, str]:
    """The longest start of ``path`` that is a plain name, and the rest. A real name may hold brackets or braces."""
    start = path
    pattern: list[str] = []
    while _is_pattern(start.split("://")[-1].partition("/")[2]):  # a host may have brackets
        if not storage.system_of(start).is_server and storage.kind_of(start):
            break
        pattern.insert(0, start.rpartition("/")[2])
        start = storage.parent(start)
    return start, "/".join(pattern)


def _is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text) or _BRACES.search(text))


def _check_count(count: int, file_type: FileType) -> None:
    if count > _MAX_SHARDS:
        raise SourceError(
            f"{file_type.argument} names {count:,} files, over the limit of {_MAX_SHARDS:,}. Use several parts."
        )


def _files_at(path: str, file_type: FileType) -> list[str]:
    """A folder's files of this type, or else ``path`` itself."""
    listing = None if file_type.pattern.fullmatch(path) else storage.scan(path)
    if listing is None:
        return [path]
    return [
        storage.join(path, name) for name in listing.files if file_type.pattern.fullmatch(name) and not is_litter(name)
    ]


def _expand_braces(pattern: str, file_type: FileType) -> Iterator[str]:
    texts = _BRACES.split(pattern)  # plain text and the insides of braces, by turns
    pieces = [_read_braces(text) if number % 2 else _Choices([text]) for number, text in enumerate(texts)]
    count = math.prod(len(piece.values) for piece in pieces)
    if not count:
        raise SourceError(f"{file_type.argument} {pattern} has a range that runs backwards.")
    _check_count(count, file_type)
    spellings = [[str(value).zfill(piece.digits) for value in piece.values] for piece in pieces]
    return map("".join, itertools.product(*spellings))


def _read_braces(inside: str) -> _Choices:
    if "," in inside:
        return _Choices(inside.split(","))
    first, last = inside.split("..")
    return _Choices(range(int(first), int(last) + 1), digits=len(first))


def _matches(folder: str, parts: list[str], file_type: FileType) -> Iterator[str]:
    part, *rest = parts
    if not _WILDCARD.search(part):
        path = storage.system_of(folder).join_as_written(folder, part)
        yield from _matches(path, rest, file_type) if rest else _files_at(path, file_type)
        return
    listing = storage.scan(folder)
    if listing is None:
        return
    if part == "**":  # no folder at all, or any folder and then `**` again
        yield from _present(_matches(folder, rest, file_type)) if rest else _files_at(folder, file_type)
        rest = parts
    for name in listing.folders if rest else listing.files:
        if fnmatch.fnmatchcase(name, part) and not is_litter(name):
            path = storage.join(folder, name)
            yield from _present(_matches(path, rest, file_type)) if rest else [path]


def _present(paths: Iterator[str]) -> Iterator[str]:
    """After a wildcard, a plain name that one folder lacks is no mistake."""
    return filter(storage.kind_of, paths)
