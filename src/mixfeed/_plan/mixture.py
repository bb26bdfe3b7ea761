"""Sharing an endless row of slots among choices, in exact proportions."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mixfeed._base.keys import fold

_RESOLUTION = 10**9  # the product of two such weights fits in int64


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


class Mixture:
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
