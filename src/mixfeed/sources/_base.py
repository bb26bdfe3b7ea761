"""What a loader asks of a source, and the part of it that all built-in formats share."""

from __future__ import annotations

import contextlib
import functools
import io
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.checks import check_number
from mixfeed._base.errors import BadFile, SampleError
from mixfeed._base.progress import track
from mixfeed._index.columns import RaggedColumn
from mixfeed._index.index import Build, BuildLog, cache_name, open_index
from mixfeed._plan.factors import Labels
from mixfeed._storage import files as storage
from mixfeed._storage.disk_cache import DiskCache
from mixfeed._storage.downloads import Downloads
from mixfeed._storage.files import Extent, Read
from mixfeed._storage.locations import Locations
from mixfeed._storage.url import Url
from mixfeed.sources import _lazy as lazy

if TYPE_CHECKING:
    from mixfeed._pixels.decode.cache import DecodedCache
    from mixfeed._pixels.decode.picture import Picture
    from mixfeed._sample.draft import Draft

_HEADERS_PER_TASK = 64
_USUAL_HEADER = 1 << 14
_HEADER_FIRST = (b"\xff\xd8", b"\x89PNG")  # other formats may keep their size or orientation at the end


class Source:
    """A dataset of files. Its index has a column ``names``, and the fact ``identity``."""

    _locations: Locations
    _second_is_mask = False
    _decoded: DecodedCache | None = None
    _disk_cache: DiskCache | None = None

    def _open(self, place: str, key: list[Any], build: Build, cache: float = 0, disk_cache: float = 0) -> None:
        budget = int(check_number("cache, in bytes,", cache or 0, least=0, most=2**46))
        disk_budget = int(check_number("disk_cache, in bytes,", disk_cache or 0, least=0))
        self._title, self._key = f"{type(self).__name__}({place})", key
        self._index = open_index(self._title, key, build, self._locations)
        if disk_budget and self._locations.any_remote:
            self._disk_cache = DiskCache(cache_name(key), self._index.stamps, disk_budget)
        if budget:
            from mixfeed._pixels.decode.cache import DecodedCache

            self._decoded = DecodedCache(budget, len(self))

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """The decoded sample: a dict of tensors, with ``image`` as uint8 ``(3, H, W)``."""
        return self._load(range(len(self))[operator.index(index)])

    def __repr__(self) -> str:
        return f"<{self._title}, {len(self):,} samples>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_names", "_rows")}

    @functools.cached_property
    def _rows(self) -> dict[str, RaggedColumn]:
        columns = self._index.columns
        return {name: RaggedColumn(columns, name) for name in columns if f"{name}.offsets" in columns}

    @functools.cached_property
    def _names(self) -> RaggedColumn:
        return self._rows["names"]

    def _load(self, row: int, transform: Callable[[Draft], Draft] = lambda draft: draft) -> dict[str, Any]:
        read = self._download([row]).read if self._locations.any_remote else storage.read
        try:
            return lazy.realise(transform(self._draft(row, read)))
        except BadFile as error:
            message = f"Sample {row} of {self._title}: {error}. Mend or remove the file."
            raise SampleError(message, self._title, row, error.file) from error

    def _download(self, rows: Iterable[int]) -> Downloads:
        """Begin to fetch these samples' remote files."""
        return Downloads((extent for row in rows for extent in self._reads(row)), self._disk_cache)

    def _reads(self, row: int) -> Sequence[Extent]:
        """What ``_draft`` will read."""
        return () if self._decoded and self._decoded.holds(row) else self._extents(row)

    def _id(self, row: int) -> Any:
        return self._names.string(row)

    def _extents(self, row: int) -> Sequence[Extent]:
        """Where the sample's image lies, and then its mask or target."""
        raise NotImplementedError

    def _compose(self, row: int, pictures: list[Picture]) -> Draft:
        raise NotImplementedError

    def _annotated_size(self, row: int) -> tuple[int, int] | None:
        return None

    def _draft(self, row: int, read: Read) -> Draft:
        if self._decoded is None:
            return self._compose(row, self._pictures(row, read))
        return self._compose(row, self._decoded.pictures(row, lambda: self._pictures(row, read)))

    def _pictures(self, row: int, read: Read) -> list[Picture]:
        extents, size = self._extents(row), self._annotated_size(row)
        if len(extents) == 1:
            return [lazy.EncodedPicture(read(extents[0]), extents[0], False, size)]
        second = lazy.EncodedPicture(read(extents[1]), extents[1], self._second_is_mask)
        size = (second.height, second.width) if self._second_is_mask else size
        return [lazy.EncodedPicture(read(extents[0]), extents[0], False, size), second]

    def _labels(self) -> Labels | None:
        """The classes in each image, for repeat factors and class balance."""
        labels = self._index.columns.get("labels")
        return None if labels is None else Labels.one_each(labels)

    def _sizes(self) -> np.ndarray:
        """(n, 2) heights and widths; 0 for an image whose header cannot be read. Read once, then cached."""

        def build(build_log: BuildLog) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            extents = [self._extents(row)[self._second_is_mask] for row in range(len(self))]
            sizes = read_sizes(extents, build_log)
            for row in np.flatnonzero(sizes[:, 0] == 0):
                build_log.note("images have no readable size, and count as square", extents[row])
            return {"sizes": sizes}, {}

        key = ["sizes", self._key, self._index.facts["identity"]]
        return open_index(self._title, key, build, self._locations).columns["sizes"]


def read_sizes(extents: Sequence[Extent], build_log: BuildLog, read: Read = storage.read) -> np.ndarray:
    """Each image's upright (height, width), or (0, 0) if it has no readable header."""
    from mixfeed._pixels.decode import pillow
    from mixfeed._pixels.decode.header import Undecodable, upright

    def size(extent: Extent) -> tuple[int, int]:
        start_of_it = extent._replace(stop=min(extent.start + _USUAL_HEADER, extent.stop or 2**63))
        for part in (start_of_it, extent):
            with contextlib.suppress(Undecodable, BadFile):
                data = read(part).tobytes()
                if part is extent or data.startswith(_HEADER_FIRST):
                    return upright(*pillow.read_header(io.BytesIO(data)), None)[:2]
        return 0, 0

    # One listing tells of changes to a thousand remote files.
    loose = {extent.path for extent in extents if isinstance(extent.path, Url) and not extent.member}
    for folder in dict.fromkeys(map(storage.parent, loose)):
        build_log.scan(folder)
    for path in dict.fromkeys(extent.path for extent in extents if extent.path not in loose):
        build_log.watch(path)
    tasks = [extents[start : start + _HEADERS_PER_TASK] for start in range(0, len(extents), _HEADERS_PER_TASK)]
    done = track(storage.concurrently(lambda task: [*map(size, task)], tasks), "Reading image sizes", len(tasks))
    return np.array([one for sizes in done for one in sizes], np.int32).reshape(-1, 2)
