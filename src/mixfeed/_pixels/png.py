"""The fast way through an ordinary PNG: inflate no row below the window, and unfilter nothing to its right."""

from __future__ import annotations

import struct

import numpy as np
from isal import igzip_lib
from numba import int64, uint8, uint32, uintp

from mixfeed._pixels.header import Undecodable
from mixfeed._pixels.kernel import array, helper, kernel
from mixfeed._pixels.scratch import scratch

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_IHDR, _PLTE, _IDAT, _IEND, _EXIF, _ANIMATION, _TEXT, _ZTXT, _ITXT = (
    int.from_bytes(name, "big") for name in b"IHDR PLTE IDAT IEND eXIf acTL tEXt zTXt iTXt".split()
)
_GREY, _PALETTE = 0, 3
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ORDINARY, _UNUSUAL, _TRUNCATED, _BAD_CHECKSUM = range(4)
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
        verdict, length, colours = _read_chunks(data, _CRC_TABLES, stream, palette)
        if verdict == _TRUNCATED:
            raise Undecodable("is a truncated PNG")
        if verdict == _BAD_CHECKSUM:
            raise Undecodable(f"is a damaged PNG: the checksum of the chunk at byte {length} is wrong")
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
        lines = np.zeros((2, (1 + right) * channels), np.uint8)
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
            if not _unfilter(filtered, row, channels, lines, self._palette, pixels, top):
                return None
            row, left_over = row + count, rows[count * stride :]
        return (pixels[:, :, 0] if self._labels else pixels), top


def _crc_tables() -> np.ndarray:
    """Row k holds the CRC-32 remainder of each byte followed by k zero bytes."""
    first = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        first = (first >> 1) ^ ((first & 1) * np.uint32(0xEDB88320))
    tables = [first]
    for _ in range(15):
        tables.append((tables[-1] >> 8) ^ first[tables[-1] & 0xFF])
    return np.stack(tables)


_CRC_TABLES = _crc_tables()
_GREY_RAMP = np.repeat(np.arange(256, dtype=np.uint8), 3)


@helper
def _four_bytes(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 24 | int64(data[at + 1]) << 16 | int64(data[at + 2]) << 8 | int64(data[at + 3])


@helper
def _crc(data: np.ndarray, tables: np.ndarray) -> int:
    # A library's CRC would take the GIL back after each of a file's hundreds of chunks.
    crc, blocks = uint32(0xFFFFFFFF), len(data) // 16
    for block in range(blocks):
        folded = uint32(0)
        for k in range(4, 16):
            folded = uint32(folded ^ tables[15 - k, data[uintp(16 * block + k)]])
        for k in range(4):
            folded = uint32(folded ^ tables[15 - k, uint8(data[uintp(16 * block + k)] ^ (crc >> 8 * k))])
        crc = folded
    for i in range(16 * blocks, len(data)):
        crc = uint32(tables[0, uint8(crc ^ data[i])] ^ (crc >> 8))
    return int64(crc) ^ 0xFFFFFFFF


@helper
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@kernel(array(uint8, 1), array(uint32, 2), array(uint8, 1), array(uint8, 1))
def _read_chunks(data: np.ndarray, tables: np.ndarray, stream: np.ndarray, palette: np.ndarray) -> tuple[int, int, int]:
    """Gather the compressed stream and the palette. Returns a verdict, the stream's length and the palette's."""
    at, length, colours, verdict, previous = len(SIGNATURE), 0, 0, _ORDINARY, 0
    while True:
        if at + 12 > len(data) or at + 12 + _four_bytes(data, at) > len(data):
            return _TRUNCATED, 0, 0
        size, name = _four_bytes(data, at), _four_bytes(data, at + 4)
        body = data[at + 8 : at + 8 + size]
        if _crc(data[at + 4 : at + 8 + size], tables) != _four_bytes(data, at + 8 + size):
            return _BAD_CHECKSUM, at, 0
        if (name == _IHDR) != (previous == 0) or (name == _IHDR and size != 13) or name in (_EXIF, _ANIMATION):
            verdict = _UNUSUAL
        elif name in (_TEXT, _ZTXT, _ITXT) and size and body[0] in (ord("R"), ord("X"), ord("e")):
            verdict = _UNUSUAL  # "Raw profile type exif", "XML:com.adobe.xmp" or "exif" may hold an orientation
        elif name == _PLTE:
            if size > len(palette) or size % 3 or length:
                verdict = _UNUSUAL
            else:
                palette[:] = 0
                _copy(body, palette)
                colours = size // 3
        elif name == _IDAT:
            if length and previous != _IDAT:
                verdict = _UNUSUAL
            _copy(body, stream[length:])
            length += size
        elif name == _IEND:
            return verdict, length, colours
        at, previous = at + 12 + size, name


@helper
def _paeth(left: int, above: int, corner: int) -> int:
    """The PNG predictor, rearranged so that it needs no branch and few steps that wait for ``left``."""
    threshold = 3 * corner - above - left
    low, high = min(left, above), max(left, above)
    inner = low if high <= threshold else corner
    return high if threshold <= low else inner


@kernel(array(uint8, 2, readonly=True), int64, int64, array(uint8, 2), array(uint8, 1), array(uint8, 3), int64)
def _unfilter(
    filtered: np.ndarray, row: int, channels: int, lines: np.ndarray, palette: np.ndarray, out: np.ndarray, top: int
) -> bool:
    """Undo the filters of rows from ``row`` on, and put those from ``top`` on into ``out``.

    ``lines`` holds the last even and the last odd row, each after one pixel of zeros.
    """
    width = out.shape[1]
    for y in range(row, row + len(filtered)):
        kind, raw = filtered[y - row, 0], filtered[y - row, 1 : 1 + width * channels]
        lefts, corners = lines[y % 2], lines[1 - y % 2]
        line, above = lefts[channels:], corners[channels:]
        if kind == 0:
            _copy(raw, line)
        elif kind == 2:
            for i in range(len(raw)):
                line[i] = raw[i] + above[i]
        elif kind > 4:
            return False
        elif channels == 3:  # three chains that wait only for themselves, held in registers
            red = green = blue = 0
            for x in range(width):
                i, j, k = uintp(3 * x), uintp(3 * x + 1), uintp(3 * x + 2)
                if kind == 3:
                    red, green, blue = (red + above[i]) >> 1, (green + above[j]) >> 1, (blue + above[k]) >> 1
                elif kind == 4:
                    red = _paeth(red, int64(above[i]), int64(corners[i]))
                    green = _paeth(green, int64(above[j]), int64(corners[j]))
                    blue = _paeth(blue, int64(above[k]), int64(corners[k]))
                red, green, blue = (red + raw[i]) & 255, (green + raw[j]) & 255, (blue + raw[k]) & 255
                line[i], line[j], line[k] = red, green, blue
        else:
            for channel in range(channels):
                level = 0
                for x in range(width):
                    i = uintp(x * channels + channel)
                    if kind == 3:
                        level = (level + above[i]) >> 1
                    elif kind == 4:
                        level = _paeth(level, int64(above[i]), int64(corners[i]))
                    line[i] = level = (level + raw[i]) & 255

        if y >= top:
            pixels = out[y - top].ravel()
            if channels == out.shape[2]:
                _copy(line, pixels)
            else:
                for x in range(width):
                    for c in range(3):
                        pixels[3 * x + c] = line[4 * x + c] if channels == 4 else palette[3 * line[channels * x] + c]
    return True
