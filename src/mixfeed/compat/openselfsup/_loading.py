"""OpenSelfSup's builder, collation and prefetcher, and ``patch``, which puts them in its trainer."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError, nearest
from mixfeed._loader.device import map_batch
from mixfeed._loader.ranks import Ranks
from mixfeed.compat._common import collate_contiguous, on_the_gpu, replace_everywhere, seed_worker
from mixfeed.compat._loader import DefaultSampler, EpochSampler, follow_sampler
from mixfeed.compat.openselfsup._samplers import DistributedGroupSampler, DistributedSampler, GroupSampler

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


def collate(batch: Sequence[Any], samples_per_gpu: int) -> Any:
    """Collate through mappings and sequences. A ``DataContainer`` gets a chunk of samples for each GPU."""
    first = batch[0]
    if all(hasattr(first, name) for name in ("data", "stack", "cpu_only")):
        chunks = [batch[start : start + samples_per_gpu] for start in range(0, len(batch), samples_per_gpu)]
        stacked = first.stack and not first.cpu_only
        return _holding(first, [_stack(chunk) if stacked else [one.data for one in chunk] for chunk in chunks])
    if isinstance(first, Mapping):
        return {key: collate([sample[key] for sample in batch], samples_per_gpu) for key in first}
    if isinstance(first, Sequence) and not isinstance(first, (str, bytes)):
        return [collate(field, samples_per_gpu) for field in zip(*batch, strict=True)]
    return collate_contiguous(batch)


def _stack(chunk: Sequence[Any]) -> torch.Tensor:
    """Stack the containers' tensors, with the ends of their last ``pad_dims`` axes padded to the largest."""
    tensors = [torch.as_tensor(container.data) for container in chunk]
    pad_dims = getattr(chunk[0], "pad_dims", 2)
    if pad_dims is None:
        return torch.stack(tensors)
    if len({(tensor.ndim, tensor.shape[:-pad_dims]) for tensor in tensors}) > 1:
        raise MixfeedError(
            f"Stacked DataContainers may differ only in their last pad_dims={pad_dims} axes, but have shapes "
            f"{[tuple(tensor.shape) for tensor in tensors]}. Raise pad_dims, or use stack=False."
        )
    largest = [max(sides) for sides in zip(*(tensor.shape for tensor in tensors))]
    stacked = tensors[0].new_empty((len(tensors), *largest))
    for row, tensor, container in zip(stacked, tensors, chunk):
        row.fill_(getattr(container, "padding_value", 0))
        row[tuple(slice(side) for side in tensor.shape)] = tensor
    return stacked


def _holding(container: Any, data: list[Any]) -> Any:
    """A container of the caller's own class, since mmcv's scatter asks for that class."""
    clone = copy.copy(container)
    try:
        clone.data = data
    except AttributeError:  # mmcv's is read-only
        padding = getattr(container, "padding_value", 0)
        return type(container)(data, stack=container.stack, padding_value=padding, cpu_only=container.cpu_only)
    return clone


class PrefetchLoader:
    """Takes batches to the GPU, if there is one, and turns ``img`` from levels into normalised float32 there.

    ``mean`` and ``std`` have a value for each channel, on the scale from 0 to 1.
    """

    def __init__(self, loader: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        self.loader = loader
        self._batches = on_the_gpu(loader)
        self.mean = _as_levels(mean)
        self.std = _as_levels(std)
        if len(self.mean) != len(self.std) or not (self.std > 0).all():
            raise MixfeedError(f"Give a mean and a std above 0 for each channel, not {mean!r} and {std!r}.")

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> Any:
        if name not in ("sampler", "dataset", "batch_size", "valid", "stats", "state_dict", "load_state_dict"):
            raise AttributeError(f"PrefetchLoader has no attribute {name!r}")
        return getattr(self.loader, name)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            if not isinstance(batch, Mapping) or "img" not in batch:
                raise MixfeedError("PrefetchLoader needs dicts with 'img'. For other batches, use mixfeed.prefetch.")
            yield {**batch, "img": map_batch(batch["img"], self._normalise)}

    def close(self) -> None:
        """End the thread, and the workers of a mixfeed loader. A later loop starts them anew."""
        self._batches.close()

    def _normalise(self, levels: torch.Tensor) -> torch.Tensor:
        if levels.ndim < 3 or len(self.mean) not in (1, levels.shape[-3]):
            raise MixfeedError(
                f"'img' has shape {tuple(levels.shape)}, but mean and std are for (..., {len(self.mean)}, H, W). "
                "Give them a value for each channel."
            )
        self.mean = self.mean.to(levels.device)
        self.std = self.std.to(levels.device)
        return levels.to(torch.float32, copy=True).sub_(self.mean).div_(self.std)


def _as_levels(values: Sequence[float]) -> torch.Tensor:
    """Values from 0 to 1 as float32 ``(C, 1, 1)`` from 0 to 255."""
    return (255 * torch.as_tensor(values, dtype=torch.float64)).float().reshape(-1, 1, 1)


def patch() -> None:
    """Make OpenSelfSup's trainer load through mixfeed, and resume exactly. Call it before ``train_model``.

    It changes OpenSelfSup and mmcv's runner for the whole process. The builder and the group samplers become ours, in
    every module that has imported them. A checkpoint holds the runner's epoch, which the sampler then follows.

    Example:
        ::

            from mixfeed.compat.openselfsup import patch

            patch()
    """
    datasets = importlib.import_module("openselfsup.datasets")
    for ours in (build_dataloader, DistributedGroupSampler, GroupSampler):
        replace_everywhere(getattr(datasets, ours.__name__), ours)
    runners = importlib.import_module("mmcv.runner")
    _follow(getattr(runners, "EpochBasedRunner", None) or runners.Runner)


@functools.cache
def _follow(runner_class: Any) -> None:
    """mmcv tells the sampler the epoch only in distributed training."""
    their_train = runner_class.train

    @functools.wraps(their_train)
    def train(runner: Any, data_loader: Any, **options: Any) -> Any:
        sampler = getattr(data_loader, "sampler", None)
        if isinstance(sampler, EpochSampler):
            sampler.set_epoch(runner.epoch)
        return their_train(runner, data_loader, **options)

    runner_class.train = train
