"""A clip that is stored as a file for each frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._decode.cache import entry_key
from mixfeed._decode.clip import Clip
from mixfeed._decode.encoded import Decoding
from mixfeed._index.columns import key_of
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob, Read
from mixfeed.fields import Raster
from mixfeed.fields._items import read_planes
from mixfeed.sources._pictures import open_pictures
from mixfeed.sources._records import ClipFiles, Entry, LocatedFile


class FrameFiles(ClipFiles):
    """Only the frames that are picked are read.

    Args:
        length: The number of frames.
        file_at: The file at a place, or None where a map has no value.
        size: An image's height and width. If they are not known, its first frame is read too. A map has its image's.
    """

    def __init__(
        self, length: int, file_at: Callable[[int], LocatedFile | None], size: tuple[int, int] | None = None
    ) -> None:
        self.length = length
        self.file_at = file_at
        self._size = size

    @classmethod
    def named(
        cls, names: Sequence[str], blob_of: Callable[[str], Blob], size: Sequence[int] = (0, 0), **reading: Any
    ) -> FrameFiles:
        """From an index, where an empty name is no file and a size of zeros is not known.

        ``reading`` is passed to each ``LocatedFile``.
        """

        def file_at(place: int) -> LocatedFile | None:
            return LocatedFile(blob_of(names[place]), **reading) if names[place] else None

        return cls(len(names), file_at, (int(size[0]), int(size[1])) if size[0] else None)

    def open(self, kind: Raster, entry: Entry, read: Read, decoding: Decoding) -> Clip:
        size = self._size
        known: dict[int, Any] = {}

        def open_frames(places: list[int]) -> list[Any]:
            files = {place: file for place in places if place not in known and (file := self.file_at(place))}
            frames = known | _open_frames(files, size, kind, entry, read, decoding)
            return [frames.get(place) for place in places]

        if not kind.is_image:
            image = entry.record[entry.schema.image_name]
            size = image.height, image.width
        elif size is None:
            (known[0],) = open_frames([0])
            size = known[0].height, known[0].width
        return Clip(self.length, size, open_frames)

    def first_file(self) -> Blob:
        return next(self.every_file())

    def every_file(self) -> Iterator[Blob]:
        return (file.blob for file in map(self.file_at, range(self.length)) if file)

    def needed_to_open(self, kind: Raster) -> list[Blob]:
        return [self.first_file()] if kind.is_image and self._size is None else []


def _open_frames(
    files: dict[int, LocatedFile], size: Any, kind: Raster, entry: Entry, read: Read, decoding: Decoding
) -> dict[int, Any]:
    numbers = dict.fromkeys(files, 0)
    unknown = list(files)
    if entry.cache is not None and not kind.has_own_files:
        numbers = {place: key_of((entry.row, place, kind.is_image, str(file.blob))) for place, file in files.items()}
        unknown = [place for place in files if not entry.cache.holds(entry_key(numbers[place], decoding.reduces))]
    data = _read_together([files[place].blob for place in unknown], read)
    frames: dict[int, Any] = {}
    for place, file in files.items():
        if kind.has_own_files:
            frame: Any = read_planes(kind, data[file.blob], file.blob)
        else:
            (frame,) = open_pictures(entry, numbers[place], [(kind, file)], data.__getitem__, decoding)
        if size not in (None, (frame.height, frame.width)):  # a cached frame has no name for `Clip` to give
            raise BadFile(str(file.blob), f"is {frame.width} x {frame.height}, but its clip is {size[1]} x {size[0]}")
        frames[place] = frame
    return frames


def _read_together(blobs: Sequence[Blob], read: Read) -> dict[Blob, np.ndarray]:
    """Remote files are asked for at once."""
    each = storage.concurrently if len(blobs) > 1 and storage.is_remote(blobs[0].path) else map
    return dict(zip(blobs, each(read, blobs)))
