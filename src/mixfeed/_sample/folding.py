"""Joining a stack of layers around a warp or a mosaic, so that each picture is resampled once and no canvas is made."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from mixfeed._sample.geometry import BLACK, Affine, Axis, Rectangle, Warp, Window, first_pixel_from
from mixfeed._sample.layers import Composite, Layer
from mixfeed._sample.operations import NEAREST

_SLACK = 1e-6


class _Piece(NamedTuple):
    """The part ``readable`` of ``source``, through ``matrix``, as far as it falls in ``bounds`` of the output."""

    source: Any
    matrix: Affine
    readable: Rectangle
    bounds: Rectangle
    filter: int


class _Flat(NamedTuple):
    pieces: list[_Piece]
    fill: tuple[int, ...] | None
    """An image's levels between the pieces. None if they cover everything."""


class OpenWindow(Window):
    """A window on a region of a picture, such as one person's, whose surroundings a later warp brings into view.

    Its axes lie on the region, which ``region`` takes the picture's coordinates to. The region may leave the picture,
    so crops, resizes and warps all join it, and padding is worked out only at the end.
    """

    __slots__ = ("_picture", "_region")

    def __init__(self, height: int, width: int, region: Affine, picture: Rectangle) -> None:
        super().__init__(height, width)
        self._region = region
        self._picture = picture

    @property
    def matrix(self) -> Affine:
        return self._region.then(super().matrix)

    def warped(self, matrix: Affine, size: tuple[int, int], filter: int, fill: tuple[int, ...]) -> OpenWindow:
        window = OpenWindow(*size, self.matrix.then(matrix), self._picture)
        window.filter = max(filter, self.filter)
        window.fill = fill
        return window

    def copy(self) -> OpenWindow:
        twin: Any = super().copy()
        twin._region = self._region
        twin._picture = self._picture
        return twin

    def settled(self) -> Window | Warp:
        stage = _geometry_of(_Piece(None, self.matrix, self._picture, self.shown, self.filter), self.size, self.fill)
        stage.folds |= self.folds
        return stage


def folded(layer: Layer) -> Layer:
    """A layer that shows the same. Its source is a ``Composite`` only if its window shows all of that."""
    if not layer.may_fold:
        return layer
    flat = _flatten(layer)
    size = layer.height, layer.width
    fill = flat.fill or BLACK
    pieces = [Layer(piece.source, _geometry_of(piece, size, fill), fill=layer.fill) for piece in flat.pieces]
    if len(pieces) == 1:
        result = Layer(pieces[0].source, pieces[0].window, layer.operations, layer.format, layer.fill)
    else:
        result = Layer(Composite(pieces, *size, fill), Window(*size), layer.operations, layer.format, layer.fill)
    for one in (*pieces, result):
        one.may_fold = False
    return result


def as_folded_layer(drawable: Any) -> Layer:
    """A layer, folded; or a picture or an outline, as a layer that shows all of it."""
    return folded(drawable) if type(drawable) is Layer else Layer(drawable, Window(drawable.height, drawable.width))


def _flatten(layer: Layer) -> _Flat:
    """What ``layer`` shows, before its own operations."""
    window = layer.window
    source = layer.source
    own_fill = window.fill if window.padded else None
    inner = None
    if type(source) is Composite:
        inner = _Flat([piece for tile in source.pieces for piece in _flatten(tile).pieces], source.fill)
    elif type(source) is Layer and source.is_only_geometry:
        inner = _flatten(source)

    matrix = window.matrix
    bounds = window.bounds
    filter = window.filter if window.resamples else NEAREST
    if inner is not None:
        is_image = layer.fill is None
        needs_two_fills = is_image and None not in (inner.fill, own_fill) and inner.fill != own_fill
        turns_twice = not matrix.keeps_axes and not all(piece.matrix.keeps_axes for piece in inner.pieces)
        enlarges = max(_scales(matrix)) > 1 + _SLACK
        if not needs_two_fills and not turns_twice and not (enlarges and _would_part_badly(inner.pieces)):
            pieces = inner.pieces
            if enlarges:
                pieces = [_without_lost_detail(piece, inner.fill or BLACK, layer.fill) for piece in pieces]
            pieces = [_through(piece, window, matrix, bounds, filter) for piece in pieces]
            return _Flat(pieces, own_fill or inner.fill)
    return _Flat([_Piece(source, matrix, window.readable, bounds, filter)], own_fill)


