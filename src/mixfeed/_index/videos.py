"""The index of a source's video files: for each, where its packets lie, or why it cannot be read."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.log import track
from mixfeed._base.retry import retrying
from mixfeed._decode.video import HEAD_SIZE, VideoIndex, is_video, scan_video
from mixfeed._index.columns import Columns, RaggedBuilder
from mixfeed._index.index import BuildLog
from mixfeed._index.interpreters import Interpreters
from mixfeed._index.journal import Journal, open_journal
from mixfeed._index.listing import has_image_ending, has_video_ending
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob, Extent
from mixfeed._storage.ranges import Layout, open_for_survey
from mixfeed._storage.zip import Member

_HEADER = struct.Struct("<iiiIqq")  # frames, height and width; the number of checksums; the layout's start and size
_FILES_AT_ONCE = 4096
_SCANS_BEFORE_PROCESSES = 64  # these take about as long as starting Python does


class Video(NamedTuple):
    """What going through one file has shown."""

    packets: VideoIndex
    layout: Layout


def may_be_video(blob: Blob) -> bool:
    return not has_image_ending(str(blob))


def holds_video(blob: Blob) -> bool:
    """By its name, or else by its first bytes."""
    if has_video_ending(str(blob)):
        return True
    with contextlib.suppress(BadFile):
        return may_be_video(blob) and is_video(storage.read_start(blob, HEAD_SIZE))
    return False


def is_in_file(blob: Blob) -> bool:
    """Whether the stamp of its path tells when it has changed."""
    return type(blob) in (Extent, Member)


def scan(blob: Blob, stamp: storage.Stamp | None) -> bytes:
    """A file's entry. That of a bad file has no frames, and holds the reason. ``stamp`` is that of the blob's path."""
    try:
        with open_for_survey(blob, stamp.size if stamp else 0) as file:
            packets = scan_video(file, str(blob))  # type: ignore[arg-type]
            start, size, checksums = file.layout()
    except BadFile as error:
        return _HEADER.pack(0, 0, 0, 0, 0, 0) + os.fsencode(error.reason)
    header = _HEADER.pack(packets.length, *packets.size, len(checksums), start, size)
    return header + checksums.tobytes() + packets.to_bytes()


def extent_in(entry: bytes | memoryview) -> tuple[int, int, int]:
    """The number of frames, the height and the width. They are 0 for a bad file."""
    return _HEADER.unpack_from(entry)[:3]


def video_in(entry: bytes | memoryview, blob: Blob) -> Video:
    """Raises ``BadFile`` for a bad file's entry."""
    length, _, _, count, start, size = _HEADER.unpack_from(entry)
    rest = memoryview(entry)[_HEADER.size :]
    if not length:
        raise BadFile(str(blob), os.fsdecode(bytes(rest)))
    checksums = np.frombuffer(rest, np.uint32, count)
    return Video(VideoIndex.from_bytes(rest[checksums.nbytes :]), Layout(start, size, checksums))


def index_videos(
    title: str, count: int, blob_of: Callable[[int], Blob | None], are_listed: bool, build_log: BuildLog
) -> tuple[Columns, dict[str, Any]]:
    """The columns ``entries`` and ``extents``, with a row for each of ``count`` pictures. A still's entry is empty.

    Args:
        title: Names the source. Its earlier builds spare this one the files that have not changed.
        are_listed: Whether the index's key changes with the listings of the files' folders.
    """
    blobs = (blob for blob in map(blob_of, range(count)) if blob and is_in_file(blob) and may_be_video(blob))
    build_log.watch_many(list(dict.fromkeys(blob.path for blob in blobs)), are_listed)
    entries = RaggedBuilder()
    extents = np.zeros((count, 3), np.int32)
    with (
        open_journal(["videos", title]) as journal,
        contextlib.closing(Interpreters(_SCANS_BEFORE_PROCESSES)) as others,
    ):
        found = _entries(count, blob_of, journal, others)
        for row, (blob, entry) in enumerate(track(found, f"Indexing {title}", count)):
            entries.add(entry)
            if entry:
                extents[row] = extent_in(entry)
                build_log.note("videos cannot be read, so each is a bad sample", blob, not extents[row, 0])
    return entries.columns("entries") | {"extents": extents}, {}


class _Found(NamedTuple):
    entry: bytes
    version: object = None
    """Given if the journal should keep the entry."""


def _entries(
    count: int, blob_of: Callable[[int], Blob | None], journal: Journal, others: Interpreters
) -> Iterator[tuple[Any, bytes]]:
    stamp_of = functools.lru_cache(maxsize=64)(storage.stamp)  # a shard's members share its stamp

    def find(blob: Any) -> _Found:
        if blob is None or not holds_video(blob):
            return _Found(b"")
        if not is_in_file(blob):
            return _Found(scan(blob, None))
        stamp = stamp_of(blob.path)
        version = stamp, blob.start, blob.stop
        if kept := journal.get(blob, version):
            return _Found(kept)
        # A server's files stay with this process's connections. An archive's directory is too large to send.
        sent = blob._replace(archive=None) if type(blob) is Member else blob  # type: ignore[arg-type]
        entry = (storage.is_local(blob.path) and others.call(scan, sent, stamp)) or scan(blob, stamp)
        return _Found(entry, version if extent_in(entry)[0] else None)  # a later PyAV may read a bad file

    def find_patiently(blob: Blob | None) -> _Found:
        try:
            return find(blob)
        except OSError as error:
            return retrying(lambda: find(blob), error, may_pass=lambda error: isinstance(error, OSError))

    for first in range(0, count, _FILES_AT_ONCE):
        blobs = [blob_of(row) for row in range(count)[first : first + _FILES_AT_ONCE]]
        for blob, (entry, version) in zip(blobs, storage.concurrently(find_patiently, blobs)):
            if version:
                journal.add(blob, version, entry)
            yield blob, entry
