"""The transforms that hold lists of others."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from mixfeed._base.arguments import TransformLists, Transforms, check_int, check_number, check_probability, is_sequence
from mixfeed._base.errors import MixfeedError, counted
from mixfeed._base.mistakes import BY_POSITION, answers_mistakes
from mixfeed._sample.drawing import keep_decoded
from mixfeed._sample.sample import Sample
from mixfeed._sample.views import as_view, put_views
from mixfeed.transforms._chain import VIEWS_STAND_ALONE, Chain, views_of
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._step import Step, every_step, may_move
from mixfeed.transforms._transform import Transform


class Container(Transform):
    """Its flags are those of the steps that it holds."""

    crops = False

    def __init__(self, chains: list[Chain]) -> None:
        self._chains = chains
        self.inner = [chain.steps for chain in chains]
        steps = [step for chain in chains for step in chain.steps]
        self.needs_levels = any(step.needs_levels for step in steps)
        self.makes_float = any(step.makes_float for step in steps)
        self.moves = any(step.moves for step in steps)
        self.mixes = any(step.mixes for step in steps)
        self.runs_user_code = any(step.runs_user_code for step in steps)
        if any(step.mixes for chain in chains for step in chain.steps[1:]):
            raise MixfeedError(
                f"MixUp and CutMix must come first in a list inside {type(self).__name__}, since the other row has not "
                "been through that list. Move the steps before them out of it."
            )

    def make_label_soft(self, sample: Sample) -> None:
        """Whichever list runs, or none, the label must end with the same kind."""
        for steps in self.inner if self.mixes else ():
            for step in steps:
                step.make_label_soft(sample)


class RandomApply(Container):
    """With probability ``p``, apply all of ``transforms``.

    Example:
        ``RandomApply([GaussianBlur(9)], p=0.5)``
    """

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__([Chain(transforms)])
        self.transforms = transforms
        self.p = check_probability(p)

    def run(self, sample: Sample, draw: Draw) -> Any:
        self.make_label_soft(sample)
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
            raise MixfeedError(
                f"p must hold a weight for each of the {counted(len(transforms), 'transforms')}, not {p!r}."
            )
        self.p = [check_number("Each weight in p", weight, least=0) for weight in weights]

    def run(self, sample: Sample, draw: Draw) -> Any:
        self.make_label_soft(sample)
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
        steps = list(every_step(self._chains[0].steps))
        if any(step.takes_any_item for step in steps):
            raise MixfeedError(
                "PerStep cannot make a plain function's random numbers agree. Use OnImage, or a built-in."
            )
        # Parts with like transforms agree, wherever in their chains those stand.
        self._purpose = " ".join(dict.fromkeys(type(step).__name__ for step in steps))

    def following(self, earlier: Sequence[Step]) -> Step:
        if not any(isinstance(step, PerStep) and step._purpose == self._purpose for step in earlier):
            return self
        independent = copy.copy(self)
        independent._purpose += " again"
        return independent.following(earlier)

    def run(self, sample: Sample, draw: Draw) -> Any:
        self.make_label_soft(sample)
        return self._chains[0].run(sample, draw.shared(self._purpose, self.every))


@answers_mistakes
class Views(Container):
    """Several augmented views from one decode: a list of transforms for each.

    The batch gets ``views``, a list with one ``(B, 3, h, w)`` tensor per view, in place of ``image``. Transforms
    before this one are shared by the views, and those after it run on each view. ``view_fields`` has each view's own
    boxes, masks, ``size``, ``content`` and ``affine``. If any view has geometry of its own, the fields that move are
    only there. A view's list may hold ``Views`` too, whose views then stand in its place.

    Where parts share a batch, one without ``Views`` has its image as view 0, and one with fewer views has padding, of
    ``size`` (0, 0), in the rest.

    Example:
        ``[Views([[RandomResizedCrop(224)]] * 2 + [[RandomResizedCrop(96)]] * 8), Normalize()]``
    """

    _answers: ClassVar = {BY_POSITION: "Put the views in one list: Views([a, b])."}

    def __init__(self, views: TransformLists) -> None:
        if not isinstance(views, (list, tuple)) or not views:
            raise MixfeedError(f"Views takes a list with one list of transforms for each view, not {views!r}.")
        super().__init__([Chain(view) for view in views])
        self.views = views
        self.needs_levels = True
        self.makes_views = True
        self._may_move = may_move(self)
        if self.mixes or any(chain.partners for chain in self._chains):
            raise MixfeedError(VIEWS_STAND_ALONE)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if sample.operations:
            sample.flush()
        if self.runs_user_code:  # each view that is drawn early would decode it again
            keep_decoded(sample.values[sample.schema.image_name])
        shared = as_view(sample)
        views = [view for chain in self._chains for view in views_of(chain.run(shared.copy(), draw.branch()))]
        put_views(sample, views, are_aligned=not self._may_move)


def view_counts(steps: Sequence[Step]) -> set[int]:
    """Each number of views that these steps may make of a sample. A plain image counts as 0."""
    counts = {0}
    for step in steps:
        inner = [view_counts(own) for own in step.inner]
        if isinstance(step, Views):
            made = {sum(max(count, 1) for count in choice) for choice in itertools.product(*inner)}
        else:
            made = set().union(*inner, [0] if isinstance(step, RandomApply) and step.p < 1 else []) or {0}
        counts = {max(before, 1) * count or before for before in counts for count in made}
    return counts
