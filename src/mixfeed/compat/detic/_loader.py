"""Mapped records in batches of one source and orientation, in the order of our samplers or of anyone's."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset

from mixfeed import Loader, Part
from mixfeed._base.arguments import check_int
from mixfeed._base.errors import counted
from mixfeed._base.log import warn
from mixfeed._batch.failures import Refused
from mixfeed._index.columns import RaggedColumn, pack_bytes
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Training, substitute_keys
from mixfeed._plan.state import saved_seed
from mixfeed.compat._common import OptionError
from mixfeed.compat.detic._records import source_of
from mixfeed.compat.detic._samplers import WHOLE_DATASET, Subset, SubsetSampler
from mixfeed.sources._adapting import length_of

_ALTERNATIVES = 100


class EndlessLoader(Loader):
    """A ``Loader`` of lists whose loop never ends. ``sizes`` has each source's batch size, summed over ranks."""

    def __init__(
        self,
        dataset: MappedRecords,
        sampler: SubsetSampler,
        buckets: RecordBuckets,
        sizes: Sequence[int],
        *,
        has_fresh_seed: bool,
        **options: Any,
    ) -> None:
        subsets = sorted(_subsets_of(sampler, buckets), key=lambda subset: subset.name)  # as a Loader orders its parts
        numbers = buckets.numbers()
        self._alternatives = Alternatives([numbers[subset.members] for subset in subsets])
        parts = {
            subset.name: _RepeatedPart(
                _SubsetSource(dataset, subset.members, buckets.landscape),
                weight=subset.weight,
                repeat_factors=subset.factors,
                shuffle=sampler._shuffle,
                global_batch_size=sizes[buckets.sources[subset.members[0]]] if buckets.by_source else None,
            )
            for subset in subsets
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

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """As ``Loader``'s, but a seed that nobody chose gives way to the one with which the run began."""
        if self._has_fresh_seed:
            self.seed = saved_seed(state)
        super().load_state_dict(state, allow_changes=allow_changes)

    def _schedule(self) -> Training:
        return _TrainingWithAlternatives(**vars(super()._schedule()), alternatives=self._alternatives)


class Alternatives:
    """Plans the records that take a refused one's place. They have its source and orientation.

    Args:
        buckets: For each part, the number of each of its records' bucket.
    """

    def __init__(self, buckets: Sequence[np.ndarray]) -> None:
        self._buckets = buckets
        self._members = [{number: np.flatnonzero(part == number) for number in np.unique(part)} for part in buckets]

    def add_to(self, job: Job) -> Job:
        keys = substitute_keys(job.key, _ALTERNATIVES)
        alternatives = np.empty(keys.shape, np.int64)
        for row, (part, sample) in enumerate(zip(job.part.tolist(), job.sample.tolist())):
            members = self._members[part][self._buckets[part][sample]]
            alternatives[row] = members[keys[row] % len(members)]
        return job._replace(alternatives=alternatives)


@dataclass(frozen=True)
class _TrainingWithAlternatives(Training):
    alternatives: Alternatives = field(kw_only=True)

    def job(self, step: int) -> Job:
        return self.alternatives.add_to(super().job(step))


@dataclass(frozen=True, eq=False)
class _RepeatedPart(Part):
    """A part whose repeat factors the sampler has worked out. Unlike sample weights, they are not scaled."""

    repeat_factors: np.ndarray | None = None

    def _factors(self, name: str) -> np.ndarray | None:
        return self.repeat_factors


class _SubsetSource:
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


def _subsets_of(sampler: SubsetSampler, buckets: RecordBuckets) -> list[Subset]:
    """The sampler's subsets, each of one source if batches must be."""
    subsets = sampler._subsets
    count = sum(len(subset.members) for subset in subsets)
    knows_sources = subsets[0].name != WHOLE_DATASET
    # A sampler that was given only a size may cover just the first records.
    if count > len(buckets) or (count < len(buckets) and knows_sources):
        raise OptionError(
            f"The sampler is for {count:,} records, but the dataset has {len(buckets):,}. Build it from these."
        )
    if buckets.by_source and not knows_sources:
        return subsets[0].split(buckets.sources[:count])
    return subsets


class MappedRecords:
    """Gives ``mapper`` a fresh copy of a record. The mapper refuses a record by returning None.

    Args:
        records: A list, or any map-style dataset.
        mapper: A function of a record, or None.
    """

    def __init__(self, records: Any, mapper: Callable[[Any], Any] | None) -> None:
        self._mapper = mapper
        self._length = len(records)
        self._records = _PackedRecords(records) if isinstance(records, (list, tuple)) else records

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        record = self._records[index]
        if not isinstance(self._records, _PackedRecords):
            record = copy.deepcopy(record)
        if self._mapper is None:
            return record
        mapped = self._mapper(record)
        if mapped is None:
            raise Refused(
                f"a mapper that returned None for record {index}. A loader gives up after {_ALTERNATIVES} such records "
                "in a row. Mend the mapper, or leave out the records that it refuses."
            )
        return mapped


class _PackedRecords:
    """Forked workers share one buffer, but would each come to own a copy of a list of dicts."""

    def __init__(self, records: list[Any] | tuple[Any, ...]) -> None:
        self._columns = pack_bytes("records", [pickle.dumps(record) for record in records])

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(RaggedColumn(self._columns, "records")[index])


class Bucket(NamedTuple):
    """What the records of a batch have in common."""

    source: int
    landscape: bool


class RecordBuckets:
    """Each record's source and orientation. No record counts as landscape unless ``by_aspect``."""

    def __init__(self, records: Any, *, by_source: bool, by_aspect: bool) -> None:
        length = length_of("dataset", records)
        self.by_source = by_source
        self.by_aspect = by_aspect
        self.sources = np.zeros(length, np.int64)
        self.landscape = np.zeros(length, bool)
        # Any other dataset may decode images as it is indexed, so it is not read through without need.
        if isinstance(records, (list, tuple)) or by_source or by_aspect:
            self._read(records)

    def __len__(self) -> int:
        return len(self.sources)

    def numbers(self) -> np.ndarray:
        """For each record, a number that it shares with just those of its source and orientation."""
        return 2 * self.sources + self.landscape

    def _read(self, records: Any) -> None:
        unsized = 0
        for index in range(len(self)):
            record = records[index]
            self.sources[index] = source_of(record)
            if self.by_aspect:
                try:
                    self.landscape[index] = is_landscape(record)
                except (KeyError, TypeError, IndexError):
                    unsized += 1
        if self.sources.min() < 0:
            raise OptionError(f"dataset_source must be a number from 0 up, not {self.sources.min()}.")
        if unsized:
            warn(f"{counted(unsized, 'records lack a width or height, so they are')} grouped with portrait images.")


class BucketedIndices:
    """A sampler's indices in batches. Indices wait in the buckets, not decoded images. ``sizes`` are per rank."""

    def __init__(self, sampler: Iterable[int], buckets: RecordBuckets, sizes: Sequence[int]) -> None:
        self.sampler = sampler
        self._buckets = buckets
        self._sizes = sizes

    def __iter__(self) -> Iterator[list[int]]:
        indices = map(int, self.sampler)
        return fill_buckets(((self._bucket_of(index), index) for index in indices), self._sizes, waiting={})

    def _bucket_of(self, index: int) -> Bucket:
        buckets = self._buckets
        if not 0 <= index < len(buckets):
            raise OptionError(
                f"The sampler gave index {index}, but the dataset has {len(buckets):,} records. Build it from these."
            )
        source = int(buckets.sources[index]) if buckets.by_source else 0
        return Bucket(source, bool(buckets.landscape[index]))


class DIFFMDAspectRatioGroupedDataset(IterableDataset):
    """Groups an iterable of dicts into lists of one source and orientation, with a batch size for each source.

    Example:
        ``DIFFMDAspectRatioGroupedDataset(records, batch_sizes=[8, 32], num_datasets=2)``
    """

    def __init__(self, dataset: Iterable[Mapping[str, Any]], batch_sizes: Sequence[int], num_datasets: int) -> None:
        check_int("num_datasets", num_datasets, least=1)
        self.dataset = dataset
        self.batch_sizes = check_batch_sizes("batch_sizes", batch_sizes, num_datasets)
        self._waiting: dict[Bucket, list[Any]] = {}

    def __iter__(self) -> Iterator[list[Any]]:
        records = ((Bucket(int(source_of(record)), is_landscape(record)), record) for record in self.dataset)
        return fill_buckets(records, self.batch_sizes, self._waiting)


class MDAspectRatioGroupedDataset(DIFFMDAspectRatioGroupedDataset):
    """Groups an iterable of dicts into lists of ``batch_size``, each of one source and orientation."""

    def __init__(self, dataset: Iterable[Mapping[str, Any]], batch_size: int, num_datasets: int) -> None:
        self.batch_size = check_int("batch_size", batch_size, least=1)
        super().__init__(dataset, [batch_size] * check_int("num_datasets", num_datasets, least=1), num_datasets)


def is_landscape(record: Any) -> bool:
    """Squares count as portrait."""
    return bool(record["width"] > record["height"])


def check_batch_sizes(option: str, sizes: Sequence[int], source_count: int) -> list[int]:
    """One batch size for each source."""
    if len(sizes) < source_count:
        raise OptionError(f"{option} needs a batch size for each of the {source_count} datasets, but is {list(sizes)}.")
    return [check_int(f"Each of {option}", size, least=1) for size in sizes[:source_count]]


def fill_buckets(
    items: Iterable[tuple[Bucket, Any]], sizes: Sequence[int], waiting: dict[Bucket, list[Any]]
) -> Iterator[list[Any]]:
    """Let each item wait in its bucket, and hand over the buckets that become full. ``sizes`` go by source."""
    for bucket, item in items:
        if not 0 <= bucket.source < len(sizes):
            raise OptionError(
                f"A record has dataset_source {bucket.source}, but num_datasets is {len(sizes)}. Raise it."
            )
        waiting.setdefault(bucket, []).append(item)
        if len(waiting[bucket]) == sizes[bucket.source]:
            yield waiting.pop(bucket)
