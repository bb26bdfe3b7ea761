"""The fast way through an ordinary PNG: inflate no row below the window, and unfilter nothing to its right."""

from __future__ import annotations

import numpy as np
from isal import igzip_lib, isal_zlib

from mixfeed._core import core
from mixfeed._pixels.decode.header import Undecodable
from mixfeed._pixels.decode.picture import Patch

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_ZLIB_HEADER_SIZE = 2
_PIECE = 1 << 16  # bytes inflated at a time: they stay in the cache, and malloc serves them without new pages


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
