"""The states that a mixture of loaders passes through while a ``prefetch`` runs it ahead of the loop."""

from __future__ import annotations

import copy
import threading
from typing import Any, NamedTuple

from mixfeed._base.background import AsDelivered, running_ahead


class _Saved(NamedTuple):
    state: dict[str, Any]
    thread: threading.Thread


class Trail:
    """For an iterable whose position is more than one value, so that it cannot be ``AsDelivered`` itself."""

    _delivered: AsDelivered[_Saved | None] = AsDelivered()

    def __init__(self) -> None:
        self._newest: _Saved | None = None
        self._delivered = None

    def __reduce__(self) -> tuple:
        return Trail, ()

    def clear(self) -> None:
        """The iterable's own state is that of the batch delivered."""
        self._newest = None
        self._delivered = None

    def extend(self, iterable: Any) -> None:
        """Call this each time that the iterable has moved on."""
        if not running_ahead():
            self.clear()
            return
        self._delivered = None  # so that state_dict, below, does not answer from the trail
        self._newest = _Saved(copy.deepcopy(iterable.state_dict()), threading.current_thread())
        self._delivered = self._newest
        running_ahead()[-1].to_rewind[id(iterable)] = iterable

    def delivered_state(self) -> dict[str, Any] | None:
        """The state as of the batch that has reached this thread; None if that is the iterable's own."""
        saved = self._delivered
        if saved is None:
            return None
        may_be_moving = saved.thread.is_alive() and saved.thread is not threading.current_thread()
        return copy.deepcopy(saved.state) if may_be_moving or saved is not self._newest else None
