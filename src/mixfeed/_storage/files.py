"""All that can be done with a path, and the blobs that read themselves. Other rooms import this as ``storage``.

A path is a string. A plain one lies on the local disk. A URL and a path inside a zip are strings too, which carry
their ``FileSystem`` with them, so they pass through code that knows nothing of servers or archives.
"""

from __future__ import annotations

import abc
import errno
import io
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Generic, Literal, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from isal.isal_zlib import crc32

from mixfeed._base.errors import BadFile, SourceError

MAX_FILE_BYTES = 2**31 - 2**12
"""The largest image file that is read. It is also the most that Linux reads in one call."""

WIDEST_GAP = 1 << 16
"""Ranges of one file that are at most this many bytes apart are read at once."""

_THREADS = 16
_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG}
_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
_LITTER |= {"system volume information", "__pycache__"}
_HOST = socket.gethostname()

_T = TypeVar("_T")
_U = TypeVar("_U")
_Path = TypeVar("_Path", bound=str)

PathKind = Literal["file", "folder"]


# Blobs


class Blob(Protocol):
    """Bytes that can read themselves: a file, a range of one, an archive's member, or a value in a database.

    A blob is hashable, and its ``str`` names it in messages.
    """

    @property
    def path(self) -> str:
        """The file or the database that holds the bytes."""

    def read(self) -> np.ndarray:
        """The bytes as uint8. Raises ``BadFile`` for a lasting failure, and ``OSError`` for one that may pass."""


Read = Callable[[Blob], np.ndarray]
"""``read_blob``, or something that stands in for it."""


class Extent(NamedTuple):
    """A file's bytes from ``start`` up to ``stop``, or to its end.

    Example:
        ``Extent("cat.jpg")``, or ``Extent("photos.bin", start=512, stop=9000)``
    """

    path: str
    member: str = ""
    """The range's name in messages, such as that of an archive's member."""
    start: int = 0
    stop: int | None = None
    seal: Seal = None

    def __str__(self) -> str:
        if self.member:
            return f"{self.path}:{self.member}"
        if self.start or self.stop is not None:
            return f"{self.path}[{self.start}:{'' if self.stop is None else self.stop}]"
        return str(self.path)

    def read(self) -> np.ndarray:
        data = system_of(self.path).read(self)
        if self.stop is not None and len(data) < self.stop - self.start:
            raise BadFile(str(self), "is truncated: its file ends before it does")
        return data

    def unpacked(self, data: np.ndarray) -> np.ndarray:
        """The blob's content, given the bytes of its range. Only a zip's member has anything to unpack."""
        return data


def read_blob(blob: Blob) -> np.ndarray:
    return blob.read()


def read_start(blob: Blob, count: int) -> bytes:
    """The first ``count`` bytes, with no more read where that is possible."""
    if type(blob) is not Extent:
        return blob.read()[:count].tobytes()
    opening = blob._replace(stop=min(blob.start + count, blob.stop or 2**63), seal=None)
    return system_of(blob.path).read(opening, may_be_shorter=blob.stop is None).tobytes()


def joined(blobs: Sequence[Any]) -> Sequence[Blob]:
    """The reads that give these blobs: one, if they lie near each other in one archive."""
    are_ranges = all(type(blob) is Extent and blob.stop is not None and blob.path == blobs[0].path for blob in blobs)
    if len(blobs) < 2 or not are_ranges:
        return blobs
    start = min(blob.start for blob in blobs)
    stop = max(blob.stop for blob in blobs)
    gap = stop - start - sum(blob.stop - blob.start for blob in blobs)
    if gap > WIDEST_GAP:
        return blobs
    seal = blobs[0].seal if type(blobs[0].seal) is Version else tuple(blobs)
    return [blobs[0]._replace(start=start, stop=stop, seal=seal)]


def reader_of(blobs: Sequence[Blob], read: Read) -> Read:
    """Stands in for ``read`` on these blobs, and makes just the reads that ``joined`` names."""
    reads = joined(blobs)
    if len(reads) == len(blobs):
        return read
    whole = cast(Extent, reads[0])
    data = read(whole)

    def cut_out(part: Any) -> np.ndarray:
        return data[part.start - whole.start : part.stop - whole.start]

    return cut_out


# Seals prove that the bytes at an offset are still those that an index found there. A file that is replaced in
# mid-run, as rsync replaces one, would otherwise give other samples under the old labels.


