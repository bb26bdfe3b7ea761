"""Running an iterator ahead of its consumer, on a thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

_T = TypeVar("_T")
_CLOSE_SECONDS = 1.0


class Background(Generic[_T]):
    """Keeps up to ``depth`` items ready. An error is raised in its own place in the order.

    ``stop`` is set by ``close``. An iterator that may wait for long should watch it.
    """

    def __init__(self, items: Iterator[_T], depth: int, stop: threading.Event) -> None:
        self._ready: queue.SimpleQueue[tuple[_T] | BaseException] = queue.SimpleQueue()
        self._room, self._stop = threading.Semaphore(depth), stop
        self._thread = threading.Thread(target=self._fill, args=(items,), name="mixfeed-prefetch", daemon=True)
        self._thread.start()

    def __iter__(self) -> Background[_T]:
        return self

    def __next__(self) -> _T:
        entry = self._ready.get()
        if isinstance(entry, BaseException):
            self._ready.put(StopIteration())
            raise entry
        self._room.release()
        return entry[0]

    def has_items(self) -> bool:
        """After ``close``: whether any item was fetched but not handed out."""
        return isinstance(self._ready.get(), tuple)

    def close(self, seconds: float | None = _CLOSE_SECONDS) -> bool:
        """Stop, and tell whether the thread ended within ``seconds``."""
        self._stop.set()
        self._room.release()
        if self._thread is not threading.current_thread():  # the garbage collector may close us from any thread
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _fill(self, items: Iterator[_T]) -> None:
        try:
            while self._room.acquire() and not self._stop.is_set():
                self._ready.put((next(items),))
            raise StopIteration
        except BaseException as ending:
            self._ready.put(ending)
