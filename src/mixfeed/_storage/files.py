"""All that can be done with a path or a URL. Other rooms import this as ``storage``."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from isal.isal_zlib import crc32

from mixfeed._base.errors import BadFile, SourceError
from mixfeed._storage.url import Url
from mixfeed._storage.zip import Archive, Packing, ZipPath, unpack

_T = TypeVar("_T")
_U = TypeVar("_U")
_THREADS = 16


_HOST = socket.gethostname()
_versions_elsewhere: dict[tuple[str, Version], Version] = {}


_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
_LITTER |= {"system volume information", "__pycache__"}


MAX_FILE_BYTES = 2**31 - 2**12
"""The largest image file that is read. It is also the most that Linux reads in one call."""

_REMOTE_BLOCK_BYTES = 4 << 20
_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG}


_MOST_HASHED_BYTES = 2**24


WIDEST_GAP = 1 << 16


def concurrently(function: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
    """``map`` on threads, for work that is mostly waiting for storage. Stopping early abandons what has not begun."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
        # Either alone is harmless: chmod changes the one, and a FUSE mount may number its files anew.
        is_another_file = now.changed_ns != then.changed_ns and now.inode != then.inode
        if now.size != self.size or now.modified_ns != then.modified_ns or is_another_file:
            raise changed(path)


Seal = Version | int | tuple | None
"""A file's version; the bytes' CRC-32; or, for a read that joins several, their extents."""


def checksum_of(data: Any) -> int:
    return crc32(data)


def check_bytes(extent: Any, data: Any) -> None:
    """Raise unless ``data`` suits the extent's seal. A ``Version`` is checked when its file is opened."""
    if type(extent.seal) is int and crc32(data) != extent.seal:
        raise changed(extent.path)
    if type(extent.seal) is tuple:
        for part in extent.seal:
            check_bytes(part, data[part.start - extent.start : part.stop - extent.start])


def changed(path: str) -> SourceError:
    return SourceError(
        f"{path} has changed since it was indexed, so its samples are no longer where they were. Put the old file "
        "back; or open the source again, which indexes it anew."
    )


def is_litter(name: str) -> bool:
    """Whether this is a hidden file, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def is_remote(path: str) -> bool:
    return isinstance(path.archive.path if isinstance(path, ZipPath) else path, Url)


def join(folder: str, name: str) -> str:
    """``name`` inside ``folder``, unless it is absolute."""
    if isinstance(folder, ZipPath):
        return folder.inside(name)
    if name.startswith("/"):
        return name
    return folder.inside(name) if isinstance(folder, Url) else f"{folder.rstrip('/')}/{name}"


def beside(path: str, other: str) -> str:
    """``other``, reached in the same way as ``path``."""
    return path.beside(other) if isinstance(path, Url) else other


def parent(path: str) -> str:
    """The folder that ``path`` lies in."""
    if isinstance(path, ZipPath):
        return path.inside("..") if path.inner else parent(path.archive.path)
    return beside(path, path.rpartition("/")[0] or "/")


def name_of(path: str) -> str:
    """The last part of ``path``, without a web address's percent signs."""
    return path.name if isinstance(path, Url) else path.rpartition("/")[2]


class Extent(NamedTuple):
    """A file, or a named part of one: its bytes from ``start`` up to ``stop``, or to its end."""

    path: str
    member: str = ""
    start: int = 0
    stop: int | None = None
    seal: Seal = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def read(self) -> np.ndarray:
        return read(self)


class Zipped(NamedTuple):
    """A zip's member, which stands wherever an ``Extent`` does. ``packing`` is None if the archive lacks it."""

    path: str
    member: str
    start: int
    stop: int
    packing: Packing | None
    archive: Archive

    def __str__(self) -> str:
        return f"{self.path}/{self.member}"

    def read(self) -> np.ndarray:
        return self.unpacked(read(Extent(self.path, self.member, self.start, self.stop)))

    def unpacked(self, data: np.ndarray) -> np.ndarray:
        if self.packing is None:
            raise BadFile(str(self), "is not in its archive")
        try:
            return unpack(data, self.packing, str(self))
        except BadFile:
            if self.archive.has_changed():  # asked only now, since a member that has its checksum is right in any case
                raise changed(self.path) from None
            raise


