"""The samplers. Each training sampler describes an order, which the core works out."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

from mixfeed._base.checks import check_flag, check_int, check_number
from mixfeed._base.keys import named_key
from mixfeed._index.columns import offsets_of
from mixfeed._loader.ranks import Ranks
from mixfeed._plan import factors
from mixfeed._plan.mixture import Mixture
from mixfeed._plan.spec import make_streams
from mixfeed._plan.stream import Stream
from mixfeed.compat.detic._errors import OptionError
from mixfeed.compat.detic._groupers import source_of

_log = logging.getLogger("mixfeed")
_BLOCK = 4096


class Share(NamedTuple):
    """Some of the records, and how often they come."""

    name: str
    members: np.ndarray | range
    weight: float
    factors: np.ndarray | None


class PlannedSampler(Sampler[int]):
    """An endless order that is the same on all ranks; iterating gives this rank's positions k, k + W, ... of it."""

    def __init__(self, shares: list[Share], shuffle: bool, seed: int | None) -> None:
        self._shares, self._shuffle = shares, check_flag("shuffle", shuffle)
        self._seed = 0 if seed is None else check_int("seed", seed)

    def __iter__(self) -> Iterator[int]:
        rank, world_size = Ranks().look_up()
        mixture = Mixture([share.weight for share in self._shares], named_key(self._seed, "sampler"))
        streams = [self._streams(share, None)[0][0] for share in self._shares]
        for first in itertools.count(0, _BLOCK):
            choices, turns = mixture.pick(np.arange(first, first + _BLOCK) * world_size + rank)
            indices = np.empty_like(turns)
            for choice, (share, stream) in enumerate(zip(self._shares, streams)):
                if (chosen := choices == choice).any():
                    rows = stream.draw(turns[chosen])[0]
                    indices[chosen] = rows if isinstance(share.members, range) else share.members[rows]
            yield from indices.tolist()

    def _streams(self, share: Share, landscape: np.ndarray | None) -> tuple[tuple[Stream, ...], str]:
        return make_streams(
            share.name,
            len(share.members),
            seed=self._seed,
            factors=share.factors,
            groups=landscape,
            group_count=1 if landscape is None else 2,
            shuffle=self._shuffle,
            replacement=False,
        )


class TrainingSampler(PlannedSampler):
    """Endless passes over ``range(size)``, each in a new order."""

    def __init__(self, size: int, shuffle: bool = True, seed: int | None = None) -> None:
        if check_int("size", size) < 1:
            raise OptionError(f"size must be at least 1, not {size}. Check that the dataset has records.")
        super().__init__([Share("default", range(size), 1, None)], shuffle, seed)


class RepeatFactorTrainingSampler(PlannedSampler):
    """Endless passes in which each index comes the floor or the ceiling of its repeat factor times."""

    def __init__(self, repeat_factors: Any, *, shuffle: bool = True, seed: int | None = None) -> None:
        given = np.asarray(repeat_factors).astype(np.float64)
        if given.ndim != 1 or not (np.isfinite(given).all() and given.any() and given.min() >= 0):
            raise OptionError("repeat_factors must hold one finite number from 0 up for each record, not all 0.")
        super().__init__([Share("default", range(len(given)), 1, given)], shuffle, seed)

    @staticmethod
    def repeat_factors_from_category_frequency(
        dataset_dicts: Iterable[Any], repeat_thresh: float, sqrt: bool = True
    ) -> torch.Tensor:
        """max(1, sqrt(repeat_thresh / share of images with the class)), for each image's rarest annotated class."""
        return torch.from_numpy(_repeat_factors(dataset_dicts, "box", repeat_thresh) ** (1 if sqrt else 2)).float()


class MultiDatasetSampler(PlannedSampler):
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
        self.dataset_ids = torch.from_numpy(sources := sources_of(dataset_dicts))
        self.sizes: list[int] = np.bincount(sources).tolist()
        if len(dataset_ratio) != len(self.sizes):
            raise OptionError(
                f"dataset_ratio has {len(dataset_ratio)} entries, but the records' dataset_source shows "
                f"{len(self.sizes)} datasets. Give one ratio for each."
            )
        ratios = [check_number("Each of dataset_ratio", ratio, least=0) for ratio in dataset_ratio]
        if not any(ratios):
            raise OptionError("dataset_ratio needs at least one entry above 0.")
        shares = []
        for source, ratio in enumerate(ratios):
            if not len(members := np.flatnonzero(sources == source)):
                raise OptionError(f"No record has dataset_source {source}. Number the datasets from 0, with no gap.")
            repeats = None
            if _entry("use_rfs", use_rfs, source):
                records = (dataset_dicts[index] for index in members.tolist())
                repeats = _repeat_factors(records, _entry("dataset_ann", dataset_ann, source), repeat_threshold)
            shares.append(Share(str(source), members, ratio, repeats))
        super().__init__(shares, True, seed)


class InferenceSampler(Sampler[int]):
    """This rank's contiguous share of ``range(size)``, unpadded: the first ``size % W`` ranks have one more."""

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
        _log.warning("A repeat threshold of 0 repeats no image. The usual one is 0.001.")
    if kind == "box":
        classes = [[found["category_id"] for found in record.get("annotations", ())] for record in records]
    else:
        classes = [record.get("pos_category_ids", ()) for record in records]
    values = np.unique(np.fromiter(itertools.chain.from_iterable(classes), np.int64), return_inverse=True)[1]
    if not len(values):
        field = "annotations" if kind == "box" else "pos_category_ids"
        _log.warning("No image is repeated, since no record has %s. Check that it is the field with classes.", field)
        return np.ones(len(classes))
    return factors.repeat_factors(factors.Labels(values, offsets_of(map(len, classes))), threshold)
