"""Loading in worker processes, which are replaced when they die. The loader's side needs no thread of its own."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.connection
import multiprocessing.context
import os
import pickle
import select
import signal
import socket
import struct
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import psutil

from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import CLOSE_SECONDS, anonymous_file, map_file
from mixfeed._base.log import warn
from mixfeed._batch.heartbeat import Activity, Cancelled, Heartbeat
from mixfeed._workers import child, wire
from mixfeed._workers.base import TICK, Job, Task, Watchdog, lease, unwrap

_DEATHS_PER_SAMPLE = 3
_DEATHS_PER_JOB = 6  # with no sample to blame: at start-up, or in collate_fn
_LONGEST_PAUSE_IN_REPLY = 30  # seconds
_LOOKS_WHILE_STOPPED = 10  # a job that is resumed wakes its processes one by one

_forks = Counter[str]()
os.register_at_fork(after_in_parent=lambda: _forks.update(["made"]))


class _Packed(NamedTuple):
    """A job's outcome as it arrives: a pickle, and the buffers that it leaves out."""

    pickled: bytes
    buffers: list[np.ndarray]


class _Worker:
    """The loader's handle on one process: its channel, its heartbeat, its jobs and the memory that it shares."""

    def __init__(self, task: Task, context: Any) -> None:
        self.jobs: dict[int, Job] = {}
        self._blocks: dict[int, np.ndarray] = {}
        self._released: deque[int] = deque()
        self._retired: deque[int] = deque()
        self.looks_while_stopped = 0
        self.looks_while_idle = 0
        self._unsent = bytearray()
        self.channel, self._theirs = socket.socketpair()
        self.channel.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._theirs.setblocking(True)
        self.channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _LONGEST_PAUSE_IN_REPLY, 0))
        # This is sent first, so that the child never waits for a parent that may be dead by then.
        with open(anonymous_file(Heartbeat.BYTES), "rb", buffering=0) as file:
            self.heartbeat = Heartbeat(map_file(file.fileno(), writable=True))
            wire.send(self.channel, None, [file.fileno()])
        self._start_method = context.get_start_method()
        arguments = task, self._theirs, os.getpid()
        self.process = context.Process(target=child.serve, args=arguments, name="mixfeed", daemon=True)

    def start(self) -> None:
        try:
            with self._theirs, _signals_held(self._start_method == "fork"):
                self.process.start()
        except Exception as error:
            raise MixfeedError(
                f"A worker process could not be started by {self._start_method!r} ({error!r}). Unless it is "
                "forked, datasets, transforms and collate_fn must be picklable. num_workers=0 needs no process."
            ) from error

    def give(self, serial: int, job: Job) -> None:
        """Send a job, and with it word of the blocks that may be used again."""
        self.jobs[serial] = job
        released, retired = ([own.popleft() for _ in range(len(own))] for own in (self._released, self._retired))
        self._unsent += wire.framed(wire.Request(serial, job, released, retired))
        self.flush()

    def flush(self) -> None:
        """Send for as long as the process reads. One that is stopped or stuck must not hold the loop up."""
        with contextlib.suppress(BlockingIOError, ConnectionError):  # a death is dealt with where replies are read
            while self._unsent:
                del self._unsent[: self.channel.send(self._unsent, socket.MSG_DONTWAIT)]
                if self._unsent:
                    _wait_until_writable(self.channel)

    def collect(self) -> tuple[int, _Packed]:
        """The next reply: its job's serial number, and its outcome."""
        reply, mapped = wire.receive(self.channel, lambda descriptor: map_file(descriptor, writable=True))
        self._blocks.update(zip(reply.created, mapped))
        for number in reply.dropped:
            del self._blocks[number]
        used = {shared.block for shared in reply.buffers}
        release = functools.partial(_release, self._released, self._retired, _forks["made"])
        leases = {number: lease(self._blocks[number], release, number) for number in used}
        buffers = [leases[shared.block][shared.start : shared.stop] for shared in reply.buffers]
        return reply.serial, _Packed(reply.pickled, buffers)

    def reap(self, deadline: float) -> None:
        """Release what a killed or dead process held."""
        self.channel.close()
        self._blocks.clear()
        if self.process.pid is None:  # it was never started
            return
        self.process.join(max(0.0, deadline - time.monotonic()))  # one stuck in the kernel ends when its read does
        if self.process.exitcode is not None:
            self.process.close()


def _wait_until_writable(channel: socket.socket) -> None:
    poll = select.poll()
    poll.register(channel, select.POLLOUT)
    poll.poll(1000 * TICK)


def _release(released: deque[int], retired: deque[int], forks_then: int, block: int) -> None:
    (released if _forks["made"] == forks_then else retired).append(block)


