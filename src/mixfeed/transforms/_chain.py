"""Running a list of transforms, and the transforms that hold lists."""

from __future__ import annotations

from typing import Any

from mixfeed._base.annotations import TransformLists, Transforms
from mixfeed._base.checks import check_probability
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import Generator
from mixfeed._sample.adopt import adopt, as_sample
from mixfeed._sample.draft import Draft
from mixfeed.transforms._base import Transform
from mixfeed.transforms._foreign import Foreign, Function, wrap


class Chain:
    """A checked list of built-in and foreign transforms."""

    def __init__(self, transforms: Any) -> None:
        if transforms is None:
            transforms = []
        listed = isinstance(transforms, (list, tuple)) or type(transforms).__name__ == "ModuleList"
        self._steps: list[Transform | Foreign] = [
            step if isinstance(step, Transform) else wrap(step) for step in (transforms if listed else [transforms])
        ]
        built_in = [step for step in self._steps if isinstance(step, Transform)]
        self.runs_user_code: bool = len(built_in) < len(self._steps) or any(
            chain.runs_user_code for step in built_in if isinstance(step, _Holder) for chain in step._chains
        )
        self._only_functions = all(isinstance(step, Function) for step in self._steps)
        self.needs_levels = any(step._needs_levels for step in built_in)
        self.makes_float = any(step._makes_float for step in built_in)
        self._check_order()

    def __bool__(self) -> bool:
        return bool(self._steps)

    def run(self, draft: Draft, generator: Generator) -> Draft:
        for step in self._steps:
            if draft.views and not isinstance(step, Function):
                draft.views = [step._run(view, generator) for view in draft.views]
            else:
                draft = step._run(draft, generator)
        return draft

    def run_on_item(self, item: Any, generator: Generator, **conventions: Any) -> Any:
        """Run on an item of a user's dataset. One that holds no image can still go through plain functions."""
        if (sample := as_sample(item)) is not None:
            return self.run(adopt(sample, **conventions), generator)
        for done, step in enumerate(self._steps):
            if not isinstance(step, Function):
                raise MixfeedError(
                    f"{step!r} needs a dict with 'image', an image or (image, label), but got {type(item).__name__}. "
                    "Put a function that makes one first in the list."
                )
            item = step.transform(item)
            if not self._only_functions and as_sample(item) is not None:
                return Chain(self._steps[done + 1 :]).run_on_item(item, generator, **conventions)
        return item

    def _check_order(self) -> None:
        made_float = None
        for step in self._steps:
            if isinstance(step, Foreign):
                made_float = None  # it may return anything
            elif made_float is not None and step._needs_levels:
                raise MixfeedError(f"{type(step).__name__} works on uint8 images, so put it before {made_float}.")
            elif step._makes_float:
                made_float = type(step).__name__


class _Holder(Transform):
    def __init__(self, chains: list[Chain]) -> None:
        self._chains = chains
        self._needs_levels = any(chain.needs_levels for chain in chains)
        self._makes_float = any(chain.makes_float for chain in chains)


class RandomApply(_Holder):
    """With probability ``p``, apply all of ``transforms``.

    Example:
        ``RandomApply([GaussianBlur(9)], p=0.5)``
    """

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__([Chain(transforms)])
        self.transforms, self.p = transforms, check_probability(p)

    def _run(self, draft: Draft, generator: Generator) -> Draft:
        if self._needs_levels and not self._chains[0].runs_user_code:
            draft.take_over()  # whichever way the coin falls, so that grey images always gain their channels
        return self._chains[0].run(draft, generator) if generator.chance(self.p) else draft


class Views(_Holder):
    """Several augmented views from one decode: a list of transforms for each.

    The batch gets ``views``, a list with one ``(B, 3, h, w)`` tensor per view, in place of ``image``. Transforms
    before this one are shared by the views, and those after it run on each view. Boxes, masks and ``size`` stay as
    they were before it.

    Example:
        ``[Views([[RandomResizedCrop(224)]] * 2 + [[RandomResizedCrop(96)]] * 8), Normalize()]``
    """

    def __init__(self, views: TransformLists) -> None:
        if not isinstance(views, (list, tuple)) or not views:
            raise MixfeedError(f"Views takes a list with one list of transforms for each view, not {views!r}.")
        super().__init__([Chain(view) for view in views])
        self.views, self._needs_levels = views, True

    def _apply(self, draft: Draft, generator: Generator) -> None:
        branches = draft.branch(len(self._chains))
        draft.views = [chain.run(branch, Generator(generator.bits())) for chain, branch in zip(self._chains, branches)]
        if any(view.views for view in draft.views):
            raise MixfeedError("Views cannot be nested. List all the views in one.")
