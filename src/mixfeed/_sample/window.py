"""Any run of crops, pads, resizes, flips and transpositions, folded into one map from source to output."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from mixfeed._sample.affine import Affine, Rectangle
from mixfeed._sample.operations import BILINEAR

_SLACK = 1e-6  # keeps rounding error from pulling in a neighbouring pixel, or from leaving none

BLACK = (0, 0, 0)
_AXIS_FIELDS = operator.attrgetter("before", "count", "start", "step", "low", "high", "flipped")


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
        self.start = 0.0
        self.step = 1.0
        self.flipped = False

    def crop(self, offset: int, size: int) -> None:
        """Keep ``size`` pixels from ``offset``. What lies outside the output so far becomes padding."""
        if self.count == self.size and 0 <= offset <= self.size - size:
            self.start += self.step * (self.size - size - offset if self.flipped else offset)
            self.count = self.size = size
            return
        end = self.before + self.count
        first = max(offset, self.before)
        last = min(offset + size, end)
        self.start += self.step * (end - last if self.flipped else first - self.before)
        self.before = min(first - offset, size)
        self.count = max(0, last - first)
        self.size = size

    def resize(self, size: int) -> None:
        """Only for an axis without padding."""
        if size != self.size:
            extent = self.count * self.step
            self.low = int(self.start + _SLACK)
            self.high = math.ceil(self.start + extent - _SLACK)
            self.step = extent / size
            self.count = self.size = size

    def flip(self) -> None:
        self.flipped = not self.flipped
        self.before = self.size - self.before - self.count

    def scaled(self, factor: int) -> Axis:
        """The same view of an image that is ``factor`` times as large."""
        axis = Axis(self.size * factor)
        axis.count = self.count * factor
        axis.before = self.before * factor
        axis.start = self.start * factor
        axis.low = self.low * factor
        axis.high = self.high * factor
        axis.step = self.step
        axis.flipped = self.flipped
        return axis

    @property
    def resamples(self) -> bool:
        """Whether output pixels are anything but copies of source pixels."""
        return self.step != 1.0 or not self.start.is_integer()

    def shows_all_of(self, length: int) -> bool:
        return self.size == self.count == length and self.step == 1.0 and self.start == 0.0 and not self.flipped

    @property
    def has_shrunk(self) -> bool:
        return self.step > 1 + _SLACK

    def line(self) -> tuple[float, float]:
        """The scale and the offset that ``project`` applies."""
        if self.flipped:
            return -1 / self.step, self.before + self.count + self.start / self.step
        return 1 / self.step, self.before - self.start / self.step

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        """Source coordinates as output coordinates."""
        along = (coordinates - self.start) / self.step
        return self.before + (self.count - along if self.flipped else along)


class Window:
    """``y`` and ``x`` are the output's axes. If ``transposed``, ``y`` runs along the source's columns."""

    __slots__ = ("fill", "filter", "folds", "padding_mode", "transposed", "x", "y")

    def __init__(self, height: int, width: int) -> None:
        self.y = Axis(height)
        self.x = Axis(width)
        self.transposed = False
        self.filter = BILINEAR
        self.fill: tuple[int, ...] = BLACK
        """An image's padding, in levels from 0 to 255."""
        self.padding_mode = "constant"
        self.folds = False
        """Whether later stages may be joined with this one when they are drawn."""

    @property
    def size(self) -> tuple[int, int]:
        return self.y.size, self.x.size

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
    def content(self) -> tuple[int, int, int, int]:
        """The top, bottom, left and right of the part of the output that is not padding."""
        y, x = self.y, self.x
        return y.before, y.before + y.count, x.before, x.before + x.count

    @property
    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of the content's top left, and of its bottom right."""
        y, x = self.y, self.x
        return np.array((x.before, y.before), float), np.array((x.before + x.count, y.before + y.count), float)

    @property
    def resamples(self) -> bool:
        return self.y.resamples or self.x.resamples

    @property
    def matrix(self) -> Affine:
        """From source to output coordinates."""
        x_scale, x_offset = self.x.line()
        y_scale, y_offset = self.y.line()
        if self.transposed:
            return Affine(0.0, x_scale, x_offset, y_scale, 0.0, y_offset)
        return Affine(x_scale, 0.0, x_offset, 0.0, y_scale, y_offset)

    @property
    def shown(self) -> Rectangle:
        """The content, in the output."""
        y, x = self.y, self.x
        return Rectangle(x.before, y.before, x.before + x.count, y.before + y.count)

    @property
    def readable(self) -> Rectangle:
        """What a filter may read, in the source."""
        rows, columns = self.source_axes
        return Rectangle(columns.low, rows.low, columns.high, rows.high)

    def shows_all_of(self, source: Any) -> bool:
        """Whether the output is just the source."""
        return self.y.shows_all_of(source.height) and self.x.shows_all_of(source.width) and not self.transposed

    def for_core(self, filter: int) -> Any:
        """The fields of the core's ``Window``."""
        return _AXIS_FIELDS(self.y), _AXIS_FIELDS(self.x), self.transposed, filter

    def transpose(self) -> None:
        self.y, self.x = self.x, self.y
        self.transposed = not self.transposed

    def scaled(self, factor: int) -> Window:
        """The same view of an image that is ``factor`` times as large."""
        window = Window.__new__(Window)
        window.y = self.y.scaled(factor)
        window.x = self.x.scaled(factor)
        window.transposed = self.transposed
        window.filter = self.filter
        window.fill = self.fill
        window.padding_mode = self.padding_mode
        window.folds = self.folds
        return window

    def copy(self) -> Window:
        return self.scaled(1)

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) source x and y as output x and y."""
        x, y = (points[..., 1], points[..., 0]) if self.transposed else (points[..., 0], points[..., 1])
        return np.stack([self.x.project(x), self.y.project(y)], axis=-1)

    def project_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """(n, 2, 2): each XYXY box's top left and bottom right."""
        y, x = self.y, self.x
        corners = boxes.reshape(-1, 2, 2)[..., :: -1 if self.transposed else 1]
        # ``Axis.project`` for both axes at once. On so few numbers, NumPy's calls cost more than their arithmetic.
        start, step, before = np.array(
            [
                (x.start, y.start),
                (-x.step if x.flipped else x.step, -y.step if y.flipped else y.step),
                (x.before + x.count * x.flipped, y.before + y.count * y.flipped),
            ]
        )
        moved = (corners - start) / step + before
        moved.sort(axis=1)
        return moved


def fits(target_size: tuple[int, int], size: tuple[int, int], scale: int) -> bool:
    """Whether a target is ``scale`` times its input, but for the remainder that downscaling cut off."""
    return scale > 0 and (target_size[0] // scale, target_size[1] // scale) == size
