"""What executors run, what they all offer, and the pool of batch memory that they use.

Batch memory is used again once its holder lets go, since fresh pages would cost a third of the loading time.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._batch.heartbeat import Activity, Cancelled, Heartbeat
from mixfeed._sample.stacking import Allocate, allocate_new, on_cpu

TICK = 0.1
"""Seconds between looks at the workers while a batch is awaited."""


SMALL = 1 << 16
"""Arrays under this many bytes are ordinary ones, so keeping a batch's labels does not keep its images."""

_IDLE_BATCHES = 24  # a block that lies unused for this long is given back to the system


class Job(Protocol):
    """One batch to be loaded."""

    @property
    def step(self) -> int: ...


class Work(Protocol):
    """A job under way."""

    @property
    def job(self) -> Job: ...

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Any: ...


class Task(Protocol):
    """How any job of one loader is loaded."""

    @property
    def runs_user_code(self) -> bool: ...

    @property
    def may_use_grpc(self) -> bool: ...

    def start(self, job: Any) -> Work:
        """Called where the job will run, as soon as it is known there. Returns at once."""

    def error(self, step: int, part: int, sample: int, problem: str) -> MixfeedError:
        """An error that names the sample, or the whole batch if ``part`` is -1."""


class Executor(Protocol):
    """A queue of jobs whose results come out in order."""

    def put(self, job: Job) -> None:
        """Queue a job. Returns at once."""

    def get(self, stop: threading.Event) -> Any:
        """Wait for the oldest job, and return its result or raise its error. Raises ``Cancelled`` on ``stop``."""

    def clear(self) -> None:
        """Forget all jobs. The workers stay."""

    def close(self) -> None:
        """End the workers."""


@dataclass
class _Watched:
    activity: Activity
    """What the worker was doing at the last look, with its seconds set to 0."""
    looked: float
    seconds: float = 0.0
    is_reported: bool = False


class Watchdog:
    """Warns, once each, of samples that take longer than ``patience`` seconds.

    Only time that it has watched counts, so a job that was suspended for an hour has no slow samples on waking.
    ``interval`` is the usual time between two looks.
    """

    def __init__(self, task: Task, patience: float, interval: float = TICK) -> None:
        self._task = task
        self._patience = patience
        self._longest_gap = 3 * interval
        self._watched: weakref.WeakKeyDictionary[Heartbeat, _Watched] = weakref.WeakKeyDictionary()

    def look_at(self, heartbeat: Heartbeat) -> Activity | None:
        """What the worker is doing, or None if it is idle."""
        activity = heartbeat.activity()
        if activity is None:
            return None
        now = time.monotonic()
        timeless = activity._replace(seconds=0.0)
        watched = self._watched.get(heartbeat)
        if watched is None or watched.activity != timeless:
            watched = self._watched[heartbeat] = _Watched(timeless, now)
        watched.seconds = min(activity.seconds, watched.seconds + min(now - watched.looked, self._longest_gap))
        watched.looked = now
        if watched.seconds > self._patience and not watched.is_reported:
            watched.is_reported = True
            problem = f"has been loading for {watched.seconds:.0f} s. Check its storage, or set timeout= to give up."
            warn(str(self._task.error(activity.step, activity.part, activity.sample, problem)))
        return activity._replace(seconds=watched.seconds)


def attempt(work: Work, serial: int, allocate: Allocate, heartbeat: Heartbeat) -> Any:
    """The work's result, or the exception that ended it."""
    try:
        heartbeat.begin(serial, work.job.step)
        with on_cpu():
            return work.finish(allocate, heartbeat)
    except (Exception, Cancelled) as error:
        return error
    finally:
        heartbeat.end()


def unwrap(outcome: Any) -> Any:
    """Return what ``attempt`` gave, or raise it."""
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


@dataclass(eq=False)
class Block:
    """A piece of a pool's memory, as uint8."""

    number: int
    memory: np.ndarray
    last_used: int = 0
    """The pool's count of batches when the block came back."""


class Taken(NamedTuple):
    """A block, and the view of its memory that keeps it from being taken again."""

    block: Block
    lease: np.ndarray


def lease(memory: np.ndarray, on_release: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """A view of ``memory``. When it and every array or tensor made from it are gone, ``on_release`` is called."""
    root = np.frombuffer(memory.data, np.uint8)  # NumPy traces a view's base only as far as the last array
    weakref.finalize(root, on_release, *arguments).atexit = False
    return root


class Pool:
    """Blocks of private memory. Any thread may allocate."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._free: list[Block] = []
        self._released: deque[Block] = deque()  # the garbage collector may add to this at any time, so it has no lock
        self._lock = threading.Lock()
        self._batches = 0
        self.retired: set[int] = set()
        """Blocks that are to be dropped when they come back, and never used again."""
        self._dropped: list[int] = []

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """An uninitialised tensor, whose memory comes back to the pool when it and its views are gone."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL:
            return allocate_new(shape, dtype)
        memory = self.take(size).lease[:size]
        return torch.from_numpy(memory).view(dtype).view(tuple(shape))

    def take(self, size: int) -> Taken:
        """A block of at least ``size`` bytes."""
        with self._lock:
            self._collect()
            fitting = [block for block in reversed(self._free) if size <= len(block.memory) <= 4 * size]
            if fitting:
                block = min(fitting, key=lambda block: len(block.memory))
                self._free.remove(block)
            else:
                number = next(self._numbers)
                block = Block(number, self._create(number, 1 << (size - 1).bit_length()))  # untouched pages are free
        return Taken(block, lease(block.memory, _release, weakref.ref(self), block))

    def end_batch(self) -> list[int]:
        """Drop the blocks that have lain idle, and return their numbers."""
        with self._lock:
            self._batches += 1
            self._collect()
            idle = [block for block in self._free if self._batches - block.last_used > _IDLE_BATCHES]
            self._free = self._free[len(idle) :]
            dropped, self._dropped = self._dropped, []
        return dropped + [block.number for block in idle]

    def _create(self, number: int, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def _collect(self) -> None:
        while self._released:
            block = self._released.popleft()
            if block.number in self.retired:
                self.retired.remove(block.number)
                self._dropped.append(block.number)
                continue
            block.last_used = self._batches
            self._free.append(block)


def _release(pool: weakref.ref[Pool], block: Block) -> None:
    alive = pool()
    if alive is not None:
        alive._released.append(block)