@contextlib.contextmanager
def _signals_held(is_needed: bool) -> Iterator[None]:
    """So that a forked child runs none of its parent's handlers before it has set its own."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() if is_needed else ())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Processes:
    """``count`` processes. Jobs are numbered as they come, and each goes to the process that has the fewest."""

    def __init__(
        self,
        task: Task,
        count: int,
        context: multiprocessing.context.BaseContext,
        *,
        patience: float,
        timeout: float | None,
    ) -> None:
        self._task = task
        self._context = context
        self._timeout = timeout
        self._patience = patience
        self._watchdog = Watchdog(task, patience)
        self._next_in = 0
        self._next_out = 0
        self._outcomes: dict[int, _Packed | MixfeedError] = {}
        self._deaths: Counter[tuple[int, int, int]] = Counter()
        self._workers: list[_Worker] = []
        try:
            for _ in range(count):
                self._workers.append(_Worker(task, context))
                self._workers[-1].start()  # only once close() would find it
        except BaseException:
            self.close()
            raise

    def put(self, job: Job) -> None:
        least_busy = min(self._workers, key=lambda worker: len(worker.jobs))
        least_busy.give(self._next_in, job)
        self._next_in += 1

    def get(self, stop: threading.Event) -> Any:
        self._attend(0)
        while self._next_out not in self._outcomes:
            if stop.is_set():
                raise Cancelled
            self._attend(TICK)
        outcome = self._outcomes.pop(self._next_out)
        self._next_out += 1
        if isinstance(outcome, MixfeedError):
            raise outcome
        return unwrap(pickle.loads(outcome.pickled, buffers=outcome.buffers))

    def clear(self) -> None:
        self._next_out = self._next_in
        self._outcomes.clear()
        self._deaths.clear()
        for worker in self._workers:
            worker.heartbeat.cancel_before(self._next_in)

    def close(self) -> None:
        workers = self._workers
        self._workers = []
        self._outcomes.clear()
        for worker in workers:
            with contextlib.suppress(ValueError):  # it has been reaped already
                if worker.process.pid is not None:
                    worker.process.kill()
        deadline = time.monotonic() + CLOSE_SECONDS
        for worker in workers:
            with contextlib.suppress(ValueError):
                worker.reap(deadline)

    def _attend(self, seconds: float) -> None:
        """Take in replies, and replace workers that have died or run out of time."""
        for worker in self._workers:
            worker.flush()
        ready = multiprocessing.connection.wait([worker.channel for worker in self._workers], seconds)
        for worker in list(self._workers):
            if worker.channel in ready:
                try:
                    serial, outcome = worker.collect()
                except (EOFError, ConnectionError, BlockingIOError):  # it died, or was stopped in mid-reply
                    self._revive(worker)
                    continue
                del worker.jobs[serial]
                self._finish(serial, outcome)
            elif seconds and not worker.process.is_alive():  # its own children may keep the channel open
                self._revive(worker)
            elif seconds and not ready and self._stays_stopped(worker):
                warn(f"Worker {worker.process.pid} has been stopped by a signal. It is replaced.")
                self._replace(worker)
            else:
                self._watch(worker, has_waited=bool(seconds) and not ready)

    def _stays_stopped(self, worker: _Worker) -> bool:
        with contextlib.suppress(psutil.Error):
            is_stopped = bool(worker.jobs) and psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED
            worker.looks_while_stopped = (worker.looks_while_stopped + 1) * is_stopped
        return worker.looks_while_stopped > _LOOKS_WHILE_STOPPED

    def _watch(self, worker: _Worker, has_waited: bool) -> None:
        """Warn of a slow sample, and stop the worker of one that has run out of time."""
        activity = self._watchdog.look_at(worker.heartbeat)
        worker.looks_while_idle = worker.looks_while_idle + has_waited if activity is None and worker.jobs else 0
        if has_waited and worker.looks_while_idle == max(_LOOKS_WHILE_STOPPED, round(self._patience / TICK)):
            warn(f"Worker {worker.process.pid} has work, but has not begun it. It may be short of memory.")
        if activity is not None and self._timeout is not None and activity.seconds > self._timeout:
            problem = f"took longer than timeout={self._timeout:g} s. Check its storage, or raise timeout."
            self._fail(worker, activity, problem)
            self._replace(worker)

    def _finish(self, serial: int, outcome: _Packed | MixfeedError) -> None:
        if serial >= self._next_out:
            self._outcomes[serial] = outcome

    def _fail(self, worker: _Worker, activity: Activity, problem: str) -> None:
        if worker.jobs.pop(activity.serial, None) is not None:
            self._finish(activity.serial, self._task.error(activity.step, activity.part, activity.sample, problem))

    def _revive(self, worker: _Worker) -> None:
        """Replace a worker that has died."""
        worker.process.join(CLOSE_SECONDS)
        cause = _cause_of_death(worker.process.exitcode)
        activity = worker.heartbeat.activity()
        wanted = self._wanted_jobs(worker)
        if activity is None and wanted:
            serial = next(iter(wanted))
            activity = Activity(serial, wanted[serial].step, part=-1, sample=-1, seconds=0.0)
        if activity is not None:
            self._count_death(worker, activity, cause)
        where = f" at step {activity.step}" if activity else ""
        warn(f"Worker {worker.process.pid} died ({cause}){where}. It is restarted, and its work redone.")
        self._replace(worker)

    def _count_death(self, worker: _Worker, activity: Activity, cause: str) -> None:
        """Fail a job that keeps killing its workers at the same point."""
        culprit = activity.serial, activity.part, activity.sample
        self._deaths[culprit] += 1
        if activity.part >= 0:
            limit = _DEATHS_PER_SAMPLE
            advice = "Mend or remove it, or allow more memory."
        else:
            limit = _DEATHS_PER_JOB
            advice = (
                "See what the worker printed. Unless workers are forked, the script needs an "
                "`if __name__ == '__main__':` guard, and they must be able to import its dataset's class."
            )
        if self._deaths[culprit] >= limit:
            self._fail(worker, activity, f"killed its worker {self._deaths[culprit]} times ({cause}). {advice}")

    def _replace(self, worker: _Worker) -> None:
        worker.process.kill()
        worker.reap(time.monotonic() + CLOSE_SECONDS)
        successor = _Worker(self._task, self._context)
        self._workers[self._workers.index(worker)] = successor
        successor.start()
        for serial, job in self._wanted_jobs(worker).items():
            successor.give(serial, job)

    def _wanted_jobs(self, worker: _Worker) -> dict[int, Job]:
        return {serial: job for serial, job in worker.jobs.items() if serial >= self._next_out}


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "SIGKILL, which often means that memory ran out"
    with contextlib.suppress(ValueError):
        return signal.Signals(-(exit_code or 0)).name
    return f"exit code {exit_code}"
