"""OpenSelfSup's loader builder. Call ``patch``, or import from here in place of ``openselfsup.datasets.loader``."""

from mixfeed.compat.openselfsup._loading import PrefetchLoader, build_dataloader, patch, worker_init_fn
from mixfeed.compat.openselfsup._samplers import (
    DistributedGivenIterationSampler,
    DistributedGroupSampler,
    DistributedSampler,
    GroupSampler,
)

__all__ = [
    "DistributedGivenIterationSampler",
    "DistributedGroupSampler",
    "DistributedSampler",
    "GroupSampler",
    "PrefetchLoader",
    "build_dataloader",
    "patch",
    "worker_init_fn",
]
