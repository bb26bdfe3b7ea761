"""Which job one rank has at each step, with the substitutes, mates and partners that its rows may need."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from mixfeed._base.keys import fold, named_key
from mixfeed._plan.job import SUBSTITUTES, Job, Needs, Others
from mixfeed._plan.order import ONE
from mixfeed._plan.plan import Picks, Plan, Spec

_FIRST_PARTNER = 2**49  # children of a row's key below this are its substitutes and its chain's own
_SPARE_MATE = _FIRST_PARTNER - 1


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
        further = _plan_further_rows(self.plan.spec, batch, range(first, first + count), needs)
        own = self._job_of(step, Picks(*(column[first : first + count] for column in batch)))
        return own._replace(others=Others(self._job_of(step, further.picks), further.mates, further.partners))

    def _job_of(self, step: int, picks: Picks) -> Job:
        substitutes = None
        if self.replace:
            keys = substitute_keys(picks.key)
            substitutes = np.empty(keys.shape, np.int64)
            for part, group in set(zip(picks.part.tolist(), picks.group.tolist())):
                rows = (picks.part == part) & (picks.group == group)
                stream = self.plan.spec.parts[part].streams[group]
                substitutes[rows] = stream.substitutes(picks.sample[rows], keys[rows])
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
        substitutes = _members(group, substitute_keys(keys)) if self.replace else None
        return Job(step, np.zeros(len(samples), np.int64), samples, keys, substitutes, valid=positions < len(group))


class Schedule(Protocol):
    """All that a loader's pipeline needs to know of an order."""

    @property
    def world_size(self) -> int: ...

    def job(self, step: int) -> Job | None:
        """This rank's job at ``step``, or None past the last."""


def substitute_keys(keys: np.ndarray, count: int = SUBSTITUTES) -> np.ndarray:
    """For each row's key, a key for each of ``count`` substitutes."""
    return fold(keys[:, None], np.arange(count, dtype=np.uint64) + 2**48)


def _members(group: np.ndarray | range, positions: np.ndarray) -> np.ndarray:
    """The samples at these positions, counted round and round. A range begins at 0."""
    places = (positions % len(group)).astype(np.int64)
    return places if isinstance(group, range) else group[places]


class _FurtherRows(NamedTuple):
    """Rows that are loaded only as mates or partners. Both mappings number them after the rank's own rows."""

    picks: Picks
    mates: dict[int, int]
    partners: dict[int, range]


def _plan_further_rows(spec: Spec, batch: Picks, own: range, needs: Sequence[Needs]) -> _FurtherRows:
    """For the rows ``own`` of ``batch``: a mate from the same batch, and partners from the same part.

    Each is a function of a row's key or of its place in the global batch. None takes a position from a stream, so none
    shifts another draw, and the world size changes nothing.
    """
    neighbours = _neighbours(spec, batch, needs)
    places = list(own)
    rows = {place: row for row, place in enumerate(places)}
    for place in places:  # which grows: a mate on another rank is loaded here too
        neighbour = neighbours.item(place)
        if neighbour >= 0 and neighbour not in rows:
            rows[neighbour] = len(places)
            places.append(neighbour)
    mates = {rows[place]: rows[neighbours.item(place)] for place in places if neighbours.item(place) >= 0}
    picks = Picks(*(column[places] for column in batch))

    parts = picks.part.tolist()
    without_mate = [row for row, part in enumerate(parts) if needs[part].mate and row not in mates]
    mates |= {row: len(parts) + number for number, row in enumerate(without_mate)}
    picks = _extended(spec, picks, without_mate, [_SPARE_MATE] * len(without_mate), same_group=True)

    partners = {}
    owners: list[int] = []
    counters: list[int] = []
    for row, part in enumerate(picks.part.tolist()):
        count = needs[part].partners
        partners[row] = range(len(picks.part) + len(owners), len(picks.part) + len(owners) + count)
        owners += [row] * count
        counters += range(_FIRST_PARTNER, _FIRST_PARTNER + count)
    picks = _extended(spec, picks, owners, counters, same_group=False)
    return _FurtherRows(Picks(*(column[len(own) :] for column in picks)), mates, partners)


def _neighbours(spec: Spec, batch: Picks, needs: Sequence[Needs]) -> np.ndarray:
    """The place of each row's mate in the batch, or -1. A row that is left over takes one that has a mate already."""
    neighbours = np.full(len(batch.part), -1)
    for part in np.unique(batch.part).tolist():
        if needs[part].mate:
            places = np.flatnonzero(batch.part == part)
            places = places[np.argsort(batch.position[places])]
            stride = spec.parts[part].streams[0].repeats  # the rows between are repeats of the same image
            numbers = np.arange(len(places))
            looks_ahead = (numbers // stride % 2 == 0) & (numbers + stride < len(places))
            others = np.where(looks_ahead, numbers + stride, numbers - stride)
            neighbours[places[others >= 0]] = places[others[others >= 0]]
    return neighbours


def _extended(spec: Spec, picks: Picks, owners: list[int], counters: list[int], same_group: bool) -> Picks:
    """``picks``, and for each of these rows another sample of its part, as likely as its weight makes it."""
    if not owners:
        return picks
    parts = picks.part[owners]
    groups = picks.group[owners]
    keys = fold(picks.key[owners], np.array(counters, np.uint64))
    samples = np.empty(len(owners), np.int64)
    for part in np.unique(parts).tolist():
        streams = spec.parts[part].streams
        in_part = parts == part
        if not same_group:
            ends = np.cumsum([int(stream.mass * ONE) for stream in streams])
            points = (fold(keys[in_part], 0) % np.uint64(ends[-1])).astype(np.int64)
            groups[in_part] = np.searchsorted(ends, points, side="right")
        for group in np.unique(groups[in_part]).tolist():
            chosen = in_part & (groups == group)
            samples[chosen] = streams[group].at_random(fold(keys[chosen], 1))
    added = Picks(parts, groups, samples, keys, position=np.full(len(owners), -1))
    return Picks(*(np.concatenate(pair) for pair in zip(picks, added)))
