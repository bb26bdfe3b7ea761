"""Samplers that give each rank one contiguous slice of a shared order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mixfeed import MixfeedError
from mixfeed._base.arguments import check_int
from mixfeed._loader.epochs import EpochSampler
from mixfeed._plan.epochs import EpochOrder


class DistributedSampler(EpochSampler):
    """A permutation, draws with replacement, or the plain order, padded from its start to equal slices.

    ``seed`` must be the same on every rank. The default is the one given to ``build_dataloader``.

    Example:
        ``list(DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False))`` is ``[3, 4, 0]``.
    """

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
        self.shuffle = bool(shuffle)
        self.replace = bool(replace)
        self.num_samples = math.ceil(len(dataset) / self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas
        self._labels: np.ndarray | None = None

    def set_uniform_indices(self, labels: Any, num_classes: int) -> None:
        """In the next loop only, draw equally often from each class that has samples. ``labels`` has one for each."""
        if not self.shuffle:
            raise MixfeedError("Uniform sampling is a shuffled order. Make the sampler with shuffle=True.")
        self._labels = _check_labels(labels, num_classes, len(self.dataset))

    def _positions(self, rank: int, world_size: int) -> range:
        count = math.ceil(len(self.dataset) / world_size)
        return range(rank * count, (rank + 1) * count)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        labels = self._labels
        self._labels = None
        replacement = self.shuffle and self.replace
        return self._order(
            len(self.dataset), named=(self.epoch,), shuffle=self.shuffle, replacement=replacement, labels=labels
        )

    def _settings(self, world_size: int) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "replace": self.replace}


class DistributedGivenIterationSampler(EpochSampler):
    """One order for a whole run of ``total_iter`` batches on each rank, from the batch after ``last_iter``.

    Example:
        ``len(DistributedGivenIterationSampler(dataset, total_iter=10, batch_size=4, last_iter=1))`` is 32.
    """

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
        self.world_size = self.num_replicas
        self.total_iter = check_int("total_iter", total_iter, least=1)
        self.batch_size = check_int("batch_size", batch_size, least=1)
        self.last_iter = check_int("last_iter", last_iter, least=-1, most=self.total_iter - 1)
        self.total_size = self.total_iter * self.batch_size
        self._labels: np.ndarray | None = None

    def set_epoch(self, epoch: int) -> None:
        """Do nothing: the run has no epochs."""

    def set_uniform_indices(self, labels: Any, num_classes: int) -> None:
        """From the next loop on, draw equally often from each class that has samples. ``labels`` has one for each."""
        self._labels = _check_labels(labels, num_classes, len(self.dataset))

    def _positions(self, rank: int, world_size: int) -> range:
        batch_size = self._batch_size_at(world_size)
        first_batch = rank * self.total_iter
        return range((first_batch + self.last_iter + 1) * batch_size, (first_batch + self.total_iter) * batch_size)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        return self._order(self.total_size * self.world_size, named=("run",), labels=self._labels)

    def _settings(self, world_size: int) -> dict[str, Any]:
        batch_size = self._batch_size_at(world_size)
        return {"total_iter": self.total_iter, "last_iter": self.last_iter, "sampler's batch size": batch_size}

    def _batch_size_at(self, world_size: int) -> int:
        return self.batch_size * self.world_size // world_size


def _check_labels(labels: Any, num_classes: int, length: int) -> np.ndarray:
    values = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
    classes = np.arange(check_int("num_classes", num_classes, least=1))
    if values.shape != (length,) or not np.isin(values, classes).all():
        raise MixfeedError(
            f"labels must hold a whole number from 0 to {classes[-1]} for each of the {length:,} samples."
        )
    return values.astype(np.int64)
