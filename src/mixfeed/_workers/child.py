"""Life inside a worker process. The process is ours, so its global settings are ours to change."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import multiprocessing.connection
import os
import queue
import signal
import socket
import sys
import traceback
from collections.abc import Callable

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import anonymous_file, map_file, start_thread
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._workers import wire
from mixfeed._workers.base import SMALL, Pool, Taken, Task, Work, attempt

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_ALIGNMENT = 64
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def serve(task: Task, channel: socket.socket, owner: int) -> None:
    """Load jobs until the loader, in process ``owner``, goes away."""
    _configure_process()
    if not task.runs_user_code:  # our samples hold no cycles, so collecting in mid-batch only wastes time
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _Server(task, channel, owner).run()


def _configure_process() -> None:
    _disown_signals()
    gc.freeze()  # collecting inherited objects would copy their pages, and could touch CUDA
    torch.set_num_threads(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    with contextlib.suppress(AttributeError):  # only glibc has this
        # Keep freed memory, or every image that user code decodes is paid for again in page faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def _disown_signals() -> None:
    """Signals reach the whole job, and are for the trainer. Its inherited handlers may save a checkpoint."""
    signal.set_wakeup_fd(-1)
    handled = [number for number in signal.valid_signals() if callable(signal.getsignal(number))]
    for number in {*handled, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}:
        signal.signal(number, signal.SIG_DFL if number in (signal.SIGTERM, signal.SIGCHLD) else signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # they were held back from the fork until now


class _SharedPool(Pool):
    """Blocks that the loader's process maps too."""

    def __init__(self) -> None:
        super().__init__()
        self.created: dict[int, int] = {}
        """The descriptors that the loader has yet to be sent, by block."""
        self.taken: list[Taken] = []
        """The blocks of the job under way."""

    def take(self, size: int) -> Taken:
        taken = super().take(size)
        self.taken.append(taken)
        return taken

    def share(self, arrays: list[np.ndarray]) -> list[wire.SharedRange]:
        """Where each of these uint8 arrays lies in shared memory. Those not yet there are copied into one block."""
        ranges = [self._find(array) for array in arrays]
        private = [number for number, shared in enumerate(ranges) if shared is None]
        if private:
            block, memory = self.take(sum(_aligned(len(arrays[number])) for number in private))
            start = 0
            for number in private:
                stop = start + len(arrays[number])
                memory[start:stop] = arrays[number]
                ranges[number] = wire.SharedRange(block.number, start, stop)
                start = _aligned(stop)
        return [shared for shared in ranges if shared is not None]

    def _find(self, array: np.ndarray) -> wire.SharedRange | None:
        for block, memory in self.taken:
            start = array.ctypes.data - memory.ctypes.data
            if 0 <= start < len(memory):
                return wire.SharedRange(block.number, start, start + len(array))
        return None

    def _create(self, number: int, size: int) -> np.ndarray:
        self.created[number] = anonymous_file(size)
        return map_file(self.created[number], writable=True)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Server:
    """Receiving and sending have threads of their own, so that neither process ever waits for the other to read."""

    def __init__(self, task: Task, channel: socket.socket, owner: int) -> None:
        self._task = task
        self._channel = channel
        self._owner = owner
        self._pool = _SharedPool()
        self._lent: dict[int, np.ndarray] = {}
        """The leases of the blocks that the loader's caller still holds."""
        self._inbox: queue.SimpleQueue[tuple[int, Work]] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[wire.Reply, list[int]]] = queue.SimpleQueue()
        _, mapped = wire.receive(channel, lambda descriptor: map_file(descriptor, writable=True))
        self._heartbeat = Heartbeat(mapped[0])

    def run(self) -> None:
        start_thread("receive", _then_exit, self._receive)
        start_thread("send", _then_exit, self._send)
        while True:
            self._load(*self._inbox.get())

    def _load(self, serial: int, work: Work) -> None:
        pool = self._pool
        outcome = attempt(work, serial, pool.allocate, self._heartbeat)
        try:
            pickled, ranges = self._pack(outcome)
        except Exception as error:
            advice = "Let the dataset and collate_fn return values that can be pickled, or pass num_workers=0."
            pickled, ranges = self._pack(MixfeedError(f"A batch cannot leave its worker ({error!r}). {advice}"))
        used = {shared.block for shared in ranges}
        self._lent.update({block.number: lease for block, lease in pool.taken if block.number in used})
        pool.taken = []
        created = pool.created
        pool.created = {}
        reply = wire.Reply(serial, pickled, ranges, created=list(created), dropped=pool.end_batch())
        self._outbox.put((reply, list(created.values())))

    def _pack(self, outcome: object) -> tuple[bytes, list[wire.SharedRange]]:
        """Large arrays travel by reference."""
        pickled, arrays = wire.pickle_outcome(outcome, smallest_apart=SMALL // 4)
        return pickled, self._pool.share(arrays)

    def _receive(self) -> None:
        # Forked siblings hold copies of the loader's end of the channel, so its death must be watched for directly.
        parent = multiprocessing.parent_process()
        deaths = [parent.sentinel] if parent else []
        try:
            deaths.append(os.pidfd_open(self._owner))
        except ProcessLookupError:
            return
        except (AttributeError, OSError):  # only Linux has this, from 5.3
            pass
        while True:
            ready = multiprocessing.connection.wait([self._channel, *deaths])
            if any(death in ready for death in deaths):
                return
            if ready:
                request, _ = wire.receive(self._channel, int)
                self._pool.retired.update(request.retired)
                for number in request.released + request.retired:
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
