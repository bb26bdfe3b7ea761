"""A stage that turns or shears. It stands wherever a ``Window`` does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixfeed._sample.affine import Affine, Rectangle, first_pixel_from


@dataclass
class Warp:
    """Shows the part ``readable`` of a source, through ``matrix``, in the part ``bounds`` of an output of ``size``.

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
    def mirrored(self) -> bool:
        return self.matrix.determinant < 0

    @property
    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.bounds[:2]), np.array(self.bounds[2:])

    @property
    def shown(self) -> Rectangle:
        return self.matrix.around(self.readable).within(self.bounds)

    def shows_all_of(self, source: Any) -> bool:
        return False

    def project(self, points: np.ndarray) -> np.ndarray:
        return self.matrix.project(points)

    def project_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """(n, 2, 2): the top left and the bottom right of the upright box around each box's image."""
        corners = self.project(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2).astype(np.float64))
        return np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)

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
