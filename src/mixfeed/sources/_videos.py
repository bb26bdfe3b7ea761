"""Video files in a source's records, where images' files would stand."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.errors import SampleError, SourceError
from mixfeed._base.log import track
from mixfeed._decode.clip import Clip
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.video import open_video, require_av
from mixfeed._index import videos
from mixfeed._index.columns import Columns, RaggedColumn
from mixfeed._index.index import BuildLog, Index, open_index
from mixfeed._index.listing import has_video_ending
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob, Read
from mixfeed.fields import Raster
from mixfeed.sources._reading import Readable
from mixfeed.sources._records import ClipFiles, Entry, InMemory, LocatedFile
from mixfeed.sources._surveys import spread_rows

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample

MOST_WHOLE_BYTES = 2**31
"""``source[i]`` gives no video whose frames would take more."""


class VideoFile(ClipFiles):
    """``indexed`` is the file's entry in its source's index. Without one, it is scanned when it is needed."""

    def __init__(self, blob: Blob, indexed: memoryview | None = None) -> None:
        self._blob = blob
        self._indexed: bytes | memoryview | None = indexed

    @property
    def length(self) -> int:  # type: ignore[override]
        """A bad file keeps one place among a source's frames."""
        return max(1, videos.extent_in(self._entry)[0])

    @property
    def size(self) -> tuple[int, int]:
        return videos.extent_in(self._entry)[1:]

    def open(self, kind: Raster, entry: Entry, read: Read, decoding: Decoding) -> Clip:
        packets, layout = videos.video_in(self._entry, self._blob)
        return open_video(packets, functools.partial(layout.read_ranges, self._blob, read), str(self._blob), decoding)

    def first_file(self) -> Blob:
        return self._blob

    @property
    def _entry(self) -> bytes | memoryview:
        if self._indexed is None:
            blob = self._blob
            self._indexed = videos.scan(blob, storage.stamp(blob.path) if videos.is_in_file(blob) else None)
        return self._indexed


