"""Compiling a batch's 8-bit RGB layers into the renderer's arrays, and running those.

All arithmetic is done for the whole batch before the first decode. Python runs several times slower just after a decode
has emptied the processor's caches, and it holds the GIL.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture, Planes
from mixfeed._pixels.operation import PARAMETERS
from mixfeed._pixels.renderer import (
    IN_PLACE,
    LAYER,
    OPERATION,
    PICTURE,
    CompiledLayer,
    Destination,
    Source,
    render_layers,
)
from mixfeed._pixels.scratch import scratch
from mixfeed._sample.draw import planes_of
from mixfeed._sample.layer import Layer

_KEPT = Destination(address=0, height=0, width=0, item_size=1, conversion=0)
_INTERLEAVED_PICTURE = Source(offset=PICTURE, height=0, width=0, planar=False)
_PLANAR_PICTURE = Source(offset=PICTURE, height=0, width=0, planar=True)
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)
_ZEROS = (0.0,) * PARAMETERS


@dataclass(slots=True)
class _Run:
    """Neighbouring layers that need one decode, and the part of the picture that they read."""

    picture: Picture | Planes
    start: int
    stop: int
    top: int = 2**62
    bottom: int = 0
    right: int = 0


class Program:
    """Layers are added a row at a time. Each row has the whole workspace to itself."""

    def __init__(self) -> None:
        self._layers: list[CompiledLayer] = []
        self._operations: list[tuple[int, tuple[float, ...]]] = []
        self._rows: list[list[_Run]] = []
        self._canvases: dict[Layer, int] = {}
        self._used = 0
        self._workspace_size = 0

    def begin_row(self) -> None:
        self._rows.append([])
        self._canvases.clear()
        self._used = 0

    def add(self, layer: Layer, destination: Destination) -> None:
        """Have ``layer`` rendered into ``destination``."""
        source = self._source_of(layer)
        window = layer.window
        converts_as_it_goes = destination.item_size == 4 and not window.transposed and not window.padded
        if not layer.operations and (destination.item_size == 1 or converts_as_it_goes):
            self._append(layer, source, IN_PLACE, destination)
        else:
            self._append(layer, source, self._reserve(layer), destination)
            self._used -= 3 * layer.height * layer.width  # nothing will read this canvas

    def compile(self) -> None:
        self._layer_bytes = np.array(self._layers, LAYER).view(np.uint8)
        self._operation_bytes = np.array(self._operations, OPERATION).view(np.uint8)
        self._workspace = scratch.take("workspace", (self._workspace_size,))

    def run(self, row: int) -> None:
        for run in self._rows[row]:
            picture = run.picture
            if not run.bottom:
                pixels, first_row = _NO_PIXELS, 0
            elif type(picture) is Planes:
                pixels, first_row = np.ascontiguousarray(planes_of(picture)), 0
            else:
                pixels, first_row = picture.patch(run.top, run.bottom, run.right)  # type: ignore[union-attr]
            render_layers(
                pixels, first_row, self._layer_bytes, run.start, run.stop, self._operation_bytes, self._workspace
            )

    def _source_of(self, layer: Layer) -> Source:
        source: Any = layer.source
        if type(source) is not Layer:
            return _PLANAR_PICTURE if type(source) is Planes else _INTERLEAVED_PICTURE
        if source not in self._canvases:  # views share the work that came before them
            beneath = self._source_of(source)
            self._canvases[source] = self._reserve(source)
            self._append(source, beneath, self._canvases[source], _KEPT)
        return Source(offset=self._canvases[source], height=source.height, width=source.width, planar=True)

    def _reserve(self, layer: Layer) -> int:
        offset = self._used
        self._used += 3 * layer.height * layer.width
        self._workspace_size = max(self._workspace_size, self._used)
        return offset

    def _append(self, layer: Layer, source: Source, canvas: int, destination: Destination) -> None:
        window = layer.window
        rows_axis, columns_axis = window.source_axes
        rows = rows_axis.span(window.filter)
        columns = columns_axis.span(window.filter)
        if len(window.fill) != 3:
            raise MixfeedError(f"fill has {len(window.fill)} levels, but the image has 3 channels.")

        runs = self._rows[-1]
        if source.offset == PICTURE:
            if not runs or runs[-1].picture is not layer.source:
                runs.append(_Run(layer.source, len(self._layers), 0))  # type: ignore[arg-type]
            if rows.length and columns.length:
                run = runs[-1]
                run.top = min(run.top, rows.low)
                run.bottom = max(run.bottom, rows.high)
                run.right = max(run.right, columns.high)

        self._layers.append(
            CompiledLayer(
                source=source,
                rows=rows,
                columns=columns,
                rows_first=window.rows_first,
                transposed=window.transposed,
                canvas=canvas,
                height=layer.height,
                width=layer.width,
                top=window.y.before,
                left=window.x.before,
                fill=window.fill,  # type: ignore[arg-type]
                first_operation=len(self._operations),
                operation_count=len(layer.operations),
                destination=destination,
            )
        )
        runs[-1].stop = len(self._layers)
        for operation, parameters in layer.operations:
            self._operations.append((operation.address, parameters + _ZEROS[len(parameters) :]))
