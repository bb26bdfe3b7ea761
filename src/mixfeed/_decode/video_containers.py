"""Containers: opening one, and fetching packets from it again."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import av
import numpy as np
from isal.isal_zlib import crc32

from mixfeed._decode.picture import Undecodable
from mixfeed._decode.video_index import ReadRanges, VideoIndex
from mixfeed._storage.files import WIDEST_GAP

MAX_FRAME_PIXELS = 2**26
"""8,192 x 8,192."""

# FFmpeg also knows playlists, which would make it open other files and URLs.
_DEMUXERS = "mov,matroska,avi,flv,mpegts,mpeg"
# A title that is not UTF-8 is no damage. PyAV 19 agrees, and has dropped the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}

_CHANGED = "has changed since it was indexed. Put the old file back, or open the source again"


class _Reader:
    """Keeps a file's errors out of FFmpeg, which would take some of them for the file's end."""

    def __init__(self, file: BinaryIO) -> None:
        self.error: Exception | None = None
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self._place = 0

    def read(self, count: int) -> bytes:
        if self.error or not 0 <= self._place < self._size:
            return b""
        try:
            self._file.seek(self._place)
            data = self._file.read(count)
        except Exception as error:
            self.error = error
            return b""
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def tell(self) -> int:
        return self._place


@contextlib.contextmanager
def opened(file: BinaryIO, demuxer: str | None = None) -> Iterator[Any]:
    """A container. What FFmpeg objects to inside the block is ``Undecodable``."""
    reader: Any = _Reader(file)
    options = {"format_whitelist": _DEMUXERS, "max_pixels": str(2 * MAX_FRAME_PIXELS), "threads": "1"}
    try:
        with av.open(reader, "r", format=demuxer, options=options, **_ANY_TAGS) as container:
            yield container
    except av.FFmpegError as error:
        raise Undecodable(f"is damaged, truncated or not a video ({error.strerror})") from error
    finally:
        if reader.error:
            raise reader.error


def packets_of(container: Any, *streams: Any) -> Iterator[Any]:
    """Without the blank ones that PyAV ends with, at which it fails if a stream has appeared in mid-file."""
    return itertools.takewhile(lambda packet: packet.size or packet.dts is not None, container.demux(*streams))


def fetch(index: VideoIndex, runs: Sequence[Sequence[int]], read_ranges: ReadRanges) -> dict[int, Any]:
    """The bytes of these runs' packets, by number. They are the very ones that were scanned."""
    if index.header.layout == "contiguous":
        return _cut_out(index, [packet for run in runs for packet in run], read_ranges)
    if index.header.layout == "sequential":
        runs = [[packet for run in runs for packet in run]]
    return {number: data for run in runs for number, data in _demuxed(index, run, read_ranges).items()}


def _cut_out(index: VideoIndex, packets: list[int], read_ranges: ReadRanges) -> dict[int, Any]:
    ranges: list[tuple[int, int]] = []
    places = []
    for start, size in zip(index.starts[packets].tolist(), index.sizes[packets].tolist()):
        if not ranges or not 0 <= start - ranges[-1][1] <= WIDEST_GAP:
            ranges.append((start, start))
        first = ranges[-1][0]
        ranges[-1] = first, start + size
        places.append((len(ranges) - 1, slice(start - first, start - first + size)))
    pieces = read_ranges(ranges)
    contents = [pieces[piece][span].data for piece, span in places]
    if list(map(crc32, contents)) != index.checksums[packets].tolist():
        raise Undecodable(_CHANGED)
    return dict(zip(packets, contents))


def _demuxed(index: VideoIndex, packets: Sequence[int], read_ranges: ReadRanges) -> dict[int, Any]:
    """A demuxer puts scattered packets together. It is given one more on each side, by which to find their ends."""
    header = index.header
    places = np.unique(np.append(index.starts, header.file_size))
    first, last = places.searchsorted([index.starts[min(packets)], index.starts[max(packets)]]).tolist()
    stop = places.item(min(last + 3, len(places) - 1))
    if header.layout == "spliceable" and first > 1:
        ranges = [(0, places.item(0)), (places.item(first - 1), stop)]
    else:
        ranges = [(0, stop)]
    pieces = read_ranges([(start, stop) for start, stop in ranges if start < stop])
    with opened(io.BytesIO(b"".join(piece.data for piece in pieces)), header.container) as container:
        found = {(packet.size, crc32(packet)): packet for packet in packets_of(container) if packet.size}
    try:
        return {number: found[index.sizes.item(number), index.checksums.item(number)] for number in packets}
    except KeyError:
        raise Undecodable(_CHANGED) from None
