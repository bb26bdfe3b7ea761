"""Video files as clips. Importing this does not need PyAV.

A file is scanned once, into a ``VideoIndex``. A clip then fetches only the packets that its picked frames depend on,
and decodes each frame when it is drawn.
"""

from __future__ import annotations

import importlib.util
import re
from typing import BinaryIO

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.clip import Clip
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import Picture, Undecodable
from mixfeed._decode.video_index import ReadRanges, VideoIndex

__all__ = ["HEAD_SIZE", "VIDEO_ENDINGS", "VideoIndex", "is_video", "open_video", "require_av", "scan_video"]

VIDEO_ENDINGS = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
)

HEAD_SIZE = 512
"""The bytes that ``is_video`` needs to know every container."""

_SIGNATURE = re.compile(
    rb"\0...ftyp(?!avi[fs]|hei[cxms]|hev[cx]|m[is]f1|crx )"  # MP4, but not the images that share its boxes
    rb"|....(moov|mdat)|\0...(wide|free|skip)"  # older QuickTime
    rb"|\x1a\x45\xdf\xa3"  # Matroska and WebM
    rb"|RIFF....AVI |FLV\x01|OggS"
    rb"|\x30\x26\xb2\x75\x8e\x66\xcf\x11"  # ASF
    rb"|\0\0\x01\xba"  # MPEG-PS
    rb"|(G[\x00-\x02\x1f\x40-\x42\x50\x5f].{186}){2}G|(....G[\x00\x1f\x40\x41\x50].{186}){2}....G",  # MPEG-TS
    re.DOTALL,
)


def is_video(head: bytes) -> bool:
    """Whether a file that begins so is a video's container."""
    return _SIGNATURE.match(head) is not None


def scan_video(file: BinaryIO, name: str) -> VideoIndex:
    """Read a seekable file through. Raises ``BadFile`` if it is damaged, cut, without pictures or past the limits."""
    require_av(name)
    from mixfeed._decode.video_scan import scan

    try:
        return scan(file)
    except Undecodable as error:
        raise error.in_file(name) from error


def open_video(index: VideoIndex, read_ranges: ReadRanges, name: str, decoding: Decoding | None = None) -> Clip:
    """The whole video. Nothing is read until frames have been picked and opened."""
    require_av(name)
    from mixfeed._decode.video_frames import open_frames

    def open_places(places: list[int]) -> list[Picture]:
        return open_frames(index, places, read_ranges, name, decoding or Decoding())

    return Clip(index.length, index.size, open_places, times=index.times, must_be_picked=True)


def require_av(name: str) -> None:
    if importlib.util.find_spec("av") is None:
        raise MixfeedError(f"{name} is a video file, which needs PyAV. Run `pip install 'mixfeed[video]'`.")
