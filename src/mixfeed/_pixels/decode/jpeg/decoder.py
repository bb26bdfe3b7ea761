"""Decoding a crop: from a splice of its MCUs where that pays, and else from the file's top down to its last row."""

from __future__ import annotations

import numpy as np
import simplejpeg

from mixfeed._pixels.decode.jpeg import markers
from mixfeed._pixels.decode.jpeg.header import read_header
from mixfeed._pixels.decode.jpeg.marks import Marks, find_marks
from mixfeed._pixels.decode.jpeg.splice import room_to_splice, splice
from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.scratch import scratch

_CONTEXT_ROWS = 4  # chroma upsampling looks this far down
_LEAST_REDUCIBLE_WIDTH = 8  # a scale is asked for by its size, and in a narrower image two scales may have the same

# libjpeg-turbo reports its first warning, unless an error followed. So this one means that all went well until the
# decoder met the rows that it was told do not exist.
_ROWS_LEFT_OVER = tuple(
    f"extraneous bytes before marker {marker:#x}"
    for marker in (markers.END, *range(markers.FIRST_RESTART, markers.START))
)


class Jpeg:
    """An upright grey or three-channel JPEG that reaches its end marker."""

    __slots__ = ("_frame", "data", "height", "width")

    def __init__(self, data: np.ndarray, height: int, width: int, frame: int) -> None:
        self.data = data
        self.height = height
        self.width = width
        self._frame = frame

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for anything else, which is left to Pillow."""
        height, width, frame = read_header(data)
        return cls(data, height, width, frame) if height and width else None

    @property
    def is_reducible(self) -> bool:
        return self.width >= _LEAST_REDUCIBLE_WIDTH

    def find_marks(self, most: int) -> Marks | None:
        """The file's entry in the block index. None if it does not suit one."""
        return find_marks(self.data, self._frame, most) if self._frame else None

    def decode(self, top: int, bottom: int, left: int, right: int, reduction: int, marks: Marks | None) -> Patch | None:
        """Scratch RGB that covers this crop, at 1 / ``reduction``. None if the decoder has doubts.

        ``marks`` is None where the crop is the whole image.
        """
        if self._frame and marks is not None:
            room = scratch.at_least("splice", room_to_splice(len(self.data), self.height, self.width))
            size, y, x, height, width = splice(
                self.data, self._frame, top, bottom, left, right, reduction, *marks, room
            )
            pixels = _decoded(room[:size], height, width, reduction) if size else None
            if pixels is not None:
                return Patch(pixels, y // reduction, x // reduction, reduction)

        rows = bottom + _CONTEXT_ROWS * reduction
        if self._frame and rows < self.height:
            pixels = self._decode_down_to(rows, reduction)
        else:
            pixels = _decoded(self.data, self.height, self.width, reduction)
        return None if pixels is None else Patch(pixels, 0, 0, reduction)

    def _decode_down_to(self, rows: int, reduction: int) -> np.ndarray | None:
        """The decoder has no way to stop early, so the header is made to say that the image ends there."""
        at = self._frame + markers.HEIGHT_AT
        height = self.data.data[at : at + 2]
        height[:] = rows.to_bytes(2, "big")
        try:
            return _decoded(self.data, rows, self.width, reduction, harmless=_ROWS_LEFT_OVER)
        finally:
            height[:] = self.height.to_bytes(2, "big")


def _decoded(
    file: np.ndarray, height: int, width: int, reduction: int, harmless: tuple[str, ...] = ()
) -> np.ndarray | None:
    """None after any warning but those that end in one of ``harmless``."""
    height = -(-height // reduction)
    width = -(-width // reduction)
    memory = scratch.at_least("jpeg", height * width * 3)
    try:
        return simplejpeg.decode_jpeg(file, min_height=height, min_width=width, buffer=memory)
    except (ValueError, KeyError) as error:
        return np.ndarray((height, width, 3), np.uint8, memory) if str(error).endswith(harmless) else None
