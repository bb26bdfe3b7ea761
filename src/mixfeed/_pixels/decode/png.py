"""The fast way through an ordinary PNG: inflate no row below the window, and unfilter nothing to its right."""

from __future__ import annotations

import struct

import numpy as np
from isal import igzip_lib, isal_zlib
from numba import int64, uint8

from mixfeed._pixels.decode.header import Undecodable
from mixfeed._pixels.decode.picture import Patch
from mixfeed._pixels.decode.unfilter import unfilter, workspace
from mixfeed._pixels.kernel import array, copy, helper, kernel
from mixfeed._pixels.scratch import scratch

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_IHDR = int.from_bytes(b"IHDR", "big")
_PLTE = int.from_bytes(b"PLTE", "big")
_IDAT = int.from_bytes(b"IDAT", "big")
_IEND = int.from_bytes(b"IEND", "big")
_TEXTS = tuple(int.from_bytes(name, "big") for name in (b"tEXt", b"zTXt", b"iTXt"))
_EXIF_AND_ANIMATION = tuple(int.from_bytes(name, "big") for name in (b"eXIf", b"acTL"))
_CHUNK_OVERHEAD = 12  # four bytes each for the length, the name and the CRC
_HEADER = struct.Struct(">IIBBBBB")  # width, height, bit depth, colour type, and three methods that are usually 0
_HEADER_BYTES = _HEADER.size
_HEADER_AT = len(SIGNATURE) + 8

_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6  # colour types
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_ORDINARY, _UNUSUAL, _TRUNCATED = range(3)
_CRC_POLYNOMIAL = 0xEDB88320
_GREY_RAMP = np.repeat(np.arange(256, dtype=np.uint8), 3)
_PIECE = 1 << 16  # bytes inflated at a time: they stay in the cache, and malloc serves them without new pages


class Png:
    """A still, 8-bit, non-interlaced PNG whose checksums hold."""

    __slots__ = ("_channels", "_labels", "_palette", "_stream", "height", "width")

    def __init__(
        self, stream: np.ndarray, height: int, width: int, channels: int, palette: np.ndarray, labels: bool
    ) -> None:
        self._stream = stream
        self._channels = channels
        self._palette = palette
        self._labels = labels
        self.height = height
        self.width = width

    @classmethod
    def open(cls, data: np.ndarray, *, labels: bool) -> Png | None:
        """Check every chunk of any PNG. None for an unusual one, which is left to Pillow."""
        stream = np.empty_like(data)
        palette = _GREY_RAMP.copy()
        verdict, stream_length, colours, end, checksum = _read_chunks(data, stream, palette)
        if verdict == _TRUNCATED:
            raise Undecodable("is a truncated PNG")
        if isal_zlib.crc32(data[len(SIGNATURE) : end].data) != checksum:
            raise Undecodable("is a damaged PNG: a chunk's checksum is wrong")
        if verdict == _UNUSUAL:
            return None
        width, height, depth, colour_type, *methods = _HEADER.unpack_from(data.data, _HEADER_AT)
        if not width or not height or depth != 8 or colour_type not in _CHANNELS or any(methods):
            return None
        if (labels and colour_type not in (_GREY, _PALETTE)) or (colour_type == _PALETTE and not colours):
            return None
        # The chunks' checksums cover the stream, so its two-byte zlib header and its own checksum are passed over.
        if stream_length < 2 or not _is_plain_zlib_header(stream.item(0), stream.item(1)):
            return None
        palette = palette if colour_type == _PALETTE else _GREY_RAMP
        return cls(stream[2:stream_length], height, width, _CHANNELS[colour_type], palette, labels)

    @property
    def may_be_transparent(self) -> bool:
        return self._channels in (2, 4) or self._palette is not _GREY_RAMP

    def decode(self, top: int, bottom: int, right: int) -> Patch | None:
        """Scratch pixels that cover the given rows, from the left edge. None if the stream is odd."""
        channels = self._channels
        stream = self._stream
        stride = 1 + self.width * channels  # each row begins with its filter's type
        pixels = scratch.take("decoded", (bottom - top, right, 1 if self._labels else 3))
        lines = workspace(right, channels)
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        fed = 0  # bytes of the stream
        row = 0
        left_over = b""  # the start of the next row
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
            row += count
            left_over = rows[count * stride :]
        return Patch(pixels[:, :, 0] if self._labels else pixels, top, 0, 1)


