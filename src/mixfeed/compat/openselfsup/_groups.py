"""Samplers whose batches each hold one group of a dataset's ``flag``."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from mixfeed import MixfeedError
from mixfeed._base.arguments import check_int
from mixfeed._loader.epochs import EpochSampler
from mixfeed._plan.epochs import EpochOrder, GroupedOrder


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
