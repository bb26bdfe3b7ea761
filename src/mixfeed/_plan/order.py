"""Endless orders that can be entered at any position: shuffled passes over samples, and choices in exact shares."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold, mix

_ROUNDS = 10
_LEAST_SIDE = 4  # narrower halves mix too slowly for tiny datasets to be shuffled evenly
ONE = 2**30
"""A factor of 1, in the fixed-point form that factors are held in."""

_GOLDEN_STRIDE = 663_608_943  # ONE / golden ratio, which spreads successive passes' offsets evenly
_RESOLUTION = 10**9  # the product of two such weights fits in int64


def permute(indices: np.ndarray, length: int | np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of ``indices`` goes in the permutation of ``range(length)`` that its uint64 key chooses.

    A Feistel network permutes a grid just larger than ``length``. A value that lands outside is sent through
    again until it is inside (cycle walking), which keeps the map a bijection. Each index may have its own length.
    """
    roots = np.sqrt(length - 1).astype(np.int64) if isinstance(length, np.ndarray) else math.isqrt(length - 1)
    height = np.maximum(_LEAST_SIDE, roots + 1)
    width = np.maximum(_LEAST_SIDE, -(-length // height))
    grids = np.broadcast_to(np.array([length, height, width], np.uint64).reshape(3, -1), (3, len(indices)))
    round_keys = fold(keys[None, :], np.arange(_ROUNDS, dtype=np.uint64)[:, None])
    values = indices.astype(np.uint64)
    walking = np.arange(len(values))
    while len(walking):
        lengths, rows, columns = grids[:, walking]
        row, column = np.divmod(values[walking], columns)
        for row_key, column_key in round_keys[:, walking].reshape(_ROUNDS // 2, 2, -1):
            row = (row + (mix(row_key ^ column) >> 1)) % rows
            column = (column + (mix(column_key ^ row) >> 1)) % columns
        landed = row * columns + column
        values[walking] = landed
        walking = walking[landed >= lengths]
    return values.astype(np.int64)


def fixed_point(factors: np.ndarray) -> np.ndarray:
    """Factors as int64 multiples of 1 / ``ONE``, whose sums are exact on every machine."""
    if factors.sum() >= 2**62 / ONE:
        raise MixfeedError("Repeat factors add up to over 4 billion draws a pass. Lower repeat_threshold.")
    return np.rint(factors * ONE).astype(np.int64)


class Stream:
    """Maps a position to a sample and a draw key.

    Args:
        length: How many samples there are.
        members: Their indices in the source, or None for ``range(length)``.
        factors: Their fixed-point factors, or None if each comes once a pass.
        repeats: How many neighbouring positions show each sample, each with a draw key of its own.
        runs: How many neighbouring samples are shuffled as one.
        origin: The position at which the first pass begins, if the stream takes over from another there.
    """

    def __init__(
        self,
        length: int,
        key: int,
        *,
        members: np.ndarray | None = None,
        factors: np.ndarray | None = None,
        shuffle: bool = True,
        replacement: bool = False,
        repeats: int = 1,
        runs: int = 1,
        origin: int = 0,
    ) -> None:
        self.length = length
        self.repeats = repeats
        self.runs = runs
        self._members = members
        self._shuffle = shuffle
        self._replacement = replacement
        self._origin = origin
        own_key = fold(key, 2 + origin) if origin else key
        self._order_key = fold(own_key, 0)
        self._offset_key = fold(own_key, 1)
        self._draw_key = fold(key, 2)
        self.mass = Fraction(length) if factors is None else Fraction(int(factors.sum()), ONE)
        """The summed factors, by which aspect groups share their part."""
        self.pass_length = max(1, round(self.mass))
        self.period = self.pass_length * repeats
        """The positions from the start of one pass to that of the next."""
        self._ends = None if factors is None or not self.mass else np.cumsum(_fit(factors, self.pass_length))

    def draw(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The int64 sample index and the uint64 draw key at each position."""
        keys = fold(self._draw_key, positions.astype(np.uint64))
        counters = ((positions - self._origin) // self.repeats).astype(np.uint64)
        if self._replacement:
            return self.at_random(fold(self._order_key, counters)), keys
        passes, points = np.divmod(counters, np.uint64(self.pass_length))
        if self.runs > 1:
            points = self._shuffle_runs(points, fold(self._order_key, passes))
        elif self._shuffle:
            points = permute(points, self.pass_length, fold(self._order_key, passes))
        offsets = (self._offset_key % ONE + passes * _GOLDEN_STRIDE) % ONE
        return self._sample_at(points, offsets), keys

    def at_random(self, keys: np.ndarray) -> np.ndarray:
        """An independent sample for each key, as likely as its factor makes it."""
        return self._sample_at(keys % self.pass_length, fold(keys, 0) % ONE)

    def substitutes(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """For each of these samples, one to stand in for it for each of its ``(n, count)`` keys."""
        return self.at_random(keys)

    def _shuffle_runs(self, points: np.ndarray, pass_keys: np.ndarray) -> np.ndarray:
        """Each pass cuts its runs from another start, so no two samples always come together. A short run is last."""
        whole_runs = self.pass_length // self.runs
        runs, places = np.divmod(points, np.uint64(self.runs))
        is_whole = runs < whole_runs
        if whole_runs:
            runs[is_whole] = permute(runs[is_whole], whole_runs, pass_keys[is_whole])
        starts = fold(pass_keys, 2**32) % self.pass_length
        return (starts + runs * self.runs + places) % self.pass_length

    def _sample_at(self, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        # Systematic sampling: a pass's evenly spaced points hit each sample floor or ceil of its factor times.
        samples = points.astype(np.int64)
        if self._ends is not None:
            samples = np.searchsorted(self._ends, samples * ONE + offsets.astype(np.int64), side="right")
        return samples if self._members is None else self._members[samples]


def _fit(factors: np.ndarray, pass_length: int) -> np.ndarray:
    """Make the factors add up to ``pass_length``, moving none past its own floor or ceiling."""
    gap = pass_length * ONE - int(factors.sum())
    if gap == 0:
        return factors
    room = np.cumsum((-factors if gap > 0 else factors) % ONE)
    return factors + np.diff(np.rint(room / room[-1] * gap).astype(np.int64), prepend=0)


def whole_weights(weights: Sequence[float | Fraction]) -> list[int]:
    """Integers in the proportions of ``weights``: exact for simple ratios, otherwise to nine digits."""
    total = sum((Fraction(weight) for weight in weights), Fraction())
    shares = [Fraction(weight) / total for weight in weights]
    simple = [share.limit_denominator(10**6) for share in shares]
    period = math.lcm(*(share.denominator for share in simple))
    if period <= _RESOLUTION and all(abs(a - b) <= b / 10**13 for a, b in zip(simple, shares)):
        return [int(share * period) for share in simple]
    return [max(1, round(share * _RESOLUTION)) if share else 0 for share in shares]


@dataclass(frozen=True)
class _Split:
    """Gives ``weight`` of every ``period`` slots to the rare side, and the rest to the common side.

    The slots are cut into strata of about ``period / weight``. The rare side takes one hashed slot of each, so the
    turns that it has had before any slot follow from that slot's stratum alone.
    """

    rare: _Split | int
    common: _Split | int
    weight: int
    period: int
    key: int

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each slot is the rare side's, and how many earlier slots are."""
        dither = self.key % self.weight  # decides which strata are the longer ones
        cycle, offset = np.divmod(slots, self.period)
        stratum = ((offset + 1) * self.weight - 1 - dither) // self.period
        start = (stratum * self.period + dither) // self.weight
        stop = ((stratum + 1) * self.period + dither) // self.weight
        earlier = cycle * self.weight + stratum
        taken = start + (fold(self.key, earlier.astype(np.uint64)) >> 1).astype(np.int64) % (stop - start)
        return offset == taken, earlier + (taken < offset)


class _Subtree(NamedTuple):
    """Sorts by weight, and then by age."""

    weight: int
    age: int
    root: _Split | int


class Interleaving:
    """A Huffman tree of two-way splits. After any n slots, each choice has had its share of them, give or take 4."""

    def __init__(self, weights: Sequence[float | Fraction], key: int) -> None:
        whole = whole_weights(weights)
        self._choices = len(whole)
        self.period = sum(whole) // math.gcd(*whole)
        """Every run of this many slots that starts at a multiple of it holds the exact proportions."""

        trees = [_Subtree(weight, age=choice, root=choice) for choice, weight in enumerate(whole) if weight]
        heapq.heapify(trees)
        for number in range(len(trees) - 1):
            rare = heapq.heappop(trees)
            common = heapq.heappop(trees)
            total = rare.weight + common.weight
            unit = math.gcd(rare.weight, common.weight)
            split = _Split(rare.root, common.root, rare.weight // unit, total // unit, fold(key, number))
            heapq.heappush(trees, _Subtree(total, age=len(whole) + number, root=split))
        self._root = trees[0].root

    def pick(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each slot, whose it is and how many turns that choice has had before it."""
        choices = np.empty_like(slots)
        turns = np.empty_like(slots)
        pending = [(self._root, np.arange(len(slots)), slots)]
        while pending:
            node, rows, local = pending.pop()
            if isinstance(node, int):
                choices[rows] = node
                turns[rows] = local
            elif len(rows):
                is_rare, rare_turns = node.locate(local)
                pending.append((node.rare, rows[is_rare], rare_turns[is_rare]))
                pending.append((node.common, rows[~is_rare], (local - rare_turns)[~is_rare]))
        return choices, turns

    def turns_before(self, slot: int) -> list[int]:
        """How many of the first ``slot`` slots each choice has."""
        turns = [0] * self._choices
        pending = [(self._root, slot)]
        while pending:
            node, count = pending.pop()
            if isinstance(node, int):
                turns[node] = count
            else:
                _, earlier = node.locate(np.array([count]))
                rare_turns = int(earlier[0])
                pending += [(node.rare, rare_turns), (node.common, count - rare_turns)]
        return turns
