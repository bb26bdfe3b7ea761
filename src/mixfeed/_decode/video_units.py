"""What the headers of H.264's and HEVC's NAL units say of a packet: whether it may be skipped, or begun at."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mixfeed._decode.video_numbering import Numbering

_START_CODE = re.compile(rb"\0\0\x01")
_X264_BUILD = re.compile(rb"x264 - core (\d{1,4})")
_FIRST_SET = 8  # where an MP4's record of H.264 has its first sequence parameter set

REFERENCE = -1


class Units:
    """Reads one stream's packets, in order.

    Attributes:
        top_layer: The highest temporal layer so far. A picture that its own layer does not refer to may yet serve a
            higher one.
    """

    def __init__(self, codec: str, extradata: bytes) -> None:
        self.top_layer = 0
        self._is_hevc = codec == "hevc"
        self._extradata = extradata
        self._has_new_parameters = False
        length_field = 21 if self._is_hevc else 4
        has_lengths = len(extradata) > length_field and extradata[0] == 1
        self._length_size = (extradata[length_field] & 3) + 1 if has_lengths else 0
        self._numbering = Numbering()
        if not self._is_hevc:
            for unit in [memoryview(extradata)[_FIRST_SET:]] if has_lengths else self._split(memoryview(extradata)):
                if len(unit) and unit[0] & 31 == 7:
                    self._numbering.read_parameters(unit)

    def read(self, packet: memoryview) -> tuple[int, bool]:
        """The layer in which nothing refers to it, or ``REFERENCE``; and whether it needs no earlier packet."""
        has_parameters = has_sequence_parameters = False
        layer = REFERENCE
        is_intra = True
        for unit in self._split(packet):
            if len(unit) < 2:
                continue
            kind = unit[0] >> 1 & 63 if self._is_hevc else unit[0] & 31
            if kind in ((32, 33, 34) if self._is_hevc else (7, 8)):
                has_parameters = True
                has_sequence_parameters |= kind in (7, 33)
                self._has_new_parameters |= bytes(unit).rstrip(b"\0") not in self._extradata
                if kind == 7:
                    self._numbering.read_parameters(unit)
            elif self._is_hevc and kind < 32:
                own_layer = (unit[1] & 7) - 1
                self.top_layer = max(self.top_layer, own_layer)
                layer = own_layer if kind < 16 and kind % 2 == 0 else REFERENCE
                break
            elif not self._is_hevc and 1 <= kind <= 5:
                layer = REFERENCE if unit[0] & 0x60 else 0
                # Under intra refresh, key frames are predicted, and the picture is whole only some frames later.
                is_intra = kind == 5 or unit[1] == 0x88 or unit[1] >> 4 == 0xB  # the two codes of a first I slice
                self._numbering.read_slice(unit, is_intra)
                break
        stands_alone = is_intra and (has_sequence_parameters or not self._has_new_parameters)
        return REFERENCE if has_parameters else layer, stands_alone

    def _split(self, packet: memoryview) -> Iterator[memoryview]:
        start = 0
        if self._length_size:
            while start + self._length_size < len(packet):
                length = int.from_bytes(packet[start : start + self._length_size], "big")
                start += self._length_size + length
                yield packet[start - length : start]
            return
        for code in _START_CODE.finditer(packet):
            yield packet[start : code.start()]
            start = code.end()
        yield packet[start:]


def x264_options(first_packet: bytes) -> dict[str, str]:
    """The decoder makes up for faults of old encoders, which name themselves only in the first packet."""
    build = _X264_BUILD.search(first_packet)
    return {"x264_build": build[1].decode()} if build and int(build[1]) else {}
