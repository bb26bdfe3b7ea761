"""Loading in worker processes, which are replaced when they die. The loader's side needs no thread of its own."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing.connection
import os
import pickle
import signal
import socket
import threading
import time
from collections import Counter, deque
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.memory import anonymous_file, map_file
from mixfeed._batch.heartbeat import Activity, Cancelled, Heartbeat, Watchdog
from mixfeed._pixels import kernel
from mixfeed._workers import child, wire
from mixfeed._workers.base import TICK, Job, Task, unwrap
from mixfeed._workers.buffers import lease

_DEATHS_PER_SAMPLE = 3
_DEATHS_PER_JOB = 6  # with no sample to blame: at start-up, or in collate_fn
_CLOSE_SECONDS = 1.0
_log = logging.getLogger("mixfeed")


class _Worker:
    def __init__(self, task: Task, context: Any) -> None:
        self.jobs: dict[int, Job] = {}
        self._blocks: dict[int, np.ndarray] = {}
        self._released: deque[int] = deque()
        self.channel, theirs = socket.socketpair()
        self.channel.setblocking(True)  # whatever socket.setdefaulttimeout says
        theirs.setblocking(True)
        self.process = context.Process(
            target=child.serve, args=(task, theirs, os.getpid()), name="mixfeed", daemon=True
        )
        try:
            with theirs, kernel.no_compiling():
                self.process.start()
        except Exception as error:
            self.channel.close()
            raise MixfeedError(
                f"A worker process could not be started by {context.get_start_method()!r} ({error!r}). Unless it is "
                "forked, datasets, transforms and collate_fn must be picklable. num_workers=0 needs no process."
            ) from error
        with open(anonymous_file(Heartbeat.BYTES), "rb", buffering=0) as file:
            self.heartbeat = Heartbeat(map_file(file.fileno(), writable=True))
            self._send(None, file.fileno())

    def give(self, serial: int, job: Job) -> None:
        self.jobs[serial] = job
        self._send(wire.Request(serial, job, [self._released.popleft() for _ in range(len(self._released))]))

    def collect(self) -> tuple[int, bytes, list[np.ndarray]]:
        """The next reply: its job, its pickle, and that pickle's buffers."""
        reply, mapped = wire.receive(self.channel, lambda descriptor: map_file(descriptor, writable=True))
        self._blocks.update(zip(reply.created, mapped))
        for number in reply.dropped:
            del self._blocks[number]
        used = {number for number, _, _ in reply.buffers}
        leases = {number: lease(self._blocks[number], self._released.append, number) for number in used}
        return reply.serial, reply.pickled, [leases[number][start:stop] for number, start, stop in reply.buffers]

    def reap(self, deadline: float) -> int | None:
        """Release what a killed or dead process held, and return its exit code."""
        self.channel.close()
        self._blocks.clear()
        self.process.join(max(0.0, deadline - time.monotonic()))  # one stuck in the kernel ends when its read does
        if (code := self.process.exitcode) is not None:
            self.process.close()
        return code

    def _send(self, message: Any, *descriptors: int) -> None:
        with contextlib.suppress(ConnectionError):  # a death is dealt with where replies are read
            wire.send(self.channel, message, descriptors)


