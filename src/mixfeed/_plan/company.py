"""The further samples that rows need: a mate from the same batch, and partners from the same part.

Each is a function of a row's key or of its place in the global batch. None takes a position from a stream, so none
shifts another draw, and the world size changes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixfeed._base.keys import fold
from mixfeed._plan.plan import Picks
from mixfeed._plan.spec import Spec
from mixfeed._plan.stream import ONE

_FIRST_PARTNER = 2**49  # children of a row's key below this are its substitutes and its chain's own
_STAND_IN_MATE = _FIRST_PARTNER - 1


class Needs(NamedTuple):
    """What each row of a part needs beside itself."""

    partners: int
    mate: bool


class Company(NamedTuple):
    """``mates`` and ``partners`` number the rank's own rows from 0, and then those of ``picks``."""

    picks: Picks
    mates: dict[int, int]
    partners: dict[int, range]


def plan_company(spec: Spec, batch: Picks, own: range, needs: Sequence[Needs]) -> Company:
    """The company of the rows ``own`` of ``batch``."""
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
    lonely = [row for row, part in enumerate(parts) if needs[part].mate and row not in mates]
    mates |= {row: len(parts) + number for number, row in enumerate(lonely)}
    picks = _extended(spec, picks, lonely, [_STAND_IN_MATE] * len(lonely), same_group=True)

    partners = {}
    owners: list[int] = []
    counters: list[int] = []
    for row, part in enumerate(picks.part.tolist()):
        count = needs[part].partners
        partners[row] = range(len(picks.part) + len(owners), len(picks.part) + len(owners) + count)
        owners += [row] * count
        counters += range(_FIRST_PARTNER, _FIRST_PARTNER + count)
    picks = _extended(spec, picks, owners, counters, same_group=False)
    return Company(Picks(*(column[len(own) :] for column in picks)), mates, partners)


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
