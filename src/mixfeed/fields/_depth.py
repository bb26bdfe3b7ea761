"""Depth maps. Like a user's own kind, they need only mixfeed's public names."""

from __future__ import annotations

import io
import math
import numbers

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed.fields._kind import Raster


class Depth(Raster):
    """The distance at each pixel. 0 is unknown, and pads. Each pixel takes the nearest value, so holes never blend.

    The value is ``(H, W)``, or a file: a 16-bit PNG, a TIFF, ``.pfm`` or ``.npy``. NaN and infinity become 0. A batch
    has float32 ``(B, H, W)``. Disparity is not depth, since a resize or a mirror changes its values.

    Args:
        scale: What the given values are multiplied by.

    Example:
        ``Depth(scale=1 / 256)`` gives KITTI's PNGs in metres, and ``Depth(scale=0.001)`` NYU's.
    """

    interpolation = "nearest"
    fill = 0
    axes = "hw"

    def __init__(self, scale: float = 1) -> None:
        if isinstance(scale, bool) or not isinstance(scale, numbers.Real) or not 0 < scale < math.inf:
            raise MixfeedError(f"scale must be a positive number, such as 0.001, not {scale!r}.")
        self.scale: float = scale

    def read(self, data: bytes) -> np.ndarray:
        values = np.load(io.BytesIO(data)) if data.startswith(b"\x93NUMPY") else super().read(data)
        if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
            values = values[0] if len(values) == 1 else values[:, :, 0]
        if values.ndim != 2 or values.dtype.kind not in "fiu":
            raise ValueError(f"it holds {values.dtype} {values.shape}, not one number for each pixel")
        return values

    def prepare(self, values: np.ndarray) -> np.ndarray:
        if len(values) != 1:
            raise ValueError(f"depth has one channel, not {len(values)}")
        depth = values.astype(np.float32, order="C")
        depth *= np.float32(self.scale)
        return np.nan_to_num(depth, copy=False, posinf=0, neginf=0)

    def delivered(self) -> Depth:
        return self if self.scale == 1 else self.replace(scale=1)
