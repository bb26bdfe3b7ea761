"""``build_dataloader``."""

from __future__ import annotations

import functools
from typing import Any

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError, nearest
from mixfeed._loader.epochs import DefaultSampler, follow_sampler
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.sampled import seed_worker
from mixfeed.compat.openselfsup._collate import collate
from mixfeed.compat.openselfsup._prefetcher import PrefetchLoader
from mixfeed.compat.openselfsup._samplers import DistributedSampler

_KEYWORDS = (
    "prefetch",
    "img_norm_cfg",
    "sampler",
    "drop_last",
    "collate_fn",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def build_dataloader(
    dataset: Any,
    imgs_per_gpu: int,
    workers_per_gpu: int,
    num_gpus: int = 1,
    dist: bool = True,
    shuffle: bool = True,
    replace: bool = False,
    seed: int | None = None,
    **kwargs: Any,
) -> Any:
    """A loader of any dataset. Unless the sampler is your own, it has ``state_dict``, and ``valid`` marks padding.

    Args:
        dataset: Its items are collated as mmcv would.
        imgs_per_gpu: The batch size of one GPU.
        workers_per_gpu: The workers of one GPU.
        num_gpus: Multiplies both, unless ``dist``.
        dist: Whether each GPU has a process of its own. Then call ``loader.sampler.set_epoch`` each epoch.
        shuffle: Whether the order is random.
        replace: Whether a random order draws with replacement.
        seed: Decides order and augmentation. It must be the same on every rank. None is 0.
        **kwargs: ``prefetch`` with ``img_norm_cfg``; and ``DataLoader``'s ``sampler``, ``drop_last``, ``collate_fn``,
            ``pin_memory``, ``timeout``, ``multiprocessing_context``, ``prefetch_factor`` and ``persistent_workers``.
    """
    for name in kwargs:
        if name not in _KEYWORDS:
            raise MixfeedError(f"build_dataloader has no option {name!r}. {nearest(name, _KEYWORDS)}")
    statistics = kwargs.get("img_norm_cfg") or {}
    if kwargs.get("prefetch") and not ("mean" in statistics and "std" in statistics):
        raise MixfeedError("prefetch=True normalises the images. Pass img_norm_cfg=dict(mean=..., std=...).")
    gpus = 1 if dist else check_int("num_gpus", num_gpus, least=1)
    workers = gpus * check_int("workers_per_gpu", workers_per_gpu, least=0)
    sampler = kwargs.get("sampler")
    if sampler is None:
        if dist:
            sampler = DistributedSampler(dataset, shuffle=shuffle, replace=replace)
        else:
            sampler = DefaultSampler(dataset, shuffle=bool(shuffle), replace=bool(shuffle and replace))
    factor = kwargs.get("prefetch_factor")
    loader = follow_sampler(
        dataset,
        sampler,
        gpus * check_int("imgs_per_gpu", imgs_per_gpu, least=1),
        drop_last=bool(kwargs.get("drop_last")),
        seed=seed,
        collate_fn=kwargs.get("collate_fn") or functools.partial(collate, samples_per_gpu=imgs_per_gpu),
        num_workers=workers,
        prefetch=None if factor is None else workers * check_int("prefetch_factor", factor, least=1),
        multiprocessing_context=kwargs.get("multiprocessing_context"),
        pin_memory=kwargs.get("pin_memory"),
        timeout=kwargs.get("timeout") or None,
    )
    return PrefetchLoader(loader, statistics["mean"], statistics["std"]) if kwargs.get("prefetch") else loader


def worker_init_fn(seed: int) -> None:
    """Seed a worker of a ``DataLoader`` of your own, differently for each rank and start. Our loaders need none."""
    rank, _ = Ranks().look_up()
    seed_worker(seed, rank)
