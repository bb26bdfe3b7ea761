"""What all steps of a chain have in common, whether they are mixfeed's transforms or other people's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from mixfeed._sample.sample import Sample
from mixfeed.transforms._draw import Ahead, Draw


class Step:
    """Its attributes tell a chain, and the loader, what it will need. ``Transform`` explains the usual ones."""

    moves = False
    crops = False
    needs_levels = False
    needs_rgb = False
    partners = 0
    needs_visibility = False
    """Whether it asks how much of each box the steps before it have left."""
    makes_float = False
    makes_views = False
    _is_certain = False
    """Whether its geometry depends on a sample's size alone."""
    picks_frames = False
    least_frames = 1
    """The shortest clip from which it picks no frame twice for want of others."""
    mixes = False
    """Whether it uses the neighbouring row."""
    runs_user_code = False
    """Whether it, or a step inside it, draws pixels for code that may use the global generators."""
    takes_any_item = False
    """Whether it is a plain function, which needs no sample and may return anything."""
    has_demands = False
    """Whether ``check`` may refuse a sample."""
    inner: Sequence[Sequence[Step]] = ()
    """The lists of steps that it holds."""

    def __init_subclass__(cls) -> None:
        if "check" in vars(cls):
            cls.has_demands = True

    def run(self, sample: Sample, draw: Draw) -> Any:
        """The sample that comes of this step, or whatever a function makes of it."""
        raise NotImplementedError

    def check(self, sample: Sample) -> None:
        """Raise a ``MixfeedError`` if the sample lacks a field that this step needs. A loader asks before it starts."""

    def following(self, earlier: Sequence[Step]) -> Step:
        """This step as it stands in a list after those."""
        return self

    def make_label_soft(self, sample: Sample) -> None:
        """For a step that mixes: give the label a share for each class. Rows that are not mixed need that too."""


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, with those inside others."""
    for step in steps:
        yield step
        for inner in step.inner:
            yield from every_step(inner)


def may_move(step: Step) -> bool:
    """Whether targets that it does not see may no longer fit the image."""
    return any(one.moves or one.picks_frames or one.takes_any_item for one in every_step([step]))


def moves_all_alike(step: Step) -> bool:
    """A user's subclass may have added chance."""
    return step._is_certain and type(step).__module__.startswith("mixfeed.")


def count_partners(steps: Sequence[Step], count: int = 0) -> int:
    """The most further samples that a row has drawn after these steps, where it had drawn ``count`` before them.

    Each partner goes through the earlier steps too, and so draws partners of its own.
    """
    for step in steps:
        count += step.partners * (1 + count)
        count = max((count_partners(inner, count) for inner in step.inner), default=count)
    return count


def ahead_of(steps: Sequence[Step], beyond: Ahead) -> Ahead:
    """What awaits a sample that goes through these steps, and then meets what is ``beyond`` them."""
    if not steps:
        return beyond
    is_built_in = steps[0].makes_views or any(not step.runs_user_code for step in every_step(steps[:1]))
    for step in steps:
        if step.takes_any_item or step.moves:
            return Ahead(step.moves, step.takes_any_item, is_built_in)
    return beyond._replace(is_built_in=is_built_in)
