"""What is at a path or URL, what a folder holds, and whether either has changed."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from mixfeed._storage.reading import is_permanent
from mixfeed._storage.url import Url
from mixfeed._storage.zip import ZipPath

_MOST_HASHED_BYTES = 2**24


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
