"""``EnlargedSampler``."""

from __future__ import annotations

import math
from typing import Any

from mixfeed._base.checks import check_positive
from mixfeed.compat._epoch_sampler import EpochSampler, Share, passes


class EnlargedSampler(EpochSampler):
    """An epoch of ``ratio`` shuffled passes over the dataset, dealt out to the ranks in turn.

    ``seed`` must be the same on every rank. The default is the one given to ``build_dataloader``.
    """

    def __init__(self, dataset: Any, num_replicas: int, rank: int, ratio: float = 1, *, seed: int | None = None):
        super().__init__(dataset, num_replicas, rank, seed)
        self.num_samples = math.ceil(len(dataset) * check_positive("ratio", ratio) / self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def _places(self) -> range:
        return range(self.rank, self.total_size, self.num_replicas)

    def _begin(self, loop: int) -> Share:
        return Share(self._places(), passes(len(self.dataset), self._key(self.epoch)))

    def _settings(self) -> dict[str, Any]:
        return {"enlarged length": self.total_size}