class ReadsVideos(Readable):
    """The part of ``Source`` that finds the video files among its records' images, and indexes them."""

    _names_videos: bool | None = None
    """For a format that takes videos: whether any of its files has a video's ending."""
    _videos: Index | None = None
    _has_sought_videos = False

    @property
    def _has_videos(self) -> bool:
        return self._video_index() is not None

    def _video_extents(self) -> np.ndarray | None:
        """``(n, 3)``: each first image's frames, height and width, or 0 unless it is a sound video."""
        index = self._video_index()
        return None if index is None else index.columns["extents"][:: len(self._checked_schema.images)]

    def _video_lengths(self) -> np.ndarray | None:
        extents = self._video_extents()
        return None if extents is None else np.maximum(extents[:, 0], 1)

    def _suspects(self) -> np.ndarray:
        index = self._video_index()
        if index is None or len(self) != self._record_count:
            return super()._suspects()
        is_bad = (np.diff(index.columns["entries.offsets"]) > 0) & (index.columns["extents"][:, 0] == 0)
        return super()._suspects() | is_bad.reshape(len(self), -1).any(axis=1)

    def _length_column(self) -> np.ndarray | None:
        self._video_index()  # so that a user's records know their lengths
        return super()._length_column()

    def _sizes_in_headers(self) -> np.ndarray:
        extents = self._video_extents()
        if extents is None:
            return super()._sizes_in_headers()
        sizes = extents[:, 1:]
        return sizes if self._has_only_videos else np.where(sizes > 0, sizes, super()._sizes_in_headers())

    def _size_of(self, row: int) -> tuple[int, int]:
        image = self._named_entry(row).record[self._checked_schema.image_name]
        return image.size if type(image) is VideoFile else super()._size_of(row)

    def _prepare_to_load(self) -> None:
        if self._has_videos and self._cache_bytes and self._has_only_videos:
            raise SourceError(
                f"{self._title} has only video files, whose decoded frames cache= does not keep. Leave it out. For "
                "remote files, there is disk_cache=."
            )
        super()._prepare_to_load()

    def _entry_of(self, row: int) -> Entry:
        entry = super()._entry_of(row)
        if self._videos is not None or entry.needs_checks:
            self._mark_videos(entry)
        return entry

    def _load_sample(self, row: int, transform: Callable[[Sample], Sample] = lambda sample: sample) -> dict[str, Any]:
        def within_limit(sample: Sample) -> Sample:
            sample = transform(sample)
            height, width = sample.size
            needed = 3 * height * width * sample.length
            if sample.length > 1 and needed > MOST_WHOLE_BYTES:
                raise SampleError(
                    f"Sample {row} of {self._title} has {sample.length:,} frames, which would take "
                    f"{needed / 2**30:.1f} GiB. Take a piece of it from source.as_clips() or source.as_frames().",
                    self._title,
                    row,
                    self._file_of(row),
                )
            return sample

        return super()._load_sample(row, within_limit)

    @property
    def _has_only_videos(self) -> bool:
        index = self._video_index()
        return index is not None and bool(np.diff(index.columns["entries.offsets"]).all())

    def _mark_videos(self, entry: Entry) -> None:
        """Put a ``VideoFile`` in the place of each image's file that is a video."""
        names = entry.schema.images
        for number, name in enumerate(names, entry.row * len(names)):
            file = entry.record.get(name)
            if type(file) is not LocatedFile:
                continue
            blob = file.blob
            if self._videos is not None and (indexed := RaggedColumn(self._videos.columns, "entries")[number]):
                entry.record[name] = VideoFile(blob, indexed)
            elif videos.holds_video(blob) if type(blob) is InMemory else has_video_ending(str(blob)):
                entry.record[name] = VideoFile(blob)

    def _video_index(self) -> Index | None:
        """None for a source of stills. It is built at first use, so that merely opening a source reads no video."""
        if not self._has_sought_videos:
            if self.schema is not None and self._finds_videos():
                self._videos = self._index_videos()
            self._has_sought_videos = True
        return self._videos

    def _finds_videos(self) -> bool:
        if self._names_videos is None and not self._checks_records:
            return False
        blobs = [blob for blob in self._stored_images(spread_rows(self._record_count)) if blob]
        if self._names_videos or any(has_video_ending(str(blob)) for blob in blobs):
            return True
        unnamed = [blob for blob in blobs if videos.may_be_video(blob)]

        def build(build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
            return {}, {"has_videos": any(map(videos.holds_video, unnamed))}

        return bool(unnamed) and self._survey(["has videos"], build).facts["has_videos"]

    def _index_videos(self) -> Index:
        require_av(f"A sample of {self._title}")
        images = list(self._checked_schema.images)

        def blob_of(number: int) -> Blob | None:
            row, place = divmod(number, len(images))
            return list(self._stored_images([row]))[place]

        are_listed = self._survey_key([]) is not None
        name, version = self._disk_cache_key() if are_listed else ([self._title, self._file_of(0)], self._file_digest())
        key = None if version is None else ["videos", name]
        av_version = importlib.metadata.version("av")  # a later PyAV may read a bad file
        basis = f"{version} {self.identity} {images} {av_version}"
        count = self._record_count * len(images)
        build = functools.partial(videos.index_videos, self._title, count, blob_of, are_listed)
        return open_index(self._title, key, build, self._locations, basis=basis)

    def _file_digest(self) -> str | None:
        """For a source that has no index of its own. None if nothing would tell when a file has changed."""
        digest = hashlib.sha256()
        for blob in self._stored_images(track(range(self._record_count), f"Listing {self._title}")):
            if blob and not videos.is_in_file(blob):
                return None
            digest.update(os.fsencode(f"{blob} {getattr(blob, 'start', 0)}\0"))
        return digest.hexdigest()

    def _stored_images(self, rows: Iterable[int]) -> Iterator[Blob | None]:
        """The file of each image of each row. None for any that has no single file, or whose record fails."""
        for row in rows:
            record = next((entry.record for entry in self._usable_entries([row])), {})
            for image in map(record.get, self._checked_schema.images):
                blob = image.first_file() if type(image) is VideoFile else getattr(image, "blob", None)
                yield None if type(blob) is InMemory else blob
