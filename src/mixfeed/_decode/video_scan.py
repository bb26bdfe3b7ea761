"""Making a video file's index. No header's count of frames is believed.

In the usual files each packet is one frame, and its time tells its place. Any other is decoded once, to see.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from isal.isal_zlib import crc32
from msgspec.structs import replace

from mixfeed._decode.picture import Undecodable
from mixfeed._decode.video_codec import new_decoder, numbered
from mixfeed._decode.video_containers import MAX_FRAME_PIXELS, opened, packets_of
from mixfeed._decode.video_damage import CUT, check_is_whole
from mixfeed._decode.video_index import (
    DISPOSABLE,
    HIDDEN,
    KEY,
    NO_FRAME,
    Codec,
    Display,
    Header,
    Layout,
    VideoIndex,
    shown_packets,
)
from mixfeed._decode.video_units import REFERENCE, Units, x264_options

MAX_FRAMES = 2**20
"""Over nine hours at 30 frames a second."""

MAX_SEQUENTIAL_BYTES = 2**28
"""The largest file whose every clip must be demuxed from its start."""

_TIMED_CONTAINERS = ("mov", "matroska", "flv", "mpegts")
_FRAME_A_PACKET = ("h264", "hevc", "vp9", "libdav1d", "mjpeg", "prores", "ffv1")
_CONTIGUOUS = ("mov", "matroska", "avi", "flv")
_SPLICEABLE = ("mpegts", "mpeg")
_UNCHECKABLE = (b"\x30\x26\xb2\x75", b"OggS")
_REMUX = "Copy it into a new container, with `ffmpeg -i FILE -c copy new.mkv`"
_LONGEST_PACKET_HEADER = 32
_LONGEST_REORDERING = 32
_MOST_STRETCH = 8
_NO_TIME = -(2**63)


class _Packets(NamedTuple):
    """int64 columns, from the first key frame on."""

    starts: np.ndarray
    sizes: np.ndarray
    checksums: np.ndarray
    flags: np.ndarray
    pts: np.ndarray
    dts: np.ndarray


def scan(file: BinaryIO) -> VideoIndex:
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise Undecodable("is empty")
    file.seek(0)
    if file.read(4) in _UNCHECKABLE:
        raise Undecodable(f"is ASF or Ogg, in which damage cannot be told. {_REMUX}")
    with opened(file) as container:
        demuxer = container.format.name.split(",")[0]
        stream = _video_stream(container)
        check_is_whole(file, demuxer, size)
        codec = _codec_of(stream)
        packets, first_packet, first_frame = _read_packets(container, stream, codec)
        display = _display_of(first_frame, stream)
        tick = stream.time_base.numerator, stream.time_base.denominator
    if codec.name == "h264":
        codec = replace(codec, options=x264_options(first_packet))
    layout, starts = _locate(file, demuxer, packets, first_packet)
    if layout == "sequential" and size > MAX_SEQUENTIAL_BYTES:
        raise Undecodable(
            f"must be read from its start, and is over the limit of {MAX_SEQUENTIAL_BYTES:,} bytes. {_REMUX}"
        )

    is_usual = demuxer in _TIMED_CONTAINERS and codec.name in _FRAME_A_PACKET and not first_frame.interlaced_frame
    if is_usual and _times_tell_order(packets, codec):
        ranks = _ranks_by_time(packets)
    else:
        ranks = _ranks_by_decoding(file, codec, packets)
    packets.flags[0] |= KEY
    if codec.name == "h264":  # its decoder drops a frame that comes later than it had expected any to
        codec = replace(codec, reorder_depth=max(codec.reorder_depth, _reorder_depth(ranks)))
    ticks = _ticks(packets.dts if demuxer == "avi" else packets.pts, shown_packets(ranks, packets.flags))
    header = Header(demuxer, layout, size, tick, codec, display)
    return VideoIndex(header, starts, packets.sizes, packets.checksums, ranks, packets.flags, ticks)


def _video_stream(container: Any) -> Any:
    stream = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise Undecodable("has sound but no video" if container.streams.audio else "has no video")
    if stream.codec_context is None:
        raise Undecodable("has a codec that PyAV cannot decode")
    _check_size(stream.codec_context.height, stream.codec_context.width)
    _check_length(len(stream.index_entries))
    return stream


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_FRAME_PIXELS:
        raise Undecodable(f"is {width} x {height}, which is over the limit of {MAX_FRAME_PIXELS:,} pixels. Resize it")


def _check_length(count: int) -> None:
    if count > MAX_FRAMES:
        raise Undecodable(f"is over the limit of {MAX_FRAMES:,} frames. Cut it into shorter videos")


def _codec_of(stream: Any) -> Codec:
    context = stream.codec_context
    return Codec(
        name=context.name,
        tag=context.codec_tag,
        extradata=context.extradata or b"",
        height=context.height,
        width=context.width,
        pixel_format=context.pix_fmt,
        bits_per_sample=context.bits_per_coded_sample,
        matrix=context.colorspace,
        range=context.color_range,
        reorder_depth=context.reorder_depth,
        options={},
    )


def _from_first_key(container: Any, stream: Any) -> Iterator[Any]:
    """A player shows nothing of what comes before."""
    listed = len(stream.index_entries) if container.format.name.startswith(("mov", "avi")) else 0
    count = 0
    has_begun = False
    for packet in packets_of(container, stream):
        if packet.is_corrupt:
            raise Undecodable("is truncated or damaged: a packet is incomplete")
        count += 1
        _check_length(count)
        has_begun |= packet.is_keyframe
        if has_begun and packet.size:
            yield packet
    if count < listed:
        raise Undecodable(CUT)


def _read_packets(container: Any, stream: Any, codec: Codec) -> tuple[_Packets, bytes, Any]:
    """With the first packet, and the first frame, which alone shows the container's rotation."""
    units = Units(codec.name, codec.extradata) if codec.name in ("h264", "hevc") else None
    decoder = stream.codec_context
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
    rows: list[tuple[int, ...]] = []
    first_packet = b""
    frames: Any = []
    start = 0
    for packet in _from_first_key(container, stream):
        _check_side_data(packet, codec)
        first_packet = first_packet or bytes(packet)
        with contextlib.suppress(av.FFmpegError):  # which shows again when a frame needs this packet
            frames = frames or decoder.decode(numbered(packet, len(rows), packet.is_keyframe))
        layer, stands_alone = units.read(memoryview(packet)) if units else (REFERENCE, True)
        flags = KEY * (packet.is_keyframe and stands_alone) | HIDDEN * packet.is_discard
        start = start if packet.pos is None else packet.pos
        times = (_NO_TIME if time is None else time for time in (packet.pts, packet.dts))
        rows.append((start, packet.size, crc32(packet), flags, *times, layer))
    frames = frames or (rows and decoder.decode(None))
    if not frames:
        raise Undecodable("has no frame that can be decoded")
    *columns, layers = np.array(rows, np.int64).T
    packets = _Packets(*columns)
    if units:
        packets.flags[(layers == units.top_layer) & (packets.flags & KEY == 0)] |= DISPOSABLE
    return packets, first_packet, frames[0]