def _scales(matrix: Affine) -> tuple[float, ...]:
    if matrix.keeps_axes:
        return abs(matrix.xx + matrix.xy), abs(matrix.yx + matrix.yy)
    return (math.sqrt(abs(matrix.determinant)),)


def _would_part_badly(tiles: list[_Piece]) -> bool:
    """Whether tiles that are drawn by themselves, on whole upright pixels, would leave seams or cover each other."""
    if len(tiles) < 2 or all(min(_scales(tile.matrix)) > 1 - _SLACK for tile in tiles):
        return False
    edges = (edge for tile in tiles for edge in tile.bounds)
    return any(abs(edge - round(edge)) > _SLACK for edge in edges) or not all(tile.matrix.keeps_axes for tile in tiles)


def _without_lost_detail(piece: _Piece, levels: tuple[int, ...], fill: Any) -> _Piece:
    """A piece that shrinks is drawn by itself first, or enlarging it would bring back what shrinking has lost."""
    if min(_scales(piece.matrix)) > 1 - _SLACK:
        return piece
    shown = piece.matrix.around(piece.readable).within(piece.bounds)
    left, top, right, bottom = map(first_pixel_from, shown)
    whole = Rectangle(0, 0, right - left, bottom - top)
    if whole.is_empty:
        return piece
    moved = piece._replace(matrix=piece.matrix.then(Affine.shift(-left, -top)), bounds=whole)
    drawn = Layer(piece.source, _geometry_of(moved, (bottom - top, right - left), levels), fill=fill)
    drawn.may_fold = False
    return _Piece(drawn, Affine.shift(left, top), whole, piece.bounds, NEAREST)


def _through(piece: _Piece, window: Window | Warp, matrix: Affine, bounds: Rectangle, filter: int) -> _Piece:
    readable = piece.readable
    visible = piece.bounds.within(window.readable)
    if window.resamples and piece.matrix.keeps_axes:  # what was cropped before a resample is hidden from its filter
        readable = readable.within(piece.matrix.inverse().around(visible))
    if matrix.keeps_axes:
        bounds = matrix.around(visible).within(bounds)
    return _Piece(piece.source, piece.matrix.then(matrix), readable, bounds, max(piece.filter, filter))


def _geometry_of(piece: _Piece, size: tuple[int, int], fill: tuple[int, ...]) -> Window | Warp:
    matrix = piece.matrix
    if not matrix.keeps_axes:
        return Warp(matrix, size, piece.readable, piece.bounds, piece.filter, fill, folds=True)
    shown = matrix.around(piece.readable).within(piece.bounds)
    columns = piece.readable[::2]
    rows = piece.readable[1::2]
    window = Window(*size)
    window.filter = piece.filter
    window.fill = fill
    window.transposed = matrix.transposes
    if window.transposed:
        _place(window.x, matrix.xy, matrix.x0, shown[::2], rows)
        _place(window.y, matrix.yx, matrix.y0, shown[1::2], columns)
    else:
        _place(window.x, matrix.xx, matrix.x0, shown[::2], columns)
        _place(window.y, matrix.yy, matrix.y0, shown[1::2], rows)
    return window


def _place(axis: Axis, scale: float, offset: float, shown: tuple, readable: tuple) -> None:
    """Give ``axis`` the output pixels whose centres lie in ``shown``, at ``scale * source + offset``."""
    first, stop = map(first_pixel_from, shown)
    axis.before = first
    axis.count = stop - first
    axis.flipped = scale < 0
    axis.step = _snapped(1 / abs(scale))
    axis.start = _snapped(((stop if axis.flipped else first) - offset) / scale)
    axis.low = int(readable[0] + _SLACK)
    axis.high = max(math.ceil(readable[1] - _SLACK), axis.low + 1)


def _snapped(number: float) -> float:
    """Rounding error must not turn a copy into a resample."""
    return float(round(number)) if abs(number - round(number)) < 1e-9 else number
