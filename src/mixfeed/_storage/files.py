"""Bytes, listings and change stamps of the paths and URLs where datasets lie."""

from __future__ import annotations

import errno
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._storage.url import Url

MAX_FILE_BYTES = 2**31 - 2**12
"""The largest image file that is read. It is also the most that Linux reads in one call."""

_T = TypeVar("_T")
_U = TypeVar("_U")
_REMOTE_BLOCK = 4 << 20
_WAITING_THREADS = 16
_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG}


class Extent(NamedTuple):
    """A file, or a named part of one."""

    path: str
    member: str = ""
    start: int = 0
    stop: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)


Read = Callable[[Extent], np.ndarray]


def join(folder: str, name: str) -> str:
    if name.startswith("/"):
        return name
    return folder.inside(name) if isinstance(folder, Url) else f"{folder}/{name}"


def beside(path: str, other: str) -> str:
    """``other``, reached in the same way as ``path``."""
    return path.beside(other) if isinstance(path, Url) else other


def parent(path: str) -> str:
    return beside(path, path.rpartition("/")[0] or "/")


def name_of(path: str) -> str:
    return path.name if isinstance(path, Url) else path.rpartition("/")[2]


def kind_of(path: str) -> str | None:
    """``"file"``, ``"folder"``, or None if there is nothing at ``path``."""
    if isinstance(path, Url):
        entry = path.remote.describe(path)
        return entry and ("folder" if entry.is_folder else "file")
    return None if not os.path.exists(path) else "folder" if os.path.isdir(path) else "file"


def is_permanent(error: OSError) -> bool:
    """Whether trying again is pointless."""
    return error.errno in _PERMANENT


def read(extent: Extent) -> np.ndarray:
    """A writable uint8 array. Raises ``BadFile`` for a lasting failure, and ``OSError`` for one that may pass."""
    path, _, start, stop = extent
    if isinstance(path, Url):
        return received(extent, path.remote.read(path, start, stop))
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            size = (os.lseek(descriptor, 0, os.SEEK_END) if stop is None else stop) - start
            if size > MAX_FILE_BYTES:
                if os.path.isdir(path):  # whose end is far away
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
                raise BadFile(str(extent), f"is over the limit of {MAX_FILE_BYTES:,} bytes for an image")
            data = np.empty(size, np.uint8)
            done = os.preadv(descriptor, [data.data], start)
            while done < size and (more := os.preadv(descriptor, [data.data[done:]], start + done)):
                done += more
        finally:
            os.close(descriptor)
    except OSError as error:
        if is_permanent(error):
            raise BadFile(str(extent), f"cannot be read ({error.strerror})") from error
        raise
    return data if done == size else data[:done]


def received(extent: Extent, data: bytes | None) -> np.ndarray:
    """What a remote read gave, as ``read`` returns it."""
    if data is None:
        raise BadFile(str(extent), "is not on its server")
    return np.frombuffer(bytearray(data), np.uint8)


def open_file(path: str, size: int) -> IO[bytes]:
    """A seekable file, for going through it once."""
    return io.BufferedReader(_RemoteFile(path, size), _REMOTE_BLOCK) if isinstance(path, Url) else open(path, "rb")


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size, self._place = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        stop = min(self._place + len(buffer), self._size)
        data = self._take(stop) if stop > self._place else b""
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(None)

    def _take(self, stop: int | None) -> bytes:
        if (data := self._url.remote.read(self._url, self._place, stop)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._url))
        self._place += len(data)
        return data


class Stamp(NamedTuple):
    """Changes whenever a file's content, or a folder's list of names, does."""

    size: int
    modified_ns: int
    changed_ns: int
    identity: int | str


def stamp(path: str) -> Stamp | None:
    """None if there is nothing at ``path``. A URL stands for a folder if it ends in a slash."""
    if isinstance(path, Url):
        if path.endswith("/"):
            return listing.stamp if (listing := scan(path.beside(path[:-1]))) else None
        entry = path.remote.describe(path)
        return entry and Stamp(entry.size, 0, 0, entry.version)
    try:
        status = os.stat(path)
    except OSError as error:
        if is_permanent(error):
            return None
        raise
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Listing(NamedTuple):
    folders: list[str]
    files: list[str]
    stamp: Stamp | None
    """A remote folder's comes with its names. ``BuildLog.scan`` adds a local one's, which must be taken before them."""


def scan(folder: str) -> Listing | None:
    """The sorted names in ``folder``, or None if it is not one."""
    if isinstance(folder, Url):
        if not (entries := sorted((folder.remote.list(folder) or {}).items())):
            return None
        kinds = {name: entry.is_folder for name, entry in entries}
        digest = hashlib.sha256(ascii([(name, *entry) for name, entry in entries]).encode()).hexdigest()
        folder_stamp: Stamp | None = Stamp(0, 0, 0, digest)
    else:
        try:
            with os.scandir(folder) as found:
                kinds, folder_stamp = {entry.name: entry.is_dir() for entry in found}, None
        except (FileNotFoundError, NotADirectoryError):
            return None
    names = sorted(kinds)
    return Listing([name for name in names if kinds[name]], [name for name in names if not kinds[name]], folder_stamp)


def concurrently(function: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
    """``map`` on threads, for work that is mostly waiting for storage."""
    pool = ThreadPoolExecutor(_WAITING_THREADS)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
