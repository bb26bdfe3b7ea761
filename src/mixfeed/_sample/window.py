"""Any run of crops, pads, resizes, flips and transpositions, folded into one map from source to output."""

from __future__ import annotations

import math

import numpy as np

from mixfeed._pixels.resample import BICUBIC, BILINEAR, NEAREST, Span

_SLACK = 1e-6  # keeps rounding error from pulling in a neighbouring pixel, or from leaving none


class Axis:
    """One axis of the source, as the output shows it.

    The output is ``size`` pixels long. After ``before`` pixels of padding come ``count`` pixels of content, which
    cover the source from ``start`` in strides of ``step`` (backwards if ``flipped``). A filter may read source
    pixels ``low`` to ``high``: cropping before a resize hides the rest from it, and cropping after does not.
    """

    __slots__ = ("before", "count", "flipped", "high", "low", "size", "start", "step")

    def __init__(self, size: int) -> None:
        self.size = self.count = self.high = size
        self.before = self.low = 0
        self.start, self.step, self.flipped = 0.0, 1.0, False

    def crop(self, offset: int, size: int) -> None:
        """Keep ``size`` pixels from ``offset``. What lies outside the output so far becomes padding."""
        if self.count == self.size and 0 <= offset <= self.size - size:
            self.start += self.step * (self.size - size - offset if self.flipped else offset)
            self.count = self.size = size
            return
        end = self.before + self.count
        first, last = max(offset, self.before), min(offset + size, end)
        self.start += self.step * (end - last if self.flipped else first - self.before)
        self.before, self.count, self.size = min(first - offset, size), max(0, last - first), size

    def resize(self, size: int) -> None:
        """Only for an axis without padding."""
        if size != self.size:
            extent = self.count * self.step
            self.low, self.high = int(self.start + _SLACK), math.ceil(self.start + extent - _SLACK)
            self.step, self.count, self.size = extent / size, size, size

    def flip(self) -> None:
        self.flipped, self.before = not self.flipped, self.size - self.before - self.count

    def scaled(self, factor: int) -> Axis:
        """The same view of an image that is ``factor`` times as large."""
        axis = Axis(self.size * factor)
        axis.count, axis.before, axis.start = self.count * factor, self.before * factor, self.start * factor
        axis.low, axis.high, axis.step, axis.flipped = self.low * factor, self.high * factor, self.step, self.flipped
        return axis

    def span(self, radius: int) -> Span:
        """What the resampler needs, narrowed to the source pixels that matter."""
        start, step = self.start, self.step
        if step == 1.0 and start.is_integer():
            radius = NEAREST
        reach = (radius * step if step > 1.0 else radius) - step / 2
        low, high = int(start - reach), int(start + self.count * step + reach + _SLACK) + 1
        low, high = low if low > self.low else self.low, high if high < self.high else self.high
        return start, step, self.count, low, high, radius, self.flipped

    def nearest(self) -> np.ndarray:
        """The source pixel under the centre of each pixel of content."""
        centres = self.start + (np.arange(self.count) + 0.5) * self.step
        return (centres[::-1] if self.flipped else centres).astype(np.int64).clip(self.low, self.high - 1)

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        """Source coordinates as output coordinates."""
        along = (coordinates - self.start) / self.step
        return self.before + (self.count - along if self.flipped else along)


class Window:
    """``y`` and ``x`` are the output's axes. If ``transposed``, ``y`` runs along the source's columns."""

    __slots__ = ("fill", "filter", "transposed", "x", "y")

    def __init__(self, y: Axis, x: Axis) -> None:
        self.y, self.x = y, x
        self.transposed, self.filter, self.fill = False, BILINEAR, (0, 0, 0)

    @property
    def padded(self) -> bool:
        return self.y.count != self.y.size or self.x.count != self.x.size

    @property
    def mirrored(self) -> bool:
        """Whether left hands have become right hands."""
        return self.y.flipped ^ self.x.flipped ^ self.transposed

    @property
    def source_axes(self) -> tuple[Axis, Axis]:
        """The axes that run along the source's rows and along its columns."""
        return (self.x, self.y) if self.transposed else (self.y, self.x)

    @property
    def rows_first(self) -> bool:
        """Whether to resample down the source's columns before resampling along its rows."""
        rows, columns = (self.x, self.y) if self.transposed else (self.y, self.x)
        if self.filter != BICUBIC:
            return rows.step > 1.0  # the horizontal pass is the dearer, so it gets the fewer rows
        # Overshoot is clipped after each pass, so matching Pillow takes its order too.
        lost_rows, lost_columns = (round((axis.high - axis.low) * (1 - 1 / axis.step)) for axis in (rows, columns))
        return lost_rows > max(0, 2 * lost_columns)

    @property
    def content(self) -> tuple[slice, slice]:
        """The part of the output that is not padding."""
        y, x = self.y, self.x
        return slice(y.before, y.before + y.count), slice(x.before, x.before + x.count)

    def transpose(self) -> None:
        self.y, self.x, self.transposed = self.x, self.y, not self.transposed

    def scaled(self, factor: int) -> Window:
        window = Window(self.y.scaled(factor), self.x.scaled(factor))
        window.transposed, window.filter, window.fill = self.transposed, self.filter, self.fill
        return window

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) source x and y as output x and y."""
        x, y = (points[..., 1], points[..., 0]) if self.transposed else (points[..., 0], points[..., 1])
        return np.stack([self.x.project(x), self.y.project(y)], axis=-1)

    def fill_padding(self, out: np.ndarray, value: int) -> None:
        """Fill this window's padding in the (H, W) array ``out``, which may be larger than the output."""
        fill_around(out[: self.y.size, : self.x.size], *self.content, value)


def fill_around(out: np.ndarray, rows: slice, columns: slice, value: int) -> None:
    """Fill all of ``out`` except ``[..., rows, columns]``."""
    out[..., : rows.start or 0, :] = out[..., rows.stop :, :] = value
    out[..., rows, : columns.start or 0] = out[..., rows, columns.stop :] = value
