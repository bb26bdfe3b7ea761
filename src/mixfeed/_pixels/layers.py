"""Rendering as data: the record that tells the renderer how to draw one layer of 8-bit RGB."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import float32, int64, uint8

from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.filters import Span
from mixfeed._pixels.kernel import Callee, array, caller_of, dtype_of

PICTURE = -1
"""As a source: the pixels that were just decoded."""
IN_PLACE = -1
"""As a canvas: the destination itself."""


class Source(NamedTuple):
    offset: int
    """``PICTURE``, or where an earlier canvas lies in the workspace."""
    height: int
    width: int


class Canvas(NamedTuple):
    offset: int
    """``IN_PLACE``, or where it lies in the workspace."""
    height: int
    width: int
    top: int
    left: int
    """Where the drawn pixels begin."""


class Fill(NamedTuple):
    """The levels around the drawn pixels."""

    red: int
    green: int
    blue: int


NO_FILL = Fill(-1, -1, -1)
"""For a layer that draws on a canvas which others have begun."""


class Destination(NamedTuple):
    """Contiguous (3, height, width) planes of the batch. A layer goes into their top left."""

    address: int
    """0 if the canvas is only kept for later layers."""
    height: int
    width: int
    item_size: int
    conversion: int
    """The address of ``FloatFormat.for_rgb``, unless the planes are uint8."""


class Drawing(NamedTuple):
    drawer: int
    """The address of a ``Drawer``, or 0 if nothing of the source is in view."""
    interleaves: bool
    """Whether the source is planes, and the drawer takes interleaved pixels."""
    rows_first: bool
    transposed: bool
    warp: int
    """For a warp, the number of its ``Warping``. The spans then only say what it reads."""
    first_operation: int
    operation_count: int


class CompiledLayer(NamedTuple):
    source: Source
    rows: Span
    columns: Span
    drawing: Drawing
    canvas: Canvas
    fill: Fill
    destination: Destination


LAYER = dtype_of(CompiledLayer)
_NUMBERS = [LAYER[part][name] for part in CompiledLayer._fields for name in LAYER[part].names or ()]
_FLAT_LAYER = struct.Struct("".join(number.char for number in _NUMBERS))


def pack_layer(
    source: tuple, rows: tuple, columns: tuple, drawing: tuple, canvas: tuple, fill: tuple, destination: tuple
) -> bytes:
    """One ``LAYER``. NumPy takes several times as long over nested tuples."""
    return _FLAT_LAYER.pack(*source, *rows, *columns, *drawing, *canvas, *fill, *destination)


_DRAWER_ARGUMENTS = (
    numba.types.NamedTuple([array(uint8, 3, readonly=True), int64, int64, int64], Patch),
    numba.from_dtype(LAYER),
    array(uint8, 1),
    array(float32, 1),
    array(uint8, 3),
)

Drawer: Callable[[Any], Callee] = functools.partial(Callee, _DRAWER_ARGUMENTS)
"""Decorates ``function(patch, layer, warp_bytes, terms, out)``, which draws a layer's source into the planes ``out``.

If ``terms`` holds three shifts and three divisors, ``out`` is the bytes of float32 planes.
"""

call_drawer = caller_of(_DRAWER_ARGUMENTS)
