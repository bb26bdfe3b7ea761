"""Loaders behind ``next`` and ``reset``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mixfeed.compat._ahead import Ahead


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
        self._batches = Ahead(loader, gpu=opt.get("num_gpu") != 0)
