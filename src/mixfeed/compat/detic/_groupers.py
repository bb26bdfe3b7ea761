"""Batches of one source and one orientation, from items whose order someone else chooses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import IterableDataset

from mixfeed._base.checks import check_int
from mixfeed.compat.detic._errors import OptionError


def source_of(record: Any) -> int:
    return record.get("dataset_source", 0) if hasattr(record, "get") else 0


def check_batch_sizes(option: str, sizes: Sequence[int], sources: int) -> list[int]:
    if len(sizes) < sources:
        raise OptionError(f"{option} needs a batch size for each of the {sources} datasets, but is {list(sizes)}.")
    return [check_int(f"Each of {option}", size, least=1) for size in sizes[:sources]]


def fill_buckets(
    items: Iterable[tuple[int, bool, Any]], sizes: Sequence[int], buckets: dict[tuple[int, bool], list[Any]]
) -> Iterator[list[Any]]:
    """Put each (source, is landscape, item) in its bucket, and hand over those that become full."""
    for source, landscape, item in items:
        if not 0 <= source < len(sizes):
            raise OptionError(f"A record has dataset_source {source}, but num_datasets is {len(sizes)}. Raise it.")
        buckets[source, landscape].append(item)
        if len(buckets[source, landscape]) == sizes[source]:
            yield buckets.pop((source, landscape))


class DIFFMDAspectRatioGroupedDataset(IterableDataset):
    """Groups an iterable of dicts into lists of one source and orientation, with a batch size for each source."""

    def __init__(self, dataset: Iterable[Mapping[str, Any]], batch_sizes: Sequence[int], num_datasets: int) -> None:
        self.dataset = dataset
        self.batch_sizes = check_batch_sizes(
            "batch_sizes", batch_sizes, check_int("num_datasets", num_datasets, least=1)
        )
        self._buckets: dict[tuple[int, bool], list[Any]] = defaultdict(list)

    def __iter__(self) -> Iterator[list[Any]]:
        items = ((int(source_of(item)), bool(item["width"] > item["height"]), item) for item in self.dataset)
        return fill_buckets(items, self.batch_sizes, self._buckets)


class MDAspectRatioGroupedDataset(DIFFMDAspectRatioGroupedDataset):
    """Groups an iterable of dicts into lists of ``batch_size``, each of one source and orientation."""

    def __init__(self, dataset: Iterable[Mapping[str, Any]], batch_size: int, num_datasets: int) -> None:
        self.batch_size = check_int("batch_size", batch_size, least=1)
        super().__init__(dataset, [batch_size] * check_int("num_datasets", num_datasets, least=1), num_datasets)
