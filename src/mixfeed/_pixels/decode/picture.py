"""An image whose size is known and whose pixels are decoded only when, and as far as, they are asked for."""

from __future__ import annotations

import io
from time import perf_counter

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._pixels.decode import pillow
from mixfeed._pixels.decode.header import Undecodable, check_size, upright
from mixfeed._pixels.decode.jpeg import Jpeg
from mixfeed._pixels.decode.png import SIGNATURE, Png
from mixfeed._pixels.scratch import scratch


class Picture:
    """Decoded pixels: (h, w, 3) uint8 RGB, or (h, w) class indices."""

    __slots__ = ("_pixels", "height", "width")

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels: np.ndarray | None = np.ascontiguousarray(pixels)
        self.height, self.width = pixels.shape[:2]

    @property
    def channels(self) -> int:
        """3 for colours, or 1 for (h, w) values."""
        assert self._pixels is not None
        return 1 if self._pixels.ndim == 2 else self._pixels.shape[2]

    def patch(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int]:
        """Pixels that cover at least these rows and columns, and their first row. Valid until the next decode."""
        assert self._pixels is not None
        return self._pixels, 0

    def whole(self) -> np.ndarray:
        """All pixels. They are kept, so that later patches cost nothing."""
        assert self._pixels is not None
        return self._pixels


class EncodedPicture(Picture):
    """A file's bytes. Their content, not the file's name, chooses the decoder.

    Args:
        data: The bytes, as a writable uint8 array that nothing else uses.
        file: Names the file in errors.
        labels: Whether this is a mask, whose stored values are wanted in place of colours.
        annotated_size: The (height, width) that annotations were made on. If it shows that they were made on the
            stored pixels, EXIF rotation is not applied.
    """

    __slots__ = ("_data", "_fast", "_labels", "_orientation", "file")

    def __init__(
        self, data: np.ndarray, file: object, labels: bool = False, annotated_size: tuple[int, int] | None = None
    ) -> None:
        self._pixels, self._data, self.file, self._labels, self._orientation = None, data, file, labels, 1
        try:
            fast: Jpeg | Png | None = None if labels else Jpeg.open(data)
            if fast is None and data[: len(SIGNATURE)].tobytes() == SIGNATURE:
                fast = Png.open(data, labels=labels)
            if fast is not None:
                height, width = fast.height, fast.width
                check_size(height, width)
            elif len(data):
                height, width, orientation = pillow.read_header(io.BytesIO(data.data))
                height, width, self._orientation = upright(height, width, orientation, annotated_size)
            else:
                raise Undecodable("is empty")
        except Undecodable as error:
            raise BadFile(str(file), str(error)) from error
        self._fast, self.height, self.width = fast, height, width

    @property
    def channels(self) -> int:
        return 1 if self._labels else 3

    def patch(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int]:
        if self._pixels is not None:
            return self._pixels, 0
        start = perf_counter()
        patch = self._fast.decode(top, bottom, right) if self._fast is not None else None
        if patch is None:
            patch = self._decode_with_pillow(), 0
        scratch.decode_seconds += perf_counter() - start
        return patch

    def whole(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = self.patch(0, self.height, self.width)[0].copy()
        return self._pixels

    def _decode_with_pillow(self) -> np.ndarray:
        try:
            pixels = pillow.decode(self._data, self._orientation, labels=self._labels)
            if pixels.shape[:2] != (self.height, self.width):
                raise Undecodable("does not have the size that its header states")
        except Undecodable as error:
            raise BadFile(str(self.file), str(error)) from error
        return np.ascontiguousarray(pixels)
