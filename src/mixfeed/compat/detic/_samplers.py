"""The samplers. Each training sampler describes an order, which a ``Loader`` can follow from any step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

from mixfeed._base.arguments import check_flag, check_int, check_number
from mixfeed._base.errors import counted
from mixfeed._base.keys import named_key
from mixfeed._base.log import warn
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.factors import Labels, repeat_factors
from mixfeed._plan.order import Interleaving, Stream
from mixfeed._plan.plan import make_streams
from mixfeed.compat._common import OptionError
from mixfeed.compat.detic._records import annotations_of, source_of

_BLOCK_DRAWS = 4096  # NumPy's cost per call is amortised at about this many draws
WHOLE_DATASET = "default"
"""The name of the one subset of a sampler that knows no sources. Saved states hold it."""


class Subset(NamedTuple):
    """Some of a dataset's samples, and how often they come. It has the order of a part with the same name."""

    name: str
    members: np.ndarray | range
    """The samples' indices in the dataset. A range starts at 0."""
    weight: float = 1
    factors: np.ndarray | None = None
    """How many times each member comes in a pass; None for once."""

    def split(self, groups: np.ndarray) -> list[Subset]:
        """A subset for each value of ``groups``, which has one for each member, weighted by its draws in a pass."""
        subsets = []
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            factors = None if self.factors is None else self.factors[rows]
            weight = len(rows) if factors is None else math.fsum(factors)
            if weight:
                subsets.append(Subset(str(group), self.indices_of(rows), weight, factors))
        return subsets

    def indices_of(self, rows: np.ndarray) -> np.ndarray:
        """The dataset's indices of these members."""
        return rows if isinstance(self.members, range) else self.members[rows]


def factors_from_classes(classes: Sequence[Sequence[int]], threshold: float) -> np.ndarray:
    """A subset's repeat factors, from each member's list of class ids. The ids may be any whole numbers."""
    ids = np.fromiter(itertools.chain.from_iterable(classes), np.int64)
    _, dense_ids = np.unique(ids, return_inverse=True)
    offsets = np.cumsum([0, *map(len, classes)])
    return repeat_factors(Labels(dense_ids, offsets), threshold)


def mix_subsets(subsets: Sequence[Subset], *, seed: int, shuffle: bool, rank: int, world_size: int) -> Iterator[int]:
    """The indices at slots ``rank``, ``rank + world_size`` and so on of one order that all ranks share."""
    mixture = Interleaving([subset.weight for subset in subsets], named_key(seed, "sampler"))
    streams = [_stream_of(subset, seed, shuffle) for subset in subsets]
    for first in itertools.count(0, _BLOCK_DRAWS):
        choices, turns = mixture.pick(np.arange(first, first + _BLOCK_DRAWS) * world_size + rank)
        indices = np.empty_like(turns)
        for choice in np.unique(choices).tolist():
            chosen = choices == choice
            rows, _ = streams[choice].draw(turns[chosen])
            indices[chosen] = subsets[choice].indices_of(rows)
        yield from indices.tolist()


def _stream_of(subset: Subset, seed: int, shuffle: bool) -> Stream:
    streams, _ = make_streams(
        subset.name,
        len(subset.members),
        seed=seed,
        factors=subset.factors,
        groups=None,
        group_count=1,
        shuffle=shuffle,
        replacement=False,
    )
    return streams[0]


class SubsetSampler(Sampler[int]):
    """An endless order that is the same on all ranks; iterating gives this rank's positions k, k + W, ... of it."""

    def __init__(self, subsets: list[Subset], shuffle: bool, seed: int | None) -> None:
        self._subsets = subsets
        self._shuffle = check_flag("shuffle", shuffle)
        self._seed = 0 if seed is None else check_int("seed", seed)

    def __iter__(self) -> Iterator[int]:
        rank, world_size = Ranks().look_up()
        yield from mix_subsets(self._subsets, seed=self._seed, shuffle=self._shuffle, rank=rank, world_size=world_size)


class TrainingSampler(SubsetSampler):
    """Endless passes over ``range(size)``, each in a new order.

    Example:
        ``TrainingSampler(3, shuffle=False)`` gives 0, 1, 2, 0, 1, ... on one rank.
    """

    def __init__(self, size: int, shuffle: bool = True, seed: int | None = None) -> None:
        if check_int("size", size) < 1:
            raise OptionError(f"size must be at least 1, not {size}. Check that the dataset has records.")
        super().__init__([Subset(WHOLE_DATASET, range(size))], shuffle, seed)


class RepeatFactorTrainingSampler(SubsetSampler):
    """Endless passes in which each index comes the floor or the ceiling of its repeat factor times.

    Example:
        ``RepeatFactorTrainingSampler([1, 2.5, 1.5])`` has passes of 5, with index 1 two or three times in each.
    """

    def __init__(self, repeat_factors: Any, *, shuffle: bool = True, seed: int | None = None) -> None:
        given = np.asarray(repeat_factors).astype(np.float64)
        if given.ndim != 1 or not (np.isfinite(given).all() and given.any() and given.min() >= 0):
            raise OptionError("repeat_factors must hold one finite number from 0 up for each record, not all 0.")
        super().__init__([Subset(WHOLE_DATASET, range(len(given)), factors=given)], shuffle, seed)

    @staticmethod
    def repeat_factors_from_category_frequency(
        dataset_dicts: Iterable[Any], repeat_thresh: float, sqrt: bool = True
    ) -> torch.Tensor:
        """max(1, sqrt(repeat_thresh / share of images with the class)), for each image's rarest annotated class."""
        factors = _repeat_factors(dataset_dicts, "box", repeat_thresh)
        return torch.from_numpy(factors if sqrt else factors**2).float()


class MultiDatasetSampler(SubsetSampler):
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
                f"dataset_ratio has {counted(len(dataset_ratio), 'entries')}, but the records' dataset_source shows "
                f"{counted(len(self.sizes), 'datasets')}. Give one ratio for each."
            )
        ratios = [check_number("Each of dataset_ratio", ratio, least=0) for ratio in dataset_ratio]
        if not any(ratios):
            raise OptionError("dataset_ratio needs at least one entry above 0.")
        subsets = []
        for source, ratio in enumerate(ratios):
            members = np.flatnonzero(sources == source)
            if not len(members):
                raise OptionError(f"No record has dataset_source {source}. Number the datasets from 0, with no gap.")
            factors = None
            if _entry("use_rfs", use_rfs, source):
                records = (dataset_dicts[index] for index in members.tolist())
                factors = _repeat_factors(records, _entry("dataset_ann", dataset_ann, source), repeat_threshold)
            subsets.append(Subset(str(source), members, ratio, factors))
        super().__init__(subsets, shuffle=True, seed=seed)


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
