"""What a worker is doing right now, so that a stuck or deadly sample can be named."""

from __future__ import annotations

from time import monotonic_ns
from typing import NamedTuple

import numpy as np

# The cells of a heartbeat. Its owner writes the first, and the worker the rest. _core/program.hpp has the same.
_FIRST_WANTED, _SERIAL, _STEP, _PART, _SAMPLE, _SINCE = range(6)


class Cancelled(BaseException):
    """Unwinds a job that is no longer wanted. User code that catches ``Exception`` lets it pass."""


class Activity(NamedTuple):
    """What a worker has been at for the last ``seconds``."""

    serial: int
    """The job's number in its executor's queue."""
    step: int
    part: int
    """-1 while the batch as a whole is worked on."""
    sample: int
    seconds: float


class Heartbeat:
    """A few numbers that a worker writes and its owner reads, in shared memory if they are different processes."""

    BYTES = 48

    def __init__(self, memory: np.ndarray | None = None) -> None:
        if memory is None:
            memory = np.zeros(self.BYTES, np.uint8)
        self.cells = memory.view(np.int64)
        self._cells = self.cells.data  # a memoryview is indexed several times faster than an array

    def begin(self, serial: int, step: int) -> None:
        """Work on this job starts now."""
        self._cells[_SERIAL] = serial
        self._cells[_STEP] = step
        self.beat(-1, -1)

    def beat(self, part: int, sample: int) -> None:
        """Work on this sample starts now. Raises ``Cancelled`` as ``check`` does."""
        self.check()
        cells = self._cells
        cells[_SINCE] = monotonic_ns()
        cells[_PART] = part
        cells[_SAMPLE] = sample

    def check(self) -> None:
        """Raise ``Cancelled`` if the job is no longer wanted."""
        if self._cells[_SERIAL] < self._cells[_FIRST_WANTED]:
            raise Cancelled

    def end(self) -> None:
        """The worker is idle."""
        self._cells[_SINCE] = 0

    def cancel_before(self, serial: int) -> None:
        """Have the worker give up earlier jobs at its next beat."""
        self._cells[_FIRST_WANTED] = serial

    def activity(self) -> Activity | None:
        """None while the worker is idle."""
        _, serial, step, part, sample, since = self._cells.tolist()
        if not since:
            return None
        return Activity(serial, step, part, sample, seconds=(monotonic_ns() - since) / 1e9)
