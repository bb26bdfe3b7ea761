"""Putting our loaders in OpenSelfSup's trainer, in step with its runner's epoch."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from mixfeed._loader.epochs import EpochSampler
from mixfeed.compat._patching import replace_everywhere
from mixfeed.compat.openselfsup._build import build_dataloader
from mixfeed.compat.openselfsup._groups import DistributedGroupSampler, GroupSampler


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
