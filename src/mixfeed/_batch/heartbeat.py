"""What a worker is doing right now, so that a stuck or deadly sample can be named."""

from __future__ import annotations

import logging
from time import monotonic_ns
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from mixfeed._workers.base import Task

_FLOOR, _SERIAL, _STEP, _PART, _SAMPLE, _SINCE = range(6)
_log = logging.getLogger("mixfeed")


class Cancelled(BaseException):
    """Unwinds a job that is no longer wanted. User code that catches ``Exception`` lets it pass."""


class Activity(NamedTuple):
    serial: int
    step: int
    part: int
    """-1 while the batch as a whole is worked on."""
    sample: int
    seconds: float


class Heartbeat:
    """A few numbers that a worker writes and its owner reads, in shared memory if they are different processes."""

    BYTES = 48

    def __init__(self, memory: np.ndarray | None = None) -> None:
        self._cells = (np.zeros(self.BYTES, np.uint8) if memory is None else memory).view(np.int64).data

    def begin(self, serial: int, step: int) -> None:
        self._cells[_SERIAL], self._cells[_STEP] = serial, step
        self.beat(-1, -1)

    def beat(self, part: int, sample: int) -> None:
        """Work on this sample starts now."""
        cells = self._cells
        if cells[_SERIAL] < cells[_FLOOR]:
            raise Cancelled
        cells[_SINCE], cells[_PART], cells[_SAMPLE] = monotonic_ns(), part, sample

    def check(self) -> None:
        if self._cells[_SERIAL] < self._cells[_FLOOR]:
            raise Cancelled

    def end(self) -> None:
        self._cells[_SINCE] = 0

    def restart_clock(self) -> None:
        if self._cells[_SINCE]:
            self._cells[_SINCE] = monotonic_ns()

    def cancel_before(self, serial: int) -> None:
        self._cells[_FLOOR] = serial

    def activity(self) -> Activity | None:
        _, serial, step, part, sample, since = self._cells.tolist()
        return Activity(serial, step, part, sample, (monotonic_ns() - since) / 1e9) if since else None


class Watchdog:
    """Warns, once each, of samples that take longer than ``patience`` seconds."""

    def __init__(self, task: Task, patience: float) -> None:
        self._task, self._patience = task, patience
        self._warned: dict[Heartbeat, tuple[int, ...]] = {}

    def look_at(self, heartbeat: Heartbeat) -> Activity | None:
        activity = heartbeat.activity()
        if activity and activity.seconds > self._patience and self._warned.get(heartbeat) != activity[:4]:
            self._warned[heartbeat] = activity[:4]
            problem = f"has been loading for {activity.seconds:.0f} s. Check its storage, or set timeout= to give up."
            _log.warning("%s", self._task.error(activity.step, activity.part, activity.sample, problem))
        return activity
