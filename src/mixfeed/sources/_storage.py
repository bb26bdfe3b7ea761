"""Bytes, listings and change stamps of the places where datasets lie."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixfeed._errors import BadFile, SourceError

MAX_FILE_BYTES = 2**31 - 2**12
"""The largest image file that is read. It is also the most that Linux reads in one call."""

_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG}


class Extent(NamedTuple):
    """A file, or a named part of one."""

    path: str
    member: str = ""
    start: int = 0
    stop: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else self.path


Read = Callable[[Extent], np.ndarray]


def locate(what: str, path: Any) -> str:
    """A path that still holds after a change of working directory."""
    if not isinstance(path, (str, os.PathLike)):
        raise SourceError(f"{what} must be a path, not {path!r}.")
    return os.path.abspath(os.path.expanduser(os.fspath(path)))


def require(what: str, path: Any, *, folder: bool) -> str:
    """Locate ``path``, which must be an existing folder or file."""
    path = locate(what, path)
    if not os.path.exists(path):
        raise SourceError(f"{what} {path} does not exist. Check the path.")
    if os.path.isdir(path) != folder:
        raise SourceError(f"{what} {path} must be a {'folder' if folder else 'file'}.")
    return path


def join(folder: str, name: str) -> str:
    return name if name.startswith("/") else f"{folder}/{name}"


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def is_permanent(error: OSError) -> bool:
    """Whether trying again is pointless."""
    return error.errno in _PERMANENT


def read(extent: Extent) -> np.ndarray:
    """A writable uint8 array. Raises ``BadFile`` for a lasting failure, and ``OSError`` for one that may pass."""
    path, _, start, stop = extent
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


def open_file(path: str) -> Any:
    """A binary file object, for reading a little of a file."""
    return open(path, "rb")


def scan(folder: str) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in ``folder``, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


class Stamp(NamedTuple):
    """Changes whenever a file's content, or a folder's list of names, does."""

    size: int
    modified_ns: int
    changed_ns: int
    identity: int


def stamp(path: str) -> Stamp | None:
    """None if there is nothing at ``path``."""
    try:
        status = os.stat(path)
    except OSError as error:
        if is_permanent(error):
            return None
        raise
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
