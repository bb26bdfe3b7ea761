"""Turning a source's path arguments into absolute paths and URLs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mixfeed._base.errors import SourceError
from mixfeed._storage import files as storage
from mixfeed._storage.url import Url, is_url, split_credentials

if TYPE_CHECKING:
    from mixfeed._storage.remote import Remote


class Locations:
    """Where one source's files lie, with what it takes to reach them."""

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(storage_options, (Mapping, type(None))):
            raise SourceError(f"storage_options must be a mapping, not a {type(storage_options).__name__}.")
        self._options = dict(storage_options or {})
        self._remotes: dict[tuple[str, str], Remote] = {}
        self._urls: dict[str, Url] = {}

    @property
    def any_remote(self) -> bool:
        """Whether a URL has been located."""
        return bool(self._remotes)

    def locate(self, what: str, path: Any) -> str:
        """A ``Url``, or a path that still holds after a change of working directory. ``what`` names it in errors."""
        if not isinstance(path, (str, os.PathLike)):
            raise SourceError(f"{what} must be a path or a URL, not a {type(path).__name__}.")
        text = os.fspath(path).removeprefix("file://")
        if not is_url(text):
            return os.path.abspath(os.path.expanduser(text))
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

    def file(self, what: str, path: Any) -> str:
        """``locate`` for a file that must exist."""
        return _require(what, self.locate(what, path), "file")

    def folder(self, what: str, path: Any) -> str:
        """``locate`` for a folder that must exist."""
        located = self.locate(what, path)
        # A web server need not list its folders, or even admit to them.
        return located if isinstance(located, Url) and located.is_web else _require(what, located, "folder")

    def revive(self, text: str) -> str:
        """A path or URL that an index has stored, with the credentials of the nearest located URL above it."""
        if not is_url(text):
            return text
        above = text
        while above and above not in self._urls:
            above = above.rpartition("/")[0]
        return self._urls[above].beside(text)

    def _remote(self, origin: str, user: str) -> Remote:
        if (origin, user) not in self._remotes:
            from mixfeed._storage.remote import Remote  # which needs the extra `remote`

            self._remotes[origin, user] = Remote(origin, user, self._options)
        return self._remotes[origin, user]


def _require(what: str, path: str, kind: str) -> str:
    found = storage.kind_of(path)
    if found is None:
        raise SourceError(f"{what} {path} does not exist. Check the path.")
    if found != kind:
        raise SourceError(f"{what} {path} must be a {kind}.")
    return path
