"""Which job one rank has at each step; None past the last."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from mixfeed._base.keys import fold, named_key
from mixfeed._plan.company import Needs, plan_company
from mixfeed._plan.job import SUBSTITUTES, Job, Others
from mixfeed._plan.plan import Picks, Plan


@dataclass(frozen=True)
class Training:
    """One rank's endless jobs under a plan. With ``replace``, they carry substitutes for bad samples.

    ``needs`` gives, for a step, what each part's rows need beside themselves.
    """

    plan: Plan
    rank: int
    world_size: int
    replace: bool
    needs: Callable[[int], Sequence[Needs]] | None = None

    def job(self, step: int) -> Job:
        needs = self.needs(step) if self.needs else ()
        if not any(map(any, needs)):
            return self._job_of(step, self.plan.picks(step, self.rank, self.world_size))
        # Mates are chosen in the whole of a batch that ranks share.
        shares_mates = self.plan.spec.mixing != "per_rank" and any(part.mate for part in needs)
        batch = self.plan.picks(step, *((0, 1) if shares_mates else (self.rank, self.world_size)))
        count = len(batch.part) // (self.world_size if shares_mates else 1)
        first = self.rank * count if shares_mates else 0
        company = plan_company(self.plan.spec, batch, range(first, first + count), needs)
        own = self._job_of(step, Picks(*(column[first : first + count] for column in batch)))
        return own._replace(others=Others(self._job_of(step, company.picks), company.mates, company.partners))

    def _job_of(self, step: int, picks: Picks) -> Job:
        substitutes = None
        if self.replace:
            keys = _substitute_keys(picks.key)
            substitutes = np.empty(keys.shape, np.int64)
            for part, group in set(zip(picks.part.tolist(), picks.group.tolist())):
                rows = (picks.part == part) & (picks.group == group)
                substitutes[rows] = self.plan.spec.parts[part].streams[group].at_random(keys[rows])
        return Job(step, picks.part, picks.sample, picks.key, substitutes)


@dataclass(frozen=True, eq=False)
class EvaluationOrder:
    """One pass through each aspect group in turn. On several ranks, filler rows complete a group's last step."""

    groups: Sequence[np.ndarray | range]
    """Each group's samples, in order. None is empty."""
    batch_size: int

    @cached_property
    def first_steps(self) -> list[int]:
        """Each group's first step, and then the number of steps."""
        return [0, *itertools.accumulate(-(-len(group) // self.batch_size) for group in self.groups)]


@dataclass(frozen=True)
class Evaluation:
    """One rank's jobs in one pass."""

    order: EvaluationOrder
    seed: int
    rank: int
    world_size: int
    replace: bool

    def job(self, step: int) -> Job | None:
        order = self.order
        number = bisect.bisect_right(order.first_steps, step) - 1
        if number == len(order.groups):
            return None
        group = order.groups[number]
        rows = order.batch_size // self.world_size
        positions = (step - order.first_steps[number]) * order.batch_size + self.rank * rows + np.arange(rows)
        if self.world_size == 1:  # only ranks that wait for each other need batches of one size
            positions = positions[positions < len(group)]
        samples = _members(group, positions)
        keys = fold(named_key(self.seed, "evaluation"), samples.astype(np.uint64))
        substitutes = _members(group, _substitute_keys(keys)) if self.replace else None
        return Job(step, np.zeros(len(samples), np.int64), samples, keys, substitutes, valid=positions < len(group))


class Schedule(Protocol):
    """All that a loader's pipeline needs to know of an order."""

    @property
    def world_size(self) -> int: ...

    def job(self, step: int) -> Job | None:
        """This rank's job at ``step``, or None past the last."""


def _substitute_keys(keys: np.ndarray) -> np.ndarray:
    return fold(keys[:, None], np.arange(SUBSTITUTES, dtype=np.uint64) + 2**48)


def _members(group: np.ndarray | range, positions: np.ndarray) -> np.ndarray:
    """The samples at these positions, counted round and round. A range begins at 0."""
    places = (positions % len(group)).astype(np.int64)
    return places if isinstance(group, range) else group[places]
