"""How a resample is described. Importing this needs no compiler."""

from __future__ import annotations

from typing import NamedTuple

# A filter is named by its radius, in output pixels.
NEAREST = 0
BILINEAR = 1
BICUBIC = 2
LANCZOS = 3

FILTERS = {"nearest": NEAREST, "nearest-exact": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC, "lanczos": LANCZOS}
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class Span(NamedTuple):
    """One axis of a resample: output pixel ``i`` is centred on source coordinate ``start + (i + 0.5) * step``."""

    start: float
    step: float
    length: int
    """The number of output pixels."""
    low: int
    high: int
    """The filter reads only the source pixels from ``low`` up to this one."""
    radius: int
    flipped: bool
