"""A video's picked frames as pictures. Each is decoded when it is drawn, and converted only where it is read."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

import av
import numpy as np

from mixfeed._core import core
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import Patch, Picture, Undecodable
from mixfeed._decode.video_codec import decode_run
from mixfeed._decode.video_colour import upright_rgb
from mixfeed._decode.video_containers import fetch
from mixfeed._decode.video_index import ReadRanges, Run, VideoIndex


def open_frames(
    index: VideoIndex, places: list[int], read_ranges: ReadRanges, name: str, decoding: Decoding
) -> list[Picture]:
    """The frames at these distinct, ascending places. Their packets are read now."""
    runs = index.runs(places)
    try:
        contents = fetch(index, [run.packets for run in runs], read_ranges)
    except Undecodable as error:
        raise error.in_file(name) from error
    playback = _Playback(index, runs, contents)
    return [VideoFrame(playback, packet, name, decoding) for run in runs for packet in run.wanted]


class _Playback:
    """Decodes only as far as the frame that is asked for, so that a clip in order holds one frame at a time."""

    def __init__(self, index: VideoIndex, runs: list[Run], contents: Mapping[int, Any]) -> None:
        self.display = index.header.display
        self._play = functools.partial(_play, index, runs, contents)
        self._last = runs[-1].wanted[-1]
        self._coming: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._passed: dict[int, av.VideoFrame] = {}

    def take(self, packet: int) -> av.VideoFrame:
        """A frame that was taken before is decoded again."""
        while packet not in self._passed:
            number, frame = next(self._coming, (None, None))
            if number is None or frame is None:
                self._coming = self._play()
                continue
            if number == self._last:
                next(self._coming, None)  # which checks the frames that are still in the decoder, and frees it
            self._passed[number] = frame
        return self._passed.pop(packet)


def _play(index: VideoIndex, runs: list[Run], contents: Mapping[int, Any]) -> Iterator[tuple[int, av.VideoFrame]]:
    for run in runs:
        yield from decode_run(index, run, contents)


class VideoFrame(Picture):
    """Upright RGB, with square pixels."""

    __slots__ = ("_packet", "_playback", "decoding", "file", "owner")

    channels = 3

    def __init__(self, playback: _Playback, packet: int, file: str, decoding: Decoding) -> None:
        self.height, self.width = playback.display.size
        self.file = file
        self.decoding = decoding
        self.owner: int | None = None
        self._pixels = None
        self._playback = playback
        self._packet = packet

    def add_to(self, program: core.Program) -> int:
        """Make this an image of the program, which asks for a ``patch``."""
        return program.picture(3, self.height, self.width, False)

    def patch(self, top: int, bottom: int, left: int, right: int, reduction: int = 1) -> Patch:
        if self._pixels is not None:
            return Patch(self._pixels, 0, 0, 1)
        started = perf_counter()
        try:
            planes = upright_rgb(self._playback.take(self._packet), self._playback.display, top, bottom, left, right)
        except Undecodable as error:
            failure = error.in_file(self.file)
            failure.owner = self.owner
            raise failure from error
        self.decoding.seconds += perf_counter() - started
        return Patch(planes.transpose(1, 2, 0), top, left, 1)

    def whole(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = np.ascontiguousarray(self.patch(0, self.height, 0, self.width).pixels)
        return self._pixels
