"""A source's index: flat arrays, built once, kept in the user's cache folder and shared by every worker and rank.

A cached index is used only if nothing that its build looked at has changed since.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import multiprocessing.context
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile, SourceError, remedy_of, with_remedy
from mixfeed._base.lock import locked_file
from mixfeed._base.log import warn
from mixfeed._index import file_format
from mixfeed._index.build_log import BuildLog, Doubt, digest_of, times_of
from mixfeed._index.columns import Columns, RaggedColumn, pack_bytes, pack_strings
from mixfeed._storage import files as storage
from mixfeed._storage.cache_folder import cache_folder
from mixfeed._storage.locations import Locations

Build = Callable[[BuildLog], tuple[Columns, dict[str, Any]]]
"""Goes through a dataset, and gives its index's columns and facts."""


class Index:
    """What a source knows of its samples without reading one.

    Attributes:
        columns: Read-only arrays, by name.
        facts: Plain values, such as the class names.
        notes: How often each kind of thing was repaired or left out, and the first of them.
        stamps: A digest that changes with the files that the build looked at.
    """

    def __init__(
        self, columns: Columns, header: dict[str, Any], path: str | None = None, file_stamp: storage.Stamp | None = None
    ) -> None:
        self.columns = columns
        self.facts: dict[str, Any] = header["facts"]
        self.notes: dict[str, tuple[int, str]] = header["notes"]
        self.stamps: str = header["stamps"]
        self.header = header
        self._path = path
        self._file_stamp = file_stamp

    def __reduce__(self) -> tuple:
        # A child process on this machine maps the same file. Anyone else may have no such file, and gets the arrays.
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        if is_for_child and self._path and storage.stamp(self._path) == self._file_stamp:
            return _reopen, (self._path, self.stamps)
        return Index, (self.columns, self.header)

    def stamps_now(self, locations: Locations) -> str:
        """What ``stamps`` would be if the index were built now."""
        names = RaggedColumn(self.columns, "crowds")
        times = [times_of(folder, bytes(names[row])) for row, folder in enumerate(self.header["crowds"])]
        paths = RaggedColumn(self.columns, "watched").strings()
        if locations.any_remote:
            return digest_of(storage.concurrently(storage.stamp, map(locations.revive, paths)), times)
        return digest_of(map(storage.stamp, paths), times)


def cache_name(key: Any) -> str:
    """A file name for ``key``, which is anything that JSON can hold."""
    return hashlib.sha256(json.dumps([file_format.VERSION, key]).encode()).hexdigest()[:32]


def open_index(title: str, key: Any, build: Build, locations: Locations, encoding: str | None = None) -> Index:
    """The index that ``key`` names, from the cache or from ``build``. ``title`` names the source in messages.

    With None for a key, it is built and not cached. The build's doubts are cached too, and raised at every opening,
    so the key must hold each argument that settles one.
    """
    path = os.path.join(cache_folder(), f"{cache_name([key, encoding])}.index")
    build_now = functools.partial(_build, build, encoding, locations)
    try:
        if key is None:
            index = build_now()
        else:
            index = _look_up(path, locations).current or _build_once(path, build_now, locations)
    except (OSError, BadFile) as error:
        raise SourceError(f"{title} cannot be opened: {error}.") from error
    except SourceError as error:
        error.args = (f"{title}: {error}",)  # the same error goes on, so that it keeps its remedy
        raise
    if doubts := index.header["doubts"]:
        raise _refusal(doubts, f"{title}: ")
    log_notes(title, index.notes)
    return index


def _refusal(doubts: Sequence[Doubt], opening: str = "") -> SourceError:
    refusal = SourceError(opening + "\nAlso: ".join(message for message, _ in doubts))
    return with_remedy(refusal, **{name: value for _, remedy in doubts for name, value in remedy.items()})


def log_notes(title: str, notes: Mapping[str, tuple[int, str]]) -> None:
    """One warning that tells of all that was repaired or left out."""
    if notes:
        told = "; ".join(f"{count:,} {what} (first: {first})" for what, (count, first) in notes.items())
        warn(f"{title}: {told}.")


def _build_once(path: str, build: Callable[[], Index], locations: Locations) -> Index:
    """Of all the ranks that get here at once, one builds and the others wait for it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked_file(f"{path}.lock"))
        except OSError as error:
            _warn_uncached(path, error)
            return build()
        built_meanwhile, path = _look_up(path, locations)
        if built_meanwhile:
            return built_meanwhile
        index = build()
        try:
            file_format.write(path, index.columns, index.header)
        except OSError as error:
            _warn_uncached(path, error)
            return index
        return _load(path) or index


def _warn_uncached(path: str, error: Exception) -> None:
    advice = "It is held in memory and will be built again next time. Set MIXFEED_CACHE_DIR to a writable folder."
    warn(f"The index cannot be cached in {os.path.dirname(path)} ({error}). {advice}")


def _build(build: Build, encoding: str | None, locations: Locations) -> Index:
    build_log = BuildLog(encoding)
    try:
        columns, facts = build(build_log)
    except SourceError as error:
        if not build_log.doubts:
            raise
        raise _refusal([*build_log.doubts, Doubt(str(error), remedy_of(error))]) from error  # a doubt may be its cause
    if build_log.earlier_readings:
        readings = [facts.get("earlier_reading"), *sorted(build_log.earlier_readings)]
        facts = facts | {"earlier_reading": ", ".join(filter(None, readings))}
    columns = columns | pack_strings("watched", build_log.watched)
    columns |= pack_bytes("crowds", [crowd.names for crowd in build_log.crowds])
    header: dict[str, Any] = {"facts": facts, "notes": build_log.notes, "doubts": build_log.doubts}
    header["stamps"] = build_log.stamps
    header |= {"crowds": [crowd.folder for crowd in build_log.crowds], "home": locations.home}
    return Index({name: np.ascontiguousarray(column) for name, column in columns.items()}, header)


def _load(path: str) -> Index | None:
    file = file_format.read(path)
    return Index(file.columns, file.header, path, file.stamp) if file else None


class _Found(NamedTuple):
    current: Index | None
    path: str
    """Where it is, or belongs."""


def _look_up(path: str, locations: Locations) -> _Found:
    """Nodes may share the cache folder, but each have a copy of the dataset. Each copy then has an index of its own."""
    first = _load(path)
    if first is None:
        return _Found(None, path)
    stamps = first.stamps_now(locations)
    if stamps == first.stamps:
        return _Found(first, path)
    if first.header["home"] == locations.home:  # so this very copy has been edited
        return _Found(None, path)
    path = f"{path.removesuffix('.index')}-{stamps[:16]}.index"
    own = _load(path)
    return _Found(own if own and own.stamps_now(locations) == own.stamps else None, path)


def _reopen(path: str, stamps: str) -> Index:
    index = _load(path)
    if index is None or index.stamps != stamps:
        raise SourceError(f"The index {path} changed while a worker was starting. Open the source again.")
    return index
