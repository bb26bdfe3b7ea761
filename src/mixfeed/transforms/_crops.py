"""Crops and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import (
    check_choice,
    check_flag,
    check_int,
    check_number,
    check_positive_range,
    check_probability,
    check_range,
    check_size,
    is_sequence,
)
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.geometry import BLACK
from mixfeed._sample.operations import PADDING_MODES, PaddingMode, check_fill
from mixfeed._sample.sample import Sample
from mixfeed.fields import Mask
from mixfeed.transforms._arguments import InterpolationLike, is_coloured
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._resizes import Resampling
from mixfeed.transforms._transform import Transform

_ATTEMPTS = 10
_MOST_OVERLAPS = 100  # torchvision never gives up, and so hangs where no window fits


class Region(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class RandomResizedCrop(Resampling):
    """Crop a random share ``scale`` of the area, with a width / height in ``ratio``, and resize it to ``size``.

    Example:
        ``RandomResizedCrop(224, scale=(0.2, 1.0))``
    """

    crops = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationLike = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = check_size("size", size)
        self.scale = check_range("scale", scale)
        self.ratio = check_positive_range("ratio", ratio)
        self._log_ratio = math.log(self.ratio[0]), math.log(self.ratio[1])

    def apply(self, sample: Sample, draw: Draw) -> None:
        sample.crop(*self._region(*sample.size, draw))
        height, width = sample.in_image_pixels(*self.size)
        sample.resize(height, width, self.interpolation)

    def _region(self, height: int, width: int, draw: Draw) -> Region:
        for _ in range(_ATTEMPTS):
            area = height * width * draw.uniform(*self.scale)
            ratio = math.exp(draw.uniform(*self._log_ratio))
            rows = round(math.sqrt(area / ratio))
            columns = round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top = draw.below(height - rows + 1)
                left = draw.below(width - columns + 1)
                return Region(top, left, rows, columns)
        # The largest central region whose ratio is allowed.
        rows = max(1, min(height, round(width / self.ratio[0])))
        columns = max(1, min(width, round(height * self.ratio[1])))
        return Region((height - rows) // 2, (width - columns) // 2, rows, columns)


class CenterCrop(Transform):
    """Keep the middle ``size`` pixels. A shorter side is padded with 0 at both ends.

    Example:
        ``[Resize(256), CenterCrop(224)]``
    """

    _is_certain = True

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = check_size("size", size)

    def apply(self, sample: Sample, draw: Draw) -> None:
        height, width = sample.in_image_pixels(*self.size)
        spare = sample.size[0] - height, sample.size[1] - width
        top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
        sample.crop(top, left, height, width, BLACK if min(spare) < 0 else None)


class RandomCrop(Transform):
    """Keep ``size`` pixels from a uniform position. On a pair, ``size`` is the target's.

    Args:
        size: One side, or (height, width).
        padding: Pixels to add before the crop, as in ``Pad``.
        padding_mode: How those are filled, as in ``Pad``.
        fill: One level, or one for each channel, from 0 to 255. Masks are padded with their ignore index.
        pad: Whether a side that is shorter than ``size`` is padded with ``fill``, on the right or at the bottom.
            If False, it stays as it is, as in Detic.
        max_class_share: Try up to ten times for a window whose mask has two classes or more, the largest of them
            under this share of the pixels that are not ignored. After that, any window is taken.

    Example:
        ``RandomCrop(32, padding=4)`` is CIFAR's.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        *,
        padding_mode: PaddingMode = "constant",
        fill: int | Sequence[int] = 0,
        pad: bool = True,
        max_class_share: float | None = None,
    ) -> None:
        self.size = check_size("size", size)
        self.padding = None if padding is None else check_padding(padding)
        self.padding_mode = check_choice("padding_mode", padding_mode, PADDING_MODES)
        self.fill = check_fill(fill)
        self.pad = check_flag("pad", pad)
        self.max_class_share = max_class_share
        if max_class_share is not None:
            check_number("max_class_share", max_class_share, least=0, most=1)
        self.needs_rgb = is_coloured(self.fill)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if self.padding is not None:
            pad(sample, self.padding, self.fill, self.padding_mode)
        height, width = sample.in_image_pixels(*self.size)
        if not self.pad:
            height = min(height, sample.size[0])
            width = min(width, sample.size[1])
        spare_rows = sample.size[0] - height
        spare_columns = sample.size[1] - width
        for attempt in range(_ATTEMPTS + 1):
            top = draw.below(max(0, spare_rows) + 1)
            left = draw.below(max(0, spare_columns) + 1)
            region = Region(top, left, height, width)
            if self.max_class_share is None or attempt == _ATTEMPTS or _is_varied(sample, region, self.max_class_share):
                break
        sample.crop(*region, self.fill if min(spare_rows, spare_columns) < 0 else None)


