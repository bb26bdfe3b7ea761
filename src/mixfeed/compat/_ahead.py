"""A loader's batches, taken to the GPU ahead of their use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from mixfeed import prefetch
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import Transfer
from mixfeed._loader.epochs import EpochLoader

_FORWARDED = ("sampler", "dataset", "batch_size", "valid", "stats", "state_dict", "load_state_dict")


class _WithoutState:
    """Hides a loader's state from ``prefetch``, so that a loop after one that was left early starts from the top."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)


class Ahead:
    """Runs one batch ahead of its consumer. Batches stay on the CPU if no GPU is wanted, or there is none."""

    def __init__(self, loader: Any, *, gpu: bool) -> None:
        self.loader = loader
        self._device = "cuda" if gpu and torch.cuda.is_available() else None
        self._prefetched = prefetch(_WithoutState(loader), depth=1, device=self._device)

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.loader, name)

    def __iter__(self) -> Iterator[Any]:
        if self._must_stay_on_this_thread():
            send = Transfer(self._device, None).sender()
            return (send(batch).land() for batch in self.loader)
        return iter(self._prefetched)

    def close(self) -> None:
        """End the thread, and the workers of a loader of ours. A later loop starts them anew."""
        self._prefetched.close()
        if isinstance(self.loader, BaseLoader):
            self.loader.close()

    def _must_stay_on_this_thread(self) -> bool:
        """User code on a thread would race the model for the generators, and another's state would run ahead."""
        if isinstance(self.loader, BaseLoader) and self.loader._pipeline.runs_user_code_inline:
            return True
        if isinstance(self.loader, torch.utils.data.DataLoader) and not self.loader.num_workers:
            return True
        return hasattr(self.loader, "state_dict") and not isinstance(self.loader, EpochLoader)
