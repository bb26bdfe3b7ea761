"""What is known of a video file's packets, and which of them a frame depends on."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

ReadRanges = Callable[[list[tuple[int, int]]], Sequence[np.ndarray]]
"""Gives the uint8 bytes of each (start, stop) of a video file."""

KEY = 1
"""Decoding may begin at this packet."""
DISPOSABLE = 2
"""No other packet refers to it."""
HIDDEN = 4
"""An edit list keeps its frame from being shown."""

NO_FRAME = -1

_COUNTS = struct.Struct("<III")  # the header's bytes, the packets, and the frames
_COLUMNS = 5


class Codec(msgspec.Struct, array_like=True, frozen=True):
    """All that a container tells its decoder."""

    name: str
    tag: str
    extradata: bytes
    height: int
    width: int
    pixel_format: str | None
    bits_per_sample: int
    matrix: int
    range: int
    reorder_depth: int
    options: dict[str, str]


class Display(msgspec.Struct, array_like=True, frozen=True):
    """How stored pixels are shown: stretched to ``square_width``, then transposed, then flipped."""

    height: int
    width: int
    square_width: int
    transposes: bool
    flips_rows: bool
    flips_columns: bool

    @property
    def size(self) -> tuple[int, int]:
        return (self.square_width, self.height) if self.transposes else (self.height, self.square_width)


Layout = Literal["contiguous", "spliceable", "sequential"]
"""Each packet is one range of bytes; or a demuxer can find it in the file's head and a part; or only from the start."""


class Header(msgspec.Struct, array_like=True, frozen=True):
    container: str
    layout: Layout
    file_size: int
    tick: tuple[int, int]
    """The unit of time, as a fraction of a second."""
    codec: Codec
    display: Display


class Run(NamedTuple):
    """The numbers of packets that are decoded in one go, from a key frame on, and of those whose frames are wanted."""

    packets: list[int]
    wanted: list[int]


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """A video file's packets in the order of decoding. Each array is int64, and all but ``ticks`` have one per packet.

    Attributes:
        starts: Where its bytes begin. Unless the layout is contiguous, a place before that from which to demux.
        checksums: The CRC-32 of its bytes.
        ranks: Its frame's place among all that the decoder gives, hidden ones too, or ``NO_FRAME``.
        ticks: When each frame is shown, from 0.
    """

    header: Header
    starts: np.ndarray
    sizes: np.ndarray
    checksums: np.ndarray
    ranks: np.ndarray
    flags: np.ndarray
    ticks: np.ndarray

    @property
    def length(self) -> int:
        return len(self.ticks)

    @property
    def size(self) -> tuple[int, int]:
        """The upright height and width, in square pixels."""
        return self.header.display.size

    @property
    def times(self) -> np.ndarray:
        """float64 ``(length,)``: the second at which each frame is shown."""
        numerator, denominator = self.header.tick
        return self.ticks * float(numerator) / denominator

    @cached_property
    def frame_packets(self) -> np.ndarray:
        """The packet of each frame."""
        return shown_packets(self.ranks, self.flags)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.flatnonzero(self.flags & KEY)

    def runs(self, places: Sequence[int]) -> list[Run]:
        """The least decoding that gives the frames at these ascending places."""
        spans: list[tuple[int, list[int]]] = []
        last = -2
        for packet in self.frame_packets[places].tolist():
            key = self._key_for(packet)
            if key > last + 1:
                spans.append((key, []))
            spans[-1][1].append(packet)
            last = max(last, packet)
        return [self._run(key, wanted) for key, wanted in spans]

    def _key_for(self, packet: int) -> int:
        number = int(self._keys.searchsorted(packet, "right")) - 1
        # In an open GOP, a frame that is shown before its key frame refers to the GOP before.
        while number > 0 and self.ranks[self._keys[number]] > self.ranks[packet]:
            number -= 1
        return self._keys.item(number)

    def _run(self, key: int, wanted: list[int]) -> Run:
        stop = max(wanted) + 1
        while stop < len(self.ranks) and self.ranks[stop] == NO_FRAME:  # it may be the last frame's second field
            stop += 1
        is_needed = self.flags[key:stop] & DISPOSABLE == 0
        is_needed[np.array(wanted) - key] = True
        return Run((key + np.flatnonzero(is_needed)).tolist(), wanted)

    def to_bytes(self) -> bytes:
        """Differences are small and regular, so they deflate well once bytes of equal weight lie together."""
        header = msgspec.msgpack.encode(self.header)
        gaps = self.starts - np.append(0, (self.starts + self.sizes)[:-1])
        delays = self.ranks - np.arange(len(self.ranks))
        columns = [gaps, self.sizes, self.checksums, delays, self.flags, np.diff(self.ticks, prepend=0)]
        by_weight = np.concatenate(columns).astype("<i8").view(np.uint8).reshape(-1, 8).T
        return _COUNTS.pack(len(header), len(gaps), self.length) + zlib.compress(header + by_weight.tobytes())

    @classmethod
    def from_bytes(cls, buffer: Any) -> VideoIndex:
        header_size, count, length = _COUNTS.unpack_from(buffer)
        data = zlib.decompress(memoryview(buffer)[_COUNTS.size :])
        header = msgspec.msgpack.decode(data[:header_size], type=Header)
        by_weight = np.frombuffer(data, np.uint8, offset=header_size).reshape(8, -1)
        values = np.ascontiguousarray(by_weight.T).view("<i8").ravel()
        gaps, sizes, checksums, delays, flags = values[:-length].reshape(_COLUMNS, count)
        starts = np.cumsum(gaps + sizes) - sizes
        return cls(header, starts, sizes, checksums, delays + np.arange(count), flags, np.cumsum(values[-length:]))


def shown_packets(ranks: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """The packets whose frames a player shows, in that order."""
    packets = np.flatnonzero((ranks != NO_FRAME) & (flags & HIDDEN == 0))
    return packets[np.argsort(ranks[packets])]
