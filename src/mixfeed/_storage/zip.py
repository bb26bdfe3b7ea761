"""Zip archives as folders. Members are read in place, and nothing is ever unpacked to disk."""

from __future__ import annotations

import abc
import io
import posixpath
import struct
import zipfile
from typing import IO, NamedTuple, cast

import numpy as np
from isal import igzip_lib, isal_zlib

from mixfeed._base.errors import BadFile
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent, FileSystem, Listing, PathKind, Stamp

STORED, DEFLATED = 0, 8
ENCRYPTED, TOO_LARGE = -1, -2  # these stand in place of the method
MAX_RATIO = 200
"""How many times its packed size a member may have, if it is over ``ALWAYS_ALLOWED_BYTES``."""
ALWAYS_ALLOWED_BYTES = 2**26

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # its mark, and the lengths of the name and the extra field that follow it
_LOCAL_MARK = b"PK\x03\x04"


class Packing(NamedTuple):
    """How one member lies in its archive. Its local header begins at ``start``, and its bytes end by ``stop``."""

    start: int
    stop: int
    packed_size: int
    size: int
    method: int
    checksum: int

    @property
    def obstacle(self) -> str | None:
        """Why the member cannot be read. In a message, this follows the member's name."""
        if self.method in (STORED, DEFLATED):
            return None
        if self.method == ENCRYPTED:
            return "is encrypted. Unpack the archive, or pack it without a password"
        if self.method == TOO_LARGE:
            return (
                f"unpacks from {self.packed_size:,} to {self.size:,} bytes. The limit is 2 GiB, and {MAX_RATIO} times "
                f"the packed size for a member over {ALWAYS_ALLOWED_BYTES >> 20} MiB. If you trust the archive, "
                "unpack it"
            )
        method = zipfile.compressor_names.get(self.method, self.method)  # type: ignore[attr-defined]
        return f"is packed with {method}. Unpack the archive, or pack it with deflate"


class ZipPath(str):
    """A path that goes on inside an archive, such as ``/data/photos.zip/cats/1.jpg``."""

    system: Archive
    inner: str

    def __new__(cls, archive: Archive, inner: str) -> ZipPath:
        path = super().__new__(cls, f"{archive.path}/{inner}" if inner else archive.path)
        path.system = archive
        path.inner = inner
        return path

    def __reduce__(self) -> tuple:
        return ZipPath, (self.system, self.inner)


class Archive(FileSystem[ZipPath]):
    """A zip as a file system, over a directory that a subclass keeps. There, the top folder is named ""."""

    path: str

    @abc.abstractmethod
    def has_changed(self) -> bool:
        """Whether the file is no longer the one whose directory this is."""

    @abc.abstractmethod
    def packing_of(self, name: str) -> Packing | None:
        """None unless ``name`` is a file."""

    @abc.abstractmethod
    def entries_of(self, folder: str) -> dict[str, bool] | None:
        """Whether each name just inside ``folder`` is a folder. None if there is no such folder."""

    @property
    def container(self) -> str:
        return self.path

    def join(self, folder: ZipPath, name: str) -> ZipPath:
        """The result never leaves the archive: a path that would is one that the archive lacks."""
        inner = posixpath.normpath(f"{folder.inner}/{name}".lstrip("/"))
        return ZipPath(self, "" if inner == "." else inner)

    def parent(self, path: ZipPath) -> str:
        return self.join(path, "..") if path.inner else storage.parent(self.path)

    def kind_of(self, path: ZipPath) -> PathKind | None:
        if self.packing_of(path.inner) is not None:
            return "file"
        return None if self.entries_of(path.inner) is None else "folder"

    def stamp(self, path: ZipPath) -> Stamp | None:
        packing = self.packing_of(path.inner)
        return Stamp(size=packing.size, identity=packing.checksum) if packing else None

    def scan(self, folder: ZipPath) -> Listing | None:
        entries = self.entries_of(folder.inner)
        return None if entries is None else Listing.of(entries)

    def is_versioned_in_listing(self, file: ZipPath) -> bool:
        return True  # an index that lists any folder depends on the whole archive

    def file_at(self, path: ZipPath) -> Member:
        packing = self.packing_of(path.inner)
        start, stop = (packing.start, packing.stop) if packing else (0, 1)
        return Member(self.path, path.inner, start, stop, packing, self)

    def read(self, extent: Extent, may_be_shorter: bool = False) -> np.ndarray:
        return self.file_at(cast(ZipPath, extent.path)).read()[extent.start : extent.stop]

    def open_file(self, path: ZipPath, size: int) -> IO[bytes]:
        return io.BytesIO(self.file_at(path).read().data)


class Member(NamedTuple):
    """A blob in a zip, which lies in the archive's file as an ``Extent`` does. ``packing`` is None if it is absent."""

    path: str
    member: str
    start: int
    stop: int
    packing: Packing | None
    archive: Archive
    seal: None = None
    """A member needs no seal, since its checksum is in its packing."""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}"

    def read(self) -> np.ndarray:
        extent = Extent(self.path, self.member, self.start, self.stop)
        return self.unpacked(storage.system_of(self.path).read(extent))

    def in_place(self) -> Extent | None:
        """The content's own range of the archive, if it is stored as it is. The member must be sound."""
        if self.packing is None or self.packing.method != STORED:
            return None
        header = Extent(self.path, self.member, self.start, self.start + _LOCAL_HEADER.size).read()
        first = self.start + _header_size(header)
        return Extent(self.path, self.member, first, first + self.packing.size)

    def unpacked(self, data: np.ndarray) -> np.ndarray:
        """The member's content, given the bytes of its range."""
        if self.packing is None:
            raise BadFile(str(self), "is not in its archive")
        try:
            return _unpack(data, self.packing, str(self))
        except BadFile:
            if self.archive.has_changed():  # asked only now, since a member that has its checksum is right in any case
                raise storage.changed(self.path) from None
            raise


def _unpack(data: np.ndarray, packing: Packing, file: str) -> np.ndarray:
    if packing.obstacle:
        raise BadFile(file, packing.obstacle)
    if len(data) < _LOCAL_HEADER.size or data[: len(_LOCAL_MARK)].tobytes() != _LOCAL_MARK:
        raise BadFile(file, "is not where its archive's directory says, so the archive is damaged")
    first = _header_size(data)
    content = data[first : first + packing.packed_size]
    if packing.method == DEFLATED:
        inflated = _inflate(content, packing.size)
        if len(inflated) != packing.size:
            raise BadFile(file, "cannot be inflated, so its archive is damaged")
        content = np.frombuffer(inflated, np.uint8)
    if len(content) != packing.size or isal_zlib.crc32(content.data) != packing.checksum:
        raise BadFile(file, "does not have the checksum that its archive states")
    return content


def _header_size(data: np.ndarray) -> int:
    _, name_length, extra_length = _LOCAL_HEADER.unpack_from(data.data)
    return _LOCAL_HEADER.size + name_length + extra_length


def _inflate(stream: np.ndarray, size: int) -> bytes:
    """At most one byte more than the stated size, whatever the stream holds. Nothing, if it is damaged."""
    try:
        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE).decompress(stream.data, size + 1)
    except igzip_lib.IsalError:  # type: ignore[misc]
        return b""
