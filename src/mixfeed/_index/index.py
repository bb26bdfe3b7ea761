"""A source's index: flat arrays, built once, kept in the user's cache folder and shared by every worker and rank.

A cached index is used only if nothing that its build looked at has changed since.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import json
import multiprocessing.context
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile, SourceError, counted, remedy_of, with_remedy
from mixfeed._base.host import locked_file
from mixfeed._base.log import warn
from mixfeed._index import columns as _columns
from mixfeed._index.columns import Columns, RaggedColumn, pack_bytes, pack_strings, read_columns, write_columns
from mixfeed._storage import files as storage
from mixfeed._storage.locations import Locations, cache_folder

_FINE_TICK = 0.02  # seconds between the file times that a local disk can tell apart
_COARSE_TICK = 2.0  # and where times are whole seconds, as on FAT and some network file systems

TitledNotes = tuple[str, Mapping[str, tuple[int, str]]]
_held_notes: contextvars.ContextVar[list[TitledNotes] | None] = contextvars.ContextVar("held_notes", default=None)


class Note(NamedTuple):
    """How often one kind of thing was repaired or left out, and the first of them."""

    times: int
    first: str


class Doubt(NamedTuple):
    """A question that the files leave open, and that only an argument can settle."""

    message: str
    remedy: dict[str, Any]


class FileGroup(NamedTuple):
    """Many small files in one local folder, such as a dataset's labels, which are watched together."""

    folder: str
    names: bytes
    """The files' names, joined by slashes."""
    times: int | None
    """What ``times_of`` gave for the files."""


class BuildLog:
    """A build reads through this, so that the index can tell later whether it is out of date. Threads may share it.

    Attributes:
        encoding: The encoding of the dataset's text files, if the user has named one.
        watched: The files and folders that the index depends on.
        groups: For each local folder with many watched files, their names and the sum of their times.
        earlier_readings: Arguments, as text, with which the build would give the samples that release 0.1 gave.
    """

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding
        self.watched: list[str] = []
        self.groups: list[FileGroup] = []
        self._archives: set[str] = set()
        self.notes: dict[str, Note] = {}
        self.doubts: list[Doubt] = []
        self.earlier_readings: set[str] = set()
        self._stamps: list[storage.Stamp | None] = []
        self._lock = threading.Lock()

    @property
    def stamps(self) -> str:
        """What ``digest_of`` gives for the stamps that ``watched`` had."""
        return digest_of(self._stamps, [group.times for group in self.groups])

    def watch(self, path: str) -> storage.Stamp | None:
        """Make the index depend on a file's content. Call this before reading it."""
        stamp = storage.stamp(path)
        if self._watch_archive_of(path):
            return stamp
        if stamp is not None:
            _wait_for_next_tick(stamp)
        self._record(path, stamp)
        return stamp

    def watch_many(self, paths: Sequence[str], are_listed: bool = True) -> None:
        """``watch`` for many files. Where their folders ``are_listed``, a bucket's or an archive's listing will do."""
        folders: dict[str, list[str]] = {}
        elsewhere: dict[storage.FileSystem, list[str]] = {}
        for path in paths:
            system = storage.system_of(path)
            if system.is_local:
                folder, _, name = path.rpartition("/")
                folders.setdefault(folder or "/", []).append(name)
            else:
                elsewhere.setdefault(system, []).append(path)
        for system, files in elsewhere.items():
            if not (are_listed and system.is_versioned_in_listing(files[0])):
                for file, stamp in zip(files, storage.concurrently(system.stamp, files)):
                    self._record(file, stamp)
        if folders:
            time.sleep(_FINE_TICK)  # so that an edit from now on gets a later time
        for folder, names in folders.items():
            joined = os.fsencode("/".join(names))
            self.groups.append(FileGroup(folder, joined, times_of(folder, joined)))

    def files_in(self, folder: str) -> Iterator[str] | None:
        """``scan`` for the names of the files alone, in any order and with little memory."""
        if storage.is_local(folder):
            return storage.files_in(folder) if self.watch(folder) else None
        listing = self.scan(folder)
        return iter(listing.files) if listing else None

    @functools.cached_property
    def _cache_folder(self) -> str:
        return cache_folder()

    def scan(self, folder: str) -> storage.Listing | None:
        """List a folder, and make the index depend on its names."""
        if self._watch_archive_of(folder):
            return storage.scan(folder)
        if not storage.is_local(folder):
            listing = storage.scan(folder)
            self._record(f"{folder}/", listing.stamp if listing else None)
            return listing
        stamp = self.watch(folder)
        listing = storage.scan(folder) if stamp else None
        if not listing:
            return None
        parent, cache = os.path.split(self._cache_folder)
        # Our own cache folder would count as a class, and shift the labels.
        if cache in listing.folders and os.path.realpath(parent) == os.path.realpath(folder):
            listing = listing._replace(folders=[name for name in listing.folders if name != cache])
        return listing._replace(stamp=stamp)

    def note(self, what: str, example: object, count: int = 1) -> None:
        """Count a repair that has only one reading, or what was rightly left out.

        In the warning, ``what`` follows the count: "3 absent images were left out".
        """
        if count:
            with self._lock:
                earlier = self.notes.get(what) or Note(0, str(example))
                self.notes[what] = Note(earlier.times + int(count), earlier.first)

    def doubt(self, message: str, **remedy: Any) -> None:
        """Refuse the source once the build has ended, so that one error tells of every open question.

        Args:
            message: Whole sentences that name the file, the cause and the argument that settles it.
            remedy: That argument, where one value is plainly the likeliest. ``mixfeed init`` writes it.
        """
        with self._lock:
            self.doubts.append(Doubt(message, remedy))

    def _watch_archive_of(self, path: str) -> bool:
        """Make the index depend on the archive that holds ``path``. False if none does."""
        system = storage.system_of(path)
        archive = system.container
        if archive is not None and archive not in self._archives:
            self._archives.add(archive)
            self.watch(archive)
            self.earlier_readings.update(system.earlier_readings)
        return archive is not None

    def _record(self, path: str, stamp: storage.Stamp | None) -> None:
        with self._lock:
            self.watched.append(path)
            self._stamps.append(stamp)


