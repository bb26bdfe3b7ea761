"""Working memory that each thread keeps between samples, since fresh pages cost as much as the work done in them."""

from __future__ import annotations

import math
import threading

import numpy as np

_LARGEST_KEPT = 256 << 20


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self.decode_seconds = 0.0

    def take(self, purpose: str, shape: tuple[int, ...]) -> np.ndarray:
        """An uninitialised uint8 array, valid until this thread next asks for the same ``purpose``."""
        size, buffer = math.prod(shape), self._buffers.get(purpose)
        if buffer is None or len(buffer) < size:
            buffer = np.empty(size + size // 4, np.uint8)
            if size <= _LARGEST_KEPT:
                self._buffers[purpose] = buffer
        return np.ndarray(shape, np.uint8, buffer)


scratch = _Scratch()
