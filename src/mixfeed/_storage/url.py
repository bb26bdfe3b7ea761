"""URLs that can be shown, logged and stored, because their credentials are kept beside their text."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from mixfeed._storage.remote import Remote

_SCHEME = re.compile(r"[A-Za-z][\w+.-]*(::[\w+.-]+)*://")
# A password may hold a slash, but a port is no password. Outside the web, `container@account` is no secret.
_PASSWORD = re.compile(r"(?![^/@]*:\d+/)[^/@:]*:[^?]*?@(?![^/]*@)")
_WEB_USER = re.compile(r"[^/?]*@")


def is_url(path: Any) -> bool:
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

    remote: Remote
    query: str

    def __new__(cls, text: str, remote: Remote, query: str = "") -> Url:
        url = super().__new__(cls, text)
        url.remote = remote
        url.query = query
        return url

    def __reduce__(self) -> tuple:
        return Url, (str(self), self.remote, self.query)

    @property
    def is_web(self) -> bool:
        return self.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        """The last part, as a folder's listing spells it."""
        name = self.rpartition("/")[2]
        return unquote(name, errors="surrogateescape") if self.is_web else name

    def beside(self, text: str) -> Url:
        """Another URL, reached with the same credentials."""
        return Url(text, self.remote, self.query)

    def inside(self, name: str) -> Url:
        """The URL of the relative path ``name`` in this folder."""
        name = posixpath.normpath(name)
        if name == ".":
            return self
        first, _, rest = name.partition("/")
        if first == ".." and self.count("/") > 2:  # an object store would take it for a name
            return self.beside(self.rpartition("/")[0]).inside(rest)
        return self.beside(f"{self}/{quote(name, errors='surrogateescape') if self.is_web else name}")
