"""Waiting for many files at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
_U = TypeVar("_U")
_THREADS = 16


def concurrently(function: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
    """``map`` on threads, for work that is mostly waiting for storage. Stopping early abandons what has not begun."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
