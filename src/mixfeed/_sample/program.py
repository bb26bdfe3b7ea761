"""Compiling a batch's 8-bit RGB layers into the renderer's arrays, and running those.

All arithmetic is done for the whole batch before the first decode. Python runs several times slower just after a decode
has emptied the processor's caches, and it holds the GIL.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.borders import extend_borders
from mixfeed._pixels.copies import crop_pixels, crop_planes
from mixfeed._pixels.decode.encoded import EncodedPicture
from mixfeed._pixels.decode.picture import Patch, Picture, Planes
from mixfeed._pixels.filters import NEAREST, PADDING_MODES, Span
from mixfeed._pixels.kernel import Callee
from mixfeed._pixels.layers import IN_PLACE, NO_FILL, PICTURE, Canvas, Destination, Drawing, Source, pack_layer
from mixfeed._pixels.operation import PARAMETERS
from mixfeed._pixels.renderer import OPERATION, render_layers
from mixfeed._pixels.resample import resample
from mixfeed._pixels.scratch import scratch
from mixfeed._pixels.warp import WARPING, SourceAxis, warp_rgb
from mixfeed._sample.draw import planes_of
from mixfeed._sample.folding import folded
from mixfeed._sample.layer import Composite, Layer, PendingOperation
from mixfeed._sample.warp import Warp
from mixfeed._sample.window import Window

_KEPT = Destination(address=0, height=0, width=0, item_size=1, conversion=0)
_PICTURE = Source(offset=PICTURE, height=0, width=0)
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)
_NO_PATCH = Patch(_NO_PIXELS, 0, 0, 1)
_NO_PICTURE = Picture(_NO_PIXELS)
_NO_BYTES = np.empty(0, np.uint8)
_NO_SPAN = Span(start=0.0, step=1.0, length=0, low=0, high=0, radius=0, flipped=False)
_NOTHING_SHOWN = Window(0, 0)
_DECODED = (Picture, EncodedPicture)
_ZEROS = (0.0,) * PARAMETERS


@dataclass(slots=True)
class _Run:
    """Neighbouring layers that need one decode, and the part of the picture that they read."""

    drawable: Picture | Planes
    picture: Any
    """The same, or its planes as an array."""
    start: int
    stop: int
    top: int = 2**62
    bottom: int = 0
    left: int = 2**62
    right: int = 0
    reduction: int = 1


class Program:
    """Layers are added a row at a time. Each row has the whole workspace to itself."""

    def __init__(self) -> None:
        self._layers: list[bytes] = []
        self._operations: list[tuple[int, tuple[float, ...]]] = []
        self._warps: list[tuple] = []
        self._rows: list[list[_Run]] = []
        self._canvases: dict[Layer, int] = {}
        self._used = 0
        self._workspace_size = 0

    def begin_row(self) -> None:
        self._rows.append([])
        self._canvases.clear()
        self._used = 0

    def abandon_row(self) -> None:
        self._rows[-1].clear()

    def add(self, layer: Layer, destination: Destination) -> None:
        """Have ``layer`` rendered into ``destination``."""
        if layer.may_fold:
            layer = folded(layer)
        window = layer.window
        source = layer.source
        is_simple = not layer.operations and window.padding_mode == "constant"
        # The resampler can convert as it goes. A copy is quicker with no resampler at all.
        converts = destination.item_size == 4 and type(source) in _DECODED and _resamples_all(window)
        if is_simple and (destination.item_size == 1 or converts):
            self._draw(layer, IN_PLACE, destination)
        elif type(source) in _DECODED:
            self._draw(layer, self._reserve(layer), destination)
            self._used -= 3 * layer.height * layer.width  # nothing will read this canvas
        else:
            self._draw(layer, self._reserve(layer), destination)

    def compile(self) -> None:
        self._layer_bytes = np.frombuffer(bytearray().join(self._layers), np.uint8)
        workspace = scratch.at_least("workspace", self._workspace_size)
        self._tables = _as_bytes(self._operations, OPERATION), _as_bytes(self._warps, WARPING), workspace

    def run(self, row: int) -> None:
        for run in self._rows[row]:
            picture = run.picture
            if not run.bottom:
                patch = _NO_PATCH
            elif isinstance(picture, np.ndarray):
                patch = Patch(picture, 0, 0, 1)
            else:
                patch = picture.patch(run.top, run.bottom, run.left, run.right, run.reduction)
            render_layers(*patch, self._layer_bytes, run.start, run.stop, *self._tables)

    def _draw(self, layer: Layer, canvas: int, destination: Destination) -> None:
        """Fill a canvas with a folded layer."""
        composite = layer.source
        if type(composite) is not Composite:
            self._append(layer, canvas, destination, layer.operations)
            return
        unfinished = destination if canvas == IN_PLACE else _KEPT
        self._append_blank(layer, canvas, unfinished, (), composite.fill)
        for piece in composite.pieces:
            self._append(piece, canvas, unfinished, (), fills=False)
        self._append_blank(layer, canvas, destination, layer.operations, None)

    def _canvas_of(self, source: Layer) -> Source:
        if source not in self._canvases:  # views share the work that came before them
            self._canvases[source] = self._reserve(source)
            self._draw(folded(source), self._canvases[source], _KEPT)
        return Source(offset=self._canvases[source], height=source.height, width=source.width)

    def _reserve(self, layer: Layer) -> int:
        offset = self._used
        self._used += 3 * layer.height * layer.width
        self._workspace_size = max(self._workspace_size, self._used)
        return offset

    def _append_blank(
        self, layer: Layer, canvas: int, destination: Destination, operations: Any, fill: tuple[int, ...] | None
    ) -> None:
        """A layer that draws no picture, but only fills its canvas, or only finishes it."""
        window = Window(layer.height, layer.width)
        window.y.count = 0
        window.fill = fill or window.fill
        self._append(Layer(_NO_PICTURE, window), canvas, destination, operations, fills=fill is not None)

    def _append(self, layer: Layer, canvas: int, destination: Destination, operations: Any, fills: bool = True) -> None:
        drawable = layer.source
        source = self._canvas_of(drawable) if type(drawable) is Layer else _PICTURE
        is_planar = type(drawable) not in _DECODED
        window: Any = layer.window
        fill = window.fill if fills else NO_FILL
        if len(window.fill) != 3:
            raise MixfeedError(f"fill has {len(window.fill)} levels, but the image has 3 channels.")
        if type(window) is Window:
            rows_axis, columns_axis = window.source_axes
            rows = rows_axis.span(window.filter)
            columns = columns_axis.span(window.filter)
            drawer = _drawer_of(window, is_planar) if rows.length and columns.length else None
            if window.padding_mode != "constant":
                operations = [_border_operation(window), *operations]
        else:
            drawer, rows, columns = self._add_warp(window)
            window = _NOTHING_SHOWN
        if source is _PICTURE:
            self._read(drawable, rows, columns, is_shown=drawer is not None)

        drawing = Drawing(
            drawer.address if drawer else 0,
            is_planar and drawer is not crop_planes,
            drawer is resample and window.rows_first,
            window.transposed,
            len(self._warps) - 1,
            len(self._operations),
            len(operations),
        )
        place = Canvas(canvas, layer.height, layer.width, window.y.before, window.x.before)
        self._layers.append(pack_layer(source, rows, columns, drawing, place, fill, destination))
        self._rows[-1][-1].stop = len(self._layers)
        for operation, parameters in operations:
            self._operations.append((operation.address, parameters + _ZEROS[len(parameters) :]))

    def _read(self, drawable: Any, rows: Span, columns: Span, is_shown: bool) -> None:
        """Have the next layer's picture decoded as far as these spans need."""
        runs = self._rows[-1]
        if not runs or (is_shown and runs[-1].drawable is not drawable):
            picture = np.ascontiguousarray(planes_of(drawable)) if isinstance(drawable, Planes) else drawable
            runs.append(_Run(drawable, picture, len(self._layers), 0))
        if is_shown:
            run = runs[-1]
            if getattr(drawable, "is_reducible", False):
                reduction = _reduction_for(rows, columns)
                run.reduction = min(run.reduction, reduction) if run.bottom else reduction
            run.top = min(run.top, rows.low)
            run.bottom = max(run.bottom, rows.high)
            run.left = min(run.left, columns.low)
            run.right = max(run.right, columns.high)

    def _add_warp(self, warp: Warp) -> tuple[Callee | None, Span, Span]:
        """Its drawer, and spans with no output that say what it reads."""
        fields = warp.for_kernel(warp.filter)
        if fields is None:
            return None, _NO_SPAN, _NO_SPAN
        self._warps.append(fields)
        columns, rows = SourceAxis(*fields[0]), SourceAxis(*fields[1])
        spans = (_NO_SPAN._replace(low=axis.low, high=axis.high) for axis in (rows, columns))
        return warp_rgb, next(spans), next(spans)


def _resamples_all(window: Any) -> bool:
    return not window.padded and window.resamples and not window.transposed


def _drawer_of(window: Window, is_planar: bool) -> Callee:
    if window.resamples or window.transposed:
        return resample
    return crop_planes if is_planar and not (window.y.flipped or window.x.flipped) else crop_pixels


def _reduction_for(rows: Span, columns: Span) -> int:
    """The largest that leaves two pixels for each of the output's, in both directions."""
    step = min(rows.step, columns.step) if rows.radius != NEAREST else 1
    return next((reduction for reduction in (8, 4, 2) if step >= 2 * reduction), 1)


def _as_bytes(records: list[Any], dtype: np.dtype) -> np.ndarray:
    return np.array(records, dtype).view(np.uint8) if records else _NO_BYTES


def _border_operation(window: Window) -> PendingOperation:
    content = window.y.before, window.x.before, window.y.count, window.x.count
    return PendingOperation(extend_borders, (*content, PADDING_MODES.index(window.padding_mode)))
