"""``prefetch``: any iterable, run ahead on a thread and taken to a device."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from mixfeed._base.background import Background
from mixfeed._base.checks import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import InFlight, Transfer


def prefetch(
    iterable: Iterable[Any],
    *,
    depth: int = 2,
    device: torch.device | str | int | None = None,
    pin_memory: bool | None = None,
) -> Prefetched:
    """Keep ``depth`` batches of ``iterable`` ready on ``device``. Nested batches are moved whole.

    An error surfaces at its own batch. If ``iterable`` has ``state_dict``, so has the result: it is the state as of
    the batch delivered, and leaving a loop early puts ``iterable`` back there.

    Example:
        ``for images, labels in prefetch(DataLoader(dataset, 64, num_workers=8), device="cuda"): ...``
    """
    if not isinstance(iterable, Iterable):
        raise MixfeedError(f"prefetch needs an iterable, not a {type(iterable).__name__}.")
    if isinstance(iterable, BaseLoader) and iterable._pipeline.runs_user_code_inline:
        raise MixfeedError(
            "This loader runs user code inline, which on another thread would disturb the training process's random "
            "generators. Give it workers instead: it then prefetches by itself."
        )
    kind = _StatefulPrefetched if is_stateful(iterable) else Prefetched
    return kind(iterable, check_int("depth", depth, least=1), Transfer(device, pin_memory))


def is_stateful(iterable: Any) -> bool:
    return hasattr(iterable, "state_dict") and hasattr(iterable, "load_state_dict")


class Prefetched:
    def __init__(self, iterable: Any, depth: int, transfer: Transfer) -> None:
        self._iterable, self._depth, self._transfer = iterable, depth, transfer
        self._ahead: Background[tuple[InFlight, Any, Any]] | None = None
        self._state: Any = None
        self.last = None
        """The iterable's ``last``, if it has one, as of the batch delivered."""

    def __len__(self) -> int:
        return len(self._iterable)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name not in ("sampler", "batch_sampler", "dataset", "batch_size"):
            raise AttributeError(f"A prefetched iterable has no attribute {name!r}")
        return getattr(self._iterable, name)

    def __iter__(self) -> Iterator[Any]:
        self._stop(None)
        self._state = self._snapshot()
        self._ahead = ahead = Background(self._fetch(self._transfer.sender()), self._depth, threading.Event())
        try:
            for in_flight, self._state, self.last in ahead:
                yield in_flight.land()
                if self._ahead is not ahead:
                    raise MixfeedError("A later loop, or a loaded state, has taken this prefetched iterable over.")
            self._ahead = None
            ahead.close()
        finally:
            if self._ahead is ahead:
                self.close()

    def __enter__(self) -> Prefetched:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the thread. The iterable itself stays open."""
        self._stop(1.0)

    def _fetch(self, send: Callable[[Any], InFlight]) -> Iterator[tuple[InFlight, Any, Any]]:
        for batch in self._iterable:
            yield send(batch), self._snapshot(), getattr(self._iterable, "last", None)

    def _stop(self, seconds: float | None) -> None:
        """A thread that is stuck in the iterable is left for the next loop to wait for."""
        if self._ahead is not None and self._ahead.close(seconds):
            undelivered, self._ahead = self._ahead.has_items(), None
            if undelivered:
                self._rewind()

    def _snapshot(self) -> Any:
        return None

    def _rewind(self) -> None:
        pass


class _StatefulPrefetched(Prefetched):
    def state_dict(self) -> Any:
        return self._iterable.state_dict() if self._ahead is None else copy.deepcopy(self._state)

    def load_state_dict(self, state: Any, **options: Any) -> None:
        self._stop(None)
        self._iterable.load_state_dict(state, **options)

    def _snapshot(self) -> Any:
        return copy.deepcopy(self._iterable.state_dict())

    def _rewind(self) -> None:
        self._iterable.load_state_dict(self._state)