def file_at(path: str) -> Extent | Zipped:
    """The whole file at a path, at a URL or in a zip."""
    if not isinstance(path, ZipPath):
        return Extent(path)
    packing = path.archive.packing_of(path.inner)
    start, stop = (packing.start, packing.stop) if packing else (0, 1)
    return Zipped(path.archive.path, path.inner, start, stop, packing, path.archive)


def file_in(folder: str, name: str) -> Extent | Zipped:
    return file_at(join(folder, name))


def read_start(blob: Any, count: int) -> bytes:
    """The first ``count`` bytes, with no more read where that is possible."""
    if type(blob) is Extent:
        blob = blob._replace(stop=min(blob.start + count, blob.stop or 2**63), seal=None)
    return blob.read()[:count].tobytes()


Read = Callable[[Any], np.ndarray]
"""``read``, or something that stands in for it."""


def is_permanent(error: OSError) -> bool:
    """Whether trying again is pointless."""
    return error.errno in _PERMANENT


def read(extent: Extent) -> np.ndarray:
    """A writable uint8 array. Raises ``BadFile`` for a lasting failure, and ``OSError`` for one that may pass."""
    path = extent.path
    if isinstance(path, Url):
        return received(extent, path.remote.read(path, extent.start, extent.stop, bool(extent.member)))
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = _read_open_file(descriptor, extent)
            if type(extent.seal) is Version:  # afterwards, so that a write during the read shows too
                extent.seal.check(path, descriptor)
            elif extent.seal is not None:
                check_bytes(extent, data.data)
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        if is_permanent(error):
            raise BadFile(str(extent), f"cannot be read ({error.strerror})") from error
        raise


def _read_open_file(descriptor: int, extent: Extent) -> np.ndarray:
    stop = extent.stop
    if stop is None or not extent.member:  # the start of a whole file may be asked for, though the file is shorter
        stop = min(os.lseek(descriptor, 0, os.SEEK_END), stop or 2**63)
    size = stop - extent.start
    if size > MAX_FILE_BYTES:
        if os.path.isdir(extent.path):  # whose end is far away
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


def received(extent: Extent, data: bytes | None) -> np.ndarray:
    """What a remote read gave, as ``read`` returns it."""
    if data is None:
        raise BadFile(str(extent), "is not on its server")
    if getattr(extent, "seal", None) is not None:
        check_bytes(extent, memoryview(data))
    return np.frombuffer(bytearray(data), np.uint8)


def open_file(path: str, size: int) -> IO[bytes]:
    """A seekable file, for going through it once. ``size`` is its length in bytes."""
    if isinstance(path, ZipPath):
        return io.BytesIO(file_at(path).read().data)
    if isinstance(path, Url):
        return io.BufferedReader(_RemoteFile(path, size), _REMOTE_BLOCK_BYTES)
    return open(path, "rb")


class _RemoteFile(io.RawIOBase):
    """Each read is a request for a range."""

    def __init__(self, url: Url, size: int) -> None:
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        data = self._read_up_to(stop) if stop > self._position else b""
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read_up_to(None)

    def _read_up_to(self, stop: int | None) -> bytes:
        data = self._url.remote.read(self._url, self._position, stop)
        if data is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._url))
        self._position += len(data)
        return data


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
    """A remote folder's comes with its names. ``BuildLog.scan`` adds a local one's, which must be taken before them."""


def kind_of(path: str) -> str | None:
    """``"file"``, ``"folder"``, or None if there is nothing at ``path``."""
    if isinstance(path, ZipPath):
        is_folder = path.archive.packing_of(path.inner) is None
        exists = not is_folder or path.archive.entries_of(path.inner) is not None
    elif isinstance(path, Url):
        entry = path.remote.describe(path)
        exists = entry is not None
        is_folder = entry is not None and entry.is_folder
    else:
        exists = os.path.exists(path)
        is_folder = os.path.isdir(path)
    if not exists:
        return None
    return "folder" if is_folder else "file"


