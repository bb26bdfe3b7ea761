"""``EnlargedSampler``."""

from __future__ import annotations

import math
from typing import Any

from mixfeed._base.arguments import check_positive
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
        self._draws = len(dataset) * check_positive("ratio", ratio)
        self.total_size = self._padded(self.num_replicas)
        self.num_samples = self.total_size // self.num_replicas

    def _positions(self, rank: int, world_size: int) -> range:
        return range(rank, self._padded(world_size), world_size)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        return self._order(self._padded(world_size), named=(self.epoch,))

    def _settings(self, world_size: int) -> dict[str, Any]:
        return {"enlarged length": self._padded(world_size)}

    def _padded(self, world_size: int) -> int:
        return math.ceil(self._draws / world_size) * world_size
