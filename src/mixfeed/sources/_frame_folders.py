"""Videos that are stored as folders of frames: finding them, and their columns in an index."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from mixfeed._base.errors import SourceError, counted, some
from mixfeed._index.columns import Columns, RaggedColumn, pack_bytes
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare
from mixfeed._index.lists import read_lines, unquote
from mixfeed._index.matching import Side, strip
from mixfeed._storage.files import Blob
from mixfeed.sources._surveys import read_sizes, size_in_header

Videos = dict[str, list[str]]
"""Each video's folder, and its frames in order. All paths are relative to one root."""

_NUMBER = re.compile(r"([0-9]+)")
_NAME_AND_COUNT = re.compile(r"""(?P<name>.+?)[\s,;|]+["']?(?P<count>[0-9]{1,9})["']?""")
_SHAPE = re.compile(r'"?\(\s*[0-9]+[^()0-9]+[0-9][^()]*\)[^()]*$')  # with what follows, such as a first frame's number
_HEADERS_TRIED = 3


def natural_key(name: str) -> list[Any]:
    """Text and numbers in turn, so that ``im2`` sorts before ``im10``."""
    parts: list[Any] = _NUMBER.split(bare(name).casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts


def find_videos(place: str, images: Iterable[str], argument: str, template: str, build_log: BuildLog) -> Videos:
    """The videos that these images in ``place`` make. Frames follow ``template``, which was given as ``argument``."""
    folders: Videos = {}
    for name in images:
        if template == "{}" or strip(template, bare(name)):
            folders.setdefault(name.rpartition("/")[0], []).append(name)
        else:
            build_log.note(f"images that do not follow {argument}= were left out", name)
    loose = folders.pop("", [])
    if not folders:
        if not loose:
            raise SourceError(f"no image in {place} follows {argument}={template!r}. Write {{}} for a frame's number.")
        raise SourceError(
            f"{place} holds frames itself, but clips=True needs a folder for each video. Give its parent."
        )
    build_log.note("images outside any video's folder were left out", loose[0] if loose else "", len(loose))

    videos = {}
    clashes = []
    for video in sorted(folders, key=lambda video: video.split("/")):
        keyed = sorted((natural_key(name[len(video) + 1 :]), name) for name in folders[video])
        videos[video] = [name for _, name in keyed]
        clashes += [*_of_two_sequences(keyed)][:1]
    if clashes:
        build_log.doubt(
            f"in {place}, {counted(len(clashes), 'folders hold')} more than one video's frames, such as "
            f"{some(clashes, 1)}. Name the frames, as in {argument}='img_{{}}', or move the other images away."
        )
    return videos


def _of_two_sequences(keyed: Sequence[tuple[list[Any], str]]) -> Iterator[str]:
    """Neighbours that begin differently or have one number, as ``img_1.jpg`` and ``flow_x_1.jpg`` do."""
    for (key, name), (next_key, next_name) in itertools.pairwise(keyed):
        are_numbered = len(key) > 1 or len(next_key) > 1
        if are_numbered and (key[0] != next_key[0] or key[1::2] == next_key[1::2]):
            yield f"{name} and {next_name}"


class Listed(NamedTuple):
    """A video that is wanted."""

    video: str | None
    """Its folder, or None if it is absent."""
    frame_count: int | None
    called: str


def listed_videos(file: str, videos: Side, build_log: BuildLog) -> list[Listed]:
    """The lines of a list, which are ``video`` or BasicSR's ``video count (h,w,c)``."""
    lines = []
    headings = 0
    for number, line in read_lines(file, build_log):
        text = _SHAPE.sub("", line).rstrip(",;| \t")
        parts = None if videos.find(text) else _NAME_AND_COUNT.fullmatch(text)
        name = unquote(parts["name"] if parts else text)
        count = int(parts["count"]) if parts else None
        lines.append(Listed(videos.find(name.rstrip("/\\")), count, f"{name!r} (line {number} of {file})"))
        headings += headings == len(lines) - 1 and not (lines[-1].video or _NUMBER.search(line))
    # Among bare names, a heading cannot be told from a video that is absent.
    if not any(line.frame_count for line in lines):
        return lines
    build_log.note("headings were passed over", lines[0].called, headings)
    return lines[headings:]


def measure_videos(
    videos: Sequence[Sequence[str]], blob_of: Callable[[str], Blob], exif: bool, build_log: BuildLog
) -> np.ndarray:
    """int32 (n, 2): each video's first readable frame's size, or zeros. Loading then reads only picked frames."""
    # A database is one file, which its source watches.
    build_log.watch_many([blob.path for frames in videos if not hasattr(blob := blob_of(frames[0]), "database")])

    def size_of(row: int) -> tuple[int, int]:
        sizes = (size_in_header(blob_of(name), exif) for name in videos[row][:_HEADERS_TRIED])
        return next(filter(all, sizes), (0, 0))

    return read_sizes(len(videos), size_of)


def pack_frames(name: str, videos: Iterable[Sequence[str]]) -> Columns:
    """A row of paths for each video. They are so alike that, compressed, a frame takes about three bytes."""
    return pack_bytes(name, (isal_zlib.compress("\0".join(paths).encode("utf-8", "surrogatepass")) for paths in videos))


def frames_in(column: RaggedColumn, row: int) -> list[str]:
    """One row of what ``pack_frames`` wrote."""
    return isal_zlib.decompress(column[row]).decode("utf-8", "surrogatepass").split("\0")


def frame_columns(videos: Sequence[Sequence[str]], sizes: np.ndarray) -> Columns:
    return pack_frames("frames", videos) | {"lengths": np.array([*map(len, videos)], np.int64), "sizes": sizes}
