"""What executors run, and what they all offer."""

from __future__ import annotations

import logging
import threading
import weakref
from typing import Any, Protocol

from mixfeed._base.errors import MixfeedError
from mixfeed._batch.heartbeat import Activity, Cancelled, Heartbeat
from mixfeed._sample.items import Allocate

TICK = 0.1
"""Seconds between looks at the workers while a batch is awaited."""

_log = logging.getLogger("mixfeed")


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


class Watchdog:
    """Warns, once each, of samples that take longer than ``patience`` seconds."""

    def __init__(self, task: Task, patience: float) -> None:
        self._task = task
        self._patience = patience
        self._warned: weakref.WeakKeyDictionary[Heartbeat, Activity] = weakref.WeakKeyDictionary()

    def look_at(self, heartbeat: Heartbeat) -> Activity | None:
        """What the worker is doing, or None if it is idle."""
        activity = heartbeat.activity()
        if activity is None or activity.seconds <= self._patience:
            return activity
        timeless = activity._replace(seconds=0.0)
        if self._warned.get(heartbeat) != timeless:
            self._warned[heartbeat] = timeless
            problem = f"has been loading for {activity.seconds:.0f} s. Check its storage, or set timeout= to give up."
            _log.warning("%s", self._task.error(activity.step, activity.part, activity.sample, problem))
        return activity


def attempt(work: Work, serial: int, allocate: Allocate, heartbeat: Heartbeat) -> Any:
    """The work's result, or the exception that ended it."""
    try:
        heartbeat.begin(serial, work.job.step)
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
