"""Loaders behind ``next`` and ``reset``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mixfeed._base.log import warn
from mixfeed._loader.epochs import EpochLoader
from mixfeed._loader.trainers import variables_of_caller
from mixfeed.compat._ahead import Ahead


class CPUPrefetcher:
    """``next()`` gives the loader's batches and then None. Nothing is loaded before it is first called."""

    def __init__(self, loader: Any) -> None:
        _warn_if_resumed_without_state(loader)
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
        self._batches = Ahead(loader, gpu=opt.get("num_gpu") != 0)


def _warn_if_resumed_without_state(loader: Any) -> None:
    if not isinstance(loader, EpochLoader) or loader._resuming:
        return
    if variables_of_caller("train_pipeline").get("resume_state"):
        warn(
            "Training resumes, but the loader has no state, so it replays this epoch from its first batch. With "
            "mixfeed.compat.basicsr.patch(), each N.state has an N.loader.json beside it, and both are loaded.",
            once=True,
        )
