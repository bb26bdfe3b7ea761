"""The one renderer: layers become commands of the core, which decodes and draws a whole batch without the GIL."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError, counted
from mixfeed._core import core
from mixfeed._decode.encoded import EncodedPicture
from mixfeed._sample.folding import as_folded_layer, folded
from mixfeed._sample.geometry import Warp, Window
from mixfeed._sample.layers import (
    CORE_DTYPES,
    HALVES,
    RGB,
    Blend,
    Composite,
    Drawable,
    Edited,
    Erase,
    Layer,
    PixelType,
    as_planes,
    as_tensor,
    bits,
    frame_of,
    planes_of,
    root_of,
    type_of,
    white_of,
    working_dtype,
)
from mixfeed._sample.operations import NEAREST, NEED_GREY_OR_RGB, PADDING_MODES, FloatFormat
from mixfeed._sample.outlines import polygons_as_runs
from mixfeed.fields._rasters import Outline

_NOWHERE = (0, 0, 0, 0)
_ZERO = (0.0,)
_CAST = FloatFormat(torch.float32)  # which leaves floats as they are


class Progress(NamedTuple):
    """How a worker shows which sample it is at."""

    heartbeat: np.ndarray
    """The cells that the core writes as it reaches each row."""
    parts: Sequence[int]
    samples: Sequence[int]
    begin: Callable[[int], None]
    """Does the same from Python. It raises if the job is no longer wanted."""


class _Medium(NamedTuple):
    """What all the layers of one stack are drawn in."""

    type: int
    channels: int
    white: float
    filter: int | None
    """In place of each layer's own."""


@functools.cache
def _medium_of(pixels: PixelType, filter: int | None) -> _Medium:
    channels, dtype = pixels
    filter = NEAREST if dtype == torch.bool else filter
    return _Medium(CORE_DTYPES.index(working_dtype(dtype)), channels, white_of(dtype), filter)


_RGB = _medium_of(RGB, None)
_BITMAP = _medium_of(PixelType(1, torch.bool), None)