def digest_of(stamps: Iterable[storage.Stamp | None], times: Sequence[int | None]) -> str:
    """One value that changes if any of the stamps, or of the groups' times, does."""
    digest = hashlib.sha256(repr(times).encode())
    for stamp in stamps:
        digest.update(repr(stamp).encode())
    return digest.hexdigest()


def times_of(folder: str, names: bytes) -> int | None:
    """A number that changes when any of these files does. It costs a third of what their stamps would."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            return sum([_time_of(name, descriptor) for name in names.split(b"/")])
        finally:
            os.close(descriptor)
    return None


def _time_of(name: bytes, folder: int) -> int:
    try:
        return os.stat(name, dir_fd=folder).st_ctime_ns
    except OSError:  # one absent file must not hide changes to the others
        return 0


def _wait_for_next_tick(stamp: storage.Stamp) -> None:
    """File times are coarse, so a second edit right after the last could leave the stamp as it is."""
    tick = _FINE_TICK if stamp.changed_ns % 10**9 else _COARSE_TICK
    wait = stamp.changed_ns / 1e9 + tick - time.time()
    if 0 < wait <= tick:
        time.sleep(wait)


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
        names = RaggedColumn(self.columns, "groups")
        times = [times_of(folder, bytes(names[row])) for row, folder in enumerate(self.header["groups"])]
        paths = RaggedColumn(self.columns, "watched").strings()
        if locations.any_remote:
            return digest_of(storage.concurrently(storage.stamp, map(locations.revive, paths)), times)
        return digest_of(map(storage.stamp, paths), times)


def cache_name(key: Any) -> str:
    """A file name for ``key``, which is anything that JSON can hold."""
    return hashlib.sha256(json.dumps([_columns.VERSION, key]).encode()).hexdigest()[:32]


def open_index(
    title: str, key: Any, build: Build, locations: Locations, encoding: str | None = None, basis: str = ""
) -> Index:
    """The index that ``key`` names, from the cache or from ``build``. ``title`` names the source in messages.

    With None for a key, it is built and not cached. The build's doubts are cached too, and raised at every opening,
    so the key must hold each argument that settles one. ``basis`` stands for all that the build depends on but does not
    watch. When that changes, a new index takes the old one's place.
    """
    path = os.path.join(cache_folder(), f"{cache_name([key, encoding])}.index")
    build_now = functools.partial(_build, build, encoding, locations, basis)
    try:
        if key is None:
            index = build_now()
        else:
            index = _look_up(path, locations, basis).current or _build_once(path, build_now, locations, basis)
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
    if (held := _held_notes.get()) is not None:
        held.append((title, notes))
    elif notes:
        told = "; ".join(f"{counted(count, what)} (first: {first})" for what, (count, first) in notes.items())
        warn(f"{title}: {told}.")


@contextlib.contextmanager
def holding_notes() -> Iterator[list[TitledNotes]]:
    """Gather what ``log_notes`` is given, in place of its warnings."""
    held: list[TitledNotes] = []
    token = _held_notes.set(held)
    try:
        yield held
    finally:
        _held_notes.reset(token)


def _build_once(path: str, build: Callable[[], Index], locations: Locations, basis: str) -> Index:
    """Of all the ranks that get here at once, one builds and the others wait for it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked_file(f"{path}.lock"))
        except OSError as error:
            _warn_uncached(path, error)
            return build()
        built_meanwhile, path = _look_up(path, locations, basis)
        if built_meanwhile:
            return built_meanwhile
        index = build()
        try:
            write_columns(path, index.columns, index.header)
        except OSError as error:
            _warn_uncached(path, error)
            return index
        return _load(path) or index


