"""The ways to cut each of a source's samples into several. A piece is cut before any pixel is decoded."""

from __future__ import annotations

import abc
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._base.log import track
from mixfeed._index.columns import offsets_of
from mixfeed._plan.factors import Labels
from mixfeed.fields._arrays import as_array
from mixfeed.fields._frames import OverFrames, for_stills
from mixfeed.sources._labels import LabelColumn, LabelLists
from mixfeed.sources._reading import Readable
from mixfeed.sources._records import Entry

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample

_EVERYWHERE = (-1e9, -1e9, 1e9, 1e9)


class Cutter(abc.ABC):
    """One way to cut. Its ``repr`` is part of the view's identity."""

    @abc.abstractmethod
    def counts(self, whole: Readable) -> np.ndarray:
        """The number of pieces in each of the source's samples."""

    @abc.abstractmethod
    def cut(self, number: int, sample: Sample) -> None:
        """Make the sample its piece of this number."""

    @abc.abstractmethod
    def holds(self, bounds: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """bool ``(pieces, n)``: the objects in each of a sample's pieces, from their ``(n, T, 4)`` bounds."""

    def entry(self, entry: Entry, number: int) -> Entry:
        return entry._replace(cuts=(*entry.cuts, functools.partial(self.cut, number)))

    def sizes(self, sizes: np.ndarray | None, counts: np.ndarray) -> np.ndarray | None:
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
            if (
                entry.cuts or bounds is None or not len(bounds)
            ):  # a piece of a piece counts for all that piece's classes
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
