"""Picking a clip's frames. Only those that are picked are read, and they share all geometry and colour."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mixfeed._base.arguments import check_flag, check_int, check_number, check_positive, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.frames import keep_middle
from mixfeed._sample.sample import Sample
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform

_SLACK = 1e-6  # in seconds: a frame is on show from its own time, whatever that time's rounding error


class _Picker(Transform):
    picks_frames = True
    crops = False
    needs_levels = False


class RandomFrames(_Picker):
    """A run of ``count`` frames from a random start. A clip that is too short repeats its last frame.

    Args:
        count: The number of frames, T.
        stride: The distance between them, in frames; or a list to choose one from.
        fps: Space them ``1 / fps`` seconds apart instead, and take the frame that is on show at each moment.
        within: Instead of a run, take one frame and others at most this many frames from it, in order, as GLEE does.
        reverse: The probability of playing them backwards.

    Example:
        ``[RandomFrames(16, stride=4), RandomResizedCrop(224)]`` gives ``(B, 16, 3, 224, 224)``.
    """

    def __init__(
        self,
        count: int,
        stride: int | Sequence[int] = 1,
        fps: float | None = None,
        within: int | None = None,
        reverse: float = 0,
    ) -> None:
        self.count = check_int("count", count, least=1)
        self.stride = stride
        self._strides = [check_int("stride", one, least=1) for one in (stride if is_sequence(stride) else [stride])]  # type: ignore[union-attr]
        self.fps = None if fps is None else check_positive("fps", fps)
        self.within = None if within is None else check_int("within", within, least=1)
        self.reverse = check_number("reverse", reverse, least=0, most=1)
        self.has_demands = fps is not None
        if not self._strides:
            raise MixfeedError("stride must be a number, or a list with at least one.")
        if (self._strides != [1]) + (fps is not None) + (within is not None) > 1:
            raise MixfeedError("stride, fps and within are three ways to space frames. Give one of them.")
        self.least_frames = (self.count - 1) * min(self._strides) + 1

    def check(self, sample: Sample) -> None:
        if self.fps is not None and sample.length > 1 and sample.times is None:
            raise MixfeedError("RandomFrames(fps=) needs a video file, since other frames have no times. Use stride=.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        if self.within is not None:
            numbers = self._near_one(sample.length, self.within, draw)
        elif self.fps is not None and sample.length > 1:
            self.check(sample)
            numbers = self._by_time(np.asarray(sample.times), self.fps, draw)
        else:
            numbers = self._by_stride(sample.length, draw)
        sample.pick_frames(numbers[::-1] if draw.chance(self.reverse) else numbers)

    def _by_stride(self, length: int, draw: Draw) -> np.ndarray:
        offsets = np.arange(self.count) * self._strides[draw.below(len(self._strides))]
        start = draw.below(max(1, length - int(offsets[-1])))
        return np.minimum(start + offsets, length - 1)

    def _by_time(self, times: np.ndarray, fps: float, draw: Draw) -> np.ndarray:
        if (np.diff(times) < 0).any():
            raise MixfeedError("RandomFrames(fps=) needs frames in their order, but an earlier step has reversed them.")
        offsets = np.arange(self.count) / fps
        starts = np.searchsorted(times, times[-1] - offsets[-1] + _SLACK, "right")
        start = times[draw.below(max(1, int(starts)))]
        return np.searchsorted(times, start + offsets + _SLACK, "right") - 1

    def _near_one(self, length: int, within: int, draw: Draw) -> np.ndarray:
        """The others are drawn with replacement."""
        anchor = draw.below(length)
        around = range(max(0, anchor - within), min(length, anchor + within + 1))
        others = [number for number in around if number != anchor] or [anchor]
        return np.sort([anchor, *(others[draw.below(len(others))] for _ in range(self.count - 1))])


class UniformFrames(_Picker):
    """The middle frame of each of ``count`` equal segments, or with ``jitter``, a random frame of each.

    Example:
        ``UniformFrames(4)`` takes the frames 12, 37, 62 and 87 of 100.
    """

    def __init__(self, count: int, jitter: bool = False) -> None:
        self.least_frames = self.count = check_int("count", count, least=1)
        self.jitter = check_flag("jitter", jitter)

    def apply(self, sample: Sample, draw: Draw) -> None:
        length = sample.length
        segments = np.arange(self.count)
        if length < self.count:
            numbers = np.minimum(segments, length - 1)
        elif self.jitter:
            edges = (np.arange(self.count + 1) * length // self.count).tolist()
            numbers = np.array([draw.between(first, stop - 1) for first, stop in itertools.pairwise(edges)])
        else:
            numbers = (2 * segments + 1) * length // (2 * self.count)
        sample.pick_frames(numbers)


class MiddleTarget(Transform):
    """Keep only the middle frame of a pair's ``target``, as EDVR is trained. Its other frames are never read.

    A batch's ``target`` is then ``(B, 3, H, W)``, and belongs to ``frames[:, T // 2]``.

    Example:
        ``[RandomFrames(5), MiddleTarget(), RandomCrop(256)]``
    """

    moves = False
    crops = False
    needs_levels = False

    def check(self, sample: Sample) -> None:
        if "target" not in sample.schema.images or sample.schema.image_name == "target":
            raise MixfeedError("MiddleTarget needs pairs, with an image called 'target', such as Paired gives.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        self.check(sample)
        keep_middle(sample, "target")
