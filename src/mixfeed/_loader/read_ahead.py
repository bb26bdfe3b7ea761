"""The one thread that works ahead of the training loop. Loaders and ``prefetch`` both use it."""

from __future__ import annotations

import atexit
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar

from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import CLOSE_SECONDS

_T = TypeVar("_T")

_MOST_WAITS_AT_EXIT = 60


class Outcome(NamedTuple):
    """An item, or the exception that ended the items."""

    item: Any
    ending: BaseException | None = None


class ReadAhead(threading.Thread, Generic[_T]):
    """Keeps up to ``depth`` items ready. An error is raised at its own position in the order.

    The two threads talk through ``SimpleQueue``, since Ctrl-C can leave the lock of a ``Semaphore`` held.

    Args:
        stop: Set by ``close``. An iterator that may wait for long should watch it.
        set_up: Runs on the new thread, before the constructor returns.
    """

    def __init__(
        self, items: Iterator[_T], depth: int, stop: threading.Event, set_up: Callable[[], None] | None = None
    ) -> None:
        # Python would wait at exit for any other kind of thread, even one that is stuck in a read.
        super().__init__(name="mixfeed-prefetch", daemon=True)
        self.stop = stop
        self.ended: Future[None] = Future()
        """Done once the thread has left ``items`` for good."""
        self.is_in_step = False
        """Whether the thread has given up working ahead, and fetches an item only while the consumer waits for it."""
        self._items = items
        self._depth = depth
        self._set_up = set_up
        self._owner = os.getpid()
        self._fetched = 0
        self._taken = 0
        self._asked_for = 1  # the consumer starts the thread because it wants an item
        self._ready: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_set_up = threading.Event()
        _running.add(self)
        self.start()
        self._is_set_up.wait()

    def __iter__(self) -> ReadAhead[_T]:
        return self

    def __next__(self) -> _T:
        self._asked_for = self._taken + 1
        if not self._depth:
            self._wake.put(None)
        item, ending = self._ready.get()
        if ending is not None:
            self._ready.put(Outcome(None, StopIteration()))
            raise ending
        self._taken += 1
        self._wake.put(None)
        return item

    def close(self, seconds: float = math.inf) -> bool:
        """Stop after the item under way, and tell whether the thread ended within ``seconds``."""
        self.stop.set()
        self._wake.put(None)
        # The garbage collector may call this from any thread, and also when Python has all but ended.
        if self.is_alive() and self is not threading.current_thread():
            self.join(None if seconds == math.inf else seconds)
        return not self.is_alive()

    def take_undelivered(self) -> list[Outcome]:
        """The items and the error that were fetched but not handed out. Call it once the thread has ended."""
        outcomes = [self._ready.get() for _ in range(self._ready.qsize())]
        self._ready.put(Outcome(None, StopIteration()))
        return [outcome for outcome in outcomes if not isinstance(outcome.ending, StopIteration)]

    def run(self) -> None:
        try:
            if self._set_up is not None:
                self._set_up()
            self._is_set_up.set()
            while self._wait_for_turn():
                self._ready.put(Outcome(next(self._items)))
                self._fetched += 1
            raise StopIteration
        except BaseException as ending:
            # An exception's frames would keep the items' owner, and so its workers, alive until the next collection.
            self._ready.put(Outcome(None, StopIteration() if isinstance(ending, StopIteration) else ending))
        finally:
            del self._items
            self._is_set_up.set()
            self.ended.set_result(None)

    def _wait_for_turn(self) -> bool:
        """Wait until the next item may be fetched. False if the thread is to stop instead."""
        while not self._wake.empty():
            self._wake.get()
        while not self.stop.is_set() and self._fetched >= max(self._asked_for, self._taken + self._depth):
            self._wake.get()
        return not self.stop.is_set()

    def _fall_in_step(self) -> None:
        if self.is_in_step or self._owner != os.getpid():  # a forked copy of the thread has no consumer
            return
        self._depth = 0
        if not self._wait_for_turn():
            raise MixfeedError(
                "A loop over a prefetched iterator was left just as the iterator came to a mixfeed loader, so it "
                "cannot go on. Give prefetch each loader by itself."
            )
        self.is_in_step = True


def keep_in_step() -> None:
    """For an iterable with a position of its own, before it looks at that position.

    If a ``prefetch`` has reached the iterable through a wrapper, its thread stops working ahead of the training loop.
    The position is then always that of the batch delivered, and user code never runs at the same time as the loop.
    """
    thread = threading.current_thread()
    if isinstance(thread, ReadAhead):
        thread._fall_in_step()


_running: weakref.WeakSet[ReadAhead] = weakref.WeakSet()


@atexit.register
def _end_at_exit() -> None:
    """Python stops a daemon thread wherever it is, and inside torch that aborts the process.

    So a thread that is still computing is waited for. One that is stuck in a read is not.
    """
    for thread in list(_running):
        for _ in range(_MOST_WAITS_AT_EXIT):
            used = time.process_time()
            if thread.close(CLOSE_SECONDS / 2) or time.process_time() - used < CLOSE_SECONDS / 10:
                break
