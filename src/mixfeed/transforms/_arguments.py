"""Checks on the arguments that several transforms share."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import Any

from mixfeed._base.arguments import check_choice
from mixfeed._sample.operations import FILTERS
from mixfeed.fields._kind import Interpolation

InterpolationLike = Interpolation | enum.Enum | int
"""A filter's name, or torchvision's or Pillow's enum."""

WARP_FILTERS = tuple(name for name in FILTERS if name != "lanczos")

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def check_interpolation(interpolation: Any, choices: Collection[str] = FILTERS) -> Any:
    """The name of a filter, from that or from torchvision's or Pillow's enum."""
    name = getattr(interpolation, "value", interpolation)
    name = _PILLOW_FILTERS.get(name, name) if isinstance(name, int) else name
    return check_choice("interpolation", name.lower() if isinstance(name, str) else name, choices)


def is_coloured(fill: tuple[int, ...]) -> bool:
    """Whether it suits only an RGB image."""
    return len(fill) == 3 and len(set(fill)) > 1
