"""``prefetch``: any iterable, run ahead on a thread and taken to a device."""

from __future__ import annotations

import copy
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from mixfeed._base.arguments import check_int
from mixfeed._base.background import CLOSE_SECONDS, Background, Entry
from mixfeed._base.errors import MixfeedError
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
    the batch delivered. Leaving a loop early puts ``iterable`` back there, and so does a ``seek`` or ``set_weights``
    on a ``Loader`` inside it; through a wrapper with no state, such as a generator, those raise. A ``Loader``'s own
    ``step`` and ``state_dict`` are always those of the batch delivered. A loader with ``num_workers=0`` still runs your
    code on the loop's own thread.

    Example:
        ``for images, labels in prefetch(DataLoader(dataset, 64, num_workers=8), device="cuda"): ...``
    """
    if not isinstance(iterable, Iterable):
        raise MixfeedError(f"prefetch needs an iterable, not a {type(iterable).__name__}.")
    kind = _StatefulPrefetched if is_stateful(iterable) else Prefetched
    return kind(iterable, check_int("depth", depth, least=1), Transfer(device, pin_memory))


def is_stateful(iterable: Any) -> bool:
    """Whether ``iterable`` can be saved, and put back where it was."""
    return hasattr(iterable, "state_dict") and hasattr(iterable, "load_state_dict")


class _Fetched(NamedTuple):
    """A batch, with the iterable's state and ``last`` just after it."""

    in_flight: InFlight
    state: Any
    last: Any


class Prefetched:
    """What ``prefetch`` returns. One loop at a time runs the iterable: a new one takes over from the last."""

    def __init__(self, iterable: Any, depth: int, transfer: Transfer) -> None:
        self._iterable = iterable
        self._depth = depth
        self._transfer = transfer
        self._loop: object | None = None
        self._ahead: Background[_Fetched] | None = None
        self._state: Any = None
        self._left_over: deque[Entry] = deque()
        self.last = None
        """The iterable's ``last``, if it has one, as of the batch delivered."""

    def __len__(self) -> int:
        return len(self._iterable)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name not in ("sampler", "batch_sampler", "dataset", "batch_size", "set_epoch"):
            raise AttributeError(f"A prefetched iterable has no attribute {name!r}")
        return getattr(self._iterable, name)

    def __iter__(self) -> Iterator[Any]:
        is_finalizing = sys.is_finalizing  # by then, modules have lost their names and the thread has ended
        self._stop_thread()
        self._loop = loop = object()
        try:
            while self._loop is loop:
                fetched = next(self._ahead or self._start_thread(), None)
                if fetched is None:
                    return
                self._state = fetched.state
                self.last = fetched.last
                yield fetched.in_flight.land()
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

    def _start_thread(self) -> Background[_Fetched]:
        self._state = self._snapshot()
        batches = self._fetch(self._transfer.sender())
        self._ahead = Background(
            batches, self._depth, threading.Event(), self._before_change, self._transfer.thread_starter()
        )
        return self._ahead

    def _stop_thread(self, seconds: float = math.inf) -> None:
        """A thread that outlasts ``seconds`` stays in ``_ahead``, for the iterable's next user to wait for."""
        ahead = self._ahead
        if ahead is not None and ahead.close(seconds):
            self._ahead = None
            if ahead.has_undelivered():
                self._rewind(ahead)

    def _fetch(self, send: Callable[[Any], InFlight]) -> Iterator[_Fetched]:
        while self._left_over:
            entry = self._left_over.popleft()
            if entry.ending is not None:
                raise entry.ending
            yield entry.item
        for batch in self._iterable:
            yield _Fetched(send(batch), self._snapshot(), getattr(self._iterable, "last", None))

    def _before_change(self) -> None:
        """A loader inside the iterable is about to be moved or reweighted, so the thread must keep away from it."""
        if self._loop is None:
            self._stop_thread()
        elif self._ahead is not None:
            self._ahead.wait_until_idle()
            if self._ahead.has_undelivered():
                self._take_back()
            else:  # only the loop's end is still to come
                self._ahead.deliver_changes()
                self._state = None

    def _take_back(self) -> None:
        raise MixfeedError(
            f"This loader is inside a prefetched {type(self._iterable).__name__}, which has no state_dict, so the "
            "batches that were fetched ahead cannot be taken back. Give prefetch the loader itself, or change the "
            "loader between loops."
        )

    def _snapshot(self) -> Any:
        return None

    def _rewind(self, ahead: Background[_Fetched]) -> None:
        for inner in list(ahead.to_rewind.values()):
            inner.load_state_dict(inner.state_dict())
        # An iterator cannot give its batches again, unless they came from a loader of ours, which has gone back.
        undelivered = ahead.undelivered()
        if isinstance(self._iterable, Iterator) and not any(entry.changes for entry in undelivered):
            self._left_over.extendleft(reversed(undelivered))


class _StatefulPrefetched(Prefetched):
    def state_dict(self) -> Any:
        """The iterable's state as of the batch delivered."""
        if self._ahead is None or self._state is None:
            return self._iterable.state_dict()
        return copy.deepcopy(self._state)

    def load_state_dict(self, state: Any, **options: Any) -> None:
        """End any loop, and load ``state`` into the iterable."""
        self._loop = None
        self._stop_thread()
        self._iterable.load_state_dict(state, **options)

    def _take_back(self) -> None:
        self._stop_thread()  # the loop starts another when it wants its next batch

    def _snapshot(self) -> Any:
        return copy.deepcopy(self._iterable.state_dict())

    def _rewind(self, ahead: Background[_Fetched]) -> None:
        self._iterable.load_state_dict(self._state)
