"""Keeping workers busy ahead of the step that is wanted."""

from __future__ import annotations

import logging
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from mixfeed._base.background import CLOSE_SECONDS, Background, on_consumer_thread, running_ahead
from mixfeed._base.checks import check_choice, check_int, check_positive
from mixfeed._base.errors import MixfeedError
from mixfeed._batch.task import Loaded, Task
from mixfeed._loader.device import InFlight, Transfer
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Schedule
from mixfeed._workers import ray
from mixfeed._workers.base import Executor
from mixfeed._workers.cores import cores_for_rank
from mixfeed._workers.inline import Inline
from mixfeed._workers.processes import Processes
from mixfeed._workers.threads import Threads

_MOST_THREADS = 8  # beyond this, the few per cent of a sample that hold the GIL keep threads waiting
_FIRST_DEPTH = 8
_DEVICE_DEPTH = 2
_NO_WAIT = 1e-3
_log = logging.getLogger("mixfeed")


@dataclass(frozen=True)
class Workers:
    """Where loading runs. None of this changes a batch."""

    count: int | None
    executor: str
    prefetch: int | None
    context: Any
    timeout: float | None
    warn_after: float

    def check(self, task: Task) -> None:
        check_choice("executor", self.executor, ("auto", "threads", "processes", "ray"))
        for name, value in (("num_workers", self.count), ("prefetch", self.prefetch)):
            if value is not None:
                check_int(name, value, least=0)
        check_positive("warn_after", self.warn_after)
        if not isinstance(self.context, (multiprocessing.context.BaseContext, type(None))):
            check_choice("multiprocessing_context", self.context, multiprocessing.get_all_start_methods())
        if self.executor == "threads" and self.count != 0 and task.runs_user_code:
            raise MixfeedError(
                "executor='threads' cannot run user code (a dataset, a foreign transform or collate_fn), which would "
                "share the training process's random generators. Use 'auto', 'processes' or num_workers=0."
            )
        if self.timeout is not None:
            check_positive("timeout", self.timeout)
            if self.count == 0 or self.executor in ("threads", "ray"):
                raise MixfeedError("timeout needs worker processes of the loader's own, which it can stop in a read.")

    def may_switch(self) -> bool:
        """Only forking works whatever the script is like, and so is safe to turn to in the middle of a run."""
        forks = self.start_method().get_start_method() == "fork"
        return self.executor == "auto" and forks and not multiprocessing.current_process().daemon

    def start_method(self) -> Any:
        if self.context is None or isinstance(self.context, str):
            # get_context(None) would fix the global start method, if nobody has chosen one yet.
            default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
            return multiprocessing.get_context(self.context or default)
        return self.context


