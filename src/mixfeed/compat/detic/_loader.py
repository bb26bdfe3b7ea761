"""One of our samplers, as the parts of a ``Loader``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mixfeed import Loader
from mixfeed._loader.mapped import MappedRecords
from mixfeed._loader.pooled import PooledSampler, part_of
from mixfeed._plan.pools import Pool
from mixfeed._plan.spec import Spec
from mixfeed._plan.state import saved_seed
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._groupers import RecordBuckets
from mixfeed.compat.detic._samplers import WHOLE_DATASET


class EndlessLoader(Loader):
    """A ``Loader`` of lists whose loop never ends. ``sizes`` has each source's batch size, summed over ranks."""

    def __init__(
        self,
        dataset: MappedRecords,
        sampler: PooledSampler,
        buckets: RecordBuckets,
        sizes: Sequence[int],
        *,
        has_fresh_seed: bool,
        **options: Any,
    ) -> None:
        parts = {
            pool.name: part_of(
                pool,
                dataset,
                buckets.landscape,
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
            endless=True,
            **options,
        )
        self.dataset = dataset
        self._has_fresh_seed = has_fresh_seed

    def _spec_for(self, state: Mapping[str, Any]) -> Spec:
        """A seed that nobody chose gives way to the one with which the run began."""
        return self._make_spec(seed=saved_seed(state)) if self._has_fresh_seed else self._plan.spec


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
