"""Loading on threads, for work that is all ours and runs without the GIL."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mixfeed._batch.heartbeat import Cancelled, Heartbeat, Watchdog
from mixfeed._pixels import kernel
from mixfeed._workers.base import TICK, Job, Task, Work, attempt, unwrap
from mixfeed._workers.buffers import Pool

_CLOSE_SECONDS = 1.0  # a thread that is stuck in a read is left behind after this long
_REVIEW_SECONDS = 1.0
_MOST_BLOCKED = 0.2


@dataclass
class _Ticket:
    serial: int
    work: Work | None
    outcome: Any = None
    seconds: float = 0.0
    blocked: float = 0.0
    """The part of ``seconds`` in which its thread could not run, mostly for want of the GIL."""
    done: threading.Event = field(default_factory=threading.Event)


class Threads:
    def __init__(self, task: Task, count: int, *, patience: float) -> None:
        self._task, self._watchdog = task, Watchdog(task, patience)
        self._serial, self._recent = 0, (0.0, 0.0, 0.0)
        self.stalled = False
        """Whether the consumer is waiting for threads that are themselves kept waiting."""
        self._tickets: deque[_Ticket] = deque()
        self._waiting: queue.SimpleQueue[_Ticket | None] = queue.SimpleQueue()
        self._heartbeats = [Heartbeat() for _ in range(count)]
        pool = Pool()
        self._threads = [
            threading.Thread(target=self._serve, args=(heartbeat, pool), name=f"mixfeed-{number}", daemon=True)
            for number, heartbeat in enumerate(self._heartbeats)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, job: Job) -> None:
        self._tickets.append(ticket := _Ticket(self._serial, self._task.start(job)))
        self._serial += 1
        self._waiting.put(ticket)

    def get(self, stop: threading.Event) -> Any:
        ticket, asked = self._tickets.popleft(), time.monotonic()
        while not ticket.done.wait(TICK):
            if stop.is_set():
                raise Cancelled
            for heartbeat in self._heartbeats:
                self._watchdog.look_at(heartbeat)
        self._review(ticket, time.monotonic() - asked)
        return unwrap(ticket.outcome)

    def _review(self, ticket: _Ticket, waited: float) -> None:
        count, (seconds, blocked, earlier) = len(self._threads), self._recent
        self._recent = seconds, blocked, waited = (
            seconds + ticket.seconds / count,
            blocked + ticket.blocked / count,
            earlier + waited,
        )
        if seconds > _REVIEW_SECONDS:
            self.stalled = blocked > _MOST_BLOCKED * seconds and waited > _MOST_BLOCKED * seconds
            self._recent = 0.0, 0.0, 0.0

    def clear(self) -> None:
        self._tickets.clear()
        for heartbeat in self._heartbeats:
            heartbeat.cancel_before(self._serial)

    def close(self) -> None:
        self.clear()
        for _ in self._threads:
            self._waiting.put(None)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may close us from any thread
                thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self, heartbeat: Heartbeat, pool: Pool) -> None:
        while (ticket := self._waiting.get()) and ticket.work:
            started, runnable = time.monotonic(), _runnable_seconds()
            ticket.outcome, ticket.work = attempt(ticket.work, ticket.serial, pool.allocate, heartbeat), None
            if not kernel.compiled_since(started):
                ticket.seconds = time.monotonic() - started
                ticket.blocked = ticket.seconds - (_runnable_seconds() - runnable)
            pool.end_batch()
            ticket.done.set()
            del ticket  # or this thread would keep the batch from being released while it waits


def _runnable_seconds() -> float:
    """How long this thread has run or queued for a core. Where Linux's figures are lacking, all time counts."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return time.thread_time() + int(file.read(128).split()[1]) / 1e9
    except (OSError, IndexError):
        return time.monotonic()