class Version(NamedTuple):
    """The seal of a local file whose contents were not read for its index."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int
    host: str = _HOST

    def check(self, path: str, descriptor: int) -> None:
        status = os.fstat(descriptor)
        now = Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino % 2**63)
        then = self
        if self.host != _HOST:  # a Ray node's own copy has other times, which must then stay as they are
            then = _versions_elsewhere.setdefault((path, self), now)
        # Either change alone is harmless: chmod changes the time, and a FUSE mount may number its files anew.
        is_another_file = now.changed_ns != then.changed_ns and now.inode != then.inode
        if now.size != self.size or now.modified_ns != then.modified_ns or is_another_file:
            raise changed(path)


Seal = Version | int | tuple | None
"""A file's version; the bytes' CRC-32; or, for a read that joins several, their extents."""

_versions_elsewhere: dict[tuple[str, Version], Version] = {}


def checksum_of(data: Any) -> int:
    """The seal of these bytes."""
    return crc32(data)


def check_bytes(extent: Extent, data: memoryview) -> None:
    """Raise unless ``data`` suits the extent's seal. A ``Version`` is checked when its file is opened."""
    if type(extent.seal) is int and crc32(data) != extent.seal:
        raise changed(extent.path)
    if type(extent.seal) is tuple:
        for part in extent.seal:
            check_bytes(part, data[part.start - extent.start : part.stop - extent.start])


class ChangedFile(SourceError):
    """A file is no longer the one that was indexed."""


def changed(path: str) -> ChangedFile:
    return ChangedFile(
        f"{path} has changed since it was indexed, so its samples are no longer where they were. Put the old file "
        "back; or open the source again, which indexes it anew."
    )


# File systems


class Stamp(NamedTuple):
    """Changes whenever a file's content, or a folder's list of names, does."""

    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    identity: int | str = 0
    """The inode, or what a server calls this version."""


class Listing(NamedTuple):
    """The sorted names in a folder."""

    folders: list[str]
    files: list[str]
    stamp: Stamp | None
    """A server gives a folder's stamp with its names. ``BuildLog.scan`` takes a local folder's before it lists them."""

    @classmethod
    def of(cls, is_folder: Mapping[str, bool], stamp: Stamp | None = None) -> Listing:
        names = sorted(is_folder)
        folders = [name for name in names if is_folder[name]]
        files = [name for name in names if not is_folder[name]]
        return cls(folders, files, stamp)


class FileSystem(abc.ABC, Generic[_Path]):
    """Where paths lead: the local disk, a server or an archive. The functions below describe the methods."""

    is_local = False
    """Whether its paths are the operating system's own."""

    is_server = False
    """Whether each question about a path is a request."""

    lists_folders = True
    """A web server need not list its folders, or even admit to them."""

    @property
    def container(self) -> str | None:
        """The archive that holds all of its files, if they lie in one."""
        return None

    @property
    def earlier_readings(self) -> list[str]:
        """The arguments with which its files' names are those that release 0.1 gave, if they now differ."""
        return []

    @abc.abstractmethod
    def join(self, folder: _Path, name: str) -> str: ...

    def join_as_written(self, folder: _Path, name: str) -> str:
        """``join`` for a name that the user has written as part of a path, and that must not be quoted again."""
        return self.join(folder, name)

    def beside(self, path: _Path, other: str) -> str:
        return other

    def parent(self, path: _Path) -> str:
        return self.beside(path, path.rpartition("/")[0] or "/")

    def name_of(self, path: _Path) -> str:
        return path.rpartition("/")[2]

    @abc.abstractmethod
    def kind_of(self, path: _Path) -> PathKind | None: ...

    @abc.abstractmethod
    def stamp(self, path: _Path) -> Stamp | None: ...

    @abc.abstractmethod
    def scan(self, folder: _Path) -> Listing | None: ...

    def is_versioned_in_listing(self, file: _Path) -> bool:
        """Whether an index that depends on the file's folder would notice an edit to the file."""
        return False

    def file_at(self, path: _Path) -> Blob:
        return Extent(path)

    @abc.abstractmethod
    def read(self, extent: Extent, may_be_shorter: bool = False) -> np.ndarray:
        """An extent's bytes, checked against its seal. With ``may_be_shorter``, the file may end before ``stop``."""

    @abc.abstractmethod
    def open_file(self, path: _Path, size: int) -> IO[bytes]: ...


