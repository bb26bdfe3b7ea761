"""Checks on the arguments that several transforms share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from mixfeed._base.arguments import check_choice, check_int, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.operations import FILTERS

WARP_FILTERS = tuple(name for name in FILTERS if name != "lanczos")

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def check_interpolation(interpolation: Any, choices: Collection[str] = FILTERS) -> str:
    """The name of a filter, from that or from torchvision's or Pillow's enum."""
    name = getattr(interpolation, "value", interpolation)
    name = _PILLOW_FILTERS.get(name, name) if isinstance(name, int) else name
    return check_choice("interpolation", name.lower() if isinstance(name, str) else name, choices)


def check_fill(fill: Any) -> tuple[int, ...]:
    """Levels from 0 to 255: one for each channel. One level, or None for 0, becomes three."""
    if isinstance(fill, dict):
        raise MixfeedError(
            "fill is the image's alone. Masks are padded with their ignore index, and Dense with its fill."
        )
    levels = list(fill) if is_sequence(fill) else [0 if fill is None else fill]
    if len(levels) in (0, 2):
        raise MixfeedError(f"fill must be one level or (red, green, blue), not {fill!r}.")
    return tuple(check_int("fill", level, least=0, most=255) for level in (levels * 3 if len(levels) == 1 else levels))


def is_coloured(fill: tuple[int, ...]) -> bool:
    """Whether it suits only an RGB image."""
    return len(fill) == 3 and len(set(fill)) > 1
