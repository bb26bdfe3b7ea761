"""Which job one rank has at each step; None past the last."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mixfeed._base.keys import fold, named_key
from mixfeed._plan.job import SUBSTITUTES, Job
from mixfeed._plan.plan import Plan


@dataclass(frozen=True)
class Training:
    plan: Plan
    rank: int
    world_size: int
    replace: bool

    def job(self, step: int) -> Job:
        picks = self.plan.picks(step, self.rank, self.world_size)
        substitutes = None
        if self.replace:
            keys = _substitute_keys(picks.key)
            substitutes = np.empty(keys.shape, np.int64)
            for part, group in set(zip(picks.part.tolist(), picks.group.tolist())):
                rows = (picks.part == part) & (picks.group == group)
                substitutes[rows] = self.plan.spec.parts[part].streams[group].at_random(keys[rows])
        return Job(step, picks.part, picks.sample, picks.key, substitutes)


@dataclass(frozen=True)
class Evaluation:
    length: int
    batch_size: int
    seed: int
    rank: int
    world_size: int
    replace: bool

    def job(self, step: int) -> Job | None:
        if step * self.batch_size >= self.length:
            return None
        rows = self.batch_size // self.world_size
        places = step * self.batch_size + self.rank * rows + np.arange(rows)
        samples = places % self.length
        keys = fold(named_key(self.seed, "evaluation"), samples.astype(np.uint64))
        substitutes = (_substitute_keys(keys) % self.length).astype(np.int64) if self.replace else None
        return Job(step, np.zeros(rows, np.int64), samples, keys, substitutes, places < self.length)


class Listed:
    """Steps as an iterator gives them. Each is remembered until it has been delivered."""

    def __init__(self, batches: Iterator[Iterable[int]], key: int, world_size: int) -> None:
        self._batches, self._key, self.world_size = enumerate(batches), key, world_size
        self._jobs: dict[int, Job] = {}
        self._lock = threading.Lock()

    def job(self, step: int) -> Job | None:
        with self._lock:
            while step not in self._jobs and (entry := next(self._batches, None)):
                samples = np.fromiter(entry[1], np.int64)
                keys = fold(fold(self._key, entry[0]), np.arange(len(samples), dtype=np.uint64))
                self._jobs[entry[0]] = Job(entry[0], np.zeros_like(samples), samples, keys)
            return self._jobs.get(step)

    def forget(self, step: int) -> None:
        del self._jobs[step]


Schedule = Training | Evaluation | Listed


def _substitute_keys(keys: np.ndarray) -> np.ndarray:
    return fold(keys[:, None], np.arange(SUBSTITUTES, dtype=np.uint64) + 2**48)
