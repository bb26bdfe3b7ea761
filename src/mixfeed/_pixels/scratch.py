"""Working memory that each thread keeps between samples, since fresh pages cost as much as the work done in them."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

_LARGEST_KEPT = 256 << 20


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._last: dict[str, np.ndarray] = {}

    def take(self, purpose: str, shape: tuple[int, ...]) -> np.ndarray:
        """An uninitialised uint8 array, valid until this thread next asks for the same ``purpose``."""
        last = self._last.get(purpose)
        if last is not None and last.shape == shape:
            return last
        size = math.prod(shape)
        if size > _LARGEST_KEPT:
            return np.empty(shape, np.uint8)
        buffer: Any = None if last is None else last.base
        if buffer is None or len(buffer) < size:
            buffer = np.empty(size + size // 4, np.uint8)
        self._last[purpose] = array = np.ndarray(shape, np.uint8, buffer)
        return array

    def at_least(self, purpose: str, size: int) -> np.ndarray:
        """``take`` for bytes, of which there may be more."""
        last = self._last.get(purpose)
        return last if last is not None and len(last) >= size else self.take(purpose, (size,))


scratch = _Scratch()
