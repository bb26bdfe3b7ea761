"""Life inside a worker process. The process is ours, so its global settings are ours to change."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import multiprocessing.connection
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.memory import anonymous_file, map_file
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._pixels import kernel
from mixfeed._workers import wire
from mixfeed._workers.base import TICK, Task, Work, attempt
from mixfeed._workers.buffers import SMALL, Block, Pool

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_ALIGNMENT = 64


def serve(task: Task, channel: socket.socket, owner: int) -> None:
    """Load jobs until the loader, in process ``owner``, goes away."""
    _settle_in()
    _Child(task, channel, owner).run()


def _settle_in() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the loader decides what follows
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a trainer's inherited handler, which may save a checkpoint
    gc.freeze()  # collecting inherited objects would copy their pages, and could touch CUDA
    kernel.forget_lock()
    torch.set_num_threads(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    with contextlib.suppress(AttributeError):  # only glibc has this
        # Keep freed memory, or every image that user code decodes is paid for again in page faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


class _SharedPool(Pool):
    """Blocks that the loader's process maps too."""

    def __init__(self) -> None:
        super().__init__()
        self.created: dict[int, int] = {}
        """The descriptors that the loader has yet to be sent, by block."""
        self.taken: list[tuple[Block, np.ndarray]] = []

    def take(self, size: int) -> tuple[Block, np.ndarray]:
        self.taken.append(taken := super().take(size))
        return taken

    def _create(self, number: int, size: int) -> np.ndarray:
        self.created[number] = anonymous_file(size)
        return map_file(self.created[number], writable=True)


class _Child:
    """Receiving and sending have threads of their own, so that neither process ever waits for the other to read."""

    def __init__(self, task: Task, channel: socket.socket, owner: int) -> None:
        self._task, self._channel, self._owner = task, channel, owner
        self._pool = _SharedPool()
        self._lent: dict[int, np.ndarray] = {}
        self._inbox: queue.SimpleQueue[tuple[int, Work]] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[wire.Reply, list[int]]] = queue.SimpleQueue()
        self._heartbeat = Heartbeat(wire.receive(channel, lambda descriptor: map_file(descriptor, writable=True))[1][0])

    def run(self) -> None:
        for duty in (self._receive, self._send):
            threading.Thread(target=_then_exit, args=(duty,), daemon=True).start()
        while True:
            self._load(*self._inbox.get())

    def _load(self, serial: int, work: Work) -> None:
        pool = self._pool
        outcome = attempt(work, serial, pool.allocate, self._heartbeat)
        try:
            pickled, buffers = self._pack(outcome)
        except Exception as error:
            advice = "Let the dataset and collate_fn return values that can be pickled, or pass num_workers=0."
            pickled, buffers = self._pack(MixfeedError(f"A batch cannot leave its worker ({error!r}). {advice}"))
        used = {number for number, _, _ in buffers}
        self._lent.update({block.number: lease for block, lease in pool.taken if block.number in used})
        created, pool.created, pool.taken = pool.created, {}, []
        self._outbox.put((wire.Reply(serial, pickled, buffers, list(created), pool.end_batch()), [*created.values()]))

    def _pack(self, outcome: Any) -> tuple[bytes, list[tuple[int, int, int]]]:
        """Large arrays travel by reference. Those not yet in shared memory are copied into one block."""
        arrays: list[np.ndarray] = []

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            if (inside := buffer.raw().nbytes < SMALL // 4) is False:
                arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return inside

        pickled = wire.pickle_outcome(outcome, keep_inside)
        places = [self._find(array) for array in arrays]
        room = [0 if place else len(array) + -len(array) % _ALIGNMENT for place, array in zip(places, arrays)]
        if any(room):
            (block, memory), start = self._pool.take(sum(room)), 0
            for i in np.flatnonzero(room):
                memory[start : start + len(arrays[i])] = arrays[i]
                places[i], start = (block.number, start, start + len(arrays[i])), start + room[i]
        return pickled, [place for place in places if place]

    def _find(self, array: np.ndarray) -> tuple[int, int, int] | None:
        for block, memory in self._pool.taken:
            if 0 <= (start := array.ctypes.data - memory.ctypes.data) < len(memory):
                return block.number, start, start + len(array)
        return None

    def _receive(self) -> None:
        # Forked siblings hold copies of the loader's end of the channel, so its death must be watched for directly.
        parent = multiprocessing.parent_process()
        deaths = [parent.sentinel] if parent else []
        with contextlib.suppress(AttributeError, OSError):
            deaths.append(os.pidfd_open(self._owner))
        while True:
            looked = time.monotonic()
            ready = multiprocessing.connection.wait([self._channel, *deaths], timeout=TICK)
            if kernel.compiled_since(looked):  # that is no fault of the sample's
                self._heartbeat.restart_clock()
            if any(death in ready for death in deaths):
                return
            if ready:
                request: wire.Request = wire.receive(self._channel, int)[0]
                for number in request.released:
                    del self._lent[number]
                self._inbox.put((request.serial, self._task.start(request.job)))

    def _send(self) -> None:
        while True:
            reply, descriptors = self._outbox.get()
            wire.send(self._channel, reply, descriptors)
            for descriptor in descriptors:
                os.close(descriptor)


def _then_exit(duty: Callable[[], None]) -> None:
    """End the process when ``duty`` ends, even if its main thread is stuck in a sample."""
    try:
        duty()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()  # as Python would for any process that crashes
        os._exit(1)
    os._exit(0)
