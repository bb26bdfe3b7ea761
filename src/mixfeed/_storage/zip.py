"""Zip archives as folders. Members are read in place, and nothing is ever unpacked to disk."""

from __future__ import annotations

import posixpath
import struct
import zipfile
from typing import NamedTuple, Protocol

import deflate
import numpy as np

from mixfeed._base.errors import BadFile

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
        """Why the member cannot be read. It reads on from the member's name."""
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


class Archive(Protocol):
    """A zip's directory. Names are relative paths, and the top folder is ""."""

    path: str

    @property
    def earlier_readings(self) -> list[str]:
        """The arguments with which its names are those that release 0.1 gave, if they now differ."""

    def has_changed(self) -> bool:
        """Whether the file is no longer the one whose directory this is."""

    def packing_of(self, name: str) -> Packing | None:
        """None unless ``name`` is a file."""

    def entries_of(self, folder: str) -> dict[str, bool] | None:
        """Whether each name just inside ``folder`` is a folder. None unless that is one."""


class ZipPath(str):
    """A path that goes on inside an archive, such as ``/data/photos.zip/cats/1.jpg``."""

    archive: Archive
    inner: str

    def __new__(cls, archive: Archive, inner: str) -> ZipPath:
        path = super().__new__(cls, f"{archive.path}/{inner}" if inner else archive.path)
        path.archive = archive
        path.inner = inner
        return path

    def __reduce__(self) -> tuple:
        return ZipPath, (self.archive, self.inner)

    def inside(self, name: str) -> ZipPath:
        """The result never leaves the archive: a path that would is one that the archive lacks."""
        inner = posixpath.normpath(f"{self.inner}/{name}".lstrip("/"))
        return ZipPath(self.archive, "" if inner == "." else inner)


def unpack(data: np.ndarray, packing: Packing, file: str) -> np.ndarray:
    """A member's own bytes, from those between its ``start`` and ``stop``."""
    if packing.obstacle:
        raise BadFile(file, packing.obstacle)
    if len(data) < _LOCAL_HEADER.size or data[: len(_LOCAL_MARK)].tobytes() != _LOCAL_MARK:
        raise BadFile(file, "is not where its archive's directory says, so the archive is damaged")
    _, name_length, extra_length = _LOCAL_HEADER.unpack_from(data.data)
    first = _LOCAL_HEADER.size + name_length + extra_length
    content = data[first : first + packing.packed_size]
    if packing.method == DEFLATED:
        try:  # no more than the stated size comes out, whatever the stream holds
            content = np.frombuffer(deflate.deflate_decompress(content.data, packing.size), np.uint8)
        except deflate.DeflateError as error:
            raise BadFile(file, "cannot be inflated, so its archive is damaged") from error
    if len(content) != packing.size or deflate.crc32(content.data) != packing.checksum:
        raise BadFile(file, "does not have the checksum that its archive states")
    return content
