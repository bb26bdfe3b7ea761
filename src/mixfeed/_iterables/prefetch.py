"""``prefetch``: batches that are ready on a device before the training loop asks for them."""

from __future__ import annotations

import copy
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, overload

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import CLOSE_SECONDS
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import InFlight, Transfer
from mixfeed._loader.read_ahead import Outcome, ReadAhead, keep_in_step
from mixfeed._loader.types import Device

_Iterable = TypeVar("_Iterable", bound="BaseLoader | ReadsAhead")


@overload
def prefetch(  # type: ignore[overload-overlap]
    iterable: _Iterable, *, depth: int = 2, device: Device | None = None, pin_memory: bool | None = None
) -> _Iterable: ...


@overload
def prefetch(
    iterable: Iterable[Any], *, depth: int = 2, device: Device | None = None, pin_memory: bool | None = None
) -> Prefetched: ...


def prefetch(
    iterable: Iterable[Any], *, depth: int = 2, device: Device | None = None, pin_memory: bool | None = None
) -> Any:
    """Keep ``depth`` batches of ``iterable`` ready on ``device``. Nested batches are moved whole.

    A mixfeed loader reads ahead by itself, so it is given these settings and returned. So is a ``combine``, which
    passes them on to each of its loaders. Any other iterable is run on a thread, and an error surfaces at its own
    batch. If it has ``state_dict``, so has the result: that is the state as of the batch delivered, and leaving a loop
    early puts the iterable back there.

    A wrapper around a mixfeed loader, such as a generator, is not run ahead. Only the loader's workers are, so its
    ``step`` and state stay those of the batch delivered.

    Args:
        iterable: Gives batches of any nesting.
        depth: How many batches wait on the device. With 0, each is fetched and moved when it is asked for.
        device: Where tensors arrive. A loader keeps its own by default.
        pin_memory: The default is to pin on the way to a CUDA ``device``.

    Example:
        ``for images, labels in prefetch(DataLoader(dataset, 64, num_workers=8), device="cuda"): ...``
    """
    if not isinstance(iterable, Iterable):
        raise MixfeedError(f"prefetch needs an iterable, not a {type(iterable).__name__}.")
    depth = check_int("depth", depth, least=0)
    transfer = Transfer(device, pin_memory)
    if isinstance(iterable, (BaseLoader, ReadsAhead)):
        iterable._read_ahead(depth, device, pin_memory)
        return iterable
    kind = _StatefulPrefetched if is_stateful(iterable) else Prefetched
    return kind(iterable, depth, transfer)


class ReadsAhead:
    """An iterable, other than a loader, that takes the settings of ``prefetch`` itself."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def _read_ahead(self, depth: int, device: Device | None, pin_memory: bool | None) -> None:
        raise NotImplementedError


def is_stateful(iterable: Any) -> bool:
    """Whether ``iterable`` can be saved, and put back where it was."""
    return hasattr(iterable, "state_dict") and hasattr(iterable, "load_state_dict")


class _Fetched(NamedTuple):
    """A batch, with the iterable's state and ``last`` just after it."""

    in_flight: InFlight
    state: Any
    last: Any


class Prefetched(ReadsAhead):
    """Another library's iterable, run ahead. One loop at a time runs it: a new loop takes over from the last."""

    def __init__(self, iterable: Any, depth: int, transfer: Transfer) -> None:
        self.iterable = iterable
        self._depth = depth
        self._transfer = transfer
        self._loop: object | None = None
        self._ahead: ReadAhead[_Fetched] | None = None
        self._state: Any = None
        self._left_over: deque[Outcome] = deque()
        self.last = None
        """The iterable's ``last``, if it has one, as of the batch delivered."""

    def __len__(self) -> int:
        return len(self.iterable)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name not in ("sampler", "batch_sampler", "dataset", "batch_size", "set_epoch"):
            raise AttributeError(f"A prefetched iterable has no attribute {name!r}")
        return getattr(self.iterable, name)

    def __iter__(self) -> Iterator[Any]:
        is_finalizing = sys.is_finalizing  # by then, modules have lost their names and the thread has ended
        keep_in_step()
        self._stop_thread()
        self._loop = loop = object()
        batches = self._start()
        try:
            while self._loop is loop:
                fetched = next(batches, None)
                if fetched is None:
                    return
                self._state = fetched.state
                self.last = fetched.last
                yield fetched.in_flight.land()
                keep_in_step()
            raise MixfeedError("A later loop, a loaded state or close() has ended this loop over a prefetch.")
        finally:
            if self._loop is loop and not is_finalizing():
                self.close()

    def __enter__(self) -> Prefetched:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the thread. The iterable itself stays open."""
        self._loop = None
        self._stop_thread(CLOSE_SECONDS)

    def _read_ahead(self, depth: int, device: Device | None, pin_memory: bool | None) -> None:
        """The settings hold from the next loop on."""
        self._depth = depth
        self._transfer = self._transfer.with_changes(device, pin_memory)

    def _start(self) -> Iterator[_Fetched]:
        batches = self._fetch(self._transfer.sender(), self._depth)
        if not self._depth:
            return batches
        self._state = self._snapshot()
        self._ahead = self._transfer.read_ahead(batches, self._depth, threading.Event())
        return self._ahead

    def _stop_thread(self, seconds: float = math.inf) -> None:
        """A thread that outlasts ``seconds`` stays in ``_ahead``, for the iterable's next user to wait for."""
        ahead = self._ahead
        if ahead is not None and ahead.close(seconds):
            self._ahead = None
            if undelivered := ahead.take_undelivered():
                self._take_back(undelivered)

    def _fetch(self, send: Callable[[Any], InFlight], depth: int) -> Iterator[_Fetched]:
        while self._left_over:
            fetched, error = self._left_over.popleft()
            if error is not None:
                raise error
            yield fetched
        for batch in self.iterable:
            yield _Fetched(send(batch), self._snapshot() if depth else None, getattr(self.iterable, "last", None))

    def _snapshot(self) -> Any:
        """The iterable's state, if it has one."""
        return None

    def _take_back(self, undelivered: list[Outcome]) -> None:
        """An iterator cannot give its batches again, so they are kept. Anything else starts its next loop afresh."""
        if isinstance(self.iterable, Iterator):
            self._left_over.extendleft(reversed(undelivered))


class _StatefulPrefetched(Prefetched):
    def state_dict(self) -> Any:
        """The iterable's state as of the batch delivered."""
        if self._ahead is None or self._ahead.is_in_step:
            return self.iterable.state_dict()
        return copy.deepcopy(self._state)

    def load_state_dict(self, state: Any, **options: Any) -> None:
        """End any loop, and load ``state`` into the iterable."""
        self._loop = None
        self._stop_thread()
        self.iterable.load_state_dict(state, **options)

    def _snapshot(self) -> Any:
        return copy.deepcopy(self.iterable.state_dict())

    def _take_back(self, undelivered: list[Outcome]) -> None:
        self.iterable.load_state_dict(self._state)
