"""What the error of a remote request means, and how to tell of it without a credential."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

_NO_SUCH_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, TypeError, ValueError, LookupError, AttributeError, NotImplementedError)


def status_of(error: Exception) -> int | None:
    """The HTTP status, from aiohttp's error or botocore's."""
    status = getattr(error, "status", None) or _s3_reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def is_absence(error: Exception) -> bool:
    """Whether the server says that there is no such thing."""
    return isinstance(error, _NO_SUCH_FILE) or status_of(error) in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def is_permanent(error: Exception) -> bool:
    """Whether trying again is pointless."""
    status = status_of(error)
    if status and not isinstance(error, TimeoutError):
        return 400 <= status < 500 and status not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return isinstance(error, _MISTAKES) or any(word in type(error).__name__ for word in ("Credentials", "Validation"))


def summary(error: Exception) -> str:
    """Other people's messages may hold anything, so only those about protocol and option names are passed on."""
    if str(error).startswith("Protocol not known") or "unexpected keyword" in str(error):
        return str(error)
    status = status_of(error)
    kind = f"status {status}" if status else type(error).__name__
    code = _s3_reply(error).get("Error", {}).get("Code")
    return f"{kind}, {code}" if code and code != str(status) else kind


def _s3_reply(error: BaseException | None) -> dict[str, Any]:
    """What botocore knows of a failed request. s3fs raises an error of its own, with botocore's as the cause."""
    while error is not None:
        reply = getattr(error, "response", None)
        if isinstance(reply, dict):
            return reply
        error = error.__cause__
    return {}
