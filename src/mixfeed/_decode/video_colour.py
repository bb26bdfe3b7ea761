"""Part of a decoded frame as a player shows it: in the colours of its matrix and range, square and upright."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from mixfeed._core import core
from mixfeed._decode.picture import Undecodable
from mixfeed._decode.video_index import Display

_PLANAR = re.compile(r"(?P<family>yuvj|yuva?|gbra?)(?P<sampling>4[0-4][0-4])?p(?:(?P<bits>\d+)le)?")
_SHIFTS = {"444": (0, 0), "422": (0, 1), "420": (1, 1), "440": (1, 0), "411": (0, 2), "410": (2, 2)}
_FULL_RANGE = 2

# The shares of red and of blue in luma, by ITU-T H.273's numbers. Like FFmpeg, take BT.601 where a file names none.
_BT601 = 0.299, 0.114
_SHARES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_SHARES |= dict.fromkeys((0, 2, 3, 5, 6), _BT601)


class _Format(NamedTuple):
    dtype: np.dtype
    shifts: tuple[int, int]
    matrix: list[list[float]]


def upright_rgb(frame: Any, display: Display, top: int, bottom: int, left: int, right: int) -> np.ndarray:
    """uint8 (3, h, w): these rows and columns of the picture that is shown."""
    height, width = display.size
    rows = (height - bottom, height - top) if display.flips_rows else (top, bottom)
    columns = (width - right, width - left) if display.flips_columns else (left, right)
    if display.transposes:
        rows, columns = columns, rows

    format = _format_of(frame.format.name, frame.colorspace, frame.color_range)
    if format is None or (frame.height, frame.width) != (display.height, display.width):
        # Packed and grey pixels are rare, and so are videos that change their size.
        frame = frame.reformat(display.width, display.height, "gbrp", interpolation="BICUBIC", threads=1)
        format = _format_of("gbrp", 0, _FULL_RANGE)
        assert format is not None
    luma, blue, red = (_samples(plane, format.dtype) for plane in frame.planes[:3])
    rgb = np.empty((3, rows[1] - rows[0], columns[1] - columns[0]), np.uint8)
    core.yuv_to_rgb(luma, blue, red, format.shifts, format.matrix, display.square_width, (*rows, *columns), rgb)

    rgb = rgb.transpose(0, 2, 1) if display.transposes else rgb
    return rgb[:, :: -1 if display.flips_rows else 1, :: -1 if display.flips_columns else 1]


def _samples(plane: Any, dtype: np.dtype) -> np.ndarray:
    step = plane.line_size
    rows = np.ndarray((1, plane.height, plane.width), dtype, plane, strides=(0, abs(step), dtype.itemsize))
    return rows[:, ::-1] if step < 0 else rows


@functools.cache
def _format_of(name: str, matrix: int, range: int) -> _Format | None:
    """None unless the pixels are three planes of integers."""
    parts = _PLANAR.fullmatch(name)
    if parts is None:
        return None
    bits = int(parts["bits"] or 8)
    if parts["family"].startswith("gbr"):
        weights = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]) * 255 / (2**bits - 1)
    else:
        weights = _weights(matrix, bits, is_full_range=range == _FULL_RANGE or parts["family"] == "yuvj")
    return _Format(
        np.dtype(np.uint8 if bits == 8 else np.uint16), _SHIFTS[parts["sampling"] or "444"], weights.tolist()
    )


def _weights(matrix: int, bits: int, is_full_range: bool) -> np.ndarray:
    """(3, 4): for each colour's 8-bit level, the weights of the three samples and an offset."""
    if matrix not in _SHARES:
        raise Undecodable(f"has the colour matrix {matrix} of ITU-T H.273, which is not supported. Encode it again")
    red, blue = _SHARES[matrix]
    green = 1 - red - blue
    colours = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * (1 - blue) * blue / green, -2 * (1 - red) * red / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    level = 2 ** (bits - 8)
    zeros = np.array([0 if is_full_range else 16, 128, 128]) * level
    spans = 2**bits - 1 if is_full_range else np.array([219, 224, 224]) * level
    weights = 255 * colours / spans
    return np.column_stack([weights, -(weights * zeros).sum(axis=1)])