def _is_varied(sample: Sample, region: Region, max_class_share: float) -> bool:
    """Whether no class of the sample's first mask has that share of the region."""
    for name, kind in sample.schema.items():
        if isinstance(kind, Mask):
            trial = sample.copy()
            trial.crop(*region)
            areas = _class_areas(trial[name].ravel(), kind.ignore_index)
            return len(areas) > 1 and bool(areas.max() < max_class_share * areas.sum())
    return True


def _class_areas(labels: np.ndarray, ignore_index: int) -> np.ndarray:
    """The pixels of each class, in no particular order. Counting runs is much quicker than counting pixels."""
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    classes, class_of_run = np.unique(labels[starts], return_inverse=True)
    return np.bincount(class_of_run, np.diff(starts, append=len(labels)))[classes != ignore_index]


class RandomSizeCrop(Transform):
    """DETR's crop: each side is uniform from ``low`` to ``high`` pixels, but no longer than the image's.

    Example:
        ``[RandomShortestSize([400, 500, 600]), RandomSizeCrop(384, 600)]``
    """

    def __init__(self, low: int, high: int) -> None:
        self.low = check_int("low", low, least=1)
        self.high = check_int("high", high, least=self.low)

    def apply(self, sample: Sample, draw: Draw) -> None:
        low, high = sample.in_image_pixels(self.low, self.high)
        height, width = sample.size
        rows = draw.between(min(low, height), min(high, height))
        columns = draw.between(min(low, width), min(high, width))
        sample.crop(draw.between(0, height - rows), draw.between(0, width - columns), rows, columns)


class RandomIoUCrop(Transform):
    """SSD's crop. It chooses a least overlap, and looks for a window that has that IoU with a box inside it.

    Objects whose centres lie outside the window are dropped. An image without objects is left as it is.

    Args:
        min_scale: The least share of each side that is kept.
        max_scale: The greatest.
        min_aspect_ratio: The window's least width / height.
        max_aspect_ratio: Its greatest.
        sampler_options: The overlaps to choose from. 1 or more means no crop.
        trials: The windows that are tried before another overlap is chosen.

    Example:
        ``[RandomZoomOut(), RandomIoUCrop(), Resize((640, 640))]``
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        self.min_scale, self.max_scale = check_range("(min_scale, max_scale)", (min_scale, max_scale), most=1)
        ratios = check_positive_range("(min_aspect_ratio, max_aspect_ratio)", (min_aspect_ratio, max_aspect_ratio))
        self.min_aspect_ratio, self.max_aspect_ratio = ratios
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        if not is_sequence(options) or not len(options):
            raise MixfeedError(f"sampler_options must be a list of overlaps, not {options!r}.")
        self.sampler_options = [check_number("Each of sampler_options", option, least=0) for option in options]
        self.trials = check_int("trials", trials, least=1)

    def check(self, sample: Sample) -> None:
        if sample.boxes is None and not sample.schema.is_partial:
            raise MixfeedError("RandomIoUCrop needs 'boxes', which these samples lack. Use RandomResizedCrop.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        boxes = sample.boxes
        if boxes is None or not len(boxes):
            return
        for _ in range(_MOST_OVERLAPS):
            least_overlap = self.sampler_options[draw.below(len(self.sampler_options))]
            if least_overlap >= 1:
                return
            windows = self._windows(*sample.size, draw)
            is_inside, overlaps = _overlaps(windows, boxes.reshape(-1, 4))
            good = np.flatnonzero((is_inside & (overlaps >= least_overlap)).any(axis=1))
            if len(good):
                left, top, right, bottom = windows[good[0]].tolist()
                sample.keep_objects(is_inside[good[0]].reshape(len(boxes), -1).any(axis=1))
                sample.crop(top, left, bottom - top, right - left)
                return

    def _windows(self, height: int, width: int, draw: Draw) -> np.ndarray:
        """(n, 4) XYXY: those of the trials that have an allowed aspect."""
        shares, places = draw.uniforms(4 * self.trials).reshape(2, -1, 2)
        sides = ((self.min_scale + (self.max_scale - self.min_scale) * shares) * (width, height)).astype(int)
        corners = (((width, height) - sides) * places).astype(int)
        aspects = sides[:, 0] / np.maximum(sides[:, 1], 1)
        is_allowed = (sides[:, 1] > 0) & (aspects >= self.min_aspect_ratio) & (aspects <= self.max_aspect_ratio)
        return np.concatenate([corners, corners + sides], axis=1)[is_allowed]


def _overlaps(windows: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each window and each box: whether the box's centre is inside the window, and their IoU."""
    left, top, right, bottom = windows.T[:, :, None]
    box_left, box_top, box_right, box_bottom = boxes.T
    x = (box_left + box_right) / 2
    y = (box_top + box_bottom) / 2
    areas = (box_right - box_left) * (box_bottom - box_top)
    is_inside = (left < x) & (x < right) & (top < y) & (y < bottom) & (areas > 0)
    shared_width = np.minimum(right, box_right) - np.maximum(left, box_left)
    shared_height = np.minimum(bottom, box_bottom) - np.maximum(top, box_top)
    shared = np.where(is_inside, shared_width * shared_height, 0)
    return is_inside, shared / (areas + (right - left) * (bottom - top) - shared)


