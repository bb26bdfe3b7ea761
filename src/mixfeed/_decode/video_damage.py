"""Finding cuts and holes in a container. FFmpeg's demuxers stop at the one, pass over the other, and raise no error."""

from __future__ import annotations

from typing import BinaryIO

from mixfeed._decode.picture import Undecodable

CUT = "is truncated: its file ends before the video does"

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_LONGEST_ELEMENT_HEADER = 12
_TAG_HEADER = 11
_TRANSPORT_LAYOUTS = ((188, 0), (192, 4), (204, 0))  # a packet's size, and the place of its sync byte
_PACKETS_A_READ = 4096


def check_is_whole(file: BinaryIO, demuxer: str, size: int) -> None:
    """MP4 and AVI also list their packets, which the scan counts."""
    if demuxer == "matroska":
        _walk_elements(file, size)
    elif demuxer == "flv":
        _walk_tags(file, size)
    elif demuxer == "mpegts":
        _walk_transport_packets(file, size)
    elif demuxer == "avi":
        file.seek(4)
        if size < 8 + int.from_bytes(file.read(4), "little", signed=True):  # one written to a pipe says -1
            raise Undecodable(CUT)


def _damaged(place: int) -> Undecodable:
    return Undecodable(f"is damaged at byte {place:,}")


def _walk_elements(file: BinaryIO, size: int) -> None:
    """Each of Matroska's elements must begin where the one before it ends."""
    place, end = 0, size
    while place < end:
        file.seek(place)
        head = file.read(_LONGEST_ELEMENT_HEADER).ljust(_LONGEST_ELEMENT_HEADER, b"\x80")
        name_size = 9 - head[0].bit_length()
        length_size = 9 - head[name_size].bit_length()
        if name_size > 4 or length_size > 8:
            raise _damaged(place)
        name = int.from_bytes(head[:name_size], "big")
        unknown = (1 << 7 * length_size) - 1  # which a live recording gives as its length
        length = int.from_bytes(head[name_size : name_size + length_size], "big") & unknown
        place += name_size + length_size
        if length != unknown and place + length > size:
            raise Undecodable(CUT if name in (_SEGMENT, _CLUSTER) else "is truncated or damaged")
        if name == _SEGMENT and length != unknown:
            end = place + length
        if name not in (_SEGMENT, _CLUSTER):
            place += length


def _walk_tags(file: BinaryIO, size: int) -> None:
    """Each of FLV's tags states its length before it and after it."""
    file.seek(5)
    place = int.from_bytes(file.read(4), "big") + 4
    while place < size:
        file.seek(place)
        length = _TAG_HEADER + int.from_bytes(file.read(4)[1:], "big")
        if place + length + 4 > size:
            raise Undecodable("is truncated or damaged")
        file.seek(place + length)
        if int.from_bytes(file.read(4), "big") != length:
            raise _damaged(place)
        place += length + 4


def _walk_transport_packets(file: BinaryIO, size: int) -> None:
    """MPEG-TS is packets of one size, each with a sync byte."""
    file.seek(0)
    head = file.read(1024)
    step, sync = max(_TRANSPORT_LAYOUTS, key=lambda layout: head[layout[1] :: layout[0]].count(b"G"))
    for place in range(0, size, step * _PACKETS_A_READ):
        file.seek(place)
        marks = file.read(step * _PACKETS_A_READ)[sync::step]
        if rest := marks.lstrip(b"G"):
            raise _damaged(place + step * (len(marks) - len(rest)))
    if size % step:
        raise Undecodable(CUT)
