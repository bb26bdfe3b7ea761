"""Datasets and loaders from options blocks."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping
from typing import Any

from mixfeed._base.arguments import check_int
from mixfeed._loader.epochs import DefaultSampler, follow_sampler
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed._loader.sampled import seed_worker
from mixfeed.compat._collate import collate_contiguous
from mixfeed.compat._errors import OptionError
from mixfeed.compat.basicsr._datasets import loader_options
from mixfeed.compat.basicsr._options import need
from mixfeed.compat.basicsr._registry import DATASET_REGISTRY

_log = logging.getLogger("mixfeed")


def build_dataset(dataset_opt: Mapping[str, Any]) -> Any:
    """Build the registered class that ``type`` names, from a copy of the options."""
    opt = copy.deepcopy(dataset_opt)
    dataset = DATASET_REGISTRY.get(need(opt, "type"))(opt)
    _log.info("Dataset [%s] - %s is built.", type(dataset).__name__, opt.get("name"))
    return dataset


def build_dataloader(
    dataset: Any,
    dataset_opt: Mapping[str, Any],
    num_gpu: int = 1,
    dist: bool = False,
    sampler: Any = None,
    seed: int | None = None,
) -> Any:
    """A loader for the block's ``phase``. With ``EnlargedSampler`` or no sampler, it has ``state_dict``.

    Args:
        dataset: Any dataset.
        dataset_opt: Its options block. With ``shard_validation: true``, ranks share a val or test set between them.
        num_gpu: Multiplies the batch size and the workers, unless ``dist``.
        dist: Whether each GPU has a process of its own.
        sampler: The training order. The default is shuffled, and sharded if ``dist``.
        seed: Decides order and augmentation. Under torch.distributed, every rank takes rank 0's. None is 0.
    """
    opt = dataset_opt
    phase = need(opt, "phase")
    rank, world_size = Ranks().look_up() if dist else (0, 1)
    if phase == "train":
        gpus = 1 if dist else max(1, check_int("num_gpu", num_gpu, least=0))
        batch_size = gpus * check_int("batch_size_per_gpu", need(opt, "batch_size_per_gpu"), least=1)
        workers = gpus * check_int("num_worker_per_gpu", need(opt, "num_worker_per_gpu"), least=0)
        if dist:  # without manual_seed, BasicSR draws one for each rank
            seed = from_every_rank(seed)[0]
        if sampler is None:
            sampler = DefaultSampler(dataset, rank, world_size, shuffle=True)
    elif phase in ("val", "test"):
        batch_size = 1
        workers = 0
        # BasicSR's models validate on rank 0 alone, which would silently score only a part of a sharded set.
        if opt.get("shard_validation"):
            sampler = DefaultSampler(dataset, rank, world_size, shuffle=False)
        else:
            sampler = DefaultSampler(dataset, shuffle=False)
    else:
        raise OptionError(f"Wrong dataset phase: {phase!r}. Use 'train', 'val' or 'test'.")

    mode = opt.get("prefetch_mode")
    if mode not in (None, "cpu", "cuda"):
        raise OptionError(f"Wrong prefetch_mode: {mode!r}. Use None, 'cpu' or 'cuda'.")
    ahead = None
    if mode == "cpu":
        workers = max(1, workers)  # workers are what loads ahead
        ahead = 2 * workers + check_int("num_prefetch_queue", opt.get("num_prefetch_queue", 1), least=0)
    return follow_sampler(
        dataset,
        sampler,
        batch_size,
        drop_last=phase == "train",
        seed=seed,
        num_workers=workers,
        prefetch=ahead,
        pin_memory=bool(opt.get("pin_memory")),
        **(loader_options(dataset) or {"collate_fn": collate_contiguous}),
    )


def worker_init_fn(worker_id: int, num_workers: int, rank: int, seed: int) -> None:
    """Seed a worker of a ``DataLoader`` of your own, differently each time it starts. Our loaders need none."""
    seed_worker(seed, rank, worker_id)
