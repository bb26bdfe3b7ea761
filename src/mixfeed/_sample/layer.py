"""Pixels with work pending. Every field that covers the image is a layer until its batch is rendered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.warp import Warp
from mixfeed._sample.window import Window

if TYPE_CHECKING:
    from mixfeed._sample.operations import FloatFormat, Operation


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
        table: For a mask: the label of each stored value, at least 256 long. Values outside it are their own label.
        may_fold: Whether ``folded`` has anything to do.
    """

    __slots__ = ("fill", "format", "height", "may_fold", "operations", "source", "table", "width", "window")

    def __init__(
        self,
        source: Drawable,
        window: Window | Warp,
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
        self.height, self.width = window.size
        beneath: Any = source
        if type(source) is Layer:
            self.may_fold: bool = (window.folds or (beneath.may_fold and beneath.is_only_geometry)) and self._can_fold
        else:
            self.may_fold = window.folds or type(source) is Composite

    @property
    def _can_fold(self) -> bool:
        return self.window.padding_mode == "constant" and (self.window.folds or type(self.window) is Window)

    @property
    def is_only_geometry(self) -> bool:
        """Whether a layer above this one may be joined with it."""
        return not self.operations and self.format is None and self.table is None and self._can_fold

    @property
    def shows_only_source(self) -> bool:
        return not self.operations and self.format is None and self.window.shows_all_of(self.source)


class Composite(NamedTuple):
    """Layers of one size, of which only the content is drawn. In an image, ``fill`` lies between them."""

    pieces: list[Layer]
    height: int
    width: int
    fill: tuple[int, ...]


Drawable = Picture | Planes | Outline | Layer | Composite


def root_of(drawable: Any) -> Any:
    """The picture at the bottom of a stack of layers. Of a composite's pictures, which are alike, the first."""
    while True:
        if type(drawable) is Layer:
            drawable = drawable.source
        elif type(drawable) is Composite:
            drawable = drawable.pieces[0]
        else:
            return drawable
