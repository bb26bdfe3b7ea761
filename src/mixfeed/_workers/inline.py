"""Loading on the caller's own thread."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from mixfeed._base.background import on_consumer_thread
from mixfeed._base.seeding import generators_kept
from mixfeed._batch.heartbeat import Heartbeat, Watchdog
from mixfeed._workers.base import TICK, Job, Task, attempt, unwrap
from mixfeed._workers.buffers import Pool


class Inline:
    def __init__(self, task: Task, *, patience: float, keep_generators: bool) -> None:
        self._task, self._keep_generators = task, keep_generators
        self._jobs: deque[Job] = deque()
        self._pool, self._patience = Pool(), patience

    def put(self, job: Job) -> None:
        self._jobs.append(job)

    def get(self, stop: threading.Event) -> Any:
        return self.load(self._jobs.popleft())

    def load(self, job: Job) -> Any:
        if self._keep_generators:  # the training loop must not draw from them while they are seeded for user code
            return on_consumer_thread(lambda: self._load(job))
        return self._load(job)

    def _load(self, job: Job) -> Any:
        heartbeat, done = Heartbeat(), threading.Event()
        watcher = threading.Thread(target=self._watch, args=(heartbeat, done), name="mixfeed-watch", daemon=True)
        watcher.start()
        try:
            with generators_kept(self._keep_generators):
                return unwrap(attempt(self._task.start(job), 0, self._pool.allocate, heartbeat))
        finally:
            done.set()
            watcher.join()
            self._pool.end_batch()

    def _watch(self, heartbeat: Heartbeat, done: threading.Event) -> None:
        watchdog = Watchdog(self._task, self._patience)
        while not done.wait(TICK):
            watchdog.look_at(heartbeat)

    def clear(self) -> None:
        self._jobs.clear()

    def close(self) -> None:
        self.clear()
