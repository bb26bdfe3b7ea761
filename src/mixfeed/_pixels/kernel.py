"""How kernels are compiled: on first use, once, without the GIL, and cached on disk where that is possible."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numba
from numba import types

_compiling = threading.Lock()
_last_compiled = 0.0

# Numba's own error model checks every division for zero, which stops loops from being vectorised.
helper = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Marks a function that only kernels call."""


def array(dtype: Any, dimensions: int, *, readonly: bool = False) -> types.Array:
    return types.Array(dtype, dimensions, "C", readonly=readonly)


def kernel(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile for exactly these types. Arrays must be contiguous.

    One signature also keeps Numba's cache safe when many ranks fill it at once.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _compiling:
                    compiled = compiled or _compile(function, argument_types)
            return compiled(*arguments)

        return call

    return decorate


def compiled_since(moment: float) -> bool:
    """Whether any thread has been compiling since ``time.monotonic()`` gave ``moment``."""
    return _compiling.locked() or _last_compiled > moment


def no_compiling() -> threading.Lock:
    """Hold this while forking, so that no child inherits Numba's locks held."""
    return _compiling


def forget_lock() -> None:
    """For a child that was forked under ``no_compiling``."""
    global _compiling
    _compiling = threading.Lock()


os.register_at_fork(after_in_child=forget_lock)


def _compile(function: Callable[..., Any], argument_types: tuple) -> Callable[..., Any]:
    global _last_compiled
    build = functools.partial(numba.njit, argument_types, nogil=True, error_model="numpy")
    try:
        dispatcher = build(cache=True)(function)
    except Exception:  # no folder can take the cache, the disk is full, or a cached file is damaged
        dispatcher = build(cache=False)(function)
    _last_compiled = time.monotonic()
    return dispatcher
