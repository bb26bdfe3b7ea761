"""Threads: how every one of ours is started, and an iterator that runs ahead of its consumer on one."""

from __future__ import annotations

import atexit
import math
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar, cast

_T = TypeVar("_T")

CLOSE_SECONDS = 1.0
"""How long closing waits for a thread or a process, which may be stuck in a read. No batch depends on it."""

_POLL_SECONDS = 0.005
_MOST_WAITS_AT_EXIT = 60
_this_thread = threading.local()
os.register_at_fork(after_in_child=lambda: vars(_this_thread).clear())  # a child has no consumer


def start_thread(name: str, target: Callable[..., Any], *arguments: Any) -> threading.Thread:
    """Start a daemon thread. Python would wait at exit for any other kind, even if it is stuck in a read."""
    thread = threading.Thread(target=target, args=arguments, name=f"mixfeed-{name}", daemon=True)
    thread.start()
    return thread


def join_threads(threads: Iterable[threading.Thread]) -> None:
    """Wait ``CLOSE_SECONDS`` in all for threads that have been told to end."""
    deadline = time.monotonic() + CLOSE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector may close their owner from any thread
            thread.join(max(0.0, deadline - time.monotonic()))


def running_ahead() -> tuple[Background, ...]:
    """The ``Background`` whose thread this is, after those that consume it. Empty on any other thread."""
    return getattr(_this_thread, "backgrounds", ())


def on_consumer_thread(function: Callable[[], _T]) -> _T:
    """Call ``function`` on the thread that this one runs ahead of, once that waits for it; or here, if there is none.

    This is for work that must not overlap the training loop, such as seeding the global generators.
    """
    backgrounds = running_ahead()
    return backgrounds[-1]._hand_over(function) if backgrounds else function()


class _Cell:
    """An attribute's value for the threads that run ahead of nothing. Each ``Background`` keeps its own."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get(self) -> Any:
        for background in reversed(running_ahead()):
            if self in background._values:
                return background._values[self]
        return self._value

    def set(self, value: Any) -> None:
        if backgrounds := running_ahead():
            backgrounds[-1]._values[self] = value
            backgrounds[-1]._changes[self] = value
        else:
            self._value = value


class AsDelivered(Generic[_T]):
    """An attribute, such as a loader's step, that each thread sees as of the last item that has reached it.

    What a ``Background``'s thread assigns travels with the item under way, and is forgotten if that is dropped.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        return cast(_T, self) if instance is None else vars(instance)[self._name].get()

    def __set__(self, instance: Any, value: _T) -> None:
        if self._name in vars(instance):
            vars(instance)[self._name].set(value)
        else:
            vars(instance)[self._name] = _Cell(value)


class Entry(NamedTuple):
    """An item, or the exception that ended the items, with what was assigned to ``AsDelivered`` on the way."""

    item: Any
    ending: BaseException | None
    changes: dict[_Cell, Any]