class Renderer:
    """Begin a row, add what it draws, and so on. Nothing is decoded or drawn before ``run``."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._program = core.Program()
        self._progress = progress
        self._rows: list[int] = []
        self._images: dict[int, tuple[int, Any]] = {}
        """The core's image of each of the row's drawables, by its id. Views share the work that came before them."""
        self._encoded: dict[int, EncodedPicture] = {}
        self._failures: dict[int, Exception] = {}
        self._casts: list[tuple[np.ndarray, np.ndarray, torch.dtype]] = []
        """Values that the core cannot write where they belong: each with its destination, and that one's dtype."""

    def begin_row(self, row: int = 0) -> None:
        self._rows.append(row)
        self._images = {}
        progress = self._progress
        self._program.begin_row(progress.parts[row] if progress else 0, progress.samples[row] if progress else 0)

    def fail(self, error: Exception) -> None:
        """Give up the row that was last begun."""
        self._fail(len(self._rows) - 1, error)

    def _fail(self, place: int, error: Exception) -> None:
        self._program.abandon_row(place)
        self._failures.setdefault(self._rows[place], error)

    def run(self) -> dict[int, Exception]:
        """Draw every row, and return those that failed."""
        program = self._program
        while True:
            try:
                request = program.run(self._progress.heartbeat if self._progress else None)
                if self._progress:
                    self._progress.begin(self._rows[program.row])
                if request is None:
                    break
                # The core decodes only ordinary JPEGs itself.
                number, *region = request
                pixels, *place = self._encoded[number].patch(*region)
                program.supply(as_planes(pixels), *place)
            except Exception as error:
                self._fail(program.row, error)
        for values, out, dtype in self._casts:
            out[...] = bits(as_tensor(values, dtype))
        if self._encoded:
            next(iter(self._encoded.values())).decoding.seconds += program.decoding_seconds
        return self._failures

    # What a row draws. Each `out` is (C, H, W), or (T, C, H, W) for a clip, and the layer goes into its top left.

    def image(self, layer: Layer | None, out: np.ndarray, dtype: torch.dtype, converts: bool = True) -> None:
        """``out`` holds ``dtype``, and is padded with 0."""
        if out.ndim == 4:
            for number, frame in enumerate(out):
                self.image(frame_of(layer, number), frame, dtype, converts)
            return
        self._pad(layer, out, _ZERO)
        if layer is not None:
            self._finish(layer, self._destination(layer, out), dtype, converts)

    def values(self, layer: Layer | None, out: np.ndarray, pixels: PixelType, filter: int | None, fill: float) -> None:
        """A layer's values, with no conversion to floats. ``out`` holds ``pixels``, and is padded with ``fill``."""
        if out.ndim == 4:
            for number, frame in enumerate(out):
                self.values(frame_of(layer, number), frame, pixels, filter, fill)
            return
        medium = _medium_of(pixels, filter)
        if out.dtype != CORE_DTYPES[medium.type] or pixels.dtype in HALVES or out.strides[2] != out.itemsize:
            values = np.zeros(out.shape, CORE_DTYPES[medium.type])
            self._casts.append((values, out, pixels.dtype))
            out = values
        self._pad(layer, out, (fill,))
        if layer is not None:
            self._paint(layer, self._destination(layer, out), medium)

    def bitmap(self, drawable: Drawable, out: np.ndarray) -> None:
        """One object's mask. ``out`` is bool (H, W), or (T, H, W) for a track."""
        if out.ndim == 3:
            for number, frame in enumerate(out):
                self.bitmap(frame_of(drawable, number) or Outline([], *frame.shape), frame)
        else:
            self._paint_bitmap(drawable, self._program.destination(out[None]))

    def _pad(self, layer: Layer | None, out: np.ndarray, fill: Sequence[float]) -> None:
        if layer is None or out.shape[1:] != (layer.height, layer.width):
            kept = _NOWHERE if layer is None else (0, layer.height, 0, layer.width)
            self._program.fill(self._program.destination(out), kept, fill)

    def _destination(self, layer: Layer, out: np.ndarray) -> int:
        return self._program.destination(out[:, : layer.height, : layer.width])

    # Layers.

    def _finish(self, layer: Layer, out: int, dtype: torch.dtype, converts: bool = True) -> None:
        """Draw an image, and convert it as its format says."""
        pixels = type_of(root_of(layer))
        medium = _RGB if pixels is RGB else _medium_of(pixels, None)
        format = layer.format if converts else None
        is_plain = not layer.operations and layer.window.shows_all_of(layer.source) and not layer.may_fold
        if format is not None or dtype in HALVES:
            conversion = (format or _CAST).conversion(medium.channels, medium.white, dtype)
            self._program.convert(self._image_of(layer.source if is_plain else layer, medium), out, conversion)
        elif is_plain and type(layer.source) is Edited:
            self._paint_edited(layer.source, out)
        else:
            self._paint(layer, out, medium)

    def _paint(self, layer: Layer, out: int, medium: _Medium) -> None:
        """Draw a layer's geometry and colour."""
        program = self._program
        if layer.may_fold:
            layer = folded(layer)
        source, window = layer.source, layer.window
        if type(source) is Composite:
            program.fill(out, _NOWHERE, _fill_of(layer, source.fill, medium))
            for piece in source.pieces:
                self._draw(piece, out, medium)
        elif not window.padded:
            self._draw(layer, out, medium)
        elif type(window) is Window and window.padding_mode != "constant":
            self._draw(layer, out, medium)
            program.extend(out, window.content, PADDING_MODES.index(window.padding_mode))
        else:
            program.fill(
                out, window.content if type(window) is Window else _NOWHERE, _fill_of(layer, window.fill, medium)
            )
            self._draw(layer, out, medium)
        if layer.operations:
            if medium is not _RGB:
                _check_can_recolour(layer, medium)
            for operation, parameters in layer.operations:
                program.recolour(out, operation, parameters)

    def _draw(self, layer: Layer, out: int, medium: _Medium) -> None:
        """Draw what the layer's window shows of its source, and leave the padding alone."""
        source: Any = layer.source
        table = layer.table
        while type(source) is Layer and table is None and not source.may_fold and source.shows_only_source:
            source, table = source.source, source.table
        window = layer.window
        filter = window.filter if medium.filter is None else medium.filter
        if isinstance(window, Warp):
            if not window.readable.is_empty:  # as a tile's is if only its padding is in view
                self._program.warp(self._image_of(source, medium), out, window.for_core(filter), table)
        elif window.y.count and window.x.count:
            self._program.draw(self._image_of(source, medium), out, window.for_core(filter), table)

    def _image_of(self, drawable: Any, medium: _Medium) -> int:
        """The core's image that holds a drawable."""
        program = self._program
        kind = type(drawable)
        if id(drawable) in self._images:
            return self._images[id(drawable)][0]
        if hasattr(kind, "add_to"):  # it is still encoded
            image = drawable.add_to(program)
            self._encoded[image] = drawable
        elif kind not in (Layer, Edited, Outline):
            image = program.source(planes_of(drawable))
        else:
            image = program.canvas(medium.type, medium.channels, drawable.height, drawable.width)
            if medium is _BITMAP:
                self._paint_bitmap(drawable, image)
            elif kind is Edited:
                self._paint_edited(drawable, image)
            else:
                self._paint(drawable, image, medium)
        self._images[id(drawable)] = image, drawable  # which keeps its id from being used again
        return image

    def _paint_edited(self, image: Edited, out: int) -> None:
        program = self._program
        medium = _medium_of(image.type, None)
        self._finish(image.base, out, torch.float32 if image.dtype in HALVES else image.dtype)
        for edit in image.edits:
            if type(edit) is Blend:
                program.blend(self._image_of(edit.other, medium), out, edit.own_share)
                continue
            if isinstance(edit.where, np.ndarray):
                program.paste(
                    self._image_of(edit.other, medium), program.source(np.ascontiguousarray(edit.where)[None]), out
                )
                continue
            rows, columns = edit.where
            size = rows.stop - rows.start, columns.stop - columns.start
            if not all(size):
                continue
            if type(edit) is Erase:
                values = edit.values.astype(CORE_DTYPES[medium.type], copy=False)
                source, window = program.source(np.broadcast_to(values, (medium.channels, *size))), Window(*size)
            else:
                source, window = self._image_of(edit.other, medium), Window(image.height, image.width)
                window.y.crop(rows.start, size[0])
                window.x.crop(columns.start, size[1])
            window.y.crop(-rows.start, image.height)
            window.x.crop(-columns.start, image.width)
            program.draw(source, out, window.for_core(NEAREST), None)

    def _paint_bitmap(self, drawable: Any, out: int) -> None:
        """Objects are never repeated in padding, and an outline is drawn straight at the output's size."""
        self._program.fill(out, _NOWHERE, _ZERO)
        layer = as_folded_layer(drawable)
        outline, window = layer.source, layer.window
        if type(outline) is not Outline or (isinstance(outline.shape, dict) and isinstance(window, Warp)):
            self._draw(layer, out, _BITMAP)
        elif outline.shape and not window.shown.is_empty:
            runs: Any = outline.shape
            if not isinstance(runs, dict):
                runs, window = polygons_as_runs(runs, window)
            counts = runs["counts"].encode() if isinstance(runs["counts"], str) else bytes(runs["counts"])
            height, width = runs["size"]
            self._program.draw_runs(counts, height, width, out, window.for_core(NEAREST))


