"""The ways to cut each of a source's samples into several. A piece is cut before any pixel is decoded."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.errors import BadFile, SourceError
from mixfeed._base.log import track
from mixfeed._index.columns import offsets_of
from mixfeed._plan.factors import Labels
from mixfeed.fields._arrays import as_array
from mixfeed.fields._frames import OverFrames, for_stills
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Box, Kind
from mixfeed.sources._labels import LabelColumn, LabelLists
from mixfeed.sources._reading import Readable
from mixfeed.sources._records import Entry, LocatedFile

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample

_EVERYWHERE = (-1e9, -1e9, 1e9, 1e9)


class Cutter(abc.ABC):
    """One way to cut. Its ``repr`` is part of the view's identity."""

    shares_decodes = False
    """Whether neighbouring pieces are better cut from one decode of the whole."""

    @abc.abstractmethod
    def counts(self, whole: Readable) -> np.ndarray:
        """The number of pieces in each of the source's samples."""

    @abc.abstractmethod
    def cut(self, number: int, sample: Sample) -> None:
        """Make the sample its piece of this number."""

    def holds(self, bounds: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """bool ``(pieces, n)``: the objects in each of a sample's pieces, from their ``(n, T, 4)`` bounds."""
        raise NotImplementedError

    def entry(self, entry: Entry, number: int, count: int) -> Entry:
        """That of one of the sample's ``count`` pieces."""
        return entry._replace(cuts=(*entry.cuts, functools.partial(self.cut, number)))

    def kinds(self, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        """Those of a piece's record, from those of the whole's."""
        return dict(kinds)

    def sizes(self, whole: Readable, sizes: np.ndarray | None, counts: np.ndarray) -> np.ndarray | None:
        """Those of the pieces, from those of the wholes."""
        return None if sizes is None else sizes.repeat(counts, axis=0)

    def lengths(self, lengths: np.ndarray | None, counts: np.ndarray) -> np.ndarray | None:
        return None if lengths is None else lengths.repeat(counts)

    def labels(self, whole: Readable, counts: np.ndarray) -> LabelColumn | None:
        """A piece has its whole's label or tags, but only the classes of the objects that are in it."""
        column = whole._label_column()
        if not isinstance(column, LabelLists):
            return None if column is None else column.repeat(counts)
        schema = whole._checked_schema
        if "classes" not in schema or "" not in schema.leaders:
            return LabelLists(column.labels.of_images(np.arange(len(counts)).repeat(counts)))
        sizes = np.asarray(whole._size_column())
        lists: list[np.ndarray] = []
        for row in track(range(len(whole)), "Reading labels"):
            entry = whole._named_entry(row)
            size = sizes[row, 0], sizes[row, 1]
            bounds = bounds_in(entry, size)
            # A piece of a piece counts for all that piece's classes.
            if entry.cuts or bounds is None or not len(bounds):
                lists += [column[row]] * counts[row]
            else:
                classes = as_array(entry.record["classes"], np.int64)
                lists += [classes[held] for held in self.holds(bounds, size)]
        return LabelLists(Labels(np.concatenate(lists), offsets_of(map(len, lists))))


@dataclass(frozen=True)
class Frames(Cutter):
    def counts(self, whole: Readable) -> np.ndarray:
        return _lengths_of(whole, "as_frames")

    def cut(self, number: int, sample: Sample) -> None:
        from mixfeed._sample.frames import check_middle_stays, take_frame  # opening a source does not wait for torch

        number = min(number, sample.length - 1)
        check_middle_stays(sample, [number])
        take_frame(sample, number)

    def holds(self, bounds: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return _has_area(bounds).T

    def lengths(self, lengths: np.ndarray | None, counts: np.ndarray) -> None:
        return None


@dataclass(frozen=True)
class Windows(Cutter):
    count: int
    stride: int
    per_video: int | None
    step: int

    @property
    def span(self) -> int:
        return (self.count - 1) * self.stride + 1

    def counts(self, whole: Readable) -> np.ndarray:
        lengths = _lengths_of(whole, "as_clips")
        return np.full_like(lengths, self.per_video) if self.per_video else count_windows(lengths, self.span, self.step)

    def cut(self, number: int, sample: Sample) -> None:
        sample.pick_frames(self._frames(number, sample.length))

    def holds(self, bounds: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        length = bounds.shape[1]
        numbers = range(self.per_video or int(count_windows(length, self.span, self.step)))
        is_visible = _has_area(bounds)
        return np.array([is_visible[:, self._frames(number, length)].any(axis=1) for number in numbers])

    def lengths(self, lengths: np.ndarray | None, counts: np.ndarray) -> np.ndarray:
        return np.full(counts.sum(), self.count)

    def _frames(self, number: int, length: int) -> np.ndarray:
        last_start = max(0, length - self.span)
        if self.per_video is None:
            start = min(number * self.step, last_start)
        elif self.per_video == 1:
            start = last_start // 2
        else:
            start = number * last_start // (self.per_video - 1)
        return np.minimum(start + np.arange(self.count) * self.stride, length - 1)


@dataclass(frozen=True)
class Tiles(Cutter):
    size: tuple[int, int]
    overlap: tuple[int, int]

    shares_decodes = True

    def counts(self, whole: Readable) -> np.ndarray:
        rows, columns = self._grid(np.asarray(whole._size_column(), np.int64).T)
        return rows * columns

    def entry(self, entry: Entry, number: int, count: int) -> Entry:
        file = next(iter(entry.image_blobs()), "The image")

        def check(sample: Sample) -> None:
            if math.prod(self._grid(sample.size)) != count:
                raise BadFile(str(file), "has another size than when its tiles were counted, so some would be lost")

        return super().entry(entry._replace(cuts=(*entry.cuts, check)), number, count)

    def cut(self, number: int, sample: Sample) -> None:
        left, top, right, bottom = self._tile(number, sample.size)
        sample.crop(top, left, bottom - top, right - left)

    def holds(self, bounds: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        rows, columns = self._grid(size)
        tiles = np.array([self._tile(number, size) for number in range(rows * columns)])[:, None, None]
        within = np.concatenate([np.maximum(bounds, tiles)[..., :2], np.minimum(bounds, tiles)[..., 2:]], axis=-1)
        return np.asarray(_has_area(within).any(axis=-1))

    def sizes(self, whole: Readable, sizes: np.ndarray | None, counts: np.ndarray) -> np.ndarray | None:
        return None if sizes is None else np.minimum(sizes, self.size).repeat(counts, axis=0)

    def _grid(self, size: Any) -> list[Any]:
        """The numbers of rows and of columns."""
        return [count_windows(whole, own, own - shared) for whole, own, shared in zip(size, self.size, self.overlap)]

    def _tile(self, number: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """XYXY. Tiles are numbered along rows."""
        row, column = divmod(number, int(self._grid(size)[1]))
        height, width = min(self.size[0], size[0]), min(self.size[1], size[1])
        top = min(row * (self.size[0] - self.overlap[0]), size[0] - height)
        left = min(column * (self.size[1] - self.overlap[1]), size[1] - width)
        return left, top, left + width, top + height


@dataclass(frozen=True)
class Objects(Cutter):
    """The object is chosen in the record, so that a later class map, which may drop others, cannot change which."""

    margin: float
    aspect: float | None

    def counts(self, whole: Readable) -> np.ndarray:
        schema = whole._checked_schema
        if "" not in schema.leaders or whole._length_column() is not None or whole._is_cut:
            raise SourceError(f"as_objects needs whole images with boxes, which {whole._title} does not give.")
        indexed = self._indexed_classes(whole)
        if indexed is not None:
            return np.diff(indexed.labels.offsets)
        entries = map(whole._named_entry, track(range(len(whole)), "Counting objects"))
        return np.array([_count_objects(entry, whole) for entry in entries], np.int64)

    def kinds(self, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        return {**kinds, "label": KINDS["label"]} if "classes" in kinds else dict(kinds)

    def entry(self, entry: Entry, number: int, count: int) -> Entry:
        record = dict(entry.record)
        schema = entry.schema
        for name in schema.objects[""]:
            if record.get(name) is not None:
                record[name] = schema.kinds[name].select(record[name], np.array([number]))
        if record.get("classes") is not None:
            record["label"] = int(record["classes"][0])
            schema = schema.with_kind("label", KINDS["label"])
        return super().entry(entry._replace(record=record, schema=schema), number, count)

    def cut(self, number: int, sample: Sample) -> None:
        name = sample.schema.leaders[""]
        (box,) = sample.schema.points[name].bounds(sample.values[name], _EVERYWHERE).tolist()
        sample.look_at(self._region(box))

    def sizes(self, whole: Readable, sizes: np.ndarray | None, counts: np.ndarray) -> np.ndarray | None:
        if sizes is None:
            return None
        rows = track(np.flatnonzero(counts).tolist(), "Measuring objects")
        bounds = (np.asarray(bounds_in(whole._named_entry(row), tuple(sizes[row]))) for row in rows)
        left, top, right, bottom = np.array([self._region(box) for own in bounds for box in own[:, 0].tolist()]).T
        return np.stack([bottom - top, right - left], axis=1).round().astype(np.int64)

    def labels(self, whole: Readable, counts: np.ndarray) -> LabelColumn | None:
        if "classes" not in whole._checked_schema:
            return super().labels(whole, counts)
        indexed = self._indexed_classes(whole)
        if indexed is not None:
            return indexed.labels.values.astype(np.int64)
        rows = track(np.flatnonzero(counts).tolist(), "Reading labels")
        return np.concatenate([as_array(whole._named_entry(row).record["classes"], np.int64) for row in rows])

    def _indexed_classes(self, whole: Readable) -> LabelLists | None:
        """Each object's class, if that takes no records. A user's column need not have an entry for each object."""
        schema = whole._checked_schema
        column = None if whole._is_users or "tags" in schema or "classes" not in schema else whole._own_labels()
        return column if isinstance(column, LabelLists) else None

    def _region(self, box: list[float]) -> Box:
        left, top, right, bottom = box
        width = max(right - left, 1) * self.margin
        height = max(bottom - top, 1) * self.margin
        if self.aspect is not None:
            width, height = max(width, height * self.aspect), max(height, width / self.aspect)
        x, y = (left + right) / 2, (top + bottom) / 2
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _count_objects(entry: Entry, whole: Readable) -> int:
    objects = entry.record.get(entry.schema.leaders[""])
    if type(objects) is LocatedFile or (objects is None and entry.complete):
        raise SourceError(f"as_objects must count the objects, but {whole._title} has them only inside its files.")
    return 0 if objects is None else len(objects)


def count_windows(length: np.ndarray | int, span: int, step: int) -> np.ndarray:
    """Windows begin ``step`` apart, but the last ends at the end. What is shorter than a window has one."""
    return -(-np.maximum(length - span, 0) // step) + 1


def bounds_in(entry: Entry, size: tuple[int, int]) -> np.ndarray | None:
    """``(n, T, 4)`` XYXY around a record's objects, where T is 1 for a still. None if the record does not hold them."""
    name = entry.schema.leaders.get("", "")
    value = entry.record.get(name)
    if not hasattr(value, "__len__"):
        return None
    kind = for_stills(entry.schema.points[name])
    if entry.is_clip:
        kind = OverFrames(kind)
    bounds = np.asarray(kind.bounds(kind.convert(name, value, size), _EVERYWHERE))
    return bounds if entry.is_clip else bounds[:, None]


def _has_area(bounds: np.ndarray) -> np.ndarray:
    return (bounds[..., 2] > bounds[..., 0]) & (bounds[..., 3] > bounds[..., 1])


def _lengths_of(whole: Readable, view: str) -> np.ndarray:
    """A file that cannot be read keeps one piece, so that it is reported and not lost."""
    lengths = whole._length_column()
    if lengths is None:
        raise SourceError(f"{view} needs clips, but {whole._title} has stills. For folders of frames, pass clips=True.")
    return np.maximum(lengths, 1).astype(np.int64)
