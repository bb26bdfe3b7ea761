"""Where pixels go: affine maps, and the two kinds of stage, which are a window and a warp.

Coordinates are continuous, with pixel centres at half-integers.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixfeed._sample.operations import BILINEAR

_SLACK = 1e-6  # keeps rounding error from pulling in a neighbouring pixel, or from leaving none
_NEGLIGIBLE = 1e-12  # the cosine of a quarter turn is not quite 0


def first_pixel_from(edge: float) -> int:
    """The first pixel whose centre lies at or past an edge, whatever that edge's rounding error."""
    return math.ceil(edge - 0.5 - _SLACK)


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def is_empty(self) -> bool:
        return self.right <= self.left or self.bottom <= self.top

    @property
    def area(self) -> float:
        return 0 if self.is_empty else (self.right - self.left) * (self.bottom - self.top)

    def within(self, other: Rectangle) -> Rectangle:
        """The part of this rectangle that lies in the other."""
        left, top, right, bottom = self
        least_x, least_y, most_x, most_y = other
        if least_x <= left <= right <= most_x and least_y <= top <= bottom <= most_y:
            return self
        left = min(max(left, least_x), most_x)
        top = min(max(top, least_y), most_y)
        right = max(min(right, most_x), left)
        bottom = max(min(bottom, most_y), top)
        return Rectangle(left, top, right, bottom)


class Affine(NamedTuple):
    """``x' = xx * x + xy * y + x0`` and ``y' = yx * x + yy * y + y0``."""

    xx: float = 1.0
    xy: float = 0.0
    x0: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    y0: float = 0.0

    @classmethod
    def shift(cls, x: float, y: float) -> Affine:
        return cls(x0=x, y0=y)

    @classmethod
    def rotation(cls, degrees: float) -> Affine:
        """Clockwise on the screen, about the origin."""
        cosine = math.cos(math.radians(degrees))
        sine = math.sin(math.radians(degrees))
        return cls(xx=cosine, xy=-sine, yx=sine, yy=cosine)

    @property
    def determinant(self) -> float:
        return self.xx * self.yy - self.xy * self.yx

    @property
    def linear(self) -> np.ndarray:
        """The (2, 2) part that acts on vectors."""
        return np.array([[self.xx, self.xy], [self.yx, self.yy]])

    @property
    def transposes(self) -> bool:
        return abs(self.xx) < _NEGLIGIBLE and abs(self.yy) < _NEGLIGIBLE

    @property
    def keeps_axes(self) -> bool:
        """Whether upright rectangles stay upright."""
        return (abs(self.xy) < _NEGLIGIBLE and abs(self.yx) < _NEGLIGIBLE) or self.transposes

    def then(self, later: Affine) -> Affine:
        xx, xy, x0, yx, yy, y0 = self
        return Affine(
            later.xx * xx + later.xy * yx,
            later.xx * xy + later.xy * yy,
            later.xx * x0 + later.xy * y0 + later.x0,
            later.yx * xx + later.yy * yx,
            later.yx * xy + later.yy * yy,
            later.yx * x0 + later.yy * y0 + later.y0,
        )

    def about(self, x: float, y: float) -> Affine:
        """The same map, with this point in place of the origin."""
        return Affine.shift(-x, -y).then(self).then(Affine.shift(x, y))

    def inverse(self) -> Affine:
        xx, xy, x0, yx, yy, y0 = self
        area = self.determinant
        return Affine(
            yy / area, -xy / area, (xy * y0 - yy * x0) / area, -yx / area, xx / area, (yx * x0 - xx * y0) / area
        )

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) x and y."""
        terms = np.array([[self.xx, self.yx], [self.xy, self.yy], [self.x0, self.y0]])
        return (points.reshape(-1, 2) @ terms[:2] + terms[2]).reshape(points.shape)

    def around(self, rectangle: Rectangle) -> Rectangle:
        """The upright rectangle around this one's image."""
        left, top, right, bottom = rectangle
        xx, xy, x0, yx, yy, y0 = self
        return Rectangle(
            x0 + xx * (left if xx > 0 else right) + xy * (top if xy > 0 else bottom),
            y0 + yx * (left if yx > 0 else right) + yy * (top if yy > 0 else bottom),
            x0 + xx * (right if xx > 0 else left) + xy * (bottom if xy > 0 else top),
            y0 + yx * (right if yx > 0 else left) + yy * (bottom if yy > 0 else top),
        )


NO_MAP = Affine(*[math.nan] * 6)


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
        first = offset if offset > self.before else self.before  # `max` and `min` would double this method's time
        last = offset + size if offset + size < end else end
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
        """The scale and the offset that take source coordinates to the output's."""
        if self.flipped:
            return -1 / self.step, self.before + self.count + self.start / self.step
        return 1 / self.step, self.before - self.start / self.step


class Window:
    """Any run of crops, pads, resizes, flips and transpositions, folded into one map from source to output.

    ``y`` and ``x`` are the output's axes. If ``transposed``, ``y`` runs along the source's columns.
    """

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
    def source_axes(self) -> tuple[Axis, Axis]:
        """The axes that run along the source's rows and along its columns."""
        return (self.x, self.y) if self.transposed else (self.y, self.x)

    @property
    def content(self) -> tuple[int, int, int, int]:
        """The top, bottom, left and right of the part of the output that is not padding."""
        y, x = self.y, self.x
        return y.before, y.before + y.count, x.before, x.before + x.count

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

    bounds = shown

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
        window = object.__new__(type(self))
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

    def settled(self) -> Window | Warp:
        """The stage that draws this one."""
        return self


@dataclass
class Warp:
    """A stage that turns or shears. It stands wherever a ``Window`` does.

    It shows the part ``readable`` of a source, through ``matrix``, in the part ``bounds`` of an output of ``size``.

    Attributes:
        fill: An image's levels wherever the source is not.
        folds: Whether it may be joined with the stages around it. Only then is it antialiased.
    """

    matrix: Affine
    size: tuple[int, int]
    readable: Rectangle
    bounds: Rectangle
    filter: int
    fill: tuple[int, ...]
    folds: bool

    padded = True
    resamples = True
    padding_mode = "constant"

    @property
    def shown(self) -> Rectangle:
        return self.matrix.around(self.readable).within(self.bounds)

    def shows_all_of(self, source: Any) -> bool:
        return False

    def scaled(self, factor: int) -> Warp:
        """The same view of an image that is ``factor`` times as large."""
        return replace(
            self,
            matrix=self.matrix._replace(x0=self.matrix.x0 * factor, y0=self.matrix.y0 * factor),
            size=(self.size[0] * factor, self.size[1] * factor),
            readable=Rectangle(*(edge * factor for edge in self.readable)),
            bounds=Rectangle(*(edge * factor for edge in self.bounds)),
        )

    def copy(self) -> Warp:
        return replace(self)

    def for_core(self, filter: int) -> Any:
        """The fields of the core's ``Warp``."""
        inverse = self.matrix.inverse()
        left, top, right, bottom = map(first_pixel_from, self.bounds)
        columns = *inverse[:3], *self.readable[::2]
        rows = *inverse[3:], *self.readable[1::2]
        return columns, rows, (top, bottom, left, right), filter, self.folds
