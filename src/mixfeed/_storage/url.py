"""URLs, and a server as a file system.

A URL can be shown, logged and stored, because its credentials are kept beside its text.
"""

from __future__ import annotations

import abc
import errno
import hashlib
import io
import os
import posixpath
import re
from collections.abc import Mapping
from concurrent.futures import Future
from typing import IO, NamedTuple, cast
from urllib.parse import quote, unquote

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._storage.files import Extent, FileSystem, Listing, PathKind, SeekableReads, Stamp, check_bytes

_BLOCK_BYTES = 4 << 20  # of a file that is read from start to end
_MOST_HASHED_BYTES = 2**24

_SCHEME = re.compile(r"[A-Za-z][\w+.-]*(::[\w+.-]+)*://")
# A password may hold a slash, but a port is no password. Outside the web, `container@account` is no secret.
_PASSWORD = re.compile(r"(?![^/@]*:\d+/)[^/@:]*:[^?]*?@(?![^/]*@)")
_WEB_USER = re.compile(r"[^/?]*@")


def is_url(path: object) -> bool:
    """Whether this is a string that begins with a scheme, such as ``s3://``."""
    return isinstance(path, str) and bool(_SCHEME.match(path))


def is_web_page(data: bytes) -> bool:
    return data[:256].lstrip().lower().startswith((b"<!doctype html", b"<html"))


def split_credentials(url: str) -> tuple[str, str, str]:
    """The URL's public part, its ``user:password@``, and its ``?query`` if it is a web address."""
    scheme, _, rest = url.partition("://")
    is_web = scheme.lower() in ("http", "https")
    found = _PASSWORD.match(rest) or (is_web and _WEB_USER.match(rest))
    user = found[0] if found else ""
    rest = rest.removeprefix(user)
    public = rest.partition("?")[0] if is_web else rest
    return f"{scheme.lower()}://{public}", user, rest.removeprefix(public)


class Url(str):
    """As a string, it is the public part alone."""

    system: Server
    query: str

    def __new__(cls, text: str, system: Server, query: str = "") -> Url:
        url = super().__new__(cls, text)
        url.system = system
        url.query = query
        return url

    def __reduce__(self) -> tuple:
        return Url, (str(self), self.system, self.query)

    def beside(self, text: str) -> Url:
        """Another URL, reached with the same credentials."""
        return Url(text, self.system, self.query)


class Description(NamedTuple):
    """What a server says of a file or a folder."""

    is_folder: bool
    size: int = 0
    version: str = ""
    """Changes with the content, where the server tells."""


class Server(FileSystem[Url]):
    """A file system made of three requests, which ``remote.py`` sends.

    Each request gives None if there is no such thing, and raises ``SourceError`` if it cannot tell.

    Args:
        origin: A scheme and a host or bucket, such as ``s3://photos``.
    """

    is_server = True

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.is_web = origin.startswith(("http://", "https://"))
        self.lists_folders = not self.is_web

    @abc.abstractmethod
    def fetch(self, url: Url, start: int, stop: int | None, is_exact: bool = False) -> bytes | None:
        """A file's bytes from ``start`` up to ``stop``, or to its end. ``is_exact`` says that it reaches ``stop``."""

    @abc.abstractmethod
    def describe(self, url: Url) -> Description | None:
        """What is at ``url``."""

    @abc.abstractmethod
    def list_folder(self, url: Url) -> dict[str, Description] | None:
        """What a folder holds, by name."""

    @abc.abstractmethod
    def begin_fetching(self, wanted: Mapping[Extent, Future[bytes | None]]) -> Future[None]:
        """Fill each future with its extent's bytes. Cancelling the result abandons the requests still under way."""

    def join(self, folder: Url, name: str) -> str:
        if name.startswith("/"):
            return name
        name = posixpath.normpath(name)
        if name == ".":
            return folder
        first, _, rest = name.partition("/")
        if first == ".." and folder.count("/") > 2:  # an object store would take ".." for a name
            return self.join(folder.beside(folder.rpartition("/")[0]), rest)
        return self.join_as_written(folder, quote(name, errors="surrogateescape") if self.is_web else name)

    def join_as_written(self, folder: Url, name: str) -> str:
        return folder.beside(f"{folder}/{name}")

    def beside(self, path: Url, other: str) -> str:
        return path.beside(other)

    def name_of(self, path: Url) -> str:
        name = super().name_of(path)
        return unquote(name, errors="surrogateescape") if self.is_web else name

    def kind_of(self, path: Url) -> PathKind | None:
        description = self.describe(path)
        if description is None:
            return None
        return "folder" if description.is_folder else "file"

    def stamp(self, path: Url) -> Stamp | None:
        if path.endswith("/"):
            listing = self.scan(path.beside(path[:-1]))
            return listing.stamp if listing else None
        description = self.describe(path)
        if description is None:
            return None
        is_folder, size, version = description
        if version or is_folder or size > _MOST_HASHED_BYTES:
            return Stamp(size=size, identity=version)
        # The server names no version, and a corrected label often leaves the size as it was.
        content = self.fetch(path, 0, _MOST_HASHED_BYTES)
        return Stamp(size=size, identity=hashlib.sha256(content or b"").hexdigest())

    def scan(self, folder: Url) -> Listing | None:
        entries = self.list_folder(folder)
        if not entries:  # an object store has no empty folders
            return None
        described = [(name, *entries[name]) for name in sorted(entries)]
        digest = hashlib.sha256(ascii(described).encode()).hexdigest()
        return Listing.of({name: entry.is_folder for name, entry in entries.items()}, Stamp(identity=digest))

    def is_versioned_in_listing(self, file: Url) -> bool:
        if self.is_web:  # an index page gives only names
            return False
        description = self.describe(file)
        return bool(description and description.version)

    def read(self, extent: Extent, may_be_shorter: bool = False) -> np.ndarray:
        is_exact = extent.stop is not None and not may_be_shorter
        return received(extent, self.fetch(cast(Url, extent.path), extent.start, extent.stop, is_exact))

    def open_file(self, path: Url, size: int) -> IO[bytes]:
        return io.BufferedReader(_RemoteFile(path, size), _BLOCK_BYTES)


def received(extent: Extent, data: bytes | None) -> np.ndarray:
    """What a request for an extent gave, as a blob's ``read`` returns it."""
    if data is None:
        raise BadFile(str(extent), "is not on its server")
    if extent.seal is not None:
        check_bytes(extent, memoryview(data))
    return np.frombuffer(data, np.uint8)


class _RemoteFile(SeekableReads):
    """Each read is a request for a range."""

    def __init__(self, url: Url, size: int) -> None:
        super().__init__(size)
        self._url = url

    def readall(self) -> bytes:
        data = self.bytes_between(self.tell(), None)
        self.seek(len(data), os.SEEK_CUR)
        return data

    def bytes_between(self, start: int, stop: int | None) -> bytes:
        data = self._url.system.fetch(self._url, start, stop)
        if data is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._url))
        return data
