"""``EnlargedSampler``."""

from __future__ import annotations

import math
from typing import Any

from mixfeed._base.checks import check_positive
from mixfeed._loader.epochs import EpochSampler
from mixfeed._plan.epochs import EpochOrder


class EnlargedSampler(EpochSampler):
    """An epoch of ``ratio`` shuffled passes over the dataset, dealt out to the ranks in turn.

    ``seed`` must be the same on every rank. The default is the one given to ``build_dataloader``.

    Example:
        ``EnlargedSampler(dataset, num_replicas=8, rank=0, ratio=100)`` gives 12.5 indices for each sample.
    """

    def __init__(
        self, dataset: Any, num_replicas: int, rank: int, ratio: float = 1, *, seed: int | None = None
    ) -> None:
        super().__init__(dataset, num_replicas, rank, seed)
        self.num_samples = math.ceil(len(dataset) * check_positive("ratio", ratio) / self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def _positions(self) -> range:
        return range(self.rank, self.total_size, self.num_replicas)

    def _begin_loop(self, loop: int) -> EpochOrder:
        return self._order(self.total_size, named=(self.epoch,))

    def _settings(self) -> dict[str, Any]:
        return {"enlarged length": self.total_size}
