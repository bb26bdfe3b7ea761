"""A file whose pixels are decoded only when, and as far as, they are asked for.

The core decodes a region of a baseline JPEG, and libjpeg-turbo the whole of any other. A PNG is inflated down to the
window, and unfiltered up to its right edge. Anything unusual goes to Pillow.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np
import simplejpeg
from isal import igzip_lib, isal_zlib

from mixfeed._core import core
from mixfeed._decode import pillow
from mixfeed._decode.picture import (
    USUAL,
    Interpretation,
    Patch,
    Picture,
    ToValues,
    Undecodable,
    check_pixel_count,
    upright,
)

_LEAST_REDUCIBLE_WIDTH = 8  # a scale is asked for by its size, and in a narrower image two scales may have the same
_STOPS_EARLY = re.compile(r"premature end of data segment|found marker 0xd9 instead of RST")

_END = b"\xff\xd9"
_FRAME = re.compile(rb"\xff[\xc0-\xc2]\x00.\x08....(?P<components>.)", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\x00.(?P<components>.)", re.DOTALL)
_COEFFICIENTS = 64


SIGNATURE = b"\x89PNG\r\n\x1a\n"

_ZLIB_HEADER_SIZE = 2
_PIECE = 1 << 16  # bytes inflated at a time: they stay in the cache, and malloc serves them without new pages


class Marks(NamedTuple):
    """A file's entry in the block index: a cursor for every few MCUs."""

    cursors: np.ndarray
    """int64: where those MCUs begin."""
    spacing: int
    """The number of MCUs from one cursor to the next."""


NO_MARKS = Marks(np.frombuffer(b"", np.int64), 1)


class Jpeg(NamedTuple):
    """An upright grey or three-channel JPEG that reaches its end marker."""

    data: np.ndarray
    height: int
    width: int
    is_baseline: bool
    """If it is not baseline, only libjpeg-turbo can decode the file."""

    @classmethod
    def open(cls, data: np.ndarray) -> Jpeg | None:
        """None for any other file, which is left to Pillow."""
        header = core.probe_jpeg(data)
        return None if header is None else cls(data, *header)

    @property
    def is_reducible(self) -> bool:
        return self.width >= _LEAST_REDUCIBLE_WIDTH

    def find_marks(self, most: int) -> Marks | None:
        """At most ``most`` cursors. None unless the core can decode the whole scan."""
        cursors, spacing = core.find_jpeg_marks(self.data, most)
        return Marks(np.frombuffer(cursors, np.int64), spacing) if cursors else None

    def decode(self, top: int, bottom: int, left: int, right: int, reduction: int, marks: Marks) -> Patch | None:
        """RGB that covers this crop, at 1 / ``reduction``. None if the file is unusual, or the core has doubts."""
        if not self.is_baseline:
            return None
        y, x = top // reduction, left // reduction
        pixels = np.empty((_reduced(bottom, reduction) - y, _reduced(right, reduction) - x, 3), np.uint8)
        is_decoded = core.decode_jpeg(self.data, (top, bottom, left, right), reduction, *marks, pixels)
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
    return np.frombuffer(ended, np.uint8) if _has_every_scan(ended) else data


def _has_every_scan(content: bytes) -> bool:
    """A progressive file that is cut between two scans decodes with no complaint, but coarsely."""
    frames = list(_FRAME.finditer(content))  # a thumbnail's frame comes first
    if not frames:
        return False
    finished = 0
    for scan in _SCAN.finditer(content, frames[-1].end()):
        components = ord(scan["components"])
        first, last, bits = content[scan.end() + 2 * components :][:3].ljust(3, b"\xff")
        if bits & 0xF == 0:  # the scan brings these coefficients' lowest bit
            finished += components * (last - first + 1)
    return finished == _COEFFICIENTS * ord(frames[-1]["components"])