class Background(Generic[_T]):
    """Keeps up to ``depth`` items ready. An error is raised at its own position in the order.

    The threads talk through ``SimpleQueue``, since Ctrl-C can leave the lock of a ``Semaphore`` or a ``Future`` held.

    Args:
        stop: Set by ``close``. An iterator that may wait for long should watch it.
        before_change: A method for whatever feeds ``items`` to call, before another thread changes what comes next.
        start: Starts the thread, as ``start_thread`` does.
    """

    def __init__(
        self,
        items: Iterator[_T],
        depth: int,
        stop: threading.Event,
        before_change: Callable[[], None] | None = None,
        start: Callable[..., threading.Thread] = start_thread,
    ) -> None:
        self.stop = stop
        # Weak, because threads further in refer to this one, and must not keep the loader that owns them alive.
        self._before_change = None if before_change is None else weakref.WeakMethod(before_change)
        self.to_rewind: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """What the thread has moved, and must be given its own ``state_dict()`` if items are dropped."""
        self.ended: Future[None] = Future()
        """Done once the thread has left ``items`` for good."""
        self._depth = depth
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(depth):
            self._room.put(None)
        self._values: dict[_Cell, Any] = {}
        self._changes: dict[_Cell, Any] = {}
        self._ready: deque[Entry] = deque()
        self._call: Callable[[], Any] | None = None
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._wake_consumer: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = start("prefetch", self._fill, items, running_ahead())
        _running.add(self)

    def __iter__(self) -> Background[_T]:
        return self

    def __next__(self) -> _T:
        self._wake_consumer.get()
        while not self._ready:
            self._answer_call()
            self._wake_consumer.get()
        self.deliver_changes()
        entry = self._ready.popleft()
        if entry.ending is not None:
            self._put(ending=StopIteration())
            raise entry.ending
        self._room.put(None)
        return entry.item

    def deliver_changes(self) -> None:
        """Let this thread see what was assigned on the way to the next entry."""
        changes = self._ready[0].changes if self._ready else {}
        while changes:
            cell, value = changes.popitem()
            cell.set(value)

    def before_change(self) -> None:
        """Tell the owner that what comes next is about to change."""
        method = None if self._before_change is None else self._before_change()
        if method is not None:
            method()

    def has_undelivered(self) -> bool:
        """Whether an item or an error has been fetched, but not handed out."""
        return bool(self._ready) and not isinstance(self._ready[0].ending, StopIteration)

    def undelivered(self) -> list[Entry]:
        """Those items and that error, once the thread has ended."""
        return [entry for entry in self._ready if not isinstance(entry.ending, StopIteration)]

    def wait_until_idle(self) -> None:
        """Return once the thread can do no more before the next item is taken."""
        self._wait_until(lambda: len(self._ready) >= self._depth, math.inf)

    def close(self, seconds: float = math.inf) -> bool:
        """Stop after the item under way, and tell whether the thread ended within ``seconds``."""
        self.stop.set()
        self._room.put(None)
        self._wait_until(lambda: False, seconds)
        return not self._thread.is_alive()

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        """Also returns when the thread ends."""
        # The garbage collector may close us from any thread, and also when Python has all but ended.
        if not self._thread.is_alive() or self._thread is threading.current_thread():
            return
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and not condition() and time.monotonic() < deadline:
            self._answer_call()
            self._thread.join(_POLL_SECONDS)

    def _answer_call(self) -> None:
        function = self._call
        if function is None:
            return
        try:
            self._call = None
            answer = on_consumer_thread(function), None
        except BaseException as error:
            self._answers.put((None, error))
            if not isinstance(error, Exception):  # Ctrl-C is meant for this thread too
                raise
        else:
            self._answers.put(answer)

    def _hand_over(self, function: Callable[[], Any]) -> Any:
        self._call = function
        self._wake_consumer.put(None)
        result, error = self._answers.get()
        if error is not None:
            raise error
        return result

    def _put(self, item: Any = None, ending: BaseException | None = None) -> None:
        changes = self._changes
        self._changes = {}
        self._ready.append(Entry(item, ending, changes))
        self._wake_consumer.put(None)

    def _fill(self, items: Iterator[_T], consumers: tuple[Background, ...]) -> None:
        _this_thread.backgrounds = (*consumers, self)
        try:
            while True:
                self._room.get()
                if self.stop.is_set():
                    raise StopIteration
                self._put(next(items))
        except BaseException as ending:
            # An exception's frames would keep the items' owner, and so its workers, alive until the next collection.
            self._put(ending=StopIteration() if isinstance(ending, StopIteration) else ending)
        finally:
            self.ended.set_result(None)


_running: weakref.WeakSet[Background] = weakref.WeakSet()


@atexit.register
def _end_at_exit() -> None:
    """Python stops a daemon thread wherever it is, and inside torch that aborts the process.

    So a thread that is still computing is waited for. One that is stuck in a read is not.
    """
    for background in list(_running):
        for _ in range(_MOST_WAITS_AT_EXIT):
            used = time.process_time()
            if background.close(CLOSE_SECONDS / 2) or time.process_time() - used < CLOSE_SECONDS / 10:
                break
