"""Reading, describing and listing over fsspec's file systems. Each request is tried once."""

from __future__ import annotations

import asyncio
import html
import re
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

import fsspec

from mixfeed._base.errors import SourceError
from mixfeed._storage.url import Url

CONNECTIONS = 64
"""The most requests that a process has under way to one source's server."""

_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.I)


class Entry(NamedTuple):
    """What a server says of a file or a folder."""

    is_folder: bool
    size: int = 0
    version: str = ""
    """Changes with the content, where the server tells."""


class Store:
    """Any fsspec file system. One that is not asynchronous runs on threads."""

    def __init__(self, origin: str, options: dict[str, Any]) -> None:
        if origin.startswith(("s3://", "s3a://")):
            pool = {"max_pool_connections": CONNECTIONS, **options.get("config_kwargs", {})}
            options = {**options, "config_kwargs": pool}
        uncached = {"skip_instance_cache": True, "use_listings_cache": False}
        self._system = fsspec.core.url_to_fs(origin, **{**options, **uncached})[0]

    async def read(self, url: Url, start: int, stop: int | None) -> bytes:
        # Without a start, s3fs would spend a request on the size.
        return await self._call("cat_file", url, start=start, end=stop)

    async def describe(self, url: Url) -> Entry:
        return _entry(await self._call("info", url))

    async def list(self, url: Url) -> dict[str, Entry]:
        folder = self._system._strip_protocol(str(url)).strip("/")
        found = {details["name"].strip("/"): details for details in await self._call("ls", url, detail=True)}
        return {name.rpartition("/")[2]: _entry(details) for name, details in found.items() if name != folder}

    async def _call(self, method: str, url: Url, **arguments: Any) -> Any:
        path = self._system._strip_protocol(str(url))
        if self._system.async_impl:
            return await getattr(self._system, f"_{method}")(path, **arguments)
        return await asyncio.to_thread(getattr(self._system, method), path, **arguments)


def _entry(details: dict[str, Any]) -> Entry:
    if details["type"] == "directory":
        return Entry(is_folder=True)
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    return Entry(is_folder=False, size=details["size"] or 0, version=str(version))


class Web:
    """HTTP, with fsspec's session and options.

    fsspec's own requests would log tokens, take a failing server for an absent file, and miss an ignored range.
    """

    def __init__(self, user: str, options: dict[str, Any]) -> None:
        import aiohttp
        import yarl

        patience = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)  # and none on the whole of a large download
        options = {**options, "client_kwargs": {"timeout": patience, **options.get("client_kwargs", {})}}
        self._system = fsspec.filesystem("http", **{**options, "skip_instance_cache": True})
        self._user = user
        self._parse = yarl.URL

    async def read(self, url: Url, start: int, stop: int | None) -> bytes:
        is_part = start > 0 or stop is not None
        last_byte = "" if stop is None else stop - 1
        async with await self._get(url, f"{start}-{last_byte}" if is_part else None) as reply:
            if reply.status == HTTPStatus.PARTIAL_CONTENT or not is_part:
                return await reply.read()
            if start or stop is None:
                raise SourceError(f"the server of {url} ignores Range requests. Use one that honours them.")
            try:
                return await reply.content.readexactly(stop)
            except asyncio.IncompleteReadError as shorter:
                return shorter.partial

    async def describe(self, url: Url) -> Entry:
        async with await self._get(url, "0-0") as reply:  # a signed address allows no HEAD
            headers = reply.headers
            size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
            version = headers.get("ETag") or headers.get("Last-Modified", "")
            return Entry(is_folder=False, size=int(size) if size.isdigit() else 0, version=version)

    async def list(self, url: Url) -> dict[str, Entry]:
        """The links of an index page that lead just inside its folder."""
        async with await self._get(url.beside(f"{url}/"), None) as reply:
            page = await reply.text(errors="replace")
        folder = unquote(f"{url}/", errors="surrogateescape")
        entries = {}
        for _, link in _LINK.findall(page):
            path = re.split("[?#]", html.unescape(link))[0]
            target = unquote(urljoin(f"{url}/", path), errors="surrogateescape")
            name = target.removeprefix(folder)
            if target.startswith(folder) and re.fullmatch("[^/]+/?", name):
                entries[name.rstrip("/")] = Entry(is_folder=name.endswith("/"))
        return entries

    async def _get(self, url: Url, byte_range: str | None) -> Any:
        address = self._parse(url.replace("://", f"://{self._user}", 1))
        if url.query:  # a signature holds only for the query as it was written
            address = self._parse(f"{address}{url.query}", encoded=True)
        headers = {**self._system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        session = await self._system.set_session()
        return await session.get(address, **{**self._system.kwargs, "headers": headers, "raise_for_status": True})