class Png:
    """A still, 8-bit, non-interlaced PNG whose checksums hold."""

    __slots__ = ("_chunks", "_labels", "_stream", "height", "width")

    def __init__(self, chunks: core.PngChunks, stream: np.ndarray, labels: bool) -> None:
        self._chunks = chunks
        self._stream = stream
        self._labels = labels
        self.height = chunks.height
        self.width = chunks.width

    @classmethod
    def open(cls, data: np.ndarray, *, labels: bool) -> Png | None:
        """Check every chunk of any PNG. None for an unusual one, which is left to Pillow."""
        stream = np.empty_like(data)
        chunks = core.read_png(data, stream)
        if chunks is None:
            raise Undecodable("is a truncated PNG")
        if isal_zlib.crc32(data[len(SIGNATURE) : chunks.end].data) != chunks.checksum:
            raise Undecodable("is a damaged PNG: a chunk's checksum is wrong")
        if not chunks.is_ordinary or (labels and chunks.channels != 1):
            return None
        # The chunks' checksums cover the stream, so its zlib header and its own checksum are passed over.
        return cls(chunks, stream[_ZLIB_HEADER_SIZE : chunks.stream_size], labels)

    @property
    def may_be_transparent(self) -> bool:
        return self._chunks.channels in (2, 4) or self._chunks.is_indexed

    def decode(self, top: int, bottom: int, right: int) -> Patch | None:
        """Pixels that cover the given rows, from the left edge. None if the stream is odd."""
        pixels = np.empty((bottom - top, right, 1 if self._labels else 3), np.uint8)
        rows = core.PngRows(self._chunks, top, pixels)
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        rest = self._stream.data
        while missing := rows.missing:
            taken = _PIECE if inflater.needs_input else 0
            try:
                piece = inflater.decompress(rest[:taken], min(missing, _PIECE))
            except (igzip_lib.IsalError, EOFError):  # type: ignore[misc]
                return None
            has_run_dry = not piece and not rest
            if has_run_dry or not rows.feed(piece):
                return None
            rest = rest[taken:]
        return Patch(pixels[:, :, 0] if self._labels else pixels, top, 0, 1)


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
        data: The bytes, as a uint8 array that nothing changes.
        file: Names the file in errors.
        labels: Whether the file's stored values are wanted in place of colours, or a function that makes the values.
        annotated_size: The (height, width) that annotations were made on. If it shows that they were made on the
            stored pixels, EXIF rotation is not applied.
        decoding: How to decode. By default, at full size and with no block index.
        pixels: All the pixels, if they have been decoded before.
        interpretation: What the source's options say of its files.
    """

    __slots__ = (
        "_fast",
        "_interpretation",
        "_is_given_to_core",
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
        self._is_given_to_core = False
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
            raise error.in_file(file) from error
        self.data = data
        self._fast = fast
        self.is_reducible = self.decoding.reduces and type(fast) is Jpeg and fast.is_reducible

    @property
    def channels(self) -> int:
        return 1 if self._labels else 3

    @property
    def decodes_in_part(self) -> bool:  # type: ignore[override]
        return type(self._fast) is Jpeg and self._fast.is_baseline

    @property
    def held_bytes(self) -> int:
        # Views that are drawn together share a reduction, so a cache must not decide when they are drawn.
        return 0 if self.is_reducible else super().held_bytes

    def add_to(self, program: core.Program) -> int:
        """Make this an image of the program, which asks for a ``patch`` of whatever it cannot decode itself."""
        fast = self._fast
        self._is_given_to_core = type(fast) is Jpeg and fast.is_baseline and self._pixels is None
        if self._is_given_to_core:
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
            failure = error.in_file(self.file)
            failure.owner = self.owner
            raise failure from error
        self.decoding.seconds += perf_counter() - started
        return patch

    def _quick_patch(self, top: int, bottom: int, left: int, right: int, reduction: int) -> Patch | None:
        fast = self._fast
        if type(fast) is Jpeg:
            # A program asks for a JPEG that it was given only after the core has had doubts about the file.
            suits_core = fast.is_baseline and not self._is_given_to_core
            patch = fast.decode(top, bottom, left, right, reduction, self._marks()) if suits_core else None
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
