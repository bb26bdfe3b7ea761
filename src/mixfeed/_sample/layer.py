"""Pixels with work pending. Every field that covers the image is a layer until its batch is rendered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixfeed._pixels.decode.picture import Picture, Planes
from mixfeed._sample.window import Window

if TYPE_CHECKING:
    from mixfeed._pixels.operation import Operation
    from mixfeed._pixels.output import FloatFormat


class PendingOperation(NamedTuple):
    operation: Operation
    parameters: tuple[float, ...]


class Outline(NamedTuple):
    """An object's mask, as COCO writes it."""

    shape: list | dict
    """A list of flat x, y polygons, or a compressed run-length dict."""
    height: int
    width: int

    @property
    def held_bytes(self) -> int:
        return 0


class Layer:
    """``source`` seen through ``window``, and then changed by ``operations``.

    Attributes:
        source: A picture, or the layer of the work that came before.
        format: For a finished image: its conversion to floating point.
        fill: For anything but an image: the value of padding.
        table: For a mask: the label of each stored value, at least 256 long. Values past its end are their own label.
    """

    __slots__ = ("fill", "format", "height", "operations", "source", "table", "width", "window")

    def __init__(
        self,
        source: Drawable,
        window: Window,
        operations: Sequence[PendingOperation] = (),
        format: FloatFormat | None = None,
        fill: Any = 0,
        table: np.ndarray | None = None,
    ) -> None:
        self.source = source
        self.window = window
        self.operations = operations
        self.format = format
        self.fill = fill
        self.table = table
        self.height = window.y.size
        self.width = window.x.size


Drawable = Picture | Planes | Outline | Layer


def root_of(drawable: Any) -> Any:
    """The picture at the bottom of a stack of layers."""
    while type(drawable) is Layer:
        drawable = drawable.source
    return drawable
