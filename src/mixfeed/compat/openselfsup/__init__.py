"""OpenSelfSup's loader builder. Call ``patch``, or import from here in place of ``openselfsup.datasets.loader``."""

from mixfeed.compat.openselfsup._build import build_dataloader, worker_init_fn
from mixfeed.compat.openselfsup._groups import DistributedGroupSampler, GroupSampler
from mixfeed.compat.openselfsup._patch import patch
from mixfeed.compat.openselfsup._prefetcher import PrefetchLoader
from mixfeed.compat.openselfsup._samplers import DistributedGivenIterationSampler, DistributedSampler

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
