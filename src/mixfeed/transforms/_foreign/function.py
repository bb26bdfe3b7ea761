"""A user's function of the sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.render import render
from mixfeed._sample.sample import LazySample
from mixfeed.fields._adoption import adopt, conventions_after
from mixfeed.fields._arrays import is_array, wrong_size
from mixfeed.fields._boxes import VISIBLE
from mixfeed.fields._items import as_values
from mixfeed.transforms._base import Step
from mixfeed.transforms._draw import Draw


class Foreign(Step):
    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __repr__(self) -> str:
        return getattr(self.transform, "__name__", type(self.transform).__name__)


class Function(Foreign):
    """What it returns is delivered as it is, unless geometry follows."""

    def call(self, item: Any) -> Any:
        returned = self.transform(item)
        if returned is None:
            raise MixfeedError(f"{self!r} must return the sample, a dict with 'image', not NoneType.")
        return returned

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        draw.bits()  # every foreign step takes one number, and released batches depend on that
        conventions = conventions_after(sample)
        given = render(sample)
        before = dict(given)  # the function may change its argument
        try:
            returned = self.call(given)
        except AttributeError as error:
            if not type(self.transform).__module__.startswith("timm."):
                raise
            raise MixfeedError(f"timm's {self!r} takes an image, not a sample. Wrap it in OnImage.") from error
        values = as_values(returned, conventions.kinds)
        if values is None:
            return returned
        after = dict(values)
        result = adopt(values, conventions, as_is=True)
        result.follow(sample, in_place=_moved_nothing(sample, before, after))
        if VISIBLE in sample.values and result.count_objects() == sample.count_objects():
            result.add(VISIBLE, sample.schema[VISIBLE], sample.values[VISIBLE])
        if result.size != sample.size:
            self._check_none_is_left_behind(sample, result, before, after)
        return result

    def _check_none_is_left_behind(
        self, sample: LazySample, result: LazySample, before: dict[str, Any], after: dict[str, Any]
    ) -> None:
        kinds = sample.schema.kinds | {name: held.kind for name, held in sample.held.items()}
        for name, kind in kinds.items():
            if kind._is_image or name not in before or name not in after:
                continue
            old, new = before[name], after[name]
            is_old_size = is_array(new) and np.shape(new) == np.shape(old) and 0 not in np.shape(new)
            if kind._covers_image and is_old_size and not kind._inferred:
                raise wrong_size(name, sample.size, result.size)
            is_unchanged = new is old or (kind._covers_image and is_old_size)
            if kind._inferred and (kind._moves or name in sample.held) and is_unchanged:
                warn(
                    f"{self!r} changed the image's size, but left {name!r} as it was. Move that too, or remove it.",
                    once=True,
                )


def _moved_nothing(sample: LazySample, before: dict[str, Any], after: dict[str, Any]) -> bool:
    """A function that hands on the very image or the very boxes that it was given has left things where they were."""
    witnesses = [
        *sample.schema.images[:1],
        *(name for name in sample.schema.leaders.values() if len(before.get(name, ()))),
    ]
    return not witnesses or any(after.get(name) is before[name] for name in witnesses)