class Pipeline:
    """Starts its workers at first use, and keeps them through epochs, seeks and errors."""

    _owner: int
    _executor: Executor | None
    _run: Iterator[tuple[Loaded, InFlight]] | None
    _expected: tuple[Schedule, int] | None
    _consumers: list[weakref.ref[Background]]

    def __init__(self, task: Task, workers: Workers, transfer: Transfer) -> None:
        workers.check(task)
        self.task = replace(task, convert_later=transfer.device is not None or workers.executor == "ray")
        self._needs_sending = transfer.needed or self.task.convert_later
        self._workers, self._transfer = workers, transfer
        self._reset()

    def __reduce__(self) -> tuple:
        return Pipeline, (self.task, self._workers, self._transfer)

    @property
    def runs_user_code_inline(self) -> bool:
        return self._workers.count == 0 and self.task.runs_user_code

    def take(self, schedule: Schedule, step: int) -> Loaded:
        """The batch at ``step``. If that is not the one that was expected next, work ahead starts afresh."""
        self.note_consumers()
        if isinstance(self._executor, Threads) and self._executor.stalled and self._workers.may_switch():
            _log.info("Loading threads are being kept waiting, so worker processes take over at step %d.", step)
            self.close()
            self._workers = replace(self._workers, executor="processes")
        expected = self._expected
        self._expected = None  # until this batch has come
        try:
            if self._run is None or expected != (schedule, step):
                self._halt()
                self._run = self._start(schedule, step)
            loaded, in_flight = next(self._run)
        except MixfeedError:
            self._halt()
            raise
        except BaseException:  # Ctrl-C may have cut a message from a worker in half
            self.close()
            raise
        self._expected = schedule, step + 1
        return loaded._replace(batch=in_flight.land())

    def load_now(self, job: Job) -> Loaded:
        """Load a batch on this thread, apart from the work ahead."""
        loaded = self._inline().load(job)
        return loaded._replace(batch=self._sender()(loaded.batch).land())

    def note_consumers(self) -> None:
        """Remember the ``prefetch`` threads, if any, through which this call has come."""
        if self._owner != os.getpid():
            self._reset()
        if running_ahead():
            self._consumers = [weakref.ref(background) for background in running_ahead()]

    def before_change(self) -> None:
        """Have any ``prefetch`` around the loader give back what it fetched ahead, and keep away."""
        for background in self._other_consumers():
            if background.before_change is not None:
                background.before_change()

    def wait_for_consumers(self) -> None:
        """Wait until no loop over a ``prefetch`` is in the middle of taking a batch."""
        for background in self._other_consumers():
            if not background.stop.is_set():
                background.wait_until_idle()

    def close(self) -> None:
        """End the workers. The next ``take`` starts others, which a thread that is left behind cannot reach."""
        executor = self._executor
        run = self._run
        self._executor = self._run = None
        if executor is None or self._owner != os.getpid():  # a forked copy must leave its parent's workers alone
            return
        self._stop.set()
        if isinstance(run, Background):
            run.ended.add_done_callback(lambda _: executor.close())  # not under the feet of the thread that uses it
            run.close(CLOSE_SECONDS)
        else:
            executor.close()

    def _other_consumers(self) -> list[Background]:
        if self._owner != os.getpid():
            return []
        backgrounds = (reference() for reference in self._consumers)
        return [background for background in backgrounds if background and background not in running_ahead()]

    def _reset(self) -> None:
        self._owner = os.getpid()
        self._executor = self._run = self._expected = None
        self._consumers = []
        self._stop = threading.Event()
        self.kind, self.count = "", 0
        self._depth = self._deepest = 0

    def _halt(self) -> None:
        """Drop the work ahead. Only one thread may use the executor, so this waits for ours however long it takes."""
        if isinstance(self._run, Background):
            self._run.close()
        self._run = None
        if self._executor is not None:
            self._executor.clear()

    def _start(self, schedule: Schedule, step: int) -> Iterator[tuple[Loaded, InFlight]]:
        if self._executor is None:
            # A fork must not catch the training loop's thread with a lock held.
            self._executor = on_consumer_thread(lambda: self._start_workers(schedule.world_size))
        self._stop = stop = threading.Event()
        run = self._load(self._executor, schedule, step, self._sender(), stop)
        return Background(run, _DEVICE_DEPTH, stop) if self._needs_sending and self.count else run

    def _sender(self) -> Callable[[Any], InFlight]:
        return self._transfer.sender() if self._needs_sending else InFlight

    def _start_workers(self, world_size: int) -> Executor:
        workers, task = self._workers, self.task
        on_ray = workers.executor == "ray" and workers.count != 0
        if on_ray:
            ray.connect()
        if workers.count is not None:
            self.count = workers.count
        else:
            self.count = ray.cores_for_rank(world_size) if on_ray else cores_for_rank(world_size)
        self._deepest = 0 if not self.count else 2 * self.count if workers.prefetch is None else workers.prefetch
        self._depth = min(self._deepest, _FIRST_DEPTH) if workers.prefetch is None else self._deepest
        self.kind = workers.executor if self.count else "inline"
        if self.kind == "auto":
            needs_processes = task.runs_user_code or workers.timeout is not None or self.count > _MOST_THREADS
            needs_processes |= task.is_remote and workers.may_switch()  # a request is Python, and holds the GIL
            self.kind = "processes" if needs_processes else "threads"
        if on_ray:
            return ray.Ray(task, patience=workers.warn_after)
        if self.kind == "processes":
            context = workers.start_method()
            return Processes(task, self.count, context, patience=workers.warn_after, timeout=workers.timeout)
        return Threads(task, self.count, patience=workers.warn_after) if self.count else self._inline()

    def _inline(self) -> Inline:
        return Inline(self.task, patience=self._workers.warn_after, keep_generators=self.task.runs_user_code)

    def _load(
        self, executor: Executor, schedule: Schedule, step: int, send: Callable[[Any], InFlight], stop: threading.Event
    ) -> Iterator[tuple[Loaded, InFlight]]:
        queued = step

        def queue_until(end: int) -> None:
            nonlocal queued
            while queued < end and (job := schedule.job(queued)):
                executor.put(job)
                queued += 1

        def next_batch() -> tuple[Loaded, InFlight]:
            asked = time.perf_counter()
            loaded = executor.get(stop)
            # Batches ahead cost memory, so there are only as many as it takes to keep the consumer from waiting.
            if time.perf_counter() - asked > _NO_WAIT:
                self._depth = min(self._deepest, self._depth + 2)
            queue_until(step + 1 + self._depth)
            return loaded._replace(batch=None), send(loaded.batch)

        while True:
            queue_until(step + max(1, self._depth))
            if queued == step:
                return
            yield next_batch()
            step += 1
