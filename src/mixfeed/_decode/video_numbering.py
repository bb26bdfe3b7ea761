"""H.264 numbers its reference frames. Its decoder fills a gap with another frame, and marks nothing as concealed.

The syntax is that of ITU-T H.264, sections 7.3.2.1.1 and 7.3.3.
"""

from __future__ import annotations

import contextlib

from mixfeed._decode.picture import Undecodable

_PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_IDR = 5


class _Bits:
    """The first bits of a NAL unit's payload. Reading past them raises ``ValueError``."""

    def __init__(self, unit: memoryview, most_bytes: int) -> None:
        data = bytes(unit[1 : 1 + most_bytes]).replace(b"\0\0\x03", b"\0\0")
        self._left = 8 * len(data)
        self._value = int.from_bytes(data, "big")

    def take(self, count: int) -> int:
        self._left -= count
        taken = self._value >> self._left
        self._value -= taken << self._left
        return taken

    def golomb(self) -> int:
        zeros = self._left - self._value.bit_length()
        return self.take(2 * zeros + 1) - 1


class Numbering:
    """Follows one stream's ``frame_num``."""

    def __init__(self) -> None:
        self._widths: dict[int, int | None] = {}
        """By sequence parameter set: the number's bits. None if gaps are allowed."""
        self._last_reference: int | None = None

    def read_parameters(self, unit: memoryview) -> None:
        with contextlib.suppress(ValueError):  # the decoder judges a damaged header
            name, width = _number_width(_Bits(unit, 1024))
            self._widths[name] = width

    def read_slice(self, unit: memoryview, is_intra: bool) -> None:
        """A picture's first. Cutting and joining may leave a harmless gap on either side of an intra picture."""
        widths = set(self._widths.values())
        width = widths.pop() if len(widths) == 1 else None
        last = self._last_reference
        if width is None or (is_intra and unit[0] & 31 != _IDR):
            self._last_reference = None
            return
        with contextlib.suppress(ValueError):
            bits = _Bits(unit, 12)
            for _ in ("first macroblock", "type", "picture parameters"):
                bits.golomb()
            number = bits.take(width)
            if last is not None and not is_intra and (number - last) % 2**width > 1:
                raise Undecodable("is damaged: a frame that others refer to is missing")
            if unit[0] & 0x60:
                self._last_reference = number


def _number_width(bits: _Bits) -> tuple[int, int | None]:
    """A sequence parameter set's name, and its entry in ``_widths``."""
    profile = bits.take(24) >> 16
    name = bits.golomb()
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_full_chroma = bits.golomb() == 3
        if is_full_chroma and bits.take(1):  # separate colour planes, whose slices begin otherwise
            return name, None
        for _ in ("luma's depth", "chroma's depth"):
            bits.golomb()
        if bits.take(2) & 1:
            _skip_scaling_lists(bits, 12 if is_full_chroma else 8)
    width = bits.golomb() + 4
    order_type = bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        bits.take(1)
        for _ in ("offset of others than references", "offset of the bottom field"):
            bits.golomb()
        for _ in range(bits.golomb()):
            bits.golomb()
    bits.golomb()  # the most reference frames
    allows_gaps = bits.take(1)
    return name, None if allows_gaps or width > 16 else width


def _skip_scaling_lists(bits: _Bits, count: int) -> None:
    for number in range(count):
        if not bits.take(1):
            continue
        scale = 8
        for _ in range(16 if number < 6 else 64):
            code = bits.golomb()
            scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
            if not scale:
                break
