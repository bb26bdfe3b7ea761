"""Pixels whose size is known, and what the decoders have in common. Importing this does not need torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile

MAX_PIXELS = 2**28
"""The largest image that is decoded: 268 megapixels, or 805 MB as RGB."""


class Interpretation(NamedTuple):
    """What a source's options say of its files."""

    exif: bool = True
    """Whether EXIF rotation is applied."""
    value_range: tuple[float, float] | None = None
    """The stored values of black and white, for images of more than 8 bits."""


USUAL = Interpretation()

ToValues = Callable[[Any], Any]
"""Makes a mask's (h, w) values of a PIL image. It may raise ``Undecodable``."""


class Undecodable(Exception):
    """The bytes are not a whole image. The arguments are those of ``BadFile``, but for the file's name."""

    def __init__(self, reason: str, *, advises_option: bool = False) -> None:
        super().__init__(reason)
        self.advises_option = advises_option

    def in_file(self, file: object) -> BadFile:
        return BadFile(str(file), str(self), advises_option=self.advises_option)


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Undecodable(f"is {width} x {height}, which is over the limit of {MAX_PIXELS:,} pixels. Resize or tile it")


def upright(height: int, width: int, orientation: int, annotated_size: tuple[int, int] | None) -> tuple[int, int, int]:
    """The size after EXIF rotation, and the orientation that is to be applied."""
    if orientation < 5:
        return height, width, orientation
    if height != width and annotated_size == (height, width):
        return height, width, 1
    return width, height, orientation


class Patch(NamedTuple):
    """Part of a picture, at 1 / ``reduction`` of its size. ``top`` and ``left`` are in pixels of that size."""

    pixels: np.ndarray
    top: int
    left: int
    reduction: int


class Picture:
    """Decoded pixels as decoders give them: (h, w, 3) uint8 RGB, or the (h, w) values of a mask or a depth map."""

    __slots__ = ("_pixels", "height", "width")

    is_reducible = False
    """Whether ``patch`` may be asked for a reduction."""
    decodes_in_part = False
    """Whether a small patch costs much less than the whole."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels: np.ndarray | None = np.ascontiguousarray(pixels)
        self.height, self.width = pixels.shape[:2]

    @property
    def channels(self) -> int:
        return 1 if self.whole().ndim == 2 else 3

    @property
    def held_bytes(self) -> int:
        """The memory that decoded pixels take now."""
        return 0 if self._pixels is None else self._pixels.nbytes

    def patch(self, top: int, bottom: int, left: int, right: int, reduction: int = 1) -> Patch:
        """Pixels that cover at least these rows and columns."""
        return Patch(self.whole(), 0, 0, 1)

    def whole(self) -> np.ndarray:
        """All pixels. They are kept, so that later patches cost nothing."""
        assert self._pixels is not None
        return self._pixels


class Planes:
    """Decoded pixels as a (C, h, w) array or tensor, with any number of channels and any dtype."""

    __slots__ = ("height", "values", "width")

    def __init__(self, values: Any) -> None:
        self.values = values
        self.height, self.width = values.shape[1:]

    @property
    def channels(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> Any:
        """A dtype of NumPy's or of torch's."""
        return self.values.dtype

    @property
    def held_bytes(self) -> int:
        return self.values.nbytes
