"""What executors run, and what they all offer."""

from __future__ import annotations

import threading
from typing import Any, Protocol

from mixfeed._base.errors import MixfeedError
from mixfeed._batch.heartbeat import Cancelled, Heartbeat
from mixfeed._sample.render import Allocate

TICK = 0.1
"""Seconds between looks at the workers while a batch is awaited."""


class Job(Protocol):
    @property
    def step(self) -> int: ...


class Work(Protocol):
    @property
    def job(self) -> Job: ...

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Any: ...


class Task(Protocol):
    def start(self, job: Any) -> Work:
        """Called where the job will run, as soon as it is known there. Returns at once."""

    def error(self, step: int, part: int, sample: int, problem: str) -> MixfeedError: ...


class Executor(Protocol):
    """A queue of jobs whose results come out in order."""

    def put(self, job: Job) -> None: ...

    def get(self, stop: threading.Event) -> Any:
        """Wait for the oldest job, and return its result or raise its error. Raises ``Cancelled`` on ``stop``."""

    def clear(self) -> None:
        """Forget all jobs. The workers stay."""

    def close(self) -> None: ...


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
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
