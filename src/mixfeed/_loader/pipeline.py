"""Keeping workers busy ahead of the step that is wanted."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import CLOSE_SECONDS
from mixfeed._batch.heartbeat import Cancelled
from mixfeed._batch.task import Task
from mixfeed._batch.work import Loaded
from mixfeed._loader.device import InFlight, Transfer
from mixfeed._loader.read_ahead import ReadAhead
from mixfeed._loader.types import Device
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Schedule
from mixfeed._workers.base import Executor
from mixfeed._workers.choice import Choice, Workers

_FIRST_DEPTH = 8
_DEVICE_DEPTH = 2  # batches that wait on the device, unless prefetch() says otherwise
_NO_WAIT_SECONDS = 1e-3


class _Sent(NamedTuple):
    """A loaded job, whose batch has been taken out and started on its way to the device."""

    loaded: Loaded
    in_flight: InFlight


@dataclass
class _Depth:
    """How many jobs are queued ahead. They cost memory, so there are only as many as keep the consumer from waiting."""

    now: int
    most: int

    @classmethod
    def for_workers(cls, count: int, prefetch: int | None) -> _Depth:
        if count == 0:
            return cls(now=0, most=0)
        if prefetch is not None:
            return cls(now=prefetch, most=prefetch)
        return cls(now=min(2 * count, _FIRST_DEPTH), most=2 * count)

    def deepen(self) -> None:
        self.now = min(self.most, self.now + 2)


class _Run:
    """A schedule's batches from one step on. It has the executor to itself until ``stop`` is set.

    ``ready`` is the most batches that may wait between this iterator and the training loop.
    """

    def __init__(
        self,
        executor: Executor,
        depth: _Depth,
        ready: int,
        send: Callable[[Any], InFlight],
        schedule: Schedule,
        step: int,
    ) -> None:
        self.stop = threading.Event()
        self._executor = executor
        self._depth = depth
        self._send = send
        self._schedule = schedule
        self._next_step = step
        self._first_unqueued = step
        self._recent: deque[Job] = deque(maxlen=depth.most + ready + 2)  # all that may be undelivered
        self._planning = threading.Lock()

    def __iter__(self) -> _Run:
        return self

    def __next__(self) -> _Sent:
        self._queue_jobs(max(1, self._depth.now))
        if self._first_unqueued == self._next_step:
            raise StopIteration
        asked = time.perf_counter()
        loaded = self._executor.get(self.stop)
        if time.perf_counter() - asked > _NO_WAIT_SECONDS:
            self._depth.deepen()
        self._next_step += 1
        self._queue_jobs(self._depth.now)
        return _Sent(loaded._replace(batch=None), self._send(loaded.batch))

    def follow(self, schedule: Schedule, step: int) -> bool:
        """Go over to ``schedule``, if it has the same jobs as those that were queued from ``step`` on."""
        with self._planning:
            ahead = [job for job in self._recent if job.step >= step]
            if not ahead or not all(job.is_same(schedule.job(job.step)) for job in ahead):
                return False
            self._schedule = schedule
            return True

    def _queue_jobs(self, count: int) -> None:
        """Have the next ``count`` steps queued, or as many as the schedule has left."""
        while self._first_unqueued < self._next_step + count:
            with self._planning:
                job = self._schedule.job(self._first_unqueued)
                if job is None:
                    return
                self._recent.append(job)
            self._executor.put(job)
            self._first_unqueued += 1


class Pipeline:
    """Starts its workers at first use, and keeps them through epochs, seeks and errors.

    One run at a time uses the executor: the next begins only after the last one's thread, if it has one, has ended.
    """

    def __init__(self, task: Task, workers: Workers, transfer: Transfer, ready: int | None = None) -> None:
        workers.check(task)
        self._workers = workers
        self._ready = ready  # how many batches the read-ahead thread keeps, if prefetch() has said so
        self._set_transfer(task, transfer)

    def _set_transfer(self, task: Task, transfer: Transfer) -> None:
        workers = self._workers
        convert_later = transfer.device is not None or workers.executor == "ray"
        narrows = transfer.leaves_cpu or workers.executor == "ray"
        self.task = replace(task, assembly=task.assembly._replace(convert_later=convert_later, narrows=narrows))
        self._needs_sending = transfer.needed or convert_later
        self._transfer = transfer
        self._reset()

    def _reset(self) -> None:
        self.choice = Choice(kind="", count=0)
        """The workers in use, or last used."""
        self._owner = os.getpid()
        self._inline = self._workers.inline(self.task)
        self._executor: Executor | None = None
        self._depth = _Depth(now=0, most=0)
        self._batches: _Run | ReadAhead[_Sent] | None = None
        self._run: _Run | None = None
        self._taking = threading.RLock()
        self._expected: tuple[Schedule, int] | None = None

    def __reduce__(self) -> tuple:
        return Pipeline, (self.task, self._workers, self._transfer, self._ready)

    def take(self, schedule: Schedule, step: int) -> Loaded:
        """The batch at ``step``. If that is not the one that was expected next, work ahead starts afresh."""
        self._reset_if_forked()
        expected = self._expected
        self._expected = None  # until this batch has come
        batches = None
        try:
            with self._taking:
                batches = self._batches
                if batches is None or not self._goes_on(expected, schedule, step):
                    batches = None
                    self._halt()
                    batches = self._batches = self._start(schedule, step)
                sent = next(batches)
        except MixfeedError:
            self._halt()
            raise
        except BaseException as error:  # Ctrl-C may have cut a message from a worker in half
            was_closed = batches is not None and batches is not self._batches and batches.stop.is_set()
            self.close()
            if was_closed and isinstance(error, (Cancelled, Exception)):
                raise MixfeedError("Another thread closed the loader while this one waited for a batch.") from None
            raise
        self._expected = schedule, step + 1
        return sent.loaded._replace(batch=sent.in_flight.land())

    def load_now(self, job: Job) -> Loaded:
        """Load a batch on this thread, apart from the work ahead."""
        self._reset_if_forked()
        loaded = self._inline.load(job)
        send = self._sender()
        return loaded._replace(batch=send(loaded.batch).land())

    def reseed(self, seed: int) -> None:
        """The workers hold the old seed, so they end."""
        self.close()
        self.task = replace(self.task, seed=seed)
        self._inline = self._workers.inline(self.task)

    def read_ahead(self, depth: int, device: Device | None, pin_memory: bool | None) -> None:
        """Keep ``depth`` batches ready on ``device``. The workers end only if batches are to travel another way."""
        self._reset_if_forked()
        transfer = self._transfer.with_changes(device, pin_memory)
        if transfer is not self._transfer:
            self.close()
            self._set_transfer(self.task, transfer)
        if depth != self._ready:
            self._halt()
            self._ready = depth

    def close(self) -> None:
        """End the workers. The next ``take`` starts others, which a thread that is left behind cannot reach."""
        self._reset_if_forked()
        self._inline.close()
        executor = self._executor
        batches = self._batches
        self._executor = None
        self._batches = None
        self._run = None
        if executor is None:
            return
        if batches is not None:
            batches.stop.set()
        if isinstance(batches, ReadAhead):
            batches.ended.add_done_callback(lambda _: executor.close())  # not under the feet of the thread using it
            if batches.close(CLOSE_SECONDS) and self._taking.acquire(blocking=False):
                batches.take_undelivered()  # or whatever still refers to the thread would keep their memory
                self._taking.release()
        else:
            if self._taking.acquire(timeout=CLOSE_SECONDS):  # nor under those of another thread, in take
                self._taking.release()
            executor.close()

    def _goes_on(self, expected: tuple[Schedule, int] | None, schedule: Schedule, step: int) -> bool:
        """Whether the work ahead is still wanted. A new schedule may begin just as the old one does."""
        if expected is None or self._run is None or expected[1] != step:
            return False
        return expected[0] == schedule or self._run.follow(schedule, step)

    def _reset_if_forked(self) -> None:
        """A forked copy has none of its parent's threads, and must leave its parent's workers alone."""
        if self._owner != os.getpid():
            self._reset()

    def _halt(self) -> None:
        """Drop the work ahead. This waits for the run's thread however long it takes, or two would share the queue."""
        if isinstance(self._batches, ReadAhead):
            self._batches.close()
        self._batches = None
        if self._executor is not None:
            self._executor.clear()

    def _start(self, schedule: Schedule, step: int) -> _Run | ReadAhead[_Sent]:
        if self._executor is None:
            self.choice = self._workers.choose(self.task, schedule.world_size)
            self._depth = _Depth.for_workers(self.choice.count, self._workers.prefetch)
            self._inline.close()  # so that no thread of this loader's is alive at a fork
            self._executor = self._workers.start(self.choice, self.task)
        ready = self._ready_depth()
        self._run = run = _Run(self._executor, self._depth, ready, self._sender(), schedule, step)
        return self._transfer.read_ahead(run, ready, run.stop) if ready else run

    def _ready_depth(self) -> int:
        """How many batches the read-ahead thread keeps; 0 for no thread."""
        is_inline = self.choice.count == 0
        if is_inline and self.task.runs_user_code:  # on a thread, it would race the training loop for the generators
            return 0
        if self._ready is not None:
            return self._ready
        return _DEVICE_DEPTH if self._needs_sending and not is_inline else 0

    def _sender(self) -> Callable[[Any], InFlight]:
        return self._transfer.sender() if self._needs_sending else InFlight
