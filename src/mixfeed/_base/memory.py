"""Memory that processes share, at no cost in file descriptors or in room under /dev/shm."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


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
