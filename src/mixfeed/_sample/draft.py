"""A sample with work pending. Transforms add to that work, and no pixel is touched until it is painted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.output import FloatFormat
from mixfeed._sample.mask import Mask
from mixfeed._sample.objects import Objects, draw_shapes
from mixfeed._sample.painting import Painting
from mixfeed._sample.window import Axis, Window

NO_LABEL = -100  # what cross_entropy ignores


class TensorPicture(Picture):
    """A (C, H, W) tensor from user code. It reaches the batch as it is, unless a built-in transform follows."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.height, self.width = tensor, tensor.shape[1], tensor.shape[2]

    def as_rgb(self) -> Picture:
        if self.tensor.dtype != torch.uint8 or len(self.tensor) not in (1, 3):
            raise MixfeedError(
                f"Built-in transforms need a uint8 RGB or grey image, not {self.tensor.dtype} of shape "
                f"{tuple(self.tensor.shape)}. Put them before whatever converts the image."
            )
        return Picture(np.stack(tuple(self.tensor.expand(3, -1, -1).numpy()), axis=-1))


class Draft:
    """Pending work runs in this order: ``window``, then ``colour``, then ``format``.

    A step that cannot join in that order settles the work before it, which runs the same kernels into a new picture.

    Attributes:
        fields: What passes through untouched: the id, the label, captions.
        target: A pair's high-quality picture, at least ``scale`` times the image's size. It shares the image's work.
        from_user: Whether the image or the target may be a ``TensorPicture``.
        views: If not None, these stand in place of the image.
    """

    def __init__(self, image: Picture, fields: dict[str, Any]) -> None:
        self.image, self.fields = image, fields
        self.original_size = image.height, image.width
        self.window = Window(Axis(image.height), Axis(image.width))
        self.colour: list[tuple[Callable[..., Any], tuple]] = []
        self.format: FloatFormat | None = None
        self.objects: Objects | None = None
        self.mask: Mask | None = None
        self.target: Picture | None = None
        self.scale = 1
        self.from_user = type(image) is TensorPicture
        self.views: list[Draft] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.window.y.size, self.window.x.size

    def in_image_pixels(self, *lengths: int) -> tuple[int, ...]:
        """Sizes given to a transform are the target's, where there is one."""
        if self.scale == 1:
            return lengths
        if any(length % self.scale for length in lengths):
            raise MixfeedError(
                f"On a pair, a size is the target's, so {lengths} must be a multiple of the scale, {self.scale}."
            )
        return tuple(length // self.scale for length in lengths)

    def crop(self, top: int, left: int, height: int, width: int, fill: tuple[int, int, int] | None = None) -> None:
        """``fill`` is for a crop that reaches outside the image."""
        if self.colour or (fill is not None and fill != self.window.fill and self.window.padded):
            self.settle()
        self.window.y.crop(top, height)
        self.window.x.crop(left, width)
        if fill is not None:
            self.window.fill = fill

    def resize(self, height: int, width: int, filter: int) -> None:
        if height != self.window.y.size or width != self.window.x.size:
            if self.colour or self.window.padded:
                self.settle()
            self.window.y.resize(height)
            self.window.x.resize(width)
            self.window.filter = filter

    def recolour(self, change: Callable[..., Any], *arguments: Any) -> None:
        """Queue ``change(planes, *arguments)``. It must commute with flips, which fold in ahead of it."""
        self.colour.append((change, arguments))

    def take_over(self) -> None:
        """Ready what user code returned for built-in transforms."""
        self.from_user = False
        if isinstance(self.image, TensorPicture):
            self.image = self.image.as_rgb()
        if isinstance(self.target, TensorPicture):
            self.target = self.target.as_rgb()

    def branch(self, count: int) -> list[Draft]:
        """Drafts of the image alone, which share one decode."""
        if self.colour:
            self.settle()
        self.image.whole()
        branches = [Draft(self.image, {}) for _ in range(count)]
        for branch in branches:
            branch.window = self.window.scaled(1)
        return branches

    def settle(self) -> None:
        """Do the pending geometry and colour now."""
        window, (height, width) = self.window, self.size
        self.image = self._settled(self.image, window)
        if self.target is not None:
            self.target = self._settled(self.target, window.scaled(self.scale))
        if self.mask is not None:
            self.mask.draw(window, labels := np.empty((height, width), np.int64))
            self.mask = Mask(Picture(labels), self.mask.ignore_index)
        if self.objects is not None:
            self.objects = self.objects.moved(window)
            if (shapes := self.objects.shapes) is not None:
                draw_shapes(shapes, window, bitmaps := np.empty((len(shapes), height, width), bool))
                self.objects = replace(self.objects, shapes=list(bitmaps))
        self.window, self.colour = Window(Axis(height), Axis(width)), []

    def _settled(self, picture: Picture, window: Window) -> Picture:
        planes = np.empty((3, window.y.size, window.x.size), np.uint8)
        Painting(picture, window, self.colour, None, planes).paint()
        return Picture(np.stack(tuple(planes), axis=-1))
