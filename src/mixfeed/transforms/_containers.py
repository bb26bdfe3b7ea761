"""The transforms that hold lists of others."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from mixfeed._base.arguments import TransformLists, Transforms, check_int, check_number, check_probability, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture
from mixfeed._sample.layer import root_of
from mixfeed._sample.sample import LazySample
from mixfeed.fields import _views
from mixfeed.transforms._base import Step, Transform
from mixfeed.transforms._chain import Chain, views_of
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign import Function


class Container(Transform):
    def __init__(self, chains: list[Chain]) -> None:
        self._chains = chains
        self._needs_levels = any(chain.needs_levels for chain in chains)
        self._makes_float = any(chain.makes_float for chain in chains)
        self._moves = any(chain.moves for chain in chains)
        self._mixes = any(chain.mixes for chain in chains)
        self._runs_user_code = any(chain.runs_user_code for chain in chains)
        if any(step._mixes for chain in chains for step in chain.steps[1:]):
            raise MixfeedError(
                f"MixUp and CutMix must come first in a list inside {type(self).__name__}, since the other row has not "
                "been through that list. Move the steps before them out of it."
            )

    def _prepare(self, sample: LazySample) -> None:
        """Whichever chain runs, or none, a sample's fields end with the same kinds and channels."""
        if self._moves:
            sample.prepare_to_move()
        if self._needs_levels and not self._runs_user_code:
            sample.prepare_for_built_ins()
        if self._mixes:
            self._soften(sample)

    def _soften(self, sample: LazySample) -> None:
        for chain in self._chains:
            for step in chain.steps:
                step._soften(sample)


class RandomApply(Container):
    """With probability ``p``, apply all of ``transforms``.

    Example:
        ``RandomApply([GaussianBlur(9)], p=0.5)``
    """

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__([Chain(transforms)])
        self.transforms = transforms
        self.p = check_probability(p)

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        self._prepare(sample)
        return self._chains[0].run(sample, draw) if draw.chance(self.p) else sample


class RandomChoice(Container):
    """Apply one of ``transforms``, each of which may be a list. ``p`` has their weights; by default they are equal.

    Example:
        ``RandomChoice([RandomGrayscale(1), RandomSolarize(128, 1), GaussianBlur(9)])``
    """

    def __init__(self, transforms: TransformLists, p: Sequence[float] | None = None) -> None:
        if not isinstance(transforms, (list, tuple)) or not transforms:
            raise MixfeedError(f"RandomChoice takes a list of the transforms to choose from, not {transforms!r}.")
        super().__init__([Chain(choice) for choice in transforms])
        self.transforms = transforms
        weights = [1.0] * len(transforms) if p is None else p
        if not is_sequence(weights) or len(weights) != len(transforms) or not any(weights):
            raise MixfeedError(f"p must hold a weight for each of the {len(transforms)} transforms, not {p!r}.")
        self.p = [check_number("Each weight in p", weight, least=0) for weight in weights]

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        self._prepare(sample)
        return self._chains[draw.weighted(self.p)].run(sample, draw)


class PerStep(Container):
    """Draw ``transform``'s parameters from the seed and ``step // every`` alone, so all rows on all ranks agree.

    Example:
        ``PerStep(RandomChoice([Resize((side, side)) for side in range(480, 801, 32)]), every=10)``
    """

    def __init__(self, transform: Transforms, every: int = 1) -> None:
        super().__init__([Chain(transform)])
        self.transform = transform
        self.every = check_int("every", every, least=1)
        steps = list(self._chains[0].every_step())
        if any(isinstance(step, Function) for step in steps):
            raise MixfeedError(
                "PerStep cannot make a plain function's random numbers agree. Use OnImage, or a built-in."
            )
        # Parts with like transforms agree, wherever in their chains those stand.
        self._purpose = " ".join(dict.fromkeys(type(step).__name__ for step in steps))

    def _following(self, earlier: Sequence[Step]) -> Step:
        if not any(isinstance(step, PerStep) and step._purpose == self._purpose for step in earlier):
            return self
        independent = copy.copy(self)
        independent._purpose += " again"
        return independent._following(earlier)

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        self._prepare(sample)
        return self._chains[0].run(sample, draw.shared(self._purpose, self.every))


class Views(Container):
    """Several augmented views from one decode: a list of transforms for each.

    The batch gets ``views``, a list with one ``(B, 3, h, w)`` tensor per view, in place of ``image``. Transforms
    before this one are shared by the views, and those after it run on each view. Boxes, masks and ``size`` stay as
    they were before it. A view's list may hold ``Views`` too, whose views then stand in its place.

    Example:
        ``[Views([[RandomResizedCrop(224)]] * 2 + [[RandomResizedCrop(96)]] * 8), Normalize()]``
    """

    def __init__(self, views: TransformLists) -> None:
        if not isinstance(views, (list, tuple)) or not views:
            raise MixfeedError(f"Views takes a list with one list of transforms for each view, not {views!r}.")
        super().__init__([Chain(view) for view in views])
        self.views = views
        self._needs_levels = True
        self._makes_views = True
        self._moves = False
        if self._mixes or any(chain.partners for chain in self._chains):
            raise MixfeedError("A view cannot use other samples. Put Mosaic, CopyPaste, MixUp and CutMix before Views.")

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if sample.operations:
            sample.flush()
        name = sample.schema.images[0]
        kind = _views.Views(sample.schema[name])  # type: ignore[arg-type]
        picture = sample.remove(name)
        root = root_of(picture)
        if self._runs_user_code and isinstance(root, Picture) and not root.is_reducible:
            root.whole()  # each view that is rendered early would decode it again

        views = []
        for chain in self._chains:
            view = kind._branch(picture)
            view.window = sample.window.copy()
            views += views_of(chain.run(view, draw.branch()))
        sample.add("views", kind, views)
