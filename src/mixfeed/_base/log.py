"""The one way to warn. A warning is for data that is right all the same: anything in doubt is an error."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator

from mixfeed._base.errors import without_credentials
from mixfeed._base.text import printable

_listener: contextvars.ContextVar[Callable[[str], None] | None] = contextvars.ContextVar("listener", default=None)


def warn(message: str, *, once: bool = False) -> None:
    """Log a warning. With ``once``, a message that this process has given before is dropped."""
    message = printable(without_credentials(message))
    if listener := _listener.get():
        listener(message)
    elif once:
        _log_once(message)
    else:
        _log(message)


@contextlib.contextmanager
def redirected(listener: Callable[[str], None]) -> Iterator[None]:
    """Hand this thread's warnings to ``listener``, as a worker must for them to reach the training process."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _log(message: str) -> None:
    logging.getLogger("mixfeed").warning("%s", message)


_log_once = functools.lru_cache(maxsize=1024)(_log)
