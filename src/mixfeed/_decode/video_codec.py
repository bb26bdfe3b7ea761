"""Packets into frames, with no container. Each frame comes out under its packet's number, so none is mistaken."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import av

from mixfeed._decode.picture import Undecodable
from mixfeed._decode.video_containers import MAX_FRAME_PIXELS
from mixfeed._decode.video_index import KEY, NO_FRAME, Codec, Run, VideoIndex


def new_decoder(codec: Codec) -> Any:
    """One thread: workers are the parallelism, and a decoder's own threads do not survive a fork."""
    decoder: Any = av.CodecContext.create(codec.name, "r")
    decoder.thread_count = 1
    decoder.codec_tag = codec.tag
    decoder.extradata = codec.extradata or None
    decoder.height, decoder.width = codec.height, codec.width
    if codec.pixel_format:
        decoder.pix_fmt = codec.pixel_format
    decoder.bits_per_coded_sample = codec.bits_per_sample
    decoder.colorspace, decoder.color_range = codec.matrix, codec.range
    decoder.reorder_depth = codec.reorder_depth
    # H.264's decoder marks the frames that it conceals. Told to stop at errors, it would also stop at open GOPs.
    checks = {} if codec.name == "h264" else {"err_detect": "crccheck+explode"}
    decoder.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS), **checks, **codec.options}
    return decoder


def numbered(data: Any, number: int, is_key: bool) -> av.Packet:
    """A copy, since decoders read some way past a packet's end."""
    packet: av.Packet = av.Packet(memoryview(data).nbytes)
    packet.update(data)
    packet.pts = number
    packet.is_keyframe = is_key
    return packet


def decode_run(index: VideoIndex, run: Run, contents: Mapping[int, Any]) -> Iterator[tuple[int, av.VideoFrame]]:
    """The wanted packets' numbers and frames. Every frame that they may refer to must come out, and be sound."""
    key = run.packets[0]
    ranks = dict(zip(run.packets, index.ranks[run.packets].tolist()))
    # The frames before the key frame may lack their references, and no later one refers to them.
    least_rank = ranks[key] if key else NO_FRAME + 1
    due = sorted((packet for packet in run.packets if ranks[packet] >= least_rank), key=ranks.__getitem__, reverse=True)
    wanted = set(run.wanted)
    decoder = new_decoder(index.header.codec)
    for packet in [*run.packets, None]:
        try:
            is_key = packet is not None and bool(index.flags.item(packet) & KEY)
            frames = decoder.decode(None if packet is None else numbered(contents[packet], packet, is_key))
        except av.FFmpegError as error:
            if packet is None or ranks[packet] >= least_rank:
                raise Undecodable(f"is damaged: {_name_of(index, packet)} cannot be decoded") from error
            continue
        for frame in frames:
            if ranks.get(frame.pts, NO_FRAME) < least_rank:
                continue
            if not due or frame.pts != due[-1]:
                raise Undecodable(f"is damaged: {_name_of(index, due[-1] if due else None)} is lost or out of order")
            if frame.is_corrupt:
                raise Undecodable(f"is damaged: {_name_of(index, frame.pts)} is incomplete")
            if due.pop() in wanted:
                yield frame.pts, frame
    if due:
        raise Undecodable(f"is damaged: {_name_of(index, due[-1])} is lost")


def _name_of(index: VideoIndex, packet: int | None) -> str:
    places = (index.frame_packets == packet).nonzero()[0]
    return f"frame {places[0]}" if len(places) else "a frame"
