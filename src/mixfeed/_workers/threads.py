"""Loading in the training process: on the caller's own thread, or on threads for work that needs no GIL."""

from __future__ import annotations

import queue
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mixfeed._base.host import join_threads, start_thread
from mixfeed._base.seeding import generators_kept
from mixfeed._batch.heartbeat import Cancelled, Heartbeat
from mixfeed._workers.base import TICK, Job, Pool, Task, Watchdog, Work, attempt, unwrap


class Inline:
    """Loads a job when its result is asked for. One thread, from the first job to ``close``, names slow samples.

    Args:
        patience: Seconds after which a sample is named in a warning.
        keep_generators: Put the global generators back after each job, which seeds them for user code.
    """

    def __init__(self, task: Task, *, patience: float, keep_generators: bool) -> None:
        self._task = task
        self._patience = patience
        self._keep_generators = keep_generators
        self._jobs: deque[Job] = deque()
        self._pool = Pool()
        self._loading: list[Heartbeat] = []  # several threads may call loader.batch(n) at once
        self._watcher: threading.Thread | None = None
        self._closed = threading.Event()

    def put(self, job: Job) -> None:
        self._jobs.append(job)

    def get(self, stop: threading.Event) -> Any:
        return self.load(self._jobs.popleft())

    def load(self, job: Job) -> Any:
        """The job's result, apart from the queue."""
        if self._watcher is None:
            self._watcher = start_thread("watchdog", self._watch, self._closed)
        heartbeat = Heartbeat()
        self._loading.append(heartbeat)
        try:
            with generators_kept(self._keep_generators):
                return unwrap(attempt(self._task.start(job), 0, self._pool.allocate, heartbeat))
        finally:
            self._loading.remove(heartbeat)
            self._pool.end_batch()

    def clear(self) -> None:
        self._jobs.clear()

    def close(self) -> None:
        self.clear()
        watcher = self._watcher
        if watcher is not None:
            self._closed.set()
            self._closed = threading.Event()
            self._watcher = None
            self._pool = Pool()
            join_threads([watcher])

    def _watch(self, closed: threading.Event) -> None:
        interval = max(TICK, self._patience / 20)
        watchdog = Watchdog(self._task, self._patience, interval)
        while not closed.wait(interval):
            for heartbeat in list(self._loading):
                watchdog.look_at(heartbeat)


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
