"""Samplers that give each rank one contiguous slice of a shared order."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from mixfeed._base.checks import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold
from mixfeed.compat._epoch_sampler import EpochSampler, Samples, Share, passes


class DistributedSampler(EpochSampler):
    """A permutation, draws with replacement, or the plain order, padded from its start to equal shares."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        replace: bool = False,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, seed)
        self.shuffle, self.replace = bool(shuffle), bool(replace)
        self.num_samples = -(-len(dataset) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas
        self._labels: np.ndarray | None = None

    def set_uniform_indices(self, labels: Any, num_classes: int) -> None:
        """In the next loop only, draw equally often from each class that has samples."""
        if not self.shuffle:
            raise MixfeedError("Uniform sampling is a shuffled order. Make the sampler with shuffle=True.")
        self._labels = _check_labels(labels, num_classes, len(self.dataset))

    def _places(self) -> range:
        return range(self.rank * self.num_samples, (self.rank + 1) * self.num_samples)

    def _begin(self, loop: int) -> Share:
        length, key, labels, self._labels = len(self.dataset), self._key(self.epoch), self._labels, None
        if labels is None:
            order = passes(length, key, shuffle=self.shuffle, replacement=self.shuffle and self.replace)
        else:
            order = _uniform(labels, length, key)
        return Share(self._places(), lambda places: order(places % length), _digest(labels), padding_from=length)

    def _settings(self) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "replace": self.replace}


class DistributedGivenIterationSampler(EpochSampler):
    """One order for a whole run of ``total_iter`` batches on each rank, from the batch after ``last_iter``."""

    def __init__(
        self,
        dataset: Any,
        total_iter: int,
        batch_size: int,
        world_size: int | None = None,
        rank: int | None = None,
        last_iter: int = -1,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, world_size, rank, seed)
        self.world_size, self.total_iter = self.num_replicas, check_int("total_iter", total_iter, least=1)
        self.batch_size = check_int("batch_size", batch_size, least=1)
        self.last_iter = check_int("last_iter", last_iter, least=-1, most=self.total_iter - 1)
        self.total_size = self.total_iter * self.batch_size
        self._labels: np.ndarray | None = None

    def set_epoch(self, epoch: int) -> None:
        """Do nothing: the run has no epochs."""

    def set_uniform_indices(self, labels: Any, num_classes: int) -> None:
        """From the next loop on, draw equally often from each class that has samples."""
        self._labels = _check_labels(labels, num_classes, len(self.dataset))

    def _places(self) -> range:
        start = self.rank * self.total_size
        return range(start + (self.last_iter + 1) * self.batch_size, start + self.total_size)

    def _begin(self, loop: int) -> Share:
        if self._labels is None:
            return Share(self._places(), passes(len(self.dataset), self._key("run")))
        order = _uniform(self._labels, self.total_size * self.world_size, self._key("run"))
        return Share(self._places(), order, _digest(self._labels))

    def _settings(self) -> dict[str, Any]:
        return {"total_iter": self.total_iter, "last_iter": self.last_iter, "sampler's batch size": self.batch_size}


def _uniform(labels: np.ndarray, total: int, key: int) -> Samples:
    """``total`` draws in a shuffled order, which take the classes in turn, and each class's samples in turn."""
    shuffled = passes(len(labels), fold(key, 0))(np.arange(len(labels)))
    members = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[members], return_index=True, return_counts=True)
    order, class_order = passes(total, fold(key, 1)), passes(len(sizes), fold(key, 2))(np.arange(len(sizes)))

    def samples(places: np.ndarray) -> np.ndarray:
        drawn = order(places)
        turns, classes = drawn // len(sizes), class_order[drawn % len(sizes)]
        return members[starts[classes] + turns % sizes[classes]]

    return samples


def _check_labels(labels: Any, num_classes: int, length: int) -> np.ndarray:
    values = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
    last = check_int("num_classes", num_classes, least=1) - 1
    if values.shape != (length,) or not np.isin(values, np.arange(last + 1)).all():
        raise MixfeedError(f"labels must hold a whole number from 0 to {last} for each of the {length:,} samples.")
    return values.astype(np.int64)


def _digest(labels: np.ndarray | None) -> str:
    return "" if labels is None else hashlib.blake2b(labels.tobytes(), digest_size=8).hexdigest()
