"""What all steps of a chain have in common, and the checks on their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mixfeed._errors import MixfeedError, check_int, check_number

if TYPE_CHECKING:
    from mixfeed._keys import Dice
    from mixfeed._sample.draft import Draft


class Transform:
    """Draws its parameters from the dice and a size, never from pixels, and adds its work to a draft."""

    _needs_levels = True
    """Whether the image must still be uint8."""
    _makes_float = False

    def _run(self, draft: Draft, dice: Dice) -> Draft:
        if draft.from_user:
            draft.take_over()
        self._apply(draft, dice)
        return draft

    def _apply(self, draft: Draft, dice: Dice) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names if hasattr(self, n))})"


def check_size(name: str, size: Any) -> tuple[int, int]:
    """One side or (height, width), as (height, width)."""
    sides = list(size) if is_sequence(size) else [size]
    if len(sides) not in (1, 2):
        raise MixfeedError(f"{name} must be one number or (height, width), not {size!r}.")
    return check_int(name, sides[0], least=1), check_int(name, sides[-1], least=1)


def check_range(name: str, bounds: Any, *, least: float | None = 0, most: float | None = None) -> tuple[float, float]:
    if not is_sequence(bounds) or len(bounds) != 2:
        raise MixfeedError(f"{name} must be (low, high), not {bounds!r}.")
    low, high = (check_number(name, bound, least=least, most=most) for bound in bounds)
    if low > high:
        raise MixfeedError(f"{name} must be (low, high) with low <= high, not {bounds!r}.")
    return low, high


def check_positive_range(name: str, bounds: Any) -> tuple[float, float]:
    low, high = check_range(name, bounds)
    if low == 0:
        raise MixfeedError(f"{name} must lie above 0, not {bounds!r}.")
    return low, high


def check_probability(p: Any) -> float:
    return check_number("p", p, least=0, most=1)


def is_sequence(value: Any) -> bool:
    return (isinstance(value, Sequence) and not isinstance(value, str)) or getattr(value, "ndim", 0) > 0
