"""Pixel operations: kernels of one signature, which the renderer calls by their addresses.

So the renderer's loop needs no list of them, and each is compiled only when a chain first uses it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float64, int64, types, uint8
from numba.extending import intrinsic

from mixfeed._pixels.kernel import array, compile_once

PARAMETERS = 8
"""The most numbers that an operation can take."""

_ARGUMENTS = (array(uint8, 3), array(float64, 1))


class Operation:
    """Decorates ``function(planes, parameters)``, which changes contiguous (3, h, w) uint8 planes in place."""

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], None]) -> None:
        self._function = function
        self.name = function.__name__

    @functools.cached_property
    def address(self) -> int:
        compiled = compile_once(self._function, _ARGUMENTS).overloads[_ARGUMENTS]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_operation(_: Any, address: Any, planes: Any, parameters: Any) -> Any:
    """Run the operation at ``address``. It is called as Numba calls its own functions, so its errors pass on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, _ARGUMENTS)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, _ARGUMENTS, arguments[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(int64, *_ARGUMENTS), emit
