"""OpenSelfSup's samplers: a contiguous slice of a shared order for each rank, or batches of one ``flag``."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed.compat._loader import EpochSampler
from mixfeed.compat._schedules import EpochOrder, GroupedOrder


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


class DistributedGroupSampler(EpochSampler):
    """Shuffled batches of ``samples_per_gpu``, where all ranks' batches at a step have one value of ``dataset.flag``.

    Each group is padded with its own samples to a whole number of steps. Call ``set_epoch`` before each epoch.
    ``seed`` must be the same on every rank. The default is the one given to ``build_dataloader``.

    Example:
        With flags ``[0, 0, 0, 1]``, 2 samples per GPU and one rank, an epoch has two batches of group 0 and one of 1.
    """

    def __init__(
        self,
        dataset: Any,
        samples_per_gpu: int = 1,
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, seed)
        self.samples_per_gpu = check_int("samples_per_gpu", samples_per_gpu, least=1)
        self.flag = _flags_of(dataset)
        self.group_sizes = np.bincount(self.flag)
        self._global_batch_size = self.samples_per_gpu * self.num_replicas
        steps = int(np.ceil(self.group_sizes / self._global_batch_size).sum())
        self.num_samples = steps * self.samples_per_gpu
        self.total_size = steps * self._global_batch_size

    def _positions(self, rank: int, world_size: int) -> range:
        return range(rank, self.total_size, world_size)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        return GroupedOrder(self.flag, self._global_batch_size, self._key(self.epoch))

    def _settings(self, world_size: int) -> dict[str, Any]:
        digest = hashlib.blake2b(self.flag.tobytes(), digest_size=8).hexdigest()
        return {"flags": digest, "sampler's global batch size": self._global_batch_size}


class GroupSampler(DistributedGroupSampler):
    """``DistributedGroupSampler`` for one process. Each loop has a new order, with no call of ``set_epoch``."""

    def __init__(self, dataset: Any, samples_per_gpu: int = 1, *, seed: int | None = None) -> None:
        super().__init__(dataset, samples_per_gpu, num_replicas=1, rank=0, seed=seed)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        return GroupedOrder(self.flag, self._global_batch_size, self._key(self.epoch, loop))


def _flags_of(dataset: Any) -> np.ndarray:
    flags = np.asarray(getattr(dataset, "flag", ()))
    if flags.shape != (len(dataset),) or flags.dtype.kind not in "biu" or not len(flags) or flags.min() < 0:
        raise MixfeedError(
            f"A group sampler needs dataset.flag, with a whole number from 0 up for each of the {len(dataset):,} "
            "samples. Set it, or use DistributedSampler."
        )
    return flags.astype(np.int64)
