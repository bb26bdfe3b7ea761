"""Reading, describing and listing over fsspec's file systems. Each request is tried once."""

from __future__ import annotations

import asyncio
import html
import re
import string
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

import fsspec

from mixfeed._base.errors import SourceError
from mixfeed._storage.failures import EmptyReply, WrongReply, is_web_page
from mixfeed._storage.url import Url

CONNECTIONS = 64
"""The most requests that a process has under way to one source's server."""

_CONTENT_KEYS = ("ETag", "etag", "generation", "blob_id", "xet_hash")
_VERSION_KEYS = (*_CONTENT_KEYS, "LastModified", "last_modified", "mtime", "modify", "created")
_LEFT_AS_WRITTEN = string.punctuation.replace("#", "")
_PAGE_START = 256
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
        is_s3 = origin.startswith(("s3://", "s3a://"))
        if is_s3:
            ours = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
            options = {**options, "config_kwargs": ours | options.get("config_kwargs", {})}
        uncached = {"skip_instance_cache": True, "use_listings_cache": False}
        self._system = fsspec.core.url_to_fs(origin, **{**options, **uncached})[0]
        if is_s3:
            self._system.retries = 1  # s3fs's five and botocore's five would multiply ours
        # Such a system, as Hugging Face's is, reads a part by opening the file, and would read 5 MiB ahead.
        opens_files = type(self._system).cat_file is fsspec.AbstractFileSystem.cat_file and not self._system.async_impl
        self._read_options = {"cache_type": "none"} if opens_files else {}

    async def read(self, url: Url, start: int, stop: int | None, is_exact: bool) -> bytes:
        # Without a start, s3fs would spend a request on the size.
        data = await self._call("cat_file", url, start=start, end=stop, **self._read_options)
        if is_exact and stop and len(data) < stop - start:
            raise WrongReply("its reply was short, or the file has shrunk")
        if not (data or start) and (await self.describe(url)).size:
            raise WrongReply("its reply was empty")
        return data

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
        # A redirect may lead to a signed address, which holds only byte for byte. trust_env is for proxies.
        ours = {"timeout": patience, "requote_redirect_url": False, "trust_env": True}
        options = {**options, "client_kwargs": ours | options.get("client_kwargs", {})}
        self._system = fsspec.filesystem("http", **{**options, "skip_instance_cache": True})
        self._user = user
        self._parse = yarl.URL

    async def read(self, url: Url, start: int, stop: int | None, is_exact: bool) -> bytes:
        is_part = start > 0 or stop is not None
        last_byte = "" if stop is None else stop - 1
        async with await self._get(url, f"{start}-{last_byte}" if is_part else None) as reply:
            if reply.status == HTTPStatus.PARTIAL_CONTENT:
                return _checked_part(await reply.read(), reply.headers.get("Content-Range", ""), start, stop)
            data = await (_read_up_to(reply, _PAGE_START if start else stop) if is_part else reply.read())
            has_length = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        is_page = is_web_page(data) or (reply.content_type == "text/html" and data.lstrip().startswith(b"<"))
        if reply.status != HTTPStatus.OK or is_page:
            raise WrongReply("its server sent a web page in its place")
        if is_exact and reply.content_length is not None and reply.content_length < (stop or 0):
            raise WrongReply("its reply was short")  # and so is not the whole file either
        if start or (is_part and stop is None):
            raise SourceError(f"the server of {url} ignores Range requests. Use one that honours them.")
        if not (data or is_part):
            raise EmptyReply("its reply was empty")
        # Label files are read as parts. Many are rightly empty, so a second answer must do in place of all the tries.
        may_be_short = not data if is_part else not has_length
        if may_be_short and len(data) < (await self.describe(url)).size:
            raise WrongReply("its reply was short")
        return data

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
        text = url.replace("://", f"://{self._user}", 1)
        # A signature holds only for the address as it was written, so no more is quoted than has to be.
        address = (
            self._parse(quote(text + url.query, safe=_LEFT_AS_WRITTEN), encoded=True)
            if url.query
            else self._parse(text)
        )
        headers = {**self._system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        session = await self._system.set_session()
        return await session.get(address, **{**self._system.kwargs, "headers": headers, "raise_for_status": True})


async def _read_up_to(reply: Any, count: int | None) -> bytes:
    try:
        return await reply.content.readexactly(count or _PAGE_START)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _checked_part(data: bytes, content_range: str, start: int, stop: int | None) -> bytes:
    """A proxy may cut a reply short, or give another part, with headers to match."""
    stated = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", content_range.strip())
    if stated and (int(stated[1]) != start or start + len(data) != min(stop or int(stated[2]), int(stated[2]))):
        raise WrongReply("its reply was short, or was another part")
    return data
