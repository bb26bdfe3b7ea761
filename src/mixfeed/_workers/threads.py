"""Loading on threads, for work that is all ours and runs without the GIL."""

from __future__ import annotations

import queue
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mixfeed._base.background import join_threads, start_thread
from mixfeed._batch.heartbeat import Cancelled, Heartbeat
from mixfeed._workers.base import TICK, Job, Task, Watchdog, Work, attempt, unwrap
from mixfeed._workers.buffers import Pool


@dataclass
class _Ticket:
    """A job's way through the queue: first its work, and then its outcome."""

    serial: int
    work: Work | None
    outcome: Any = None
    done: threading.Event = field(default_factory=threading.Event)


class Threads:
    """``count`` threads that take jobs from one queue, and share one pool of buffers."""

    def __init__(self, task: Task, count: int, *, patience: float) -> None:
        self._task = task
        self._watchdog = Watchdog(task, patience)
        self._next_serial = 0
        self._tickets: deque[_Ticket] = deque()
        self._waiting: queue.SimpleQueue[_Ticket | None] = queue.SimpleQueue()
        self._heartbeats = [Heartbeat() for _ in range(count)]
        pool = Pool()
        self._threads = [
            start_thread(str(number), self._serve, heartbeat, pool) for number, heartbeat in enumerate(self._heartbeats)
        ]

    def put(self, job: Job) -> None:
        ticket = _Ticket(self._next_serial, self._task.start(job))
        self._next_serial += 1
        self._tickets.append(ticket)
        self._waiting.put(ticket)

    def get(self, stop: threading.Event) -> Any:
        ticket = self._tickets.popleft()
        while not ticket.done.wait(TICK):
            if stop.is_set():
                raise Cancelled
            for heartbeat in self._heartbeats:
                self._watchdog.look_at(heartbeat)
        return unwrap(ticket.outcome)

    def clear(self) -> None:
        self._tickets.clear()
        for heartbeat in self._heartbeats:
            heartbeat.cancel_before(self._next_serial)

    def close(self) -> None:
        self.clear()
        for _ in self._threads:
            self._waiting.put(None)
        join_threads(self._threads)

    def _serve(self, heartbeat: Heartbeat, pool: Pool) -> None:
        while True:
            ticket = self._waiting.get()
            if ticket is None or ticket.work is None:
                return
            ticket.outcome = attempt(ticket.work, ticket.serial, pool.allocate, heartbeat)
            ticket.work = None
            pool.end_batch()
            ticket.done.set()
            del ticket  # or this thread would keep the batch from being released while it waits
