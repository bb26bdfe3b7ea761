"""One server: concurrent requests, tried again with backoff, whose errors hold no credential.

This needs the extra ``remote``, so it is imported only once a URL has been given.
"""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import html
import os
import random
import re
import string
import time
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, Literal, cast
from urllib.parse import quote, unquote, urljoin

import fsspec
import fsspec.asyn

from mixfeed._base.errors import SourceError
from mixfeed._base.retry import wait_after
from mixfeed._storage.files import Extent
from mixfeed._storage.url import Description, Server, Url, is_web_page

_NO_SUCH_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, TypeError, ValueError, LookupError, AttributeError, NotImplementedError)
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
# Clouds give these with 400 or 403, though they mean "try again".
_PASSING_REASONS = re.compile("RateLimitExceeded|Throttl|SlowDown|RequestTimeout|ServerBusy", re.I)
# A host's credentials come from a service, which fails now and then when a thousand ranks ask at once.
_NO_CREDENTIALS_YET = ("NoCredentialsError", "CredentialRetrievalError", "MetadataRetrievalError")
_LONGEST_WAIT = 300

_TRIES = 9  # over 13 s
_jitter = random.SystemRandom()  # not the global generator, which users seed


CONNECTIONS = 64
"""The most requests that a process has under way to one source's server."""

_CONTENT_KEYS = ("ETag", "etag", "generation", "blob_id", "xet_hash")
_VERSION_KEYS = (*_CONTENT_KEYS, "LastModified", "last_modified", "mtime", "modify", "created")
_LEFT_AS_WRITTEN = string.punctuation.replace("#", "")
_PAGE_START = 256
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.I)


_Method = Literal["read", "describe", "list"]
_PAST_THE_END = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE

# A forked child has fsspec's loop but not its thread, so it would wait for ever. From 2025.3.2, fsspec sees to this.
os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


class WrongReply(Exception):
    """A server answered, but not with the file. The message holds no credential."""


class EmptyReply(WrongReply):
    """A server sent no bytes for a whole file. If it does so at every try, the file is empty."""


# What the error of a request means, and how to tell of it without a credential


def status_of(error: Exception) -> int | None:
    """The HTTP status, as aiohttp, botocore, Google's, Azure's and Hugging Face's clients each give it."""
    if any(type(cause).__module__ == "aiohttp.http_exceptions" for cause in _causes(error)):
        return None  # aiohttp gives its own 400 to a reply that breaks off or is garbled
    for cause in _causes(error):
        reply = getattr(cause, "response", None)
        found = [getattr(cause, "status" if hasattr(cause, "status") else "code", None)]
        found.append(getattr(cause, "status_code", None))
        found.append(getattr(reply, "status_code", None))
        found.append(reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(reply, dict) else None)
        status = next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)
        if status:
            return status
    return HTTPStatus.FORBIDDEN.value if type(error) is OSError and str(error).startswith("Forbidden") else None


def is_absence(error: Exception) -> bool:
    """Whether the server says that there is no such thing. Some clients say so when they are refused."""
    status = status_of(error)
    if status in _REFUSALS or (status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return False
    return isinstance(error, _NO_SUCH_FILE) or status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def lacks_credentials(error: Exception) -> bool:
    return any(type(cause).__name__ in _NO_CREDENTIALS_YET for cause in _causes(error))


def is_permanent(error: Exception) -> bool:
    """Whether trying again is pointless."""
    if isinstance(error, (TimeoutError, WrongReply)) or lacks_credentials(error):
        return False
    status = status_of(error)
    if status:
        reason = _s3_reply(error).get("Error", {}).get("Code") or ("" if hasattr(error, "request_info") else str(error))
        may_pass = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return 400 <= status < 500 and not (may_pass or _PASSING_REASONS.search(reason))
    return isinstance(error, _MISTAKES) or any(word in type(error).__name__ for word in ("Credentials", "Validation"))


def seconds_to_wait(error: Exception) -> float:
    """What a ``Retry-After`` header asks for, within reason; else 0."""
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    headers = headers or _s3_reply(error).get("ResponseMetadata", {}).get("HTTPHeaders", {})
    asked = headers.get("retry-after", "").strip()
    with contextlib.suppress(ValueError):
        seconds = (
            int(asked) if asked.isdecimal() else email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
        )
        return max(0, min(seconds, _LONGEST_WAIT))
    return 0


def summary(error: Exception) -> str:
    """Other people's messages may hold anything, so only those about protocol and option names are passed on."""
    if (
        isinstance(error, WrongReply)
        or str(error).startswith("Protocol not known")
        or "unexpected keyword" in str(error)
    ):
        return str(error)
    status = status_of(error)
    kind = f"status {status}" if status else type(error).__name__
    code = _s3_reply(error).get("Error", {}).get("Code")
    return f"{kind}, {code}" if code and code != str(status) else kind


def _s3_reply(error: Exception) -> dict[str, Any]:
    """What botocore knows of a failed request."""
    replies = (getattr(cause, "response", None) for cause in _causes(error))
    return next((reply for reply in replies if isinstance(reply, dict)), {})


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec's file systems raise errors of their own, with their client's as the cause."""
    while error is not None:
        yield error
        error = error.__cause__


# Clients, which try each request once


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

    async def describe(self, url: Url) -> Description:
        return _description(await self._call("info", url))

    async def list(self, url: Url) -> dict[str, Description]:
        folder = self._system._strip_protocol(str(url)).strip("/")
        found = {details["name"].strip("/"): details for details in await self._call("ls", url, detail=True)}
        return {name.rpartition("/")[2]: _description(details) for name, details in found.items() if name != folder}

    async def _call(self, method: str, url: Url, **arguments: Any) -> Any:
        path = self._system._strip_protocol(str(url))
        if self._system.async_impl:
            return await getattr(self._system, f"_{method}")(path, **arguments)
        return await asyncio.to_thread(getattr(self._system, method), path, **arguments)


def _description(details: dict[str, Any]) -> Description:
    if details["type"] == "directory":
        return Description(is_folder=True)
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    return Description(is_folder=False, size=details["size"] or 0, version=str(version))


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

    async def describe(self, url: Url) -> Description:
        async with await self._get(url, "0-0") as reply:  # a signed address allows no HEAD
            headers = reply.headers
            size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
            version = headers.get("ETag") or headers.get("Last-Modified", "")
            return Description(is_folder=False, size=int(size) if size.isdigit() else 0, version=version)

    async def list(self, url: Url) -> dict[str, Description]:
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
                entries[name.rstrip("/")] = Description(is_folder=name.endswith("/"))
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


# A server


class _Outage(Exception):
    """A request failed in a way that may pass. The message holds no credential."""

    def __init__(self, problem: str, retry_after: float, was_empty: bool) -> None:
        super().__init__(problem)
        self.was_empty = was_empty
        self.retry_after = retry_after


class _Session:
    """One process's connections to the server."""

    def __init__(self) -> None:
        self.client: Store | Web | None = None
        self.slots = asyncio.Semaphore(CONNECTIONS)
        self.connecting = asyncio.Lock()


class Remote(Server):
    """Sends a server's requests through fsspec.

    Args:
        origin: A scheme and a host or bucket, such as ``s3://photos``.
        user: The ``user:password@`` that stood between them, if any.
        options: fsspec's options.
    """

    def __init__(self, origin: str, user: str, options: dict[str, Any]) -> None:
        super().__init__(origin)
        self._user = user
        self._options = options
        # By process: a forked child must neither use its parent's connections nor close them.
        self._sessions: dict[int, _Session] = {}

    def __reduce__(self) -> tuple:
        return Remote, (self.origin, self._user, self._options)

    def fetch(self, url: Url, start: int, stop: int | None, is_exact: bool = False) -> bytes | None:
        return _begin(self._request("read", url, start, stop, is_exact)).result()

    def describe(self, url: Url) -> Description | None:
        return _begin(self._request("describe", url)).result()

    def list_folder(self, url: Url) -> dict[str, Description] | None:
        return _begin(self._request("list", url)).result()

    def begin_fetching(self, wanted: Mapping[Extent, Future[bytes | None]]) -> Future[None]:
        async def fill(extent: Extent, future: Future[bytes | None]) -> None:
            url = cast(Url, extent.path)
            try:
                future.set_result(await self._request("read", url, extent.start, extent.stop, extent.stop is not None))
            except Exception as error:
                future.set_exception(error)

        async def fill_all() -> None:
            await asyncio.gather(*(fill(extent, future) for extent, future in wanted.items()))

        return _begin(fill_all())

    async def _request(self, method: _Method, url: Url, *arguments: Any) -> Any:
        for tries in range(1, _TRIES + 1):
            try:
                return await self._try_once(method, url, *arguments)
            except _Outage as error:
                outage = error
            if tries < _TRIES:  # the waits vary, so that ranks that failed together come back apart
                await asyncio.sleep(outage.retry_after + wait_after(tries) * _jitter.uniform(0.75, 1.25))
        if outage.was_empty:
            return b""
        advice = "Check its server, and the credentials."
        raise SourceError(f"{url} cannot be read ({outage}), after {_TRIES} tries. {advice}")

    async def _try_once(self, method: _Method, url: Url, *arguments: Any) -> Any:
        session = self._sessions.get(os.getpid()) or self._sessions.setdefault(os.getpid(), _Session())
        try:
            async with session.slots:
                client = session.client or await self._connect(session)
                return await getattr(client, method)(url, *arguments)
        except SourceError:
            raise
        except ImportError as error:
            raise SourceError(f"{url} needs a package ({error}). The extra `remote` has S3's and HTTP's.") from error
        except Exception as error:
            status = status_of(error)
            has_no_index_page = method == "list" and self.is_web and status == HTTPStatus.FORBIDDEN
            if is_absence(error) or has_no_index_page:
                return None
            if status == _PAST_THE_END:
                return b"" if method == "read" else Description(is_folder=False, version="empty")
            problem = summary(error)
            is_lasting = is_permanent(error)
            retry_after = seconds_to_wait(error)
            was_empty = isinstance(error, EmptyReply)
            if lacks_credentials(error):
                session.client = None  # a client looks for them only once
        # Raised out here, so that the library's error, which may quote a signed address, is not attached.
        if is_lasting:
            raise SourceError(f"{url} cannot be read ({problem}). Check the URL and storage_options.")
        raise _Outage(problem, retry_after, was_empty)

    async def _connect(self, session: _Session) -> Store | Web:
        async with session.connecting:
            if session.client is None:
                session.client = await asyncio.to_thread(self._make_client)
            return session.client

    def _make_client(self) -> Store | Web:
        if self.is_web:
            return Web(self._user, self._options)
        return Store(self.origin.replace("://", f"://{self._user}", 1), self._options)


def _begin(request: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(request, fsspec.asyn.get_loop())
