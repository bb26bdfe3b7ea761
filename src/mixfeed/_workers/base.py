"""What executors run, and what they all offer."""

from __future__ import annotations

import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any, Protocol

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._batch.heartbeat import Activity, Cancelled, Heartbeat
from mixfeed._sample.items import Allocate, on_cpu

TICK = 0.1
"""Seconds between looks at the workers while a batch is awaited."""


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
    """With no seconds."""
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