def _fill_of(layer: Layer, levels: tuple[int, ...], medium: _Medium) -> Sequence[float]:
    if layer.fill is not None:
        return (float(layer.fill),)
    if len(levels) != medium.channels:
        if len(set(levels)) > 1:
            raise MixfeedError(
                f"fill has {len(levels)} levels, but the image has {counted(medium.channels, 'channels')}. Give it one."
            )
        levels = levels[:1]
    return levels if medium.white == 255 else [level * medium.white / 255 for level in levels]


def _check_can_recolour(layer: Layer, medium: _Medium) -> None:
    if medium.channels not in (1, 3) and any(operation in NEED_GREY_OR_RGB for operation, _ in layer.operations):
        raise MixfeedError(
            f"Contrast, saturation, hue and greyscale take 1 or 3 channels, but the image has {medium.channels}. "
            "Change only its brightness, or give the further channels a field of their own."
        )
    picture = root_of(layer)
    dtype = type_of(picture).dtype
    if not dtype.is_floating_point and dtype not in (torch.uint8, torch.uint16):
        raise MixfeedError(f"Colour transforms take uint8, uint16 or float images, not {dtype}. Convert it.")
    if dtype.is_floating_point and type(picture) is not Edited:
        values = planes_of(picture)
        if not (values.min() >= 0 and values.max() <= 1):
            raise MixfeedError(
                f"Colour transforms take float images from 0 to 1, but this one runs from {values.min():g} to "
                f"{values.max():g}. Scale it to that range, and put colour transforms before any normalising."
            )
