"""A file whose pixels are decoded only when, and as far as, they are asked for."""

from __future__ import annotations

import io
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._pixels.decode import pillow
from mixfeed._pixels.decode.header import Undecodable, check_pixel_count, upright
from mixfeed._pixels.decode.jpeg import Jpeg
from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.decode.png import SIGNATURE, Png


@dataclass(slots=True)
class Stopwatch:
    seconds: float = 0.0


class EncodedPicture(Picture):
    """A file's bytes. Their content, not the file's name, chooses the decoder.

    Args:
        data: The bytes, as a writable uint8 array that nothing else uses.
        file: Names the file in errors.
        labels: Whether the values that the file stores are wanted, in place of colours.
        annotated_size: The (height, width) that annotations were made on. If it shows that they were made on the
            stored pixels, EXIF rotation is not applied.
        stopwatch: Gets the time that decoding takes.
    """

    __slots__ = ("_data", "_fast", "_labels", "_orientation", "_stopwatch", "file", "owner")

    def __init__(
        self,
        data: np.ndarray,
        file: object,
        labels: bool = False,
        annotated_size: tuple[int, int] | None = None,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.file = file
        self.owner: int | None = None
        self._pixels = None
        self._data = data
        self._labels = labels
        self._orientation = 1
        self._stopwatch = stopwatch or Stopwatch()
        try:
            fast: Jpeg | Png | None = None if labels else Jpeg.open(data)
            if fast is None and data[: len(SIGNATURE)].tobytes() == SIGNATURE:
                fast = Png.open(data, labels=labels)
            if fast is not None:
                self.height, self.width = fast.height, fast.width
                check_pixel_count(self.height, self.width)
            elif len(data):
                header = pillow.read_header(io.BytesIO(data.data))
                self.height, self.width, self._orientation = upright(*header, annotated_size)
            else:
                raise Undecodable("is empty")
        except Undecodable as error:
            raise BadFile(str(file), str(error)) from error
        self._fast = fast

    @property
    def channels(self) -> int:
        return 1 if self._labels else 3

    def patch(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int]:
        if self._pixels is not None:
            return self._pixels, 0
        started = perf_counter()
        patch = self._fast.decode(top, bottom, right) if self._fast is not None else None
        if patch is None:
            patch = self._decode_with_pillow(), 0
        self._stopwatch.seconds += perf_counter() - started
        return patch

    def whole(self) -> np.ndarray:
        if self._pixels is None:
            pixels, _ = self.patch(0, self.height, self.width)
            self._pixels = pixels.copy()
        return self._pixels

    def _decode_with_pillow(self) -> np.ndarray:
        try:
            pixels = pillow.decode(self._data, self._orientation, labels=self._labels)
            if pixels.shape[:2] != (self.height, self.width):
                raise Undecodable("does not have the size that its header states")
        except Undecodable as error:
            failure = BadFile(str(self.file), str(error))
            failure.owner = self.owner
            raise failure from error
        return np.ascontiguousarray(pixels)