def stamp(path: str) -> Stamp | None:
    """None if there is nothing at ``path``. A URL stands for a folder if it ends in a slash."""
    if isinstance(path, ZipPath):
        packing = path.archive.packing_of(path.inner)
        return Stamp(size=packing.size, identity=packing.checksum) if packing else None
    if isinstance(path, Url):
        return _remote_stamp(path)
    try:
        status = os.stat(path)
    except OSError as error:
        if is_permanent(error):
            return None
        raise
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _remote_stamp(url: Url) -> Stamp | None:
    if url.endswith("/"):
        listing = _remote_listing(url.beside(url[:-1]))
        return listing.stamp if listing else None
    entry = url.remote.describe(url)
    if entry is None:
        return None
    if entry.version or entry.is_folder or entry.size > _MOST_HASHED_BYTES:
        return Stamp(size=entry.size, identity=entry.version)
    # The server names no version, and a corrected label often leaves the size as it was.
    content = url.remote.read(url, 0, _MOST_HASHED_BYTES)
    return Stamp(size=entry.size, identity=hashlib.sha256(content or b"").hexdigest())


def is_versioned_in_listing(file: Url) -> bool:
    """Whether an edit to this file changes its folder's stamp. A web server's index page gives only names."""
    entry = None if file.is_web else file.remote.describe(file)
    return bool(entry and entry.version)


def scan(folder: str) -> Listing | None:
    """What ``folder`` holds, or None if it is not one."""
    if isinstance(folder, ZipPath):
        members = folder.archive.entries_of(folder.inner)
        return None if members is None else _sorted_listing(members, None)
    if isinstance(folder, Url):
        return _remote_listing(folder)
    try:
        with os.scandir(folder) as entries:
            return _sorted_listing({entry.name: entry.is_dir() for entry in entries}, None)
    except (FileNotFoundError, NotADirectoryError):
        return None


def files_in(folder: str) -> Iterator[str]:
    """The names of a local folder's files, in any order. Unlike ``scan``, this never holds them all."""
    try:
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries if not entry.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return


def _remote_listing(folder: Url) -> Listing | None:
    entries = folder.remote.list(folder)
    if not entries:  # an object store has no empty folders
        return None
    described = [(name, *entries[name]) for name in sorted(entries)]
    digest = hashlib.sha256(ascii(described).encode()).hexdigest()
    return _sorted_listing({name: entry.is_folder for name, entry in entries.items()}, Stamp(identity=digest))


def _sorted_listing(is_folder: dict[str, bool], folder_stamp: Stamp | None) -> Listing:
    names = sorted(is_folder)
    folders = [name for name in names if is_folder[name]]
    files = [name for name in names if not is_folder[name]]
    return Listing(folders, files, folder_stamp)


class Blob(Protocol):
    """Bytes that can read themselves: a file, a URL, an archive's member, or a value in a database or a table.

    It is hashable, and its ``str`` names it in messages.
    """

    @property
    def path(self) -> str:
        """The file or the database that holds the bytes."""

    def read(self) -> np.ndarray:
        """A writable uint8 array. Raises ``BadFile`` for a lasting failure, and ``OSError`` for one that may pass."""


def read_blob(blob: Blob) -> np.ndarray:
    return blob.read()


def joined(blobs: Sequence[Any]) -> Sequence[Blob]:
    """The reads that give these blobs: one, if they lie near each other in one archive."""
    are_spans = all(type(blob) is Extent and blob.stop is not None and blob.path == blobs[0].path for blob in blobs)
    if len(blobs) < 2 or not are_spans:
        return blobs
    start = min(blob.start for blob in blobs)
    stop = max(blob.stop for blob in blobs)
    gap = stop - start - sum(blob.stop - blob.start for blob in blobs)
    seal = blobs[0].seal if type(blobs[0].seal) is Version else tuple(blobs)
    return [blobs[0]._replace(start=start, stop=stop, seal=seal)] if gap <= WIDEST_GAP else blobs


def reader_of(blobs: Sequence[Blob], read: Read) -> Read:
    """Stands in for ``read`` on these blobs, and makes just the reads that ``joined`` names."""
    reads = joined(blobs)
    if len(reads) == len(blobs):
        return read
    whole: Any = reads[0]
    data = read(whole)
    return lambda part: data[part.start - whole.start : part.stop - whole.start]
