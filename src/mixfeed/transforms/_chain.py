"""Running a list of transforms."""

from __future__ import annotations

from typing import Any

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.sample import LazySample
from mixfeed.fields._adoption import adopt, drop_alpha
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._items import as_values, with_image
from mixfeed.transforms._base import Draw, Transform
from mixfeed.transforms._foreign import Foreign, Function, wrap


class Chain:
    """A checked list of built-in and foreign transforms."""

    def __init__(self, transforms: Any) -> None:
        if transforms is None:
            transforms = []
        is_list = isinstance(transforms, (list, tuple)) or type(transforms).__name__ == "ModuleList"
        self._steps: list[Transform | Foreign] = [
            step if isinstance(step, Transform) else wrap(step) for step in (transforms if is_list else [transforms])
        ]
        built_in = [step for step in self._steps if isinstance(step, Transform)]
        inner = [chain for step in built_in for chain in getattr(step, "_chains", ())]
        self.runs_user_code: bool = len(built_in) < len(self._steps) or any(chain.runs_user_code for chain in inner)
        self.needs_image = bool(self._steps) and not isinstance(self._steps[0], Function)
        """Whether the first step takes nothing but a sample."""
        self.needs_levels = any(step._needs_levels for step in built_in)
        self.makes_float = any(step._makes_float for step in built_in)
        self.needs_rgb = any(step._needs_rgb for step in self._steps)
        self.moves = any(step._moves for step in self._steps)
        self._only_functions = all(isinstance(step, Function) for step in self._steps)
        self._check_order()

    def __bool__(self) -> bool:
        return bool(self._steps)

    def run(self, item: Any, draw: Draw) -> Any:
        """Take a lazy sample through every step. The result is one too, unless a last function returns no image."""
        for step in self._steps:
            if type(item) is not LazySample:
                item = self._run_on_other(step, item, draw, Conventions())
            elif item.schema.branches is None or isinstance(step, Function):
                item = step._run(item, draw)
            else:
                item.values[item.schema.branches] = [check_view(step._run(view, draw)) for view in item.branches or ()]
        return item

    def run_on_item(self, item: Any, draw: Draw, conventions: Conventions) -> Any:
        """Run on an item of a user's dataset. One that holds no image can still go through plain functions."""
        values = as_values(item, conventions.kinds)
        if values is not None:
            sample = adopt(values, conventions, unpack=not self.runs_user_code)
            if self.needs_rgb:
                drop_alpha(sample)
            return self.run(sample, draw)
        for done, step in enumerate(self._steps, start=1):
            item = self._run_on_other(step, item, draw, conventions)
            if type(item) is LazySample:
                return Chain(self._steps[done:]).run(item, draw)
            if not self._only_functions and as_values(item, conventions.kinds) is not None:
                return Chain(self._steps[done:]).run_on_item(item, draw, conventions)
        return item

    @staticmethod
    def _run_on_other(step: Transform | Foreign, item: Any, draw: Draw, conventions: Conventions) -> Any:
        """Run a step on something that is not a lazy sample."""
        if isinstance(step, Function):
            return step.call(item)
        notes: list[str] = []
        values = as_values(with_image(item, conventions.kinds, None, notes), conventions.kinds)
        if values is None:
            raise MixfeedError(
                f"{step!r} needs a dict with 'image', an image or (image, label), but got {_describe(item)}. "
                "Name the image with sources.Dataset(rename=), or put a function that makes one first in the list."
            )
        sample = adopt(values, conventions)
        sample.notes += notes
        return step._run(sample, draw)

    def _check_order(self) -> None:
        made_float = None
        for step in self._steps:
            if isinstance(step, Foreign):
                made_float = None  # it may return anything
            elif made_float is not None and step._needs_levels:
                raise MixfeedError(f"{type(step).__name__} works on uint8 images, so put it before {made_float}.")
            elif step._makes_float:
                made_float = type(step).__name__


def check_view(view: Any) -> LazySample:
    if type(view) is not LazySample:
        raise MixfeedError(f"A view's transforms must end with an image, not a {type(view).__name__}.")
    if view.schema.branches:
        raise MixfeedError("Views cannot be nested. List all the views in one.")
    return view


def _describe(item: Any) -> str:
    if isinstance(item, dict):
        return f"dict with { ({key: type(value).__name__ for key, value in item.items()}) }"
    return f"{type(item).__name__} of {len(item)}" if isinstance(item, (tuple, list)) else type(item).__name__
