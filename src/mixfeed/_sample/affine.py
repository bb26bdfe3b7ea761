"""Rectangles, and affine maps between continuous pixel coordinates."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

_SLACK = 1e-6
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
        return points @ np.array([[self.xx, self.yx], [self.xy, self.yy]]) + (self.x0, self.y0)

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
