"""What all steps of a chain have in common."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample
    from mixfeed.transforms._chain import Chain
    from mixfeed.transforms._draw import Draw


class Step:
    """A built-in or a foreign transform. Its flags tell a chain, and the loader, what it will need."""

    _needs_levels = False
    """Whether it must come before the conversion to floating point."""
    _makes_float = False
    _makes_views = False
    _needs_rgb = False
    """Whether it cannot take an image of four channels."""
    _moves = False
    """Whether it may change where anything lies."""
    _crops = False
    """Whether it may cut some of the image off."""
    _needs_visibility = False
    """Whether it asks how much of each box the steps before it have left."""
    _mixes = False
    """Whether it uses the neighbouring row."""
    _partners = 0
    """How many further samples it draws."""
    _has_demands = False
    """Whether ``_check`` may refuse a sample."""
    _chains: Sequence[Chain] = ()
    """The chains that it holds."""

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        raise NotImplementedError

    def _following(self, earlier: Sequence[Step]) -> Step:
        """This step as it stands in a list after those."""
        return self

    def _check(self, sample: LazySample) -> None:
        """Raise if the sample lacks a field that this step needs. A loader asks when it is made."""

    def _soften(self, sample: LazySample) -> None:
        """For a step that mixes: give the label a share for each class. Rows that are not mixed need that too."""


class Transform(Step):
    """Takes its parameters from a draw and a size, never from an image's pixels, and adds its work to a sample."""

    _needs_levels = True

    def __call__(self, *item: Any) -> Any:
        """Transform an image, a sample dict or ``(image, target)`` now, with random numbers from torch's generator.

        The result has the form that was given. An image stays a PIL image or an array, unless it becomes floats.
        """
        from mixfeed.transforms._calling import call  # which builds a chain, and chains import this file

        return call(self, item[0] if len(item) == 1 else item)

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        if self._moves:
            sample.prepare_to_move()
        if sample.from_user:
            sample.prepare_for_built_ins()
        self._apply(sample, draw)
        return sample

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Geometry(Transform):
    _moves = True