def _warn_uncached(path: str, error: Exception) -> None:
    advice = "It is held in memory and will be built again next time. Set MIXFEED_CACHE_DIR to a writable folder."
    warn(f"The index cannot be cached in {os.path.dirname(path)} ({error}). {advice}")


def _build(build: Build, encoding: str | None, locations: Locations, basis: str) -> Index:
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
    columns |= pack_bytes("groups", [group.names for group in build_log.groups])
    header: dict[str, Any] = {"facts": facts, "notes": build_log.notes, "doubts": build_log.doubts}
    header["stamps"] = build_log.stamps
    header |= {"groups": [group.folder for group in build_log.groups], "home": locations.home, "basis": basis}
    return Index({name: np.ascontiguousarray(column) for name, column in columns.items()}, header)


def _load(path: str) -> Index | None:
    file = read_columns(path)
    return Index(file.columns, file.header, path, file.stamp) if file else None


class _LookUp(NamedTuple):
    current: Index | None
    path: str
    """Where that index is, or where a new one belongs."""


def _look_up(path: str, locations: Locations, basis: str) -> _LookUp:
    """Nodes may share the cache folder, but each have a copy of the dataset. Each copy then has an index of its own."""
    first = _load(path)
    if first is None:
        return _LookUp(None, path)
    stamps = first.stamps_now(locations)
    if stamps == first.stamps and basis == first.header["basis"]:
        return _LookUp(first, path)
    if first.header["home"] == locations.home:  # so this very copy has been edited
        return _LookUp(None, path)
    path = f"{path.removesuffix('.index')}-{stamps[:16]}.index"
    own = _load(path)
    is_current = own and own.header["basis"] == basis and own.stamps_now(locations) == own.stamps
    return _LookUp(own if is_current else None, path)


def _reopen(path: str, stamps: str) -> Index:
    index = _load(path)
    if index is None or index.stamps != stamps:
        raise SourceError(f"The index {path} changed while a worker was starting. Open the source again.")
    return index
