"""Running a list of transforms."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.adoption import adopt, drop_alpha, make_grey_rgb
from mixfeed._sample.sample import Sample
from mixfeed._sample.views import has_aligned_views, let_views_diverge
from mixfeed.fields._infer import Use
from mixfeed.fields._items import as_values, with_image
from mixfeed.fields._schema import NOTHING_DECLARED, Declared
from mixfeed.transforms._draw import NOTHING_AHEAD, Ahead, Draw
from mixfeed.transforms._libraries import wrap
from mixfeed.transforms._step import Step, ahead_of, count_partners, every_step, may_move, moves_all_alike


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
            self.steps.append(step.following(self.steps) if isinstance(step, Step) else wrap(step))
        self.runs_user_code = any(step.runs_user_code for step in self.steps)
        self.needs_image = bool(self.steps) and not self.steps[0].takes_any_item
        """Whether the first step takes nothing but a sample."""
        self.moves = any(step.moves for step in self.steps)
        self.mixes = any(step.mixes for step in self.steps)
        self.partners = count_partners(self.steps)
        self._needs_rgb = any(step.needs_rgb for step in every_step(self.steps))
        self._needs_visibility = any(step.needs_visibility for step in every_step(self.steps))
        self._has_only_functions = all(step.takes_any_item for step in self.steps)
        self._only_adds_work = not (
            self.runs_user_code or self._needs_visibility or any(step.inner for step in self.steps)
        )
        self._ahead = ahead_of(self.steps, NOTHING_AHEAD)
        self._check_order()

    def segments(self) -> list[list[Step]]:
        """The steps, cut before each one that mixes rows."""
        segments: list[list[Step]] = [[]]
        for step in self.steps:
            if step.mixes:
                segments.append([])
            segments[-1].append(step)
        return segments

    def run(
        self, item: Any, draw: Draw, steps: Sequence[Step] | None = None, declared: Declared = NOTHING_DECLARED
    ) -> Any:
        """Take a sample, or a user's item with these ``declared`` fields, through ``steps``, by default all.

        The result is a sample, unless it holds no image. Only plain functions take such an item.
        """
        if (
            self._only_adds_work
            and steps is None
            and type(item) is Sample
            and not item.schema.has_views
            and draw.done is None
        ):
            for step in self.steps:  # for a small image, the general loop costs as much as its pixels
                step.apply(item, draw)  # type: ignore[attr-defined]
            return item
        steps = self.steps if steps is None else steps
        beyond = draw.ahead
        done = draw.done
        for place, step in enumerate(steps):
            if type(item) is not Sample:
                item = self._adopted(item, declared, steps, place, beyond)
            if step.runs_user_code or step.inner:
                draw.ahead = ahead_of(steps[place + 1 :], beyond)
            count = 0 if done is None else len(done)
            if type(item) is not Sample:
                item = step.call(item)  # type: ignore[attr-defined]
            elif item.schema.has_views and not step.takes_any_item:
                _run_on_views(step, item, draw)
            else:
                if self._needs_visibility:
                    item.track_visibility()
                item = step.run(item, draw)
                declared = NOTHING_DECLARED  # the dataset's formats no longer hold
            if done is not None:
                done[count:] = [step]  # in place of those inside it
        draw.ahead = beyond
        return item if type(item) is Sample else self._adopted(item, declared, steps, len(steps), beyond)

    def _adopted(self, item: Any, declared: Declared, steps: Sequence[Step], place: int, beyond: Ahead) -> Any:
        """The item as a sample for ``steps[place]``. One without an image stays as it is, if it may."""
        if place and self._has_only_functions:
            return item
        values = as_values(item, declared.kinds)
        if values is None:
            if place == len(steps) or steps[place].takes_any_item:
                return item
            values = as_values(with_image(item, declared.kinds, None), declared.kinds)
        if values is None:
            raise MixfeedError(
                f"{steps[place]!r} needs a dict with 'image', an image or (image, label), but got {_describe(item)}. "
                "Name the image with sources.Dataset(rename=), or put a function that makes one first in the list."
            )
        is_whole_chain = steps is self.steps and not place and beyond is NOTHING_AHEAD
        ahead = self._ahead if is_whole_chain else ahead_of(steps[place:], beyond)
        sample = adopt(values, declared, Use(ahead.moves, ahead.is_function))
        if self._needs_rgb:
            drop_alpha(sample)
        if ahead.is_built_in:
            make_grey_rgb(sample)
        return sample

    def _check_order(self) -> None:
        made_float = None
        has_views = False
        for step in self.steps:
            if has_views and (step.mixes or count_partners([step])):
                raise MixfeedError(VIEWS_STAND_ALONE)
            has_views = has_views or step.makes_views
            if step.runs_user_code and not step.inner:
                made_float = None  # it may return anything
            elif made_float is not None and step.needs_levels:
                raise MixfeedError(f"{type(step).__name__} works on uint8 images, so put it before {made_float}.")
            elif step.makes_float:
                made_float = type(step).__name__


VIEWS_STAND_ALONE = "A view cannot use other samples. Put Mosaic, CopyPaste, MixUp and CutMix before Views."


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


def _run_on_views(step: Step, sample: Sample, draw: Draw) -> None:
    sample.values["views"] = [view for old in sample.views for view in views_of(step.run(old, draw))]
    if has_aligned_views(sample) and may_move(step):
        if moves_all_alike(step):
            step.run(sample, Draw(0))  # the shared targets follow, and take none of the row's random numbers
        else:
            let_views_diverge(sample)


def views_of(result: Any) -> list[Sample]:
    """What a view's transforms made of it: that view, or its own views."""
    if type(result) is not Sample:
        raise MixfeedError(f"A view's transforms must end with an image, not a {type(result).__name__}.")
    return result.views or [result]


def _describe(item: Any) -> str:
    if isinstance(item, dict):
        return f"dict with { {key: type(value).__name__ for key, value in item.items()} }"
    return f"{type(item).__name__} of {len(item)}" if isinstance(item, (tuple, list)) else type(item).__name__
