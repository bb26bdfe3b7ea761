"""Samplers whose order is a function of a place in the epoch, so that a loader can start anywhere in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from mixfeed._base.checks import check_int
from mixfeed._base.keys import named_key
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.stream import Stream

_BLOCK = 4096

Samples = Callable[[np.ndarray], np.ndarray]
"""Maps places in the order that all ranks share to indices of the dataset."""


@dataclass(frozen=True, eq=False)
class Share:
    """One rank's part of one loop."""

    places: range
    samples: Samples
    labels: str = ""
    """A digest of the labels that decided the order, if any did."""
    padding_from: int | None = None

    def take(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The places and the samples of up to ``count`` draws."""
        chosen = self.places[start : start + count]
        places = np.arange(chosen.start, chosen.stop, chosen.step, dtype=np.int64)
        return places, self.samples(places)


def passes(length: int, key: int, *, shuffle: bool = True, replacement: bool = False) -> Samples:
    """Pass after pass over a dataset."""
    stream = Stream(max(1, length), key, shuffle=shuffle, replacement=replacement)
    return lambda places: stream.draw(places)[0]


class EpochSampler(Sampler[int]):
    """Without a ``seed`` of its own, it takes that of the loader it is given to."""

    def __init__(self, dataset: Any, num_replicas: int | None, rank: int | None, seed: int | None) -> None:
        self.dataset, self.epoch = dataset, 0
        self.rank, self.num_replicas = Ranks(rank, num_replicas).look_up()
        self.seed = None if seed is None else check_int("seed", seed)

    def __len__(self) -> int:
        return len(self._places())

    def __iter__(self) -> Iterator[int]:
        share = self._begin(0)
        return (i for start in range(0, len(share.places), _BLOCK) for i in share.take(start, _BLOCK)[1].tolist())

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the loops that follow."""
        self.epoch = check_int("epoch", epoch, least=0)

    def _key(self, *words: int | str) -> int:
        return named_key(self.seed or 0, "order", *words)

    def _places(self) -> range:
        raise NotImplementedError

    def _begin(self, loop: int) -> Share:
        """Start a loop, the ``loop``-th since the epoch was set."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """What a saved state depends on, besides the seed and the sizes."""
        return {}


class DefaultSampler(EpochSampler):
    """For callers that pass none, and so call no ``set_epoch``: each loop has a new order.

    Ranks get equal shares when shuffled, and each sample exactly once between them when not.
    """

    def __init__(self, dataset: Any, rank: int = 0, num_replicas: int = 1, *, shuffle: bool, replace: bool = False):
        super().__init__(dataset, num_replicas, rank, None)
        self.shuffle, self.replace = shuffle, replace

    def _places(self) -> range:
        length, ranks = len(self.dataset), self.num_replicas
        return range(self.rank, -(-length // ranks) * ranks if self.shuffle else length, ranks)

    def _begin(self, loop: int) -> Share:
        order = passes(len(self.dataset), self._key(self.epoch, loop), shuffle=self.shuffle, replacement=self.replace)
        return Share(self._places(), order)

    def _settings(self) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "replace": self.replace}
