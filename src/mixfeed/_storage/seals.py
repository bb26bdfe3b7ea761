"""Seals: what proves that bytes at an offset are still those that an index found there.

A file that is replaced in mid-run, as rsync replaces one, would otherwise give other samples under the old labels.
"""

from __future__ import annotations

import os
import socket
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from mixfeed._base.errors import SourceError

_HOST = socket.gethostname()
_versions_elsewhere: dict[tuple[str, Version], Version] = {}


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
