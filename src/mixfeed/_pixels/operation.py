"""Pixel operations: kernels of one signature, which the renderer calls by their addresses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import float64, uint8

from mixfeed._pixels.kernel import Callee, array, caller_of

PARAMETERS = 8
"""The most numbers that an operation can take."""

_ARGUMENTS = (array(uint8, 3), array(float64, 1))


class Operation(Callee):
    """Decorates ``function(planes, parameters)``, which changes contiguous (3, h, w) uint8 planes in place."""

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], None]) -> None:
        super().__init__(_ARGUMENTS, function)


call_operation = caller_of(_ARGUMENTS)
