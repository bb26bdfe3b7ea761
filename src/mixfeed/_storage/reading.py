"""The bytes of files, local or remote."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._storage.paths import join
from mixfeed._storage.seals import Seal, Version, changed, check_bytes
from mixfeed._storage.url import Url
from mixfeed._storage.zip import Archive, Packing, ZipPath, unpack

MAX_FILE_BYTES = 2**31 - 2**12
"""The largest image file that is read. It is also the most that Linux reads in one call."""

_REMOTE_BLOCK_BYTES = 4 << 20
_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG}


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
