"""Running a list of transforms."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.sample import LazySample
from mixfeed.fields._adoption import adopt, drop_alpha
from mixfeed.fields._boxes import track_visibility
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._items import as_values, with_image
from mixfeed.transforms._base import Step, Transform
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign import Function, wrap


class Chain:
    """A checked list of built-in and foreign transforms. Its flags are those of ``Step``, for any of its steps."""

    def __init__(self, transforms: Any) -> None:
        if transforms is None:
            transforms = []
        if isinstance(transforms, Mapping):
            raise MixfeedError("Only a Loader or a Part takes a schedule of transforms. Give a list here.")
        if isinstance(transforms, (set, frozenset)):
            raise MixfeedError("Transforms must be a list. A set's order differs from rank to rank.")
        is_list = isinstance(transforms, (list, tuple)) or type(transforms).__name__ == "ModuleList"
        self.steps: list[Step] = []
        for step in transforms if is_list else [transforms]:
            self.steps.append(step._following(self.steps) if isinstance(step, Step) else wrap(step))
        every_step = list(self.every_step())
        self.runs_user_code = not all(isinstance(step, Transform) for step in every_step)
        self.needs_image = bool(self.steps) and not isinstance(self.steps[0], Function)
        """Whether the first step takes nothing but a sample."""
        self.needs_levels = any(step._needs_levels for step in self.steps)
        self.makes_float = any(step._makes_float for step in self.steps)
        self.needs_rgb = any(step._needs_rgb for step in every_step)
        self.needs_visibility = any(step._needs_visibility for step in every_step)
        self.moves = any(step._moves for step in self.steps)
        self.mixes = any(step._mixes for step in self.steps)
        self.partners = self.partners_after(0)
        """The most further samples that a row draws, with those that they draw in turn."""
        self._only_functions = all(isinstance(step, Function) for step in self.steps)
        self._check_order()

    def every_step(self) -> Iterator[Step]:
        """The steps, with those inside others."""
        for step in self.steps:
            yield step
            for chain in step._chains:
                yield from chain.every_step()

    def partners_after(self, count: int) -> int:
        """``partners``, where ``count`` were drawn before this chain. Each new one goes through those steps too."""
        for step in self.steps:
            count += step._partners * (1 + count)
            count = max((chain.partners_after(count) for chain in step._chains), default=count)
        return count

    def segments(self) -> list[list[Step]]:
        """The steps, cut before each one that mixes rows."""
        segments: list[list[Step]] = [[]]
        for step in self.steps:
            if step._mixes:
                segments.append([])
            segments[-1].append(step)
        return segments

    def run(self, item: Any, draw: Draw, steps: Sequence[Step] | None = None) -> Any:
        """Take a lazy sample through ``steps``, by default all. The result is one too, unless a function says not."""
        done = draw.done
        for step in self.steps if steps is None else steps:
            count = 0 if done is None else len(done)
            if type(item) is not LazySample:
                item = _run_on_other(step, item, draw, Conventions())
            elif item.schema.branches is not None and not isinstance(step, Function):
                views = [view for branch in item.branches or () for view in views_of(step._run(branch, draw))]
                item.values[item.schema.branches] = views
            else:
                if self.needs_visibility and step._moves:
                    item.prepare_to_move()
                    track_visibility(item)
                item = step._run(item, draw)
            if done is not None:
                done[count:] = [step]  # in place of those inside it
        return item

    def run_on_item(self, item: Any, draw: Draw, conventions: Conventions, steps: Sequence[Step] | None = None) -> Any:
        """Run on an item of a user's dataset. One that holds no image can still go through plain functions."""
        steps = self.steps if steps is None else steps
        for count in range(len(steps) + 1):
            if type(item) is LazySample:
                return self.run(item, draw, steps[count:])
            values = None if count and self._only_functions else as_values(item, conventions.kinds)
            if values is not None:
                sample = adopt(values, conventions, unpack=not self.runs_user_code)
                if self.needs_rgb:
                    drop_alpha(sample)
                return self.run(sample, draw, steps[count:] if count else steps)
            if count < len(steps):
                item = _run_on_other(steps[count], item, draw, conventions)
                if draw.done is not None:
                    draw.done.append(steps[count])
        return item

    def _check_order(self) -> None:
        made_float = None
        has_views = False
        for step in self.steps:
            if has_views and (step._mixes or step._partners or any(chain.partners for chain in step._chains)):
                raise MixfeedError(
                    "A view cannot use other samples. Put Mosaic, CopyPaste, MixUp and CutMix before Views."
                )
            has_views = has_views or step._makes_views
            if not isinstance(step, Transform):
                made_float = None  # it may return anything
            elif made_float is not None and step._needs_levels:
                raise MixfeedError(f"{type(step).__name__} works on uint8 images, so put it before {made_float}.")
            elif step._makes_float:
                made_float = type(step).__name__


class Chains:
    """A part's chain at each step: from one list of transforms, or from ``{first step: list}``."""

    def __init__(self, transforms: Any) -> None:
        schedule = transforms if isinstance(transforms, Mapping) else {0: transforms}
        self.first_steps = sorted(check_int("A step in a schedule of transforms", step, least=0) for step in schedule)
        if self.first_steps[:1] != [0]:
            raise MixfeedError(f"A schedule of transforms must begin at step 0, but its steps are {self.first_steps}.")
        self.all = [Chain(schedule[step]) for step in self.first_steps]

    def at(self, step: int) -> Chain:
        return self.all[bisect.bisect_right(self.first_steps, step) - 1]


def views_of(result: Any) -> list[LazySample]:
    """What a view's transforms made of it: that view, or its own views."""
    if type(result) is not LazySample:
        raise MixfeedError(f"A view's transforms must end with an image, not a {type(result).__name__}.")
    return result.branches or [result]


def _run_on_other(step: Step, item: Any, draw: Draw, conventions: Conventions) -> Any:
    """Run a step on something that is not a lazy sample."""
    if isinstance(step, Function):
        return step.call(item)
    values = as_values(with_image(item, conventions.kinds, None), conventions.kinds)
    if values is None:
        raise MixfeedError(
            f"{step!r} needs a dict with 'image', an image or (image, label), but got {_describe(item)}. "
            "Name the image with sources.Dataset(rename=), or put a function that makes one first in the list."
        )
    return step._run(adopt(values, conventions), draw)


def _describe(item: Any) -> str:
    if isinstance(item, dict):
        return f"dict with { {key: type(value).__name__ for key, value in item.items()} }"
    return f"{type(item).__name__} of {len(item)}" if isinstance(item, (tuple, list)) else type(item).__name__
