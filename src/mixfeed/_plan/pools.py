"""An endless mixture of pools of one dataset's samples, index by index, for samplers that know no batch size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mixfeed._base.keys import named_key
from mixfeed._plan.factors import Labels, repeat_factors
from mixfeed._plan.mixture import Mixture
from mixfeed._plan.spec import make_streams
from mixfeed._plan.stream import Stream

_BLOCK_DRAWS = 4096  # NumPy's cost per call is amortised at about this many draws


class Pool(NamedTuple):
    """Some of a dataset's samples, and how often they come. It has the order of a part with the same name."""

    name: str
    members: np.ndarray | range
    """The samples' indices in the dataset. A range starts at 0."""
    weight: float = 1
    factors: np.ndarray | None = None
    """How many times each member comes in a pass; None for once."""

    def split(self, groups: np.ndarray) -> list[Pool]:
        """A pool for each value of ``groups``, which has one for each member, weighted by its draws in a pass."""
        pools = []
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            factors = None if self.factors is None else self.factors[rows]
            weight = len(rows) if factors is None else math.fsum(factors)
            if weight:
                pools.append(Pool(str(group), self.indices_of(rows), weight, factors))
        return pools

    def indices_of(self, rows: np.ndarray) -> np.ndarray:
        """The dataset's indices of these members."""
        return rows if isinstance(self.members, range) else self.members[rows]


def factors_from_classes(classes: Sequence[Sequence[int]], threshold: float) -> np.ndarray:
    """A pool's repeat factors, from each member's list of class ids. The ids may be any whole numbers."""
    ids = np.fromiter(itertools.chain.from_iterable(classes), np.int64)
    _, dense_ids = np.unique(ids, return_inverse=True)
    offsets = np.cumsum([0, *map(len, classes)])
    return repeat_factors(Labels(dense_ids, offsets), threshold)


def mix_pools(pools: Sequence[Pool], *, seed: int, shuffle: bool, rank: int, world_size: int) -> Iterator[int]:
    """The indices at slots ``rank``, ``rank + world_size`` and so on of one order that all ranks share."""
    mixture = Mixture([pool.weight for pool in pools], named_key(seed, "sampler"))
    streams = [_stream_of(pool, seed, shuffle) for pool in pools]
    for first in itertools.count(0, _BLOCK_DRAWS):
        choices, turns = mixture.pick(np.arange(first, first + _BLOCK_DRAWS) * world_size + rank)
        indices = np.empty_like(turns)
        for choice in np.unique(choices).tolist():
            chosen = choices == choice
            rows, _ = streams[choice].draw(turns[chosen])
            indices[chosen] = pools[choice].indices_of(rows)
        yield from indices.tolist()


def _stream_of(pool: Pool, seed: int, shuffle: bool) -> Stream:
    streams, _ = make_streams(
        pool.name,
        len(pool.members),
        seed=seed,
        factors=pool.factors,
        groups=None,
        group_count=1,
        shuffle=shuffle,
        replacement=False,
    )
    return streams[0]
