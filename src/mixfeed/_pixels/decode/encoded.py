"""A file whose pixels are decoded only when, and as far as, they are asked for."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._core import core
from mixfeed._pixels.decode import pillow
from mixfeed._pixels.decode.header import USUAL, Interpretation, ToValues, Undecodable, check_pixel_count, upright
from mixfeed._pixels.decode.jpeg import NO_MARKS, Jpeg, Marks, with_end_marker
from mixfeed._pixels.decode.picture import Patch, Picture
from mixfeed._pixels.decode.png import SIGNATURE, Png


@dataclass(slots=True)
class Decoding:
    """How a part's pictures are decoded, and the time that this has taken."""

    reduces: bool = False
    """Whether a JPEG may be decoded at a smaller scale."""
    marks_of: Callable[[object, np.ndarray], Marks] | None = None
    """Looks a file and its bytes up in the block index, if there is one."""
    seconds: float = 0.0


class EncodedPicture(Picture):
    """A file's bytes. Their content, not the file's name, chooses the decoder.

    Args:
        data: The bytes, as a writable uint8 array that nothing else uses.
        file: Names the file in errors.
        labels: Whether the values that the file stores are wanted, in place of colours; or what makes them.
        annotated_size: The (height, width) that annotations were made on. If it shows that they were made on the
            stored pixels, EXIF rotation is not applied.
        decoding: By default, in full and with no index.
        pixels: All of them, if they have been decoded before.
        interpretation: What the source's options say.
    """

    __slots__ = (
        "_fast",
        "_interpretation",
        "_labels",
        "_orientation",
        "data",
        "decoding",
        "file",
        "is_reducible",
        "owner",
    )

    def __init__(
        self,
        data: np.ndarray,
        file: object,
        labels: bool | ToValues = False,
        annotated_size: tuple[int, int] | None = None,
        decoding: Decoding | None = None,
        pixels: np.ndarray | None = None,
        interpretation: Interpretation = USUAL,
    ) -> None:
        self.file = file
        self.owner: int | None = None
        self._pixels = pixels
        self._labels = labels
        self._orientation = 1
        self._interpretation = interpretation
        self.decoding = decoding or Decoding()
        try:
            fast: Jpeg | Png | None = None if labels else Jpeg.open(data)
            if fast is None and data[: len(SIGNATURE)].tobytes() == SIGNATURE:
                fast = Png.open(data, labels=bool(labels))
                fast = None if callable(labels) else fast
            if fast is not None:
                self.height, self.width = fast.height, fast.width
                check_pixel_count(self.height, self.width)
            elif len(data):
                data = with_end_marker(data)
                height, width, orientation = pillow.read_header(io.BytesIO(data.data))
                orientation = orientation if interpretation.exif else 1
                self.height, self.width, self._orientation = upright(height, width, orientation, annotated_size)
            else:
                raise Undecodable("is empty")
        except Undecodable as error:
            raise BadFile(str(file), str(error)) from error
        self.data = data
        self._fast = fast
        self.is_reducible = self.decoding.reduces and type(fast) is Jpeg and fast.is_reducible

    @property
    def channels(self) -> int:
        return 1 if self._labels else 3

    @property
    def held_bytes(self) -> int:
        # Views that are drawn together share a reduction, so a cache must not decide when they are drawn.
        return 0 if self.is_reducible else super().held_bytes

    def add_to(self, program: core.Program) -> int:
        """Make this an image of the program, which asks for a ``patch`` of whatever it cannot decode itself."""
        fast = self._fast
        if type(fast) is Jpeg and fast.is_baseline and self._pixels is None:
            cursors, spacing = self._marks()
            return program.jpeg(
                self.data, self.height, self.width, self.is_reducible, cursors if len(cursors) else None, spacing
            )
        return program.picture(self.channels, self.height, self.width, self.is_reducible)

    def patch(self, top: int, bottom: int, left: int, right: int, reduction: int = 1) -> Patch:
        if self._pixels is not None and reduction == 1:
            return Patch(self._pixels, 0, 0, 1)
        started = perf_counter()
        try:
            patch = self._quick_patch(top, bottom, left, right, reduction) or Patch(self._whole_from_pillow(), 0, 0, 1)
        except Undecodable as error:
            failure = BadFile(str(self.file), str(error))
            failure.owner = self.owner
            raise failure from error
        self.decoding.seconds += perf_counter() - started
        return patch

    def _quick_patch(self, top: int, bottom: int, left: int, right: int, reduction: int) -> Patch | None:
        fast = self._fast
        if type(fast) is Jpeg:
            patch = fast.decode(top, bottom, left, right, reduction, self._marks()) if fast.is_baseline else None
            patch = patch or fast.decode_with_library(reduction)
        elif type(fast) is Png:
            patch = fast.decode(top, bottom, right)
            if patch and not self._labels and fast.may_be_transparent and pillow.is_flat(patch.pixels):
                patch = None  # the picture may lie in its alpha channel alone
        else:
            patch = None
        return patch

    def whole(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = self.patch(0, self.height, 0, self.width).pixels
        return self._pixels

    def _marks(self) -> Marks:
        marks_of = self.decoding.marks_of
        return NO_MARKS if marks_of is None else marks_of(self.file, self.data)

    def _whole_from_pillow(self) -> np.ndarray:
        pixels = self._decode_with_pillow()
        if pixels.shape[:2] != (self.height, self.width):
            raise Undecodable("does not have the size that its header states")
        return np.ascontiguousarray(pixels)

    def _decode_with_pillow(self) -> np.ndarray:
        if self._labels:
            return pillow.decode(
                self.data, self._orientation, self._labels if callable(self._labels) else pillow.to_labels
            )
        value_range = self._interpretation.value_range
        values = None if value_range is None else pillow.deep_values(self.data, self._orientation)
        if values is not None:
            return pillow.deep_to_rgb(values, value_range)
        return pillow.decode(self.data, self._orientation, pillow.to_rgb)
