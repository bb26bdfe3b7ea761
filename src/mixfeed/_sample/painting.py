"""Turning a picture and its pending work into pixels."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.output import FloatFormat
from mixfeed._pixels.resample import resample
from mixfeed._pixels.scratch import scratch
from mixfeed._sample.window import Window

Colour = Sequence[tuple[Callable[..., Any], tuple]]


class Painting:
    """All arithmetic is done when this is made, for the whole batch in one go.

    Python runs several times slower just after a decode has emptied the processor's caches, and it holds the GIL.
    """

    __slots__ = ("_colour", "_format", "_layout", "_out", "_picture", "_reach", "_straight", "_window")

    def __init__(
        self, picture: Picture, window: Window, colour: Colour, format: FloatFormat | None, out: np.ndarray
    ) -> None:
        """The pixels will go into the top left of ``out``, a contiguous (C, H, W) array."""
        self._picture, self._window, self._colour, self._format = picture, window, colour, format
        y, x, transposed = window.y, window.x, window.transposed
        padded = y.count != y.size or x.count != x.size
        terms: tuple[float, ...] = ()
        if format is not None and format.is_plain_float32 and not (colour or transposed or padded):
            terms, out = format.shift + format.divisor, out.view(np.uint8)
        self._out, self._layout = out, None
        self._straight = bool(terms) or (format is None and not colour and not padded)
        if y.count and x.count:
            down, across = y.span(window.filter), x.span(window.filter)
            rows, columns = (across, down) if transposed else (down, across)
            self._reach = rows[3], rows[4], columns[4]
            placing = window.rows_first, transposed, y.before, x.before
            self._layout = np.frombuffer(array.array("d", rows + columns + placing + terms))

    def paint(self) -> None:
        planes = self._out if self._straight else self._planes()
        if self._layout is not None:
            pixels, first_row = self._picture.patch(*self._reach)
            resample(pixels, first_row, self._layout, planes)
        if not self._straight:
            self._finish(planes)

    def _planes(self) -> np.ndarray:
        if self._format is None and not self._colour:
            return self._out
        return scratch.take("planes", (3, self._window.y.size, self._window.x.size))

    def _finish(self, planes: np.ndarray) -> None:
        if self._window.padded:
            for plane, level in zip(planes, self._window.fill):
                self._window.fill_padding(plane, level)
        for change, arguments in self._colour:
            change(planes, *arguments)
        if self._format is not None:
            self._format.write(planes, self._out)
        elif planes is not self._out:
            self._out[:, : planes.shape[1], : planes.shape[2]] = planes
