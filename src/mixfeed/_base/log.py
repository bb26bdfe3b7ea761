"""What the library tells its user: warnings, and a progress bar on a terminal.

``warn`` is the one way to warn. A warning is for data that is right all the same: anything in doubt is an error.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from mixfeed._base.errors import without_credentials
from mixfeed._base.text import printable

_listener: contextvars.ContextVar[Callable[[str], None] | None] = contextvars.ContextVar("listener", default=None)


_T = TypeVar("_T")
_QUIET_SECONDS = 0.5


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


def track(items: Iterable[_T], description: str, total: int | None = None) -> Iterable[_T]:
    """Yield ``items``, with a bar on standard error once they have taken a noticeable time."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    return _tracked(iter(items), description, len(items) if isinstance(items, Sized) else total)


def _tracked(items: Iterator[_T], description: str, total: int | None) -> Iterator[_T]:
    deadline = time.monotonic() + _QUIET_SECONDS
    done = 0
    for item in items:
        yield item
        done += 1
        if time.monotonic() > deadline:
            break
    else:
        return

    # Imported late: most work is over before a bar is due.
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    remaining = total - done if total else None
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        yield from bar.track(items, total=remaining, description=escape(printable(description)))
