"""Batches of one source and one orientation, from items whose order someone else chooses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset

from mixfeed._base.arguments import check_int
from mixfeed._base.log import warn
from mixfeed.compat._errors import OptionError
from mixfeed.sources._adapting import length_of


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
            warn(f"{unsized} records lack a width or height, so they are grouped with portrait images.")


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


def source_of(record: Any) -> int:
    """The record's ``dataset_source``; 0 if it has none."""
    return record.get("dataset_source", 0) if hasattr(record, "get") else 0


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
