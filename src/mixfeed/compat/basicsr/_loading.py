"""BasicSR's sampler, builders and prefetchers, and ``patch``, which puts them in its trainer."""

from __future__ import annotations

import copy
import functools
import importlib
import json
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mixfeed._base.arguments import check_int, check_positive
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed.compat._common import OptionError, collate_contiguous, on_the_gpu, replace_everywhere, seed_worker
from mixfeed.compat._loader import DefaultSampler, EpochSampler, follow_sampler
from mixfeed.compat._schedules import EpochOrder
from mixfeed.compat.basicsr._datasets import DATASET_REGISTRY, loader_options, need

_log = logging.getLogger("mixfeed")
_ENDING = ".loader.json"  # BasicSR's auto_resume would take a name that ends in "state" for one of its own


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


class CPUPrefetcher:
    """``next()`` gives the loader's batches and then None. Nothing is loaded before it is first called."""

    def __init__(self, loader: Any) -> None:
        self.ori_loader = loader
        self._batches = loader
        self._loop: Iterator[Any] | None = None

    def next(self) -> Any:
        """The next batch, or None at the end of the epoch."""
        if self._loop is None:
            self._loop = iter(self._batches)
        return next(self._loop, None)

    def reset(self) -> None:
        """Start a new loop over the loader."""
        self._loop = None


class CUDAPrefetcher(CPUPrefetcher):
    """Also copies every tensor to the GPU a batch ahead, unless ``opt["num_gpu"]`` is 0 or there is no GPU."""

    def __init__(self, loader: Any, opt: Mapping[str, Any]) -> None:
        super().__init__(loader)
        self.opt = opt
        self._batches = on_the_gpu(loader, is_wanted=opt.get("num_gpu") != 0)


def patch() -> None:
    """Make BasicSR's trainer load through mixfeed, and resume exactly. Call it before ``train_pipeline``.

    It changes BasicSR for the whole process. Its builders, sampler and prefetchers become ours, in every module that
    has imported them. Each ``N.state`` that a model saves gets the loader's state beside it, as ``N.loader.json``.

    Example:
        ::

            from mixfeed.compat.basicsr import patch

            patch()
            train_pipeline(root_path)
    """
    data = importlib.import_module("basicsr.data")
    if data.build_dataset is build_dataset:
        return
    prefetchers = importlib.import_module("basicsr.data.prefetch_dataloader")
    run = _Run()
    replace_everywhere(data.build_dataset, build_dataset)
    replace_everywhere(data.build_dataloader, run.build_dataloader)
    replace_everywhere(importlib.import_module("basicsr.data.data_sampler").EnlargedSampler, EnlargedSampler)
    replace_everywhere(prefetchers.CPUPrefetcher, CPUPrefetcher)
    replace_everywhere(prefetchers.CUDAPrefetcher, CUDAPrefetcher)
    run.follow(importlib.import_module("basicsr.models.base_model").BaseModel)


class _Run:
    """Ties the training loader to the model's checkpoints."""

    loader: Any = None

    def build_dataloader(self, dataset: Any, dataset_opt: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        loader = build_dataloader(dataset, dataset_opt, *arguments, **options)
        if dataset_opt["phase"] == "train":
            self.loader = loader if hasattr(loader, "state_dict") else None
        return loader

    def follow(self, model_class: Any) -> None:
        save = model_class.save_training_state
        resume = model_class.resume_training

        @functools.wraps(save)
        def save_training_state(model: Any, epoch: int, current_iter: int) -> None:
            rank, _ = Ranks().look_up()
            # The loader's state comes first, so that no training state lacks it. Iteration -1 saves only the networks.
            if self.loader is not None and rank == 0 and current_iter != -1:
                file = Path(model.opt["path"]["training_states"], f"{current_iter}{_ENDING}")
                file.write_text(json.dumps(self.loader.state_dict()))
            save(model, epoch, current_iter)

        @functools.wraps(resume)
        def resume_training(model: Any, resume_state: Mapping[str, Any]) -> None:
            resume(model, resume_state)
            file = Path(model.opt["path"]["resume_state"]).with_suffix(_ENDING)
            if self.loader is None:
                return
            if file.exists():
                state = json.loads(file.read_text())
                self.loader.take_seeds_from(state)  # without manual_seed, BasicSR draws a seed at each launch
                self.loader.load_state_dict(state)
            else:
                epoch = resume_state["epoch"]
                self.loader.go_on_after(epoch, resume_state["iter"] - epoch * len(self.loader))

        model_class.save_training_state = save_training_state
        model_class.resume_training = resume_training