class Processes:
    def __init__(self, task: Task, count: int, context: Any, *, patience: float, timeout: float | None) -> None:
        self._task, self._context, self._timeout = task, context, timeout
        self._watchdog = Watchdog(task, patience)
        self._next_out = self._next_in = 0
        self._outcomes: dict[int, Any] = {}
        self._deaths: Counter[tuple[int, int, int]] = Counter()
        self._workers: list[_Worker] = []
        try:
            for _ in range(count):
                self._workers.append(_Worker(task, context))
        except BaseException:
            self.close()
            raise

    def put(self, job: Job) -> None:
        self._assign(self._next_in, job)
        self._next_in += 1

    def get(self, stop: threading.Event) -> Any:
        self._attend(0)
        while self._next_out not in self._outcomes:
            if stop.is_set():
                raise Cancelled
            self._attend(TICK)
        self._next_out += 1
        outcome = self._outcomes.pop(self._next_out - 1)
        return unwrap(outcome if isinstance(outcome, Exception) else pickle.loads(outcome[0], buffers=outcome[1]))

    def clear(self) -> None:
        self._next_out = self._next_in
        self._outcomes.clear()
        self._deaths.clear()
        for worker in self._workers:
            worker.heartbeat.cancel_before(self._next_in)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        self._outcomes.clear()
        for worker in workers:
            with contextlib.suppress(ValueError):  # it is buried already
                worker.process.kill()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in workers:
            with contextlib.suppress(ValueError):
                worker.reap(deadline)

    def _assign(self, serial: int, job: Job) -> None:
        min(self._workers, key=lambda worker: len(worker.jobs)).give(serial, job)

    def _attend(self, seconds: float) -> None:
        """Take in replies, and replace workers that have died or run out of time."""
        ready = multiprocessing.connection.wait([worker.channel for worker in self._workers], seconds)
        for worker in list(self._workers):
            if worker.channel in ready:
                try:
                    serial, *outcome = worker.collect()
                except (EOFError, ConnectionError):
                    self._revive(worker)
                    continue
                del worker.jobs[serial]
                self._finish(serial, outcome)
            elif seconds and not worker.process.is_alive():  # its own children may keep the channel open
                self._revive(worker)
            elif (
                (doing := self._watchdog.look_at(worker.heartbeat)) and self._timeout and doing.seconds > self._timeout
            ):
                problem = f"took longer than timeout={self._timeout:g} s. Check its storage, or raise timeout."
                self._fail(worker, doing.serial, self._task.error(doing.step, doing.part, doing.sample, problem))
                self._replace(worker)

    def _finish(self, serial: int, outcome: Any) -> None:
        if serial >= self._next_out:
            self._outcomes[serial] = outcome

    def _fail(self, worker: _Worker, serial: int, error: MixfeedError) -> None:
        if worker.jobs.pop(serial, None) is not None:
            self._finish(serial, error)

    def _revive(self, worker: _Worker) -> None:
        worker.process.join(_CLOSE_SECONDS)
        how, doing = _cause_of_death(worker.process.exitcode), worker.heartbeat.activity()
        if doing is None and (wanted := [serial for serial in worker.jobs if serial >= self._next_out]):
            doing = Activity(wanted[0], worker.jobs[wanted[0]].step, -1, -1, 0.0)
        if doing is not None:
            self._deaths[culprit := (doing.serial, doing.part, doing.sample)] += 1
            deaths, blamed = self._deaths[culprit], doing.part >= 0
            if deaths >= (_DEATHS_PER_SAMPLE if blamed else _DEATHS_PER_JOB):
                problem = f"killed its worker {deaths} times ({how}). " + (
                    "Mend or remove it, or allow more memory."
                    if blamed
                    else "See what the worker printed. Unless workers are forked, the script needs an "
                    "`if __name__ == '__main__':` guard, and they must be able to import its dataset's class."
                )
                self._fail(worker, doing.serial, self._task.error(doing.step, doing.part, doing.sample, problem))
        where = f" at step {doing.step}" if doing else ""
        _log.warning("Worker %d died (%s)%s. It is restarted, and its work redone.", worker.process.pid, how, where)
        self._replace(worker)

    def _replace(self, worker: _Worker) -> None:
        worker.process.kill()
        worker.reap(time.monotonic() + _CLOSE_SECONDS)
        self._workers[self._workers.index(worker)] = successor = _Worker(self._task, self._context)
        for serial, job in worker.jobs.items():
            if serial >= self._next_out:
                successor.give(serial, job)


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "SIGKILL, which often means that memory ran out"
    with contextlib.suppress(ValueError):
        return signal.Signals(-(exit_code or 0)).name
    return f"exit code {exit_code}"
