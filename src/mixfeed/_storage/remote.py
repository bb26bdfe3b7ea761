"""One server: concurrent requests, tried again with backoff, whose errors hold no credential."""

from __future__ import annotations

import asyncio
import os
import random
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import fsspec.asyn

from mixfeed._base.errors import SourceError
from mixfeed._storage.files import Extent
from mixfeed._storage.protocols import CONNECTIONS, Entry, Store, Web
from mixfeed._storage.url import Url

_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, TypeError, ValueError, LookupError, AttributeError, NotImplementedError)
_PAST_THE_END = 416


class Remote:
    """``origin`` is a scheme and a host or bucket, and ``user`` what stood between them."""

    def __init__(self, origin: str, user: str, options: dict[str, Any]) -> None:
        self._origin, self._user, self._options = origin, user, options
        # A forked child must neither use its parent's connections nor close them, so they stay here untouched.
        self._lines: dict[int, _Line] = {}

    def __reduce__(self) -> tuple:
        return Remote, (self._origin, self._user, self._options)

    def read(self, url: Url, start: int, stop: int | None) -> bytes | None:
        """As from the other methods, None means that there is no such thing."""
        return _begin(self._request("read", url, start, stop)).result()

    def describe(self, url: Url) -> Entry | None:
        return _begin(self._request("describe", url)).result()

    def list(self, url: Url) -> dict[str, Entry] | None:
        return _begin(self._request("list", url)).result()

    async def _request(self, method: str, url: Url, *arguments: Any) -> Any:
        line = self._lines.get(os.getpid()) or self._lines.setdefault(os.getpid(), _Line())
        for delay in (*_RETRY_DELAYS, None):
            try:
                async with line.slots:
                    return await getattr(line.client or await self._connect(line, url), method)(url, *arguments)
            except SourceError:
                raise
            except ImportError as error:
                raise SourceError(
                    f"{url} needs a package ({error}). The extra `remote` has S3's and HTTP's."
                ) from error
            except Exception as error:
                status, problem, lasting = _status(error), _summary(error), _is_lasting(error)
                unlisted = method == "list" and url.is_web and status == 403
                if isinstance(error, _ABSENT) or status in (404, 410) or unlisted:
                    return None
                if status == _PAST_THE_END:
                    return b"" if method == "read" else Entry(False)
            # Raised out here, so that the library's error, which may quote a signed address, is not attached.
            if lasting:
                raise SourceError(f"{url} cannot be read ({problem}). Check the URL and storage_options.")
            if delay is None:
                tries = len(_RETRY_DELAYS) + 1
                raise SourceError(f"{url} cannot be read ({problem}), after {tries} tries. Check its server.")
            await asyncio.sleep(delay * line.jitter.uniform(0.75, 1.25))

    async def _connect(self, line: _Line, url: Url) -> Store | Web:
        async with line.connecting:
            if line.client is None:
                line.client = await asyncio.to_thread(self._make_client, url.is_web)
            return line.client

    def _make_client(self, is_web: bool) -> Store | Web:
        if is_web:
            return Web(self._user, self._options)
        return Store(self._origin.replace("://", f"://{self._user}", 1), self._options)


def begin_reads(wanted: Mapping[Extent, Future[bytes | None]]) -> Future[None]:
    """Fill each future with its extent's bytes. Cancelling the result abandons those that are still under way."""

    async def fill(future: Future[bytes | None], url: Any, start: int, stop: int | None) -> None:
        try:
            future.set_result(await url.remote._request("read", url, start, stop))
        except Exception as error:
            future.set_exception(error)

    async def fill_all() -> None:
        await asyncio.gather(*(fill(future, e.path, e.start, e.stop) for e, future in wanted.items()))

    return _begin(fill_all())


def _begin(request: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(request, fsspec.asyn.get_loop())


class _Line:
    """One process's way to the server."""

    def __init__(self) -> None:
        self.client: Store | Web | None = None
        self.slots, self.connecting, self.jitter = asyncio.Semaphore(CONNECTIONS), asyncio.Lock(), random.Random()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _reply(error: BaseException) -> dict[str, Any]:
    """What botocore knows of a failed request."""
    return next((r for cause in _causes(error) if isinstance(r := getattr(cause, "response", None), dict)), {})


def _status(error: Exception) -> int | None:
    status = getattr(error, "status", None) or _reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def _is_lasting(error: Exception) -> bool:
    if (status := _status(error)) and not isinstance(error, TimeoutError):
        return 400 <= status < 500 and status not in (408, 429)
    return isinstance(error, _MISTAKES) or any(word in type(error).__name__ for word in ("Credentials", "Validation"))


def _summary(error: Exception) -> str:
    """Other people's messages may hold anything, so only those about protocol and option names are passed on."""
    if str(error).startswith("Protocol not known") or "unexpected keyword" in str(error):
        return str(error)
    status = _status(error)
    words = [f"status {status}" if status else type(error).__name__, _reply(error).get("Error", {}).get("Code")]
    return ", ".join(word for word in words if word and word != str(status))
