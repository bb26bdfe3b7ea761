"""The lock that keeps processes, and the threads of each, apart.

It is a POSIX record lock: that is let go when its holder is killed, is not inherited by a forked child, and works over
NFS. The filelock package needs a path, which shared memory does not have.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator

_thread_locks: dict[tuple[int, int | str], threading.Lock] = {}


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
