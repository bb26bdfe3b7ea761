"""The two ways onto the core: planned by it for our samplers, and in the given order for any other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mixfeed._loader.loader import Loader
from mixfeed._loader.part import Part
from mixfeed._plan.plan import Plan
from mixfeed.compat.detic._errors import OptionError
from mixfeed.compat.detic._groupers import fill_buckets
from mixfeed.compat.detic._mapped import Mapped, Subset
from mixfeed.compat.detic._samplers import PlannedSampler, Share


class EndlessLoader(Loader):
    """A ``Loader`` of lists whose loop never ends. ``sizes`` has each source's batch size, summed over ranks."""

    def __init__(
        self,
        mapped: Mapped,
        sampler: PlannedSampler,
        sizes: Sequence[int],
        *,
        by_source: bool,
        by_aspect: bool,
        **options: Any,
    ) -> None:
        shares = {share.name: share for share in sampler._shares}
        count = sum(len(share.members) for share in shares.values())
        if count > len(mapped) or (count < len(mapped) and "default" not in shares):
            raise OptionError(
                f"The sampler is for {count:,} records, but the dataset has {len(mapped):,}. Build it from these."
            )
        if by_source and "default" in shares:
            shares = {share.name: share for share in _split(shares["default"], mapped.sources[:count])}
        parts = {
            name: Part(
                Subset(mapped, share.members),
                weight=share.weight,
                global_batch_size=sizes[mapped.sources[share.members[0]]] if by_source else None,
            )
            for name, share in shares.items()
        }
        super().__init__(
            parts,
            global_batch_size=None if by_source else sizes[0],
            mixing="per_step" if by_source else "per_sample",
            group_by_aspect=by_aspect,
            seed=sampler._seed,
            collate_fn=list,
            **options,
        )
        # A Part scales sample weights to a mean of 1, which would let a pass miss images that it must hold.
        specs = []
        for spec in self._plan.spec.parts:
            share = shares[spec.name]
            streams, sampling = sampler._streams(share, mapped.landscape[share.members] if by_aspect else None)
            specs.append(replace(spec, streams=streams, sampling=sampling))
        self._plan = Plan(replace(self._plan.spec, parts=tuple(specs)))
        self.dataset = mapped

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield from super().__iter__()


def _split(share: Share, sources: np.ndarray) -> Iterator[Share]:
    """A share for each source, as large as the source's part of a pass."""
    for source in np.unique(sources).tolist():
        members = np.flatnonzero(sources == source)
        factors = None if share.factors is None else share.factors[members]
        if weight := len(members) if factors is None else math.fsum(factors):
            yield Share(str(source), members, weight, factors)


class BucketedIndices:
    """A sampler's indices in batches. Indices wait in the buckets, not decoded images. ``sizes`` are per rank."""

    def __init__(self, mapped: Mapped, sampler: Iterable[int], sizes: Sequence[int], *, by_source: bool) -> None:
        self.sampler, self._mapped, self._sizes, self._by_source = sampler, mapped, sizes, by_source

    def __iter__(self) -> Iterator[list[int]]:
        return fill_buckets(map(self._sort, self.sampler), self._sizes, defaultdict(list))

    def _sort(self, index: int) -> tuple[int, bool, int]:
        if not 0 <= (index := int(index)) < len(self._mapped):
            raise OptionError(
                f"The sampler gave index {index}, but the dataset has {len(self._mapped):,} records. "
                "Build it from these."
            )
        return int(self._mapped.sources[index]) if self._by_source else 0, bool(self._mapped.landscape[index]), index
