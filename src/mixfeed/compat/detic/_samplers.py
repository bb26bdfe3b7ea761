"""The samplers. Each training sampler describes an order, which the core works out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

from mixfeed._base.arguments import check_int, check_number
from mixfeed._base.log import warn
from mixfeed._loader.pooled import PooledSampler
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.pools import Pool, factors_from_classes
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._groupers import source_of
from mixfeed.compat.detic._records import annotations_of

WHOLE_DATASET = "default"
"""The name of the one pool of a sampler that knows no sources. Saved states hold it."""


class TrainingSampler(PooledSampler):
    """Endless passes over ``range(size)``, each in a new order.

    Example:
        ``TrainingSampler(3, shuffle=False)`` gives 0, 1, 2, 0, 1, ... on one rank.
    """

    def __init__(self, size: int, shuffle: bool = True, seed: int | None = None) -> None:
        if check_int("size", size) < 1:
            raise OptionError(f"size must be at least 1, not {size}. Check that the dataset has records.")
        super().__init__([Pool(WHOLE_DATASET, range(size))], shuffle, seed)


class RepeatFactorTrainingSampler(PooledSampler):
    """Endless passes in which each index comes the floor or the ceiling of its repeat factor times.

    Example:
        ``RepeatFactorTrainingSampler([1, 2.5, 1.5])`` has passes of 5, with index 1 two or three times in each.
    """

    def __init__(self, repeat_factors: Any, *, shuffle: bool = True, seed: int | None = None) -> None:
        given = np.asarray(repeat_factors).astype(np.float64)
        if given.ndim != 1 or not (np.isfinite(given).all() and given.any() and given.min() >= 0):
            raise OptionError("repeat_factors must hold one finite number from 0 up for each record, not all 0.")
        super().__init__([Pool(WHOLE_DATASET, range(len(given)), factors=given)], shuffle, seed)

    @staticmethod
    def repeat_factors_from_category_frequency(
        dataset_dicts: Iterable[Any], repeat_thresh: float, sqrt: bool = True
    ) -> torch.Tensor:
        """max(1, sqrt(repeat_thresh / share of images with the class)), for each image's rarest annotated class."""
        factors = _repeat_factors(dataset_dicts, "box", repeat_thresh)
        return torch.from_numpy(factors if sqrt else factors**2).float()


class MultiDatasetSampler(PooledSampler):
    """Endless indices into joined records, in exact shares by ``dataset_source``.

    Args:
        dataset_dicts: As ``get_detection_dataset_dicts_with_source`` returns them.
        dataset_ratio: Each source's relative share of samples.
        use_rfs: For each source, whether repeat factors apply inside it. They never alter its share.
        dataset_ann: For each source, "box" to take classes from ``annotations``; otherwise ``pos_category_ids``.
        repeat_threshold: Classes in less than this share of a source's images are repeated.
        seed: The same on all ranks. None is 0.
    """

    def __init__(
        self,
        dataset_dicts: Sequence[Any],
        dataset_ratio: Sequence[float],
        use_rfs: Sequence[bool],
        dataset_ann: Sequence[str],
        repeat_threshold: float = 0.001,
        seed: int | None = None,
    ) -> None:
        sources = sources_of(dataset_dicts)
        self.dataset_ids = torch.from_numpy(sources)
        self.sizes: list[int] = np.bincount(sources).tolist()
        if len(dataset_ratio) != len(self.sizes):
            raise OptionError(
                f"dataset_ratio has {len(dataset_ratio)} entries, but the records' dataset_source shows "
                f"{len(self.sizes)} datasets. Give one ratio for each."
            )
        ratios = [check_number("Each of dataset_ratio", ratio, least=0) for ratio in dataset_ratio]
        if not any(ratios):
            raise OptionError("dataset_ratio needs at least one entry above 0.")
        pools = []
        for source, ratio in enumerate(ratios):
            members = np.flatnonzero(sources == source)
            if not len(members):
                raise OptionError(f"No record has dataset_source {source}. Number the datasets from 0, with no gap.")
            factors = None
            if _entry("use_rfs", use_rfs, source):
                records = (dataset_dicts[index] for index in members.tolist())
                factors = _repeat_factors(records, _entry("dataset_ann", dataset_ann, source), repeat_threshold)
            pools.append(Pool(str(source), members, ratio, factors))
        super().__init__(pools, shuffle=True, seed=seed)


class InferenceSampler(Sampler[int]):
    """This rank's contiguous slice of ``range(size)``, unpadded: the first ``size % W`` ranks have one more."""

    def __init__(self, size: int) -> None:
        rank, world_size = Ranks().look_up()
        each, extra = divmod(check_int("size", size, least=1), world_size)
        first = rank * each + min(rank, extra)
        self._indices = range(first, first + each + (rank < extra))

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)


def repeat_factors_from_tag_frequency(dataset_dicts: Iterable[Any], repeat_thresh: float) -> torch.Tensor:
    """max(1, sqrt(repeat_thresh / share of images with the tag)), for the rarest of each ``pos_category_ids``."""
    return torch.from_numpy(_repeat_factors(dataset_dicts, "image", repeat_thresh)).float()


def sources_of(records: Sequence[Any]) -> np.ndarray:
    """Each record's ``dataset_source``, as int64."""
    sources = np.fromiter(map(source_of, records), np.int64, len(records))
    if not len(sources) or sources.min() < 0:
        raise OptionError("There must be at least one record, and each dataset_source must be a number from 0 up.")
    return sources


def _entry(option: str, values: Sequence[Any], source: int) -> Any:
    if source >= len(values):
        raise OptionError(f"{option} is {list(values)}, with no entry for dataset {source}. Give one for each dataset.")
    return values[source]


def _repeat_factors(records: Iterable[Any], kind: str, threshold: float) -> np.ndarray:
    if not check_number("The repeat threshold", threshold, least=0):
        warn("A repeat threshold of 0 repeats no image. The usual one is 0.001.")
    if kind == "box":
        classes = [[found["category_id"] for found in annotations_of(record)] for record in records]
    else:
        classes = [record.get("pos_category_ids", ()) for record in records]
    if not any(map(len, classes)):
        field = "annotations" if kind == "box" else "pos_category_ids"
        warn(f"No image is repeated, since no record has {field}. Check that it is the field with classes.")
        return np.ones(len(classes))
    return factors_from_classes(classes, threshold)
