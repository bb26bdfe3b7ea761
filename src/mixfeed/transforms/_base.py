"""What all built-in transforms have in common."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

from mixfeed._base.keys import Generator

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample


class Draw(Generator):
    """One row's turn through a chain: its random numbers, all decided by its key."""

    __slots__ = ()

    def branch(self) -> Draw:
        """A draw for a view, whose numbers do not depend on how many the other views take."""
        return Draw(self.bits())


class Transform:
    """Takes its parameters from a draw and a size, never from an image's pixels, and adds its work to a sample."""

    _needs_levels = True
    """Whether it must come before the conversion to floating point."""
    _makes_float = False
    _needs_rgb = False
    """Whether it cannot take an image of four channels."""
    _moves = False
    """Whether it may change where anything lies."""

    def _run(self, sample: LazySample, draw: Draw) -> LazySample:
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