def _is_plain_zlib_header(method: int, flags: int) -> bool:
    is_deflate = method & 0x8F == 8
    needs_dictionary = flags & 0x20
    return is_deflate and not needs_dictionary and (method * 256 + flags) % 31 == 0


@helper
def _four_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 24 | int64(data[at + 1]) << 16 | int64(data[at + 2]) << 8 | int64(data[at + 3])


@helper
def _times(a: int, b: int) -> int:
    """The product of two of CRC-32's polynomials, whose top bit is the constant term."""
    product = 0
    for bit in range(32):
        product ^= b * (a >> (31 - bit) & 1)
        b = b >> 1 ^ _CRC_POLYNOMIAL * (b & 1)
    return product


@helper
def _shift(count: int) -> int:
    """The polynomial that moves a CRC on by ``count`` bytes: crc(a + b) = shift(len(b)) * crc(a) ^ crc(b)."""
    shift = 1 << 31  # the polynomial 1
    power = 1 << 23  # x ** 8, which moves on by one byte
    while count:
        if count & 1:
            shift = _times(shift, power)
        power = _times(power, power)
        count >>= 1
    return shift


@helper
def _extend(crc: int, data: np.ndarray) -> int:
    """The CRC of what had ``crc``, followed by ``data``."""
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ _CRC_POLYNOMIAL * (crc & 1)
    return crc ^ 0xFFFFFFFF


@kernel(array(uint8, 1), array(uint8, 1), array(uint8, 1))
def _read_chunks(data: np.ndarray, stream: np.ndarray, palette: np.ndarray) -> tuple[int, int, int, int, int]:
    """Gather the compressed stream and the palette. Returns a verdict, the stream's length and the palette's.

    Also returns where the chunks end, and the CRC that they have together if each has the one that it states. One
    call then checks them all, where a call for each would take the GIL back hundreds of times.
    """
    verdict = _ORDINARY
    stream_length = 0
    colours = 0
    checksum = 0
    shift = 0
    size_of_shift = -1  # most chunks have one size, so its shift is worked out once
    previous_name = 0
    at = len(SIGNATURE)
    while True:
        if at + _CHUNK_OVERHEAD > len(data):
            return _TRUNCATED, 0, 0, 0, 0
        size = _four_bytes(data, at)
        end = at + _CHUNK_OVERHEAD + size
        if end > len(data):
            return _TRUNCATED, 0, 0, 0, 0
        name = _four_bytes(data, at + 4)
        crc_at = end - 4
        body = data[at + 8 : crc_at]

        if size != size_of_shift:
            shift = _shift(4 + size)
            size_of_shift = size
        checksum = _extend(checksum, data[at : at + 4])  # the length
        checksum = _times(shift, checksum) ^ _four_bytes(data, crc_at)  # the name and the body, by their stated CRC
        checksum = _extend(checksum, data[crc_at:end])

        is_first = previous_name == 0
        if (name == _IHDR) != is_first or (is_first and size != _HEADER_BYTES) or name in _EXIF_AND_ANIMATION:
            verdict = _UNUSUAL
        elif name in _TEXTS and size and body[0] in (ord("R"), ord("X"), ord("e")):
            verdict = _UNUSUAL  # "Raw profile type exif", "XML:com.adobe.xmp" or "exif" may hold an orientation
        elif name == _PLTE:
            if size > len(palette) or size % 3 or stream_length:
                verdict = _UNUSUAL
            else:
                palette[:] = 0
                copy(body, palette)
                colours = size // 3
        elif name == _IDAT:
            if stream_length and previous_name != _IDAT:
                verdict = _UNUSUAL
            copy(body, stream[stream_length:])
            stream_length += size
        elif name == _IEND:
            return verdict, stream_length, colours, end, checksum
        previous_name = name
        at = end