def _check_side_data(packet: Any, codec: Codec) -> None:
    if packet.has_sidedata("new_extradata") and bytes(packet.get_sidedata("new_extradata")) != codec.extradata:
        raise Undecodable("joins videos that were encoded differently. Encode it again as one")
    if packet.has_sidedata("palette"):
        raise Undecodable("keeps a palette in its container, which is not supported. Encode it again")


def _display_of(frame: Any, stream: Any) -> Display:
    stretch = stream.sample_aspect_ratio or 1
    if not 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH:
        raise Undecodable(f"has pixels of the shape {stretch}, which is over the limit of {_MOST_STRETCH} to 1")
    square_width = max(round(frame.width * stretch), 1)
    _check_size(frame.height, max(frame.width, square_width))
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
    straight, across = abs(a) + abs(d), abs(b) + abs(c)
    if min(straight, across) > max(straight, across) / 50:
        raise Undecodable(f"is shown turned by {frame.rotation} degrees, which is no right angle. Encode it again")
    down, right = (b, c) if across > straight else (d, a)
    return Display(frame.height, frame.width, square_width, across > straight, down < 0, right < 0)


def _locate(file: BinaryIO, demuxer: str, packets: _Packets, first_packet: bytes) -> tuple[Layout, np.ndarray]:
    """Some containers give the place of a packet's header, and some leave out the bytes that all packets begin with."""
    if demuxer in _CONTIGUOUS:
        file.seek(packets.starts.item(0))
        offset = file.read(len(first_packet) + _LONGEST_PACKET_HEADER).find(first_packet)
        file.seek(packets.starts.item(-1) + max(offset, 0))
        if offset >= 0 and crc32(file.read(packets.sizes.item(-1))) == packets.checksums[-1]:
            return "contiguous", packets.starts + offset
    return "spliceable" if demuxer in _SPLICEABLE else "sequential", packets.starts