class Padding(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Pad(Transform):
    """Add pixels around the image.

    Args:
        padding: One number for all sides, (left and right, top and bottom), or (left, top, right, bottom).
        fill: One level, or one for each channel, from 0 to 255. Masks are padded with their ignore index.
        padding_mode: ``"constant"``; or ``"edge"``, ``"reflect"`` or ``"symmetric"``, which repeat or mirror the
            image, masks and dense fields. Objects are not repeated.

    Example:
        ``Pad(4, padding_mode="reflect")``
    """

    crops = False
    _is_certain = True

    def __init__(
        self, padding: int | Sequence[int], fill: int | Sequence[int] = 0, padding_mode: PaddingMode = "constant"
    ) -> None:
        self.padding = check_padding(padding)
        self.fill = check_fill(fill)
        self.padding_mode = check_choice("padding_mode", padding_mode, PADDING_MODES)
        self.needs_rgb = is_coloured(self.fill)

    def apply(self, sample: Sample, draw: Draw) -> None:
        pad(sample, self.padding, self.fill, self.padding_mode)


class RandomZoomOut(Transform):
    """With probability ``p``, put the image anywhere on a canvas of ``fill`` whose sides are a uniform factor longer.

    A resize that follows draws only the image, so the canvas costs nothing.

    Example:
        ``RandomZoomOut(fill=(123, 117, 104), side_range=(1, 4))``
    """

    crops = False

    def __init__(self, fill: int | Sequence[int] = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        self.fill = check_fill(fill)
        self.side_range = check_range("side_range", side_range, least=1)
        self.p = check_probability(p)
        self.needs_rgb = is_coloured(self.fill)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            factor = draw.uniform(*self.side_range)
            height, width = sample.size
            rows = int(height * factor)
            columns = int(width * factor)
            left = int((columns - width) * draw.uniform())
            top = int((rows - height) * draw.uniform())
            sample.crop(-top, -left, rows, columns, self.fill)
            sample.window.folds = True


def check_padding(padding: Any) -> Padding:
    sides = list(padding) if is_sequence(padding) else [padding]
    if len(sides) not in (1, 2, 4):
        raise MixfeedError(f"padding must be one number, two, or (left, top, right, bottom), not {padding!r}.")
    return Padding(*(check_int("padding", side, least=0) for side in sides * (4 // len(sides))))


def pad(sample: Sample, padding: Padding, fill: tuple[int, ...], padding_mode: PaddingMode) -> None:
    left, top, right, bottom = sample.in_image_pixels(*padding)
    height, width = sample.size
    region = -top, -left, top + height + bottom, left + width + right
    sample.crop(*region, fill if padding_mode == "constant" else None, padding_mode)
