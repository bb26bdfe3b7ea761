"""What the host gives a process: locks, shared memory, threads, and Slurm's variables.

A lock is a POSIX record lock: that is let go when its holder is killed, is not inherited by a forked child, and works
over NFS. The filelock package needs a path, which shared memory does not have. Shared memory costs no file descriptor,
and no room under /dev/shm.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import psutil

CLOSE_SECONDS = 1.0
"""How long closing waits for a thread or a process, which may be stuck in a read. No batch depends on it."""

_thread_locks: dict[tuple[int, int | str], threading.Lock] = {}


_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


@contextlib.contextmanager
def locked(descriptor: int) -> Iterator[None]:
    """Hold the lock of an open file, which this process must have open only once."""
    with _thread_lock(descriptor):
        _acquire(descriptor)
        try:
            yield
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def locked_file(path: str | os.PathLike[str]) -> Iterator[int]:
    """Hold the lock of the file at ``path``, which is made if need be. Gives a descriptor to read and write it."""
    path = os.path.realpath(path)
    # Closing any descriptor of a file lets go of the process's lock on it, so only one thread may have it open.
    with _thread_lock(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _acquire(descriptor)
            yield descriptor
        finally:
            os.close(descriptor)


def _thread_lock(file: int | str) -> threading.Lock:
    # By process, because a forked child's copy of a lock that was held would never be let go.
    return _thread_locks.setdefault((os.getpid(), file), threading.Lock())


def _acquire(descriptor: int) -> None:
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            return
        except OSError as error:
            # The kernel counts by process, so it sees a deadlock where two threads of each merely want two files.
            if error.errno != errno.EDEADLK:
                raise
        time.sleep(0.001)


def anonymous_file(size: int) -> int:
    """A descriptor for ``size`` zero bytes that vanish with their last user, however that user ends."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("mixfeed")
    else:
        descriptor, path = tempfile.mkstemp(prefix="mixfeed")
        os.unlink(path)
    os.ftruncate(descriptor, size)
    return descriptor


def map_file(descriptor: int, *, writable: bool) -> np.ndarray:
    """The whole file as a uint8 array. Unlike Python's ``mmap``, the mapping keeps no descriptor open."""
    size = os.fstat(descriptor).st_size
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    owner = (ctypes.c_ubyte * _size_class(size)).from_address(address)
    weakref.finalize(owner, _libc.munmap, address, size).atexit = False
    memory = np.frombuffer(memoryview(owner), np.uint8, size)
    memory.flags.writeable = writable
    return memory


def _size_class(size: int) -> int:
    # ctypes makes a class for every array length, so only a few lengths are used.
    return 1 << size.bit_length()


def start_thread(name: str, target: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a daemon thread. Python would wait at exit for any other kind, even if it is stuck in a read."""
    thread = threading.Thread(target=target, args=arguments, name=f"mixfeed-{name}", daemon=True)
    thread.start()
    return thread


def join_threads(threads: Iterable[threading.Thread]) -> None:
    """Wait ``CLOSE_SECONDS`` in all for threads that have been told to end."""
    deadline = time.monotonic() + CLOSE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector may close their owner from any thread
            thread.join(max(0.0, deadline - time.monotonic()))


def is_interactive_shell() -> bool:
    """Whether this runs in ``srun --pty bash``, where one process has the variables of a step of several tasks."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:  # the tasks of an srun that is typed into that shell inherit the variable, but have no terminal
        return psutil.Process(int(os.environ["SLURM_TASK_PID"])).terminal() is not None
    except (KeyError, ValueError, psutil.Error):
        return True