def _times_tell_order(packets: _Packets, codec: Codec) -> bool:
    pts = packets.pts
    dts = packets.dts[packets.dts != _NO_TIME]
    are_sound = pts.min() != _NO_TIME and len(np.unique(pts)) == len(pts) and (np.diff(dts) >= 0).all()
    # A raw stream that was put in a container has its frames stamped in the order of decoding.
    may_be_made_up = codec.reorder_depth and (np.diff(pts) > 0).all()
    # Of the frames before the first key frame, only the decoder knows which can be shown.
    shows_leading = ((pts < pts[0]) & (packets.flags & HIDDEN == 0)).any()
    return bool(are_sound and packets.flags[0] & KEY and not may_be_made_up and not shows_leading)


def _ranks_by_time(packets: _Packets) -> np.ndarray:
    ranks = np.argsort(np.argsort(packets.pts))
    return np.maximum(ranks - ranks[0], NO_FRAME)


def _ranks_by_decoding(file: BinaryIO, codec: Codec, packets: _Packets) -> np.ndarray:
    """This also takes the flag from packets that prove to be no key frames."""
    ranks = np.full(len(packets.pts), NO_FRAME)
    for rank, frame in enumerate(_all_frames(file, codec, packets.pts)):
        if frame.is_corrupt:
            raise Undecodable(f"is damaged: frame {rank} is incomplete")
        if frame.pts is None or ranks[frame.pts] != NO_FRAME:
            raise Undecodable("has several frames in one packet, which is not supported. Encode it again")
        ranks[frame.pts] = rank
        if not frame.key_frame:
            packets.flags[frame.pts] &= ~KEY
    packets.flags[ranks == NO_FRAME] &= ~(KEY | DISPOSABLE)
    return ranks


def _all_frames(file: BinaryIO, codec: Codec, pts: np.ndarray) -> Iterator[Any]:
    decoder = new_decoder(codec)
    with opened(file) as container:
        for number, packet in enumerate(_from_first_key(container, _video_stream(container))):
            try:
                yield from decoder.decode(numbered(packet, number, packet.is_keyframe))
            except av.FFmpegError:
                if not _NO_TIME < pts[number] < pts[0]:  # such a frame may refer to what was cut off
                    raise
        yield from decoder.decode(None)


def _reorder_depth(ranks: np.ndarray) -> int:
    """The most frames that are decoded before one, and shown after it."""
    ranks = ranks[ranks != NO_FRAME]
    overtaken = np.zeros(len(ranks), np.int64)
    for lag in range(1, _LONGEST_REORDERING):
        overtaken[lag:] += ranks[:-lag] > ranks[lag:]
    return min(int(overtaken.max(initial=0)), 16)


def _ticks(stamps: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Where a time is missing or goes back, as in joined recordings, the usual step is taken."""
    if not len(shown):
        raise Undecodable("has no frame that is shown")
    are_in_decoding_order = (stamps[1:] >= stamps[:-1]).all()
    stamps = np.sort(stamps[shown]) if are_in_decoding_order else stamps[shown]
    steps = np.diff(stamps)
    is_sound = (stamps[:-1] != _NO_TIME) & (stamps[1:] > stamps[:-1])
    steps[~is_sound] = np.median(steps[is_sound]) if is_sound.any() else 1
    return np.append(0, np.cumsum(steps))
