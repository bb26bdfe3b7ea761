"""Public arguments: annotations that tell a recipe what they stand for, and checks on their values.

A recipe holds only plain values, so an argument's annotation says what to build of them::

    def __init__(self, root: PathOrUrl, *, names: PathOrUrl | None = None) -> None:

Recipes evaluate a constructor's annotations, so their names must be imported at run time.
Each check returns the value in its plain type, or says what it must be.
"""

from __future__ import annotations

import enum
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from mixfeed._base.errors import MixfeedError

_Value = TypeVar("_Value")


_T = TypeVar("_T")


class Role(enum.Enum):
    PATH = enum.auto()
    PATHS = enum.auto()
    TRANSFORMS = enum.auto()
    TRANSFORM_LISTS = enum.auto()
    BY_NUMBER = enum.auto()
    SOURCE = enum.auto()
    PARTS = enum.auto()
    FUNCTION = enum.auto()
    FIELD_KINDS = enum.auto()
    OUTPUT = enum.auto()
    ASPECT_GROUPS = enum.auto()
    CLASSES = enum.auto()


Missing = Literal["error", "skip"]
"""What a source does about files that are absent or cannot be used."""

PathOrUrl = Annotated[str | os.PathLike[str], Role.PATH]
"""In a recipe, relative to the recipe's file."""

PathsOrUrls = Annotated[str | os.PathLike[str] | Sequence[str | os.PathLike[str]], Role.PATHS]
"""A path or a URL, or a list of them."""

ArrayOrPath = Annotated[Any, Role.PATH]
"""In a recipe, a path."""

Transforms = Annotated[Any, Role.TRANSFORMS]
"""A transform, or a list of them. In a recipe: ``[{Resize: 256}, Normalize]``."""

TransformLists = Annotated[Sequence[Any], Role.TRANSFORM_LISTS]
"""A list of ``Transforms``."""

ByNumber = Annotated[Mapping[int, _Value], Role.BY_NUMBER]
"""A mapping from whole numbers, which JSON and TOML can only write as strings."""

NestedSource = Annotated[Any, Role.SOURCE]
"""A source or a user's dataset. In a recipe: ``{type: ImageFolder, root: photos}``."""


CollateFunction = Annotated[Callable[[list[Any]], Any], Role.FUNCTION]
"""In a recipe, the name that it was registered under."""

ImageFunction = Annotated[Callable[[Any], Any], Role.FUNCTION]
"""In a recipe, the name that it was registered under."""


FieldKinds = Annotated[Mapping[str, Any] | Sequence[str], Role.FIELD_KINDS]
"""Kinds by field name. In a recipe: ``{depth: Dense, boxes: {Boxes: {format: xywh}}}``."""

Classes = Annotated[Any, Role.CLASSES]
"""Names whose places are the labels, a mapping between names and labels, or a source that has classes."""


def check_int(name: str, value: object, *, least: int | None = None, most: int | None = None) -> int:
    """Return ``value`` as an int, or say what ``name`` must be."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise MixfeedError(f"{name} must be a whole number, not {value!r}.")
    _check_bounds(name, int(value), least, most)
    return int(value)


def check_number(name: str, value: object, *, least: float | None = None, most: float | None = None) -> float:
    """Return ``value`` as a finite float, or say what ``name`` must be."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise MixfeedError(f"{name} must be a finite number, not {value!r}.")
    _check_bounds(name, float(value), least, most)
    return float(value)


def check_positive(name: str, value: object) -> float:
    """A finite float above 0."""
    number = check_number(name, value)
    if number <= 0:
        raise MixfeedError(f"{name} must be above 0, not {value!r}.")
    return number


def check_flag(name: str, value: object) -> bool:
    """A bool. 0 and 1 pass too."""
    if value not in (True, False):
        raise MixfeedError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: _T, choices: Collection[object]) -> _T:
    """One of ``choices``."""
    if not any(value == choice for choice in choices):
        raise MixfeedError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_size(name: str, size: Any) -> tuple[int, int]:
    """One side or (height, width), as (height, width)."""
    sides = list(size) if is_sequence(size) else [size]
    if len(sides) not in (1, 2):
        raise MixfeedError(f"{name} must be one number or (height, width), not {size!r}.")
    return check_int(name, sides[0], least=1), check_int(name, sides[-1], least=1)


def check_range(name: str, bounds: Any, *, least: float | None = 0, most: float | None = None) -> tuple[float, float]:
    """(low, high), in order and within the given limits."""
    if not is_sequence(bounds) or len(bounds) != 2:
        raise MixfeedError(f"{name} must be (low, high), not {bounds!r}.")
    low, high = (check_number(name, bound, least=least, most=most) for bound in bounds)
    if low > high:
        raise MixfeedError(f"{name} must be (low, high) with low <= high, not {bounds!r}.")
    return low, high


def check_positive_range(name: str, bounds: Any) -> tuple[float, float]:
    """(low, high), in order and above 0."""
    low, high = check_range(name, bounds)
    if low == 0:
        raise MixfeedError(f"{name} must lie above 0, not {bounds!r}.")
    return low, high


def check_probability(p: object) -> float:
    """The argument ``p``, from 0 to 1."""
    return check_number("p", p, least=0, most=1)


def is_sequence(value: Any) -> bool:
    """Whether ``value`` is a list, a tuple or an array of values, and not a string or a scalar."""
    return (isinstance(value, Sequence) and not isinstance(value, str)) or getattr(value, "ndim", 0) > 0


def _check_bounds(name: str, value: float, least: float | None, most: float | None) -> None:
    if least is not None and value < least:
        raise MixfeedError(f"{name} must be at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise MixfeedError(f"{name} must be at most {most}, not {value!r}.")
