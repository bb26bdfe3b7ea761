"""Images of more than 8 bits, as 8-bit levels."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from mixfeed._base.log import warn
from mixfeed._pixels.decode.header import Undecodable

_DARKEST_USUAL_WHITE = 1 << 12  # a 16-bit image that stays below this has at most 16 levels
_FLOAT_SLACK = 1e-3


def to_levels(values: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Without a range, whole numbers run from 0 to 65,535, and floats from 0 to 1."""
    is_float = values.dtype.kind == "f"
    if is_float and not np.isfinite(values).all():
        warn("Some float images hold NaN or infinity. NaN was read as 0, and infinity was clipped.", once=True)
        black, white = value_range or (0, 1)
        values = np.nan_to_num(values, posinf=white, neginf=black)
    if value_range is not None:
        return _scaled(values, *value_range)
    check_usual_range(values)
    return _scaled(values, 0, 1) if is_float else (values >> 8).astype(np.uint8)


def check_usual_range(values: np.ndarray) -> None:
    white, slack = (1, _FLOAT_SLACK) if values.dtype.kind == "f" else (0xFFFF, 0)
    finite = values[np.isfinite(values)] if slack else values
    lowest, highest = finite.min(initial=0), finite.max(initial=0)
    if lowest < -slack or highest > white + slack:
        raise Undecodable(
            f"holds the value {lowest if lowest < -slack else highest:g}, outside 0 to {white:,}. Name the values of "
            "black and white with the source's value_range="
        )


def are_all_dark(images: Iterable[np.ndarray]) -> bool:
    """Whether a source's deep images all stay within 12 of their 16 bits. One dark frame among others is ordinary."""
    brightest = max((values.max() for values in images if values.dtype.kind != "f"), default=0)
    return bool(0 < brightest < _DARKEST_USUAL_WHITE)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shares = (values.astype(np.float32).clip(black, white) - black) / (white - black)
    return np.rint(shares * 255).astype(np.uint8)
