"""A schedule that follows someone else's order."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator

import numpy as np

from mixfeed._base.keys import fold
from mixfeed._plan.job import Job


class Listed:
    """Steps as an iterator of lists of indices gives them. Each is remembered until it has been delivered."""

    def __init__(self, batches: Iterator[Iterable[int]], key: int, world_size: int) -> None:
        self.world_size = world_size
        self._batches = enumerate(batches)
        self._key = key
        self._jobs: dict[int, Job] = {}
        self._lock = threading.Lock()  # the consumer and the prefetch thread both ask for jobs

    def job(self, step: int) -> Job | None:
        """The job at ``step``, or None if the iterator ends before it."""
        with self._lock:
            if step not in self._jobs:
                self._read_up_to(step)
            return self._jobs.get(step)

    def forget(self, step: int) -> None:
        """Let go of a step that has been delivered."""
        del self._jobs[step]

    def _read_up_to(self, last_step: int) -> None:
        for step, indices in self._batches:
            samples = np.fromiter(indices, np.int64)
            keys = fold(fold(self._key, step), np.arange(len(samples), dtype=np.uint64))
            self._jobs[step] = Job(step, part=np.zeros_like(samples), sample=samples, key=keys)
            if step == last_step:
                return
