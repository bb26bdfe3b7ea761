"""An endless sampler over pools of one dataset, and the parts with which a ``Loader`` draws from such pools."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from mixfeed._base.arguments import check_flag, check_int
from mixfeed._loader.part import Part, RepeatedPart
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.pools import Pool, mix_pools


class PooledSampler(Sampler[int]):
    """An endless order that is the same on all ranks; iterating gives this rank's positions k, k + W, ... of it."""

    def __init__(self, pools: list[Pool], shuffle: bool, seed: int | None) -> None:
        self._pools = pools
        self._shuffle = check_flag("shuffle", shuffle)
        self._seed = 0 if seed is None else check_int("seed", seed)

    def __iter__(self) -> Iterator[int]:
        rank, world_size = Ranks().look_up()
        yield from mix_pools(self._pools, seed=self._seed, shuffle=self._shuffle, rank=rank, world_size=world_size)


def part_of(pool: Pool, dataset: Any, landscape: np.ndarray, **options: Any) -> Part:
    """The pool as a part. ``landscape`` has a bool for each sample of ``dataset``; ``options`` are ``Part``'s."""
    source = _PoolSource(dataset, pool.members, landscape)
    return RepeatedPart(source, weight=pool.weight, repeat_factors=pool.factors, **options)


class _PoolSource:
    def __init__(self, dataset: Any, members: np.ndarray | range, landscape: np.ndarray) -> None:
        self._dataset = dataset
        self._members = members
        self._landscape = landscape

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[int(self._members[index])]

    @property
    def sizes(self) -> np.ndarray:
        """Heights and widths that show orientation, and no more."""
        heights = np.ones(len(self), np.uint8)
        widths = heights + self._landscape[self._members]
        return np.stack([heights, widths], axis=1)
