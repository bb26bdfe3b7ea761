"""Where things lie: a source's path arguments as absolute paths and URLs, and the cache folder."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Callable, Mapping
from typing import Any

import platformdirs

from mixfeed._base.errors import SourceError
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter
from mixfeed._storage.url import Server, Url, is_url, split_credentials
from mixfeed._storage.zip import Archive, ZipPath

_ZIP_ENDING = re.compile(r"\.zip(?=/|$)", re.I)
_URL_WITH_ONE_SLASH = re.compile(r"([A-Za-z][\w+.-]+:)/(?!/)")


class Locations:
    """Where one source's files lie, with what it takes to reach them.

    Args:
        storage_options: fsspec's options.
        open_zip: Gives the directory of the archive at a path.
    """

    def __init__(
        self, storage_options: Mapping[str, Any] | None, open_zip: Callable[[str, Locations], Archive]
    ) -> None:
        if not isinstance(storage_options, (Mapping, type(None))):
            raise SourceError(f"storage_options must be a mapping, not a {type(storage_options).__name__}.")
        self._options = dict(storage_options or {})
        self._open_zip = open_zip
        self._first_path = ""
        self._archives: dict[str, Archive] = {}
        self._remotes: dict[tuple[str, str], Server] = {}
        self._urls: dict[str, str] = {}

    @property
    def any_remote(self) -> bool:
        """Whether a URL has been located."""
        return bool(self._remotes)

    @property
    def home(self) -> list[str]:
        """Tells one copy of a local dataset from another that has the same path."""
        return [socket.gethostname(), os.path.realpath(self._first_path)] if self._first_path else []

    def locate(self, what: str, path: Any) -> str:
        """A ``Url``, or a path that still holds after a change of working directory. ``what`` names it in errors."""
        if not isinstance(path, (str, os.PathLike)):
            raise SourceError(f"{what} must be a path or a URL, not a {type(path).__name__}.")
        text = (os.fspath(path) + getattr(path, "query", "")).removeprefix("file://")
        if not is_url(text):
            scheme_alone = _URL_WITH_ONE_SLASH.match(text)
            if scheme_alone and not os.path.isdir(scheme_alone[1]):
                raise SourceError(
                    f"{what} begins with {scheme_alone[0]!r}, so it is a URL that has lost a slash, as one does in a "
                    "Path. Give it as a string."
                )
            absolute = os.path.abspath(os.path.expanduser(text))
            self._first_path = self._first_path or absolute
            return absolute
        if "::" in text.partition("?")[0].partition("[")[0]:
            raise SourceError(f"{what} is a chain of URLs, which is not supported. To cache, pass disk_cache=.")
        public, user, query = split_credentials(text)
        scheme, _, rest = public.partition("://")
        origin = f"{scheme}://{rest.partition('/')[0]}"
        url = Url(public.rstrip("/"), self._remote(origin, user), query)
        self._urls[url] = url
        for above in (storage.parent(url), origin):
            self._urls.setdefault(above, url)
        return url

    def enter(self, what: str, path: Any) -> str:
        """``locate``, with any zip along the path taken for a folder."""
        located = self.locate(what, path)
        for ending in _ZIP_ENDING.finditer(located):
            file = storage.beside(located, located[: ending.end()])
            if storage.is_remote(file):
                self._urls.setdefault(file, file)
            if file not in self._archives and storage.kind_of(file) == "file":
                self._archives[file] = self._open_zip(file, self)
            if file in self._archives:
                top = ZipPath(self._archives[file], "")
                inner = located[ending.end() :]
                return storage.join(top, inner) if inner else _unwrapped(top)
        return located

    def file(self, what: str, path: Any) -> str:
        """``enter`` for a file that must exist."""
        is_zip_itself = str(path).lower().endswith(".zip")
        return _require(what, self.locate(what, path) if is_zip_itself else self.enter(what, path), "file")

    def folder(self, what: str, path: Any) -> str:
        """``enter`` for a folder that must exist."""
        located = self.enter(what, path)
        return _require(what, located, "folder") if storage.system_of(located).lists_folders else located

    def revive(self, text: str) -> str:
        """A path or URL that an index has stored, with the credentials of the nearest located URL above it."""
        if not is_url(text):
            return text
        above = text
        while above and above not in self._urls:
            above = above.rpartition("/")[0]
        return storage.beside(self._urls[above], text)

    def _remote(self, origin: str, user: str) -> Server:
        if (origin, user) not in self._remotes:
            from mixfeed._storage.remote import Remote  # which needs the extra `remote`

            self._remotes[origin, user] = Remote(origin, user, self._options)
        return self._remotes[origin, user]


def _unwrapped(top: str) -> str:
    """A zip of one folder stands for that folder."""
    listing = storage.scan(top)
    folders = [name for name in listing.folders if not is_litter(name)] if listing else []
    has_files = listing is not None and not all(map(is_litter, listing.files))
    return storage.join(top, folders[0]) if len(folders) == 1 and not has_files else top


def _require(what: str, path: str, kind: storage.PathKind) -> str:
    found = storage.kind_of(path)
    if found is None:
        raise SourceError(f"{what} {path} does not exist. Check the path.")
    if found != kind:
        raise SourceError(f"{what} {path} must be a {kind}.")
    return path


def cache_folder() -> str:
    """``MIXFEED_CACHE_DIR``, or else the user's cache folder, as an absolute path.

    If it is absent, it is made for its owner alone, since indexes hold captions and downloads hold pictures.
    """
    folder = os.path.abspath(os.environ.get("MIXFEED_CACHE_DIR") or platformdirs.user_cache_dir("mixfeed"))
    with contextlib.suppress(OSError):  # whoever writes there tells of it
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder
