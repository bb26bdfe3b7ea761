"""One server: concurrent requests, tried again with backoff, whose errors hold no credential."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, Literal, cast

import fsspec.asyn

from mixfeed._base.errors import SourceError
from mixfeed._base.retry import REMOTE_TRIES, retrying_async
from mixfeed._storage import failures
from mixfeed._storage.protocols import CONNECTIONS, Entry, Store, Web
from mixfeed._storage.reading import Extent
from mixfeed._storage.url import Url

_Method = Literal["read", "describe", "list"]
_PAST_THE_END = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE

# A forked child has fsspec's loop but not its thread, so it would wait for ever. From 2025.3.2, fsspec sees to this.
os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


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


class Remote:
    """A server. Each method gives None if there is no such thing, and raises ``SourceError`` if it cannot tell.

    Args:
        origin: A scheme and a host or bucket, such as ``s3://photos``.
        user: The ``user:password@`` that stood between them, if any.
        options: fsspec's options.
    """

    def __init__(self, origin: str, user: str, options: dict[str, Any]) -> None:
        self._origin = origin
        self._user = user
        self._options = options
        # By process: a forked child must neither use its parent's connections nor close them.
        self._sessions: dict[int, _Session] = {}

    def __reduce__(self) -> tuple:
        return Remote, (self._origin, self._user, self._options)

    def read(self, url: Url, start: int, stop: int | None, is_exact: bool = False) -> bytes | None:
        """A file's bytes from ``start`` up to ``stop``, or to its end. ``is_exact`` says that it reaches ``stop``."""
        return _begin(self._request("read", url, start, stop, is_exact)).result()

    def describe(self, url: Url) -> Entry | None:
        """What is at ``url``."""
        return _begin(self._request("describe", url)).result()

    def list(self, url: Url) -> dict[str, Entry] | None:
        """What a folder holds, by name."""
        return _begin(self._request("list", url)).result()

    async def _request(self, method: _Method, url: Url, *arguments: Any) -> Any:
        try:
            return await self._try_once(method, url, *arguments)
        except _Outage as outage:
            first_failure = outage
        try_again = functools.partial(self._try_once, method, url, *arguments)
        try:
            return await retrying_async(try_again, first_failure, may_pass=lambda error: isinstance(error, _Outage))
        except _Outage as outage:
            if outage.was_empty:
                return b""
            message = (
                f"{url} cannot be read ({outage}), after {REMOTE_TRIES} tries. Check its server, and the credentials."
            )
            raise SourceError(message) from None

    async def _try_once(self, method: _Method, url: Url, *arguments: Any) -> Any:
        session = self._sessions.get(os.getpid()) or self._sessions.setdefault(os.getpid(), _Session())
        try:
            async with session.slots:
                client = session.client or await self._connect(session, url)
                return await getattr(client, method)(url, *arguments)
        except SourceError:
            raise
        except ImportError as error:
            raise SourceError(f"{url} needs a package ({error}). The extra `remote` has S3's and HTTP's.") from error
        except Exception as error:
            status = failures.status_of(error)
            has_no_index_page = method == "list" and url.is_web and status == HTTPStatus.FORBIDDEN
            if failures.is_absence(error) or has_no_index_page:
                return None
            if status == _PAST_THE_END:
                return b"" if method == "read" else Entry(is_folder=False, version="empty")
            problem = failures.summary(error)
            is_permanent = failures.is_permanent(error)
            retry_after = failures.seconds_to_wait(error)
            was_empty = isinstance(error, failures.EmptyReply)
            if failures.lacks_credentials(error):
                session.client = None  # a client looks for them only once
        # Raised out here, so that the library's error, which may quote a signed address, is not attached.
        if is_permanent:
            raise SourceError(f"{url} cannot be read ({problem}). Check the URL and storage_options.")
        raise _Outage(problem, retry_after, was_empty)

    async def _connect(self, session: _Session, url: Url) -> Store | Web:
        async with session.connecting:
            if session.client is None:
                session.client = await asyncio.to_thread(self._make_client, url.is_web)
            return session.client

    def _make_client(self, is_web: bool) -> Store | Web:
        if is_web:
            return Web(self._user, self._options)
        return Store(self._origin.replace("://", f"://{self._user}", 1), self._options)


def begin_reads(wanted: Mapping[Extent, Future[bytes | None]]) -> Future[None]:
    """Fill each future with its extent's bytes. Cancelling the result abandons those that are still under way."""

    async def fill(extent: Extent, future: Future[bytes | None]) -> None:
        url = cast(Url, extent.path)
        try:
            future.set_result(await url.remote._request("read", url, extent.start, extent.stop, bool(extent.member)))
        except Exception as error:
            future.set_exception(error)

    async def fill_all() -> None:
        await asyncio.gather(*(fill(extent, future) for extent, future in wanted.items()))

    return _begin(fill_all())


def _begin(request: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(request, fsspec.asyn.get_loop())
