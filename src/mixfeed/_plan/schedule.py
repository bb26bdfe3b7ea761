"""Which job one rank has at each step; None past the last."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mixfeed._base.keys import fold, named_key
from mixfeed._plan.job import SUBSTITUTES, Job
from mixfeed._plan.plan import Plan


@dataclass(frozen=True)
class Training:
    """One rank's endless jobs under a plan. With ``replace``, they carry substitutes for bad samples."""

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
    """One rank's jobs in one pass, in order. The last step is filled up with rows that are not valid."""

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
        positions = step * self.batch_size + self.rank * rows + np.arange(rows)
        samples = positions % self.length
        keys = fold(named_key(self.seed, "evaluation"), samples.astype(np.uint64))
        substitutes = (_substitute_keys(keys) % self.length).astype(np.int64) if self.replace else None
        return Job(step, np.zeros(rows, np.int64), samples, keys, substitutes, valid=positions < self.length)


class Schedule(Protocol):
    """All that a loader's pipeline needs to know of an order."""

    @property
    def world_size(self) -> int: ...

    def job(self, step: int) -> Job | None:
        """This rank's job at ``step``, or None past the last."""


def _substitute_keys(keys: np.ndarray) -> np.ndarray:
    return fold(keys[:, None], np.arange(SUBSTITUTES, dtype=np.uint64) + 2**48)