class SeekableReads(io.RawIOBase):
    """A file of ``size`` bytes, for a subclass that can give any range of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._position = 0

    def bytes_between(self, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self.size)
        data = self.bytes_between(self._position, stop) if stop > self._position >= 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class LocalDisk(FileSystem[str]):
    is_local = True

    def join(self, folder: str, name: str) -> str:
        return name if name.startswith("/") else f"{folder.rstrip('/')}/{name}"

    def kind_of(self, path: str) -> PathKind | None:
        if os.path.isdir(path):
            return "folder"
        return "file" if os.path.exists(path) else None

    def stamp(self, path: str) -> Stamp | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if is_permanent(error):
                return None
            raise
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def scan(self, folder: str) -> Listing | None:
        try:
            with os.scandir(folder) as entries:
                return Listing.of({entry.name: entry.is_dir() for entry in entries})
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, extent: Extent, may_be_shorter: bool = False) -> np.ndarray:
        try:
            descriptor = os.open(extent.path, os.O_RDONLY)
            try:
                data = _read_open_file(descriptor, extent, may_be_shorter)
                if type(extent.seal) is Version:  # afterwards, so that a write during the read shows too
                    extent.seal.check(extent.path, descriptor)
                elif extent.seal is not None:
                    check_bytes(extent, data.data)
                return data
            finally:
                os.close(descriptor)
        except OSError as error:
            if is_permanent(error):
                raise BadFile(str(extent), f"cannot be read ({error.strerror})") from error
            raise

    def open_file(self, path: str, size: int) -> IO[bytes]:
        return open(path, "rb")


def _read_open_file(descriptor: int, extent: Extent, may_be_shorter: bool) -> np.ndarray:
    stop = extent.stop
    if stop is None or may_be_shorter:
        stop = min(os.lseek(descriptor, 0, os.SEEK_END), stop or 2**63)
    size = stop - extent.start
    if size < 0:
        raise BadFile(str(extent), "begins after its end")
    if size > MAX_FILE_BYTES:
        if os.path.isdir(extent.path):  # a folder's end is far away
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        raise BadFile(str(extent), f"is over the limit of {MAX_FILE_BYTES:,} bytes for an image")
    data = np.empty(size, np.uint8)
    done = os.preadv(descriptor, [data.data], extent.start)
    while done < size:
        more = os.preadv(descriptor, [data.data[done:]], extent.start + done)
        if not more:
            return data[:done]
        done += more
    return data


def is_permanent(error: OSError) -> bool:
    """Whether trying again is pointless."""
    return error.errno in _PERMANENT


# Any path

_LOCAL_DISK = LocalDisk()


def system_of(path: str) -> FileSystem[Any]:
    return getattr(path, "system", _LOCAL_DISK)


def is_local(path: str) -> bool:
    """Whether the operating system can open this path."""
    return system_of(path).is_local


def is_in_archive(path: str) -> bool:
    return system_of(path).container is not None


def is_remote(path: str) -> bool:
    """Whether the bytes come from a server, as those of a remote archive's members do too."""
    system = system_of(path)
    return system.is_server if system.container is None else is_remote(system.container)


def join(folder: str, name: str) -> str:
    """``name`` inside ``folder``, unless it is absolute."""
    return system_of(folder).join(folder, name)


def beside(path: str, other: str) -> str:
    """``other``, reached with the same credentials as ``path``."""
    return system_of(path).beside(path, other)


def parent(path: str) -> str:
    """The folder that ``path`` lies in."""
    return system_of(path).parent(path)


def name_of(path: str) -> str:
    """The last part of ``path``, without a web address's percent signs."""
    return system_of(path).name_of(path)


def kind_of(path: str) -> PathKind | None:
    """None if there is nothing at ``path``."""
    return system_of(path).kind_of(path)


def stamp(path: str) -> Stamp | None:
    """None if there is nothing at ``path``. A URL stands for a folder if it ends in a slash."""
    return system_of(path).stamp(path)


def scan(folder: str) -> Listing | None:
    """What ``folder`` holds, or None if it is not one."""
    return system_of(folder).scan(folder)


def file_at(path: str) -> Blob:
    """The whole file at ``path``. Nothing is read yet."""
    return system_of(path).file_at(path)


def file_in(folder: str, name: str) -> Blob:
    """``file_at(join(folder, name))``."""
    path = system_of(folder).join(folder, name)
    return system_of(path).file_at(path)


def open_file(path: str, size: int) -> IO[bytes]:
    """A seekable file, for going through it once. ``size`` is its length in bytes."""
    return system_of(path).open_file(path, size)


def files_in(folder: str) -> Iterator[str]:
    """The names of a local folder's files, in any order. Unlike ``scan``, this never holds them all."""
    try:
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries if not entry.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return


def is_litter(name: str) -> bool:
    """Whether this is a hidden file, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def concurrently(function: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
    """``map`` on threads, for work that is mostly waiting for storage. Stopping early abandons what has not begun."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
