"""The fast way through an ordinary PNG: inflate no row below the window, and unfilter nothing to its right."""

from __future__ import annotations

import struct

import numpy as np
from isal import igzip_lib, isal_zlib
from numba import int64, uint8

from mixfeed._pixels.decode.header import Undecodable
from mixfeed._pixels.decode.unfilter import copy, unfilter, workspace
from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.scratch import scratch

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_IHDR, _PLTE, _IDAT, _IEND, _EXIF, _ANIMATION, _TEXT, _ZTXT, _ITXT = (
    int.from_bytes(name, "big") for name in b"IHDR PLTE IDAT IEND eXIf acTL tEXt zTXt iTXt".split()
)
_GREY, _PALETTE = 0, 3
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ORDINARY, _UNUSUAL, _TRUNCATED = range(3)
_GREY_RAMP = np.repeat(np.arange(256, dtype=np.uint8), 3)
_PIECE = 1 << 16  # bytes inflated at a time: they stay in the cache, and malloc serves them without new pages


class Png:
    """A still, 8-bit, non-interlaced PNG whose checksums hold."""

    __slots__ = ("_channels", "_labels", "_palette", "_stream", "height", "width")

    def __init__(self, stream: np.ndarray, height: int, width: int, channels: int, palette: np.ndarray, labels: bool):
        self._stream, self._channels, self._palette, self._labels = stream, channels, palette, labels
        self.height, self.width = height, width

    @classmethod
    def open(cls, data: np.ndarray, *, labels: bool) -> Png | None:
        """Check every chunk of any PNG. None for an unusual one, which is left to Pillow."""
        stream, palette = np.empty_like(data), _GREY_RAMP.copy()
        verdict, length, colours, end, checksum = _read_chunks(data, stream, palette)
        if verdict == _TRUNCATED:
            raise Undecodable("is a truncated PNG")
        if isal_zlib.crc32(data[len(SIGNATURE) : end].data) != checksum:
            raise Undecodable("is a damaged PNG: a chunk's checksum is wrong")
        if verdict == _UNUSUAL:
            return None
        width, height, depth, kind, *methods = struct.unpack_from(">IIBBBBB", data, 16)  # type: ignore[arg-type]
        if not width or not height or depth != 8 or kind not in _CHANNELS or any(methods):
            return None
        if (labels and kind not in (_GREY, _PALETTE)) or (kind == _PALETTE and not colours):
            return None
        # The chunks' checksums cover the stream, so its two-byte zlib header and its own checksum are passed over.
        if length < 2 or stream[0] & 0x8F != 8 or stream[1] & 0x20 or (int(stream[0]) * 256 + int(stream[1])) % 31:
            return None
        palette = palette if kind == _PALETTE else _GREY_RAMP
        return cls(stream[2:length], height, width, _CHANNELS[kind], palette, labels)

    def decode(self, top: int, bottom: int, right: int) -> tuple[np.ndarray, int] | None:
        """Scratch pixels that cover the given rows and columns, and their first row. None if the stream is odd."""
        channels, stream = self._channels, self._stream
        stride = 1 + self.width * channels
        pixels = scratch.take("decoded", (bottom - top, right, 1 if self._labels else 3))
        lines = workspace(right, channels)
        inflater, fed, row, left_over = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), 0, 0, b""
        while row < bottom:
            if inflater.eof or (inflater.needs_input and fed >= len(stream)):
                return None
            more = stream[fed : fed + _PIECE] if inflater.needs_input else stream[:0]
            fed += len(more)
            wanted = min(bottom - row, _PIECE // stride + 1) * stride - len(left_over)
            try:
                rows = left_over + inflater.decompress(more, wanted)
            except igzip_lib.IsalError:  # type: ignore[misc]
                return None
            count = len(rows) // stride
            filtered = np.frombuffer(rows, np.uint8, count * stride).reshape(count, stride)
            if not unfilter(filtered, channels, lines, self._palette, pixels, row - top):
                return None
            row, left_over = row + count, rows[count * stride :]
        return (pixels[:, :, 0] if self._labels else pixels), top


@helper
def _four_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 24 | int64(data[at + 1]) << 16 | int64(data[at + 2]) << 8 | int64(data[at + 3])


@helper
def _times(a: int, b: int) -> int:
    """The product of two of CRC-32's polynomials, whose top bit is the constant term."""
    product = 0
    for bit in range(32):
        product ^= b * (a >> (31 - bit) & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


@helper
def _shift(count: int) -> int:
    """The polynomial that moves a CRC on by ``count`` bytes: crc(a + b) = shift(len(b)) * crc(a) ^ crc(b)."""
    shift, power = 1 << 31, 1 << 23
    while count:
        shift, power, count = _times(shift, power) if count & 1 else shift, _times(power, power), count >> 1
    return shift


@helper
def _extend(crc: int, data: np.ndarray) -> int:
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xEDB88320 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@kernel(array(uint8, 1), array(uint8, 1), array(uint8, 1))
def _read_chunks(data: np.ndarray, stream: np.ndarray, palette: np.ndarray) -> tuple[int, int, int, int, int]:
    """Gather the compressed stream and the palette. Returns a verdict, the stream's length and the palette's.

    Also returns where the chunks end, and the CRC that they have together if each has the one that it states. One
    call then checks them all, where a call for each would take the GIL back hundreds of times.
    """
    checksum, shift, shifted = 0, 0, -1
    at, length, colours, verdict, previous = len(SIGNATURE), 0, 0, _ORDINARY, 0
    while True:
        if at + 12 > len(data) or at + 12 + _four_bytes(data, at) > len(data):
            return _TRUNCATED, 0, 0, 0, 0
        size, name = _four_bytes(data, at), _four_bytes(data, at + 4)
        body = data[at + 8 : at + 8 + size]
        if size != shifted:
            shift, shifted = _shift(4 + size), size
        checksum = _times(shift, _extend(checksum, data[at : at + 4])) ^ _four_bytes(data, at + 8 + size)
        checksum = _extend(checksum, data[at + 8 + size : at + 12 + size])
        if (name == _IHDR) != (previous == 0) or (name == _IHDR and size != 13) or name in (_EXIF, _ANIMATION):
            verdict = _UNUSUAL
        elif name in (_TEXT, _ZTXT, _ITXT) and size and body[0] in (ord("R"), ord("X"), ord("e")):
            verdict = _UNUSUAL  # "Raw profile type exif", "XML:com.adobe.xmp" or "exif" may hold an orientation
        elif name == _PLTE:
            if size > len(palette) or size % 3 or length:
                verdict = _UNUSUAL
            else:
                palette[:] = 0
                copy(body, palette)
                colours = size // 3
        elif name == _IDAT:
            if length and previous != _IDAT:
                verdict = _UNUSUAL
            copy(body, stream[length:])
            length += size
        elif name == _IEND:
            return verdict, length, colours, at + 12 + size, checksum
        at, previous = at + 12 + size, name
