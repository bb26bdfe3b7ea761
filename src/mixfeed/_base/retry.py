"""Trying again after a failure that may pass, with waits that double."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

FIRST_WAIT = 0.05
"""Seconds before the second try."""

_LOCAL_TRIES = 7  # over 3 s

_T = TypeVar("_T")


def wait_after(tries: int) -> float:
    """The seconds to wait once so many tries have failed."""
    return FIRST_WAIT * 2 ** (tries - 1)


def retrying(
    call: Callable[[], _T],
    failure: Exception,
    *,
    may_pass: Callable[[Exception], bool],
    sleep: Callable[[float], None] = time.sleep,
) -> _T:
    """The result of ``call``, whose first try raised ``failure``. Raises the first error that lasts, or the last.

    The caller makes the first try itself, so that a read which succeeds costs nothing more.

    Args:
        may_pass: Whether an error is worth another try.
        sleep: Waits for so many seconds. It may raise to give up.
    """
    for tries in range(1, _LOCAL_TRIES):
        if not may_pass(failure):
            break
        sleep(wait_after(tries))
        try:
            return call()  # unnamed, since a failure's traceback keeps this frame's names alive
        except Exception as error:
            failure = error
    raise failure
