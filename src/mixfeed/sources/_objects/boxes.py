"""Boxes as files write them: in several formats and units, and sometimes turned."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import check_choice
from mixfeed._index.index import BuildLog
from mixfeed.fields._boxes import FORMATS, to_corners

_LARGEST_FRACTION = 1.1
_SLACK = 2  # pixels by which a box may cross the border and still count as inside
_SLACK_AS_FRACTION = 0.01
_SUSPECT_SHARE = 0.25
_NEARLY_ALL = 0.9
_ENOUGH_FOR_PERCENT = 10
_LARGE_SIDE = 200


class BoxStyle(NamedTuple):
    """The arguments ``box_format`` and ``box_units``."""

    format: str
    units: str
    is_stated: bool = False
    """Whether the user wrote the format, which is then not doubted."""

    @classmethod
    def checked(cls, format: Any, units: Any, usual: str = "xywh") -> BoxStyle:
        """``usual`` is the format that None stands for."""
        return cls(
            check_choice("box_format", usual if format is None else format, FORMATS),
            check_choice("box_units", units, ("auto", "pixels", "fractions", "percent")),
            is_stated=format is not None,
        )


def read_boxes(written: np.ndarray, sizes: np.ndarray, style: BoxStyle, build_log: BuildLog) -> tuple[np.ndarray, bool]:
    """The (n, 4) boxes as XYXY, and whether they are fractions. ``sizes`` has each one's image's, or zeros."""
    is_whole = np.isfinite(written).all(axis=1)
    in_fractions = style.units in ("fractions", "percent")
    if style.units == "percent":
        written = written / 100
    elif style.units == "auto" and is_whole.any():
        in_fractions = are_fractions(written[is_whole], build_log)
        if not in_fractions:
            _doubt_pixels(written[is_whole], sizes[is_whole], build_log)
    if not style.is_stated:
        limits = np.ones((len(written), 2)) if in_fractions else sizes[:, ::-1]
        is_known = is_whole & limits.all(axis=1)
        slack = _SLACK_AS_FRACTION if in_fractions else _SLACK
        _doubt_format(written[is_known], style.format, limits[is_known], slack, build_log)
    return to_corners(written, style.format), in_fractions


def are_fractions(written: np.ndarray, build_log: BuildLog) -> bool:
    """Whether a dataset's boxes cannot be meant as pixels."""
    if written.max(initial=0) > _LARGEST_FRACTION or not (written % 1).any():
        return False
    build_log.note("boxes lie between 0 and 1, so they were read as fractions", written[0].tolist(), len(written))
    return True


def _doubt_pixels(written: np.ndarray, sizes: np.ndarray, build_log: BuildLog) -> None:
    has_decimals = (written % 1).any(axis=1)
    is_fraction = has_decimals & (written.max(axis=1) <= _LARGEST_FRACTION)
    are_in_corner = written.max() <= 100 and np.median(sizes.min(axis=1)) >= _LARGE_SIDE
    if _are_many(is_fraction):
        build_log.doubt(
            f"{is_fraction.sum():,} of its {len(written):,} boxes lie between 0 and 1, but others do not, such as "
            f"{written[written.max(axis=1).argmax()].tolist()}. Write all in one unit, or pass box_units='fractions' "
            "or 'pixels'."
        )
    elif len(written) >= _ENOUGH_FOR_PERCENT and are_in_corner and has_decimals.any():
        build_log.doubt(
            f"none of its {len(written):,} boxes has a number over 100, though its images are large. Pass "
            "box_units='percent' if they are percentages, and else box_units='pixels'.",
            box_units="percent",
        )


def _doubt_format(written: np.ndarray, format: str, limits: np.ndarray, slack: float, build_log: BuildLog) -> None:
    has_numbers = written.any(axis=1)  # four zeros stand for no box
    written = written[has_numbers]
    limits = limits[has_numbers]
    is_misfit = ~_fit(to_corners(written, format), limits, slack)
    if not _are_many(is_misfit):
        return
    fitting = [other for other in FORMATS if _fit(to_corners(written, other), limits, slack).mean() >= _NEARLY_ALL]
    if fitting:
        # Corners often fit as a centre and a size too, but a size is seldom beyond its centre in nearly every box.
        likeliest = "xyxy" if "xyxy" in fitting else fitting[0]
        build_log.doubt(
            f"{is_misfit.sum():,} of its {len(written):,} boxes, such as {written[is_misfit][0].tolist()}, do not fit "
            f"their images as {format}, but nearly all do as {' or '.join(fitting)}. Pass box_format={likeliest!r}; "
            f"or box_format={format!r}, if that is right all the same.",
            box_format=likeliest,
        )


def _are_many(is_odd: np.ndarray) -> bool:
    return bool(is_odd.sum() > max(1, _SUSPECT_SHARE * len(is_odd)))


def _fit(corners: np.ndarray, limits: np.ndarray, slack: float) -> np.ndarray:
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    return ((top_left >= -slack) & (bottom_right > top_left) & (bottom_right <= limits + slack)).all(axis=1)


def around_turned(corners: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """The upright box around each box, once that is turned about its centre."""
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    reach = corners[:, 2:] - centres
    turned = reach * abs(np.cos(radians))[:, None] + reach[:, ::-1] * abs(np.sin(radians))[:, None]
    return np.concatenate([centres - turned, centres + turned], axis=1)


TURNED_NOTE = "rotated boxes were replaced by the upright box around them"
