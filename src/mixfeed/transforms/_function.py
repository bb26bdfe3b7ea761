"""A user's function of the sample. It needs real pixels, and so ends a run of folded work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.adoption import adopt, make_grey_rgb
from mixfeed._sample.layers import bits
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import render
from mixfeed.fields._arrays import has_rows, is_raster, is_tensor, plain_tensor, shape_of, wrong_size
from mixfeed.fields._infer import Use
from mixfeed.fields._items import as_values, with_frames
from mixfeed.fields._kind import Points
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._step import Step


class Foreign(Step):
    """Someone else's transform."""

    runs_user_code = True

    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __repr__(self) -> str:
        return getattr(self.transform, "__name__", type(self.transform).__name__)


class Function(Foreign):
    """What it returns is delivered as it is, unless geometry follows."""

    takes_any_item = True

    def call(self, item: Any) -> Any:
        try:
            returned = self.transform(item)
        except (AttributeError, TypeError) as error:
            is_timms = type(self.transform).__module__.startswith("timm.")
            if not (isinstance(item, dict) and (is_timms or "'dict'" in str(error))):
                raise
            raise MixfeedError(
                f"{self!r} was given the sample, a dict with 'image', and raised {error!r}. If it takes an image, "
                "wrap it in OnImage."
            ) from error
        if returned is None:
            raise MixfeedError(f"{self!r} must return the sample, a dict with 'image', not NoneType.")
        return returned

    def run(self, sample: Sample, draw: Draw) -> Any:
        sample.check_frames_are_picked()
        declared = sample.schema.passed_on
        given = render(sample)
        before = _Before(sample, given)
        image_name = sample.views[0].schema.image_name if sample.views else ""
        views_before = [
            _Before(view, _fields_of_view(given, number, image_name)) for number, view in enumerate(sample.views)
        ]
        returned = self.call(given)
        has_frames = any(one.schema.is_clip for one in (sample, *sample.views))
        values = as_values(with_frames(returned) if has_frames else returned, declared.kinds)
        if values is None:
            return returned
        after = dict(returned if isinstance(returned, Mapping) else values)
        use = Use(draw.ahead.moves, draw.ahead.is_function, from_function=True)
        result = adopt(values, declared, use, [view.schema.passed_on for view in sample.views])
        for view in result.views:
            view.original_size = sample.original_size
            view.place()
        for number, view in enumerate(result.views if len(result.views) == len(sample.views) else ()):
            fields = _fields_of_view(after, number, image_name)
            if views_before[number].has_same_image(fields):
                view.place(sample.views[number].placement)
            else:
                views_before[number].check_none_is_left_behind(repr(self), fields, view)
        result.original_size = sample.original_size
        if before.has_same_image(after) and result.size == sample.size:
            result.place(sample.placement)
        else:
            result.place()
            before.check_none_is_left_behind(repr(self), after, result)
        if sample.visibility is not None and (result.count_objects(), *result.shape[:-2]) == sample.visibility.shape:
            result.visibility = sample.visibility
        if draw.ahead.is_built_in:
            make_grey_rgb(result)
        return result


class _Before:
    """What a function is given, as it was then. The function may change its argument in place."""

    def __init__(self, sample: Sample, given: dict[str, Any]) -> None:
        self._size = sample.size
        self._image_name = next(iter(sample.schema.images), None)
        self._pixels = None if self._image_name is None else np.array(_pixels_of(given[self._image_name]))
        self._kinds = sample.schema.placed
        self._targets = {name: given[name] for name in self._kinds if name in given}
        self._marks = {name: self._mark_of(name, value) for name, value in self._targets.items()}

    def has_same_image(self, after: dict[str, Any]) -> bool:
        """Only the very same pixels prove that nothing has moved."""
        if self._image_name is None or self._pixels is None:
            return True
        pixels = _pixels_of(after.get(self._image_name))
        return pixels is not None and are_equal(pixels, self._pixels)

    def check_none_is_left_behind(self, function: str, after: dict[str, Any], result: Sample) -> None:
        if not self._targets:
            return
        is_resized = result.size != self._size
        pixels = _pixels_of(after.get(self._image_name or ""))
        for name, old in self._targets.items():
            new = after.get(name)
            has_old_size = is_raster(old) and is_raster(new) and shape_of(new) == shape_of(old) and all(shape_of(new))
            if is_resized and has_old_size and not isinstance(self._kinds[name], Points):
                raise wrong_size(name, self._size, result.size)
            is_untouched = new is old and self._mark_of(name, new) == self._marks[name]
            is_empty = has_rows(old) and not len(old)
            if is_untouched and not is_empty and self._has_moved(pixels, is_resized):
                raise MixfeedError(
                    f"{function} has moved the image, but returns {name!r} as it was given. A transform must move both "
                    "together. Move it too, or remove it; if it is right as it is, return a copy."
                )

    def _has_moved(self, pixels: np.ndarray | None, is_resized: bool) -> bool:
        """Padding or cropping at the right and the bottom moves nothing."""
        if pixels is None or self._pixels is None:
            return is_resized
        if not is_resized:
            return is_mirror_of(pixels, self._pixels)
        height, width = map(min, pixels.shape[1:], self._pixels.shape[1:])
        return not are_equal(pixels[:, :height, :width], self._pixels[:, :height, :width])

    def _mark_of(self, name: str, value: Any) -> Any:
        """Changes when a tensor is edited in place."""
        if not is_tensor(value):
            return None
        version = 0 if value.is_inference() else value._version
        return version, value.tolist() if isinstance(self._kinds[name], Points) else None


def _fields_of_view(item: Mapping[str, Any], number: int, image_name: str) -> dict[str, Any]:
    """A target that is still at the top level holds for every view."""
    own = item["view_fields"][number] if "view_fields" in item else {}
    return {**own, **item, image_name: item["views"][number]}


def _pixels_of(image: Any) -> np.ndarray | None:
    is_plain = is_tensor(image) and image.ndim >= 3 and image.is_cpu and image.layout == torch.strided
    return bits(plain_tensor(image).flatten(0, -3)) if is_plain else None


def are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """For (C, H, W) pixels. Most images that differ do so in their middle row, which is much quicker to compare."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    middle = first.shape[1] // 2
    return first[:, middle].tobytes() == second[:, middle].tobytes() and first.tobytes() == second.tobytes()


def is_mirror_of(pixels: np.ndarray, original: np.ndarray) -> bool:
    mirrors = original[:, :, ::-1], original[:, ::-1]
    return any(are_equal(pixels, mirror) for mirror in mirrors) and not are_equal(pixels, original)
