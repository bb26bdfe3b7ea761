"""What the error of a remote request means, and how to tell of it without a credential."""

from __future__ import annotations

import contextlib
import email.utils
import re
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

_NO_SUCH_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, TypeError, ValueError, LookupError, AttributeError, NotImplementedError)
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
# Clouds give these with 400 or 403, though they mean "try again".
_PASSING_REASONS = re.compile("RateLimitExceeded|Throttl|SlowDown|RequestTimeout|ServerBusy", re.I)
# A host's credentials come from a service, which fails now and then when a thousand ranks ask at once.
_NO_CREDENTIALS_YET = ("NoCredentialsError", "CredentialRetrievalError", "MetadataRetrievalError")
_LONGEST_WAIT = 300


class WrongReply(Exception):
    """A server answered, but not with the file. The message holds no credential."""


class EmptyReply(WrongReply):
    """A server sent no bytes for a whole file. If it does so at every try, the file is empty."""


def is_web_page(data: bytes) -> bool:
    return data[:256].lstrip().lower().startswith((b"<!doctype html", b"<html"))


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
