"""One of our samplers, as the parts of a ``Loader``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixfeed import Loader
from mixfeed._loader.mapped import MappedRecords
from mixfeed._loader.part import RepeatedPart
from mixfeed._plan.pools import Pool
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._groupers import RecordBuckets
from mixfeed.compat.detic._samplers import WHOLE_DATASET, PooledSampler


class EndlessLoader(Loader):
    """A ``Loader`` of lists whose loop never ends. ``sizes`` has each source's batch size, summed over ranks."""

    def __init__(
        self,
        dataset: MappedRecords,
        sampler: PooledSampler,
        buckets: RecordBuckets,
        sizes: Sequence[int],
        **options: Any,
    ) -> None:
        parts = {
            pool.name: RepeatedPart(
                _PoolSource(dataset, pool, buckets),
                repeat_factors=pool.factors,
                weight=pool.weight,
                shuffle=sampler._shuffle,
                global_batch_size=sizes[buckets.sources[pool.members[0]]] if buckets.by_source else None,
            )
            for pool in _pools_of(sampler, buckets)
        }
        super().__init__(
            parts,
            global_batch_size=None if buckets.by_source else sizes[0],
            mixing="per_step" if buckets.by_source else "per_sample",
            group_by_aspect=buckets.by_aspect,
            seed=sampler._seed,
            collate_fn=list,
            **options,
        )
        self.dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield from super().__iter__()


class _PoolSource:
    """A pool's records, as the source of a part."""

    def __init__(self, dataset: MappedRecords, pool: Pool, buckets: RecordBuckets) -> None:
        self._dataset = dataset
        self._members = pool.members
        self._landscape = buckets.landscape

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


def _pools_of(sampler: PooledSampler, buckets: RecordBuckets) -> list[Pool]:
    """The sampler's pools, each of one source if batches must be."""
    pools = sampler._pools
    count = sum(len(pool.members) for pool in pools)
    knows_sources = pools[0].name != WHOLE_DATASET
    # A sampler that was given only a size may cover just the first records.
    if count > len(buckets) or (count < len(buckets) and knows_sources):
        raise OptionError(
            f"The sampler is for {count:,} records, but the dataset has {len(buckets):,}. Build it from these."
        )
    if buckets.by_source and not knows_sources:
        return pools[0].split(buckets.sources[:count])
    return pools
