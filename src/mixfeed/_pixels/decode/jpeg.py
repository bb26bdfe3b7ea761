"""The fast ways through an ordinary JPEG: the core for a region of a baseline file, and else libjpeg-turbo."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import simplejpeg

from mixfeed._core import core
from mixfeed._pixels.decode.header import Undecodable, check_pixel_count
from mixfeed._pixels.decode.picture import Patch

_LEAST_REDUCIBLE_WIDTH = 8  # a scale is asked for by its size, and in a narrower image two scales may have the same
_STOPS_EARLY = re.compile(r"premature end of data segment|found marker 0xd9 instead of RST")

_END = b"\xff\xd9"
_FRAME = re.compile(rb"\xff[\xc0-\xc2]\x00.\x08....(?P<components>.)", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\x00.(?P<components>.)", re.DOTALL)
_COEFFICIENTS = 64


class Marks(NamedTuple):
    """A file's entry in the block index: a cursor for every few MCUs."""

    cursors: np.ndarray
    """int64."""
    spacing: int
    """The MCUs between them."""


NO_MARKS = Marks(np.frombuffer(b"", np.int64), 1)


class Jpeg(NamedTuple):
    """An upright grey or three-channel JPEG that reaches its end marker."""

    data: np.ndarray
    height: int
    width: int
    is_baseline: bool
    """If not, only the library can decode it."""

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for anything else, which is left to Pillow."""
        header = core.probe_jpeg(data)
        return None if header is None else cls(data, *header)

    @property
    def is_reducible(self) -> bool:
        return self.width >= _LEAST_REDUCIBLE_WIDTH

    def find_marks(self, most: int) -> Marks | None:
        """At most so many. None unless the core can decode the whole scan."""
        cursors, spacing = core.find_jpeg_marks(self.data, most)
        return Marks(np.frombuffer(cursors, np.int64), spacing) if cursors else None

    def decode(self, top: int, bottom: int, left: int, right: int, reduction: int, marks: Marks | None) -> Patch | None:
        """RGB that covers this crop, at 1 / ``reduction``. None if the file is unusual, or the core has doubts."""
        if not self.is_baseline:
            return None
        y, x = top // reduction, left // reduction
        pixels = np.empty((_reduced(bottom, reduction) - y, _reduced(right, reduction) - x, 3), np.uint8)
        is_decoded = core.decode_jpeg(self.data, (top, bottom, left, right), reduction, *(marks or NO_MARKS), pixels)
        return Patch(pixels, y, x, reduction) if is_decoded else None

    def decode_with_library(self, reduction: int) -> Patch | None:
        """The whole picture. None after any warning, which leaves the file to Pillow."""
        height, width = _reduced(self.height, reduction), _reduced(self.width, reduction)
        try:
            pixels = simplejpeg.decode_jpeg(self.data, min_height=height, min_width=width)
        except (ValueError, KeyError) as error:
            if _STOPS_EARLY.search(str(error)):  # Pillow would paint the rest grey, and say nothing
                raise Undecodable("is truncated or damaged: its data ends before its last pixel") from error
            return None
        return Patch(pixels, 0, 0, reduction) if pixels.shape[:2] == (height, width) else None


def _reduced(edge: int, reduction: int) -> int:
    return -(-edge // reduction)


def with_end_marker(data: np.ndarray) -> np.ndarray:
    """Mend a JPEG that lacks only its end marker, as some cameras write them. Any other file is returned as it is."""
    content = data.tobytes()
    if not content.startswith(b"\xff\xd8") or content.rfind(_END) > content.rfind(b"\xff\xda"):
        return data
    ended = content.removesuffix(b"\xff") + _END
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(ended)
        check_pixel_count(height, width)
        simplejpeg.decode_jpeg(ended, strict=True)  # which refuses a scan that breaks off
    except (ValueError, KeyError):
        return data
    return np.frombuffer(bytearray(ended), np.uint8) if _has_every_scan(ended) else data


def _has_every_scan(content: bytes) -> bool:
    """A progressive file that is cut between two scans decodes with no complaint, but coarsely."""
    frames = list(_FRAME.finditer(content))  # a thumbnail's comes first
    if not frames:
        return False
    finished = 0
    for scan in _SCAN.finditer(content, frames[-1].end()):
        components = ord(scan["components"])
        first, last, bits = content[scan.end() + 2 * components :][:3].ljust(3, b"\xff")
        if bits & 0xF == 0:  # the scan brings these coefficients' lowest bit
            finished += components * (last - first + 1)
    return finished == _COEFFICIENTS * ord(frames[-1]["components"])
