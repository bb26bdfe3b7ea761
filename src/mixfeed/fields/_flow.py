"""Optical flow. Like a user's own kind, it needs only mixfeed's public names."""

from __future__ import annotations

import io
import re
import struct

import numpy as np

from mixfeed.fields._kind import Raster

_UNKNOWN_FROM = 1e9  # Middlebury's mark for a pixel without flow
_FLO_HEADER = struct.Struct("<4sii")  # "PIEH", the width and the height
_PFM_HEADER = re.compile(rb"PF\s+(?:#.*\s+)*(\d+)\s+(\d+)\s+([-+]?[\d.]+(?:[eE][-+]?\d+)?)[ \r]*\n")
_KITTI_ZERO = 2**15
_KITTI_STEPS_PER_PIXEL = 64


class Flow(Raster):
    """Each pixel's motion (u, v), in pixels to the right and downwards. The vectors turn and scale with the image.

    The value is ``(2, H, W)`` or ``(H, W, 2)``, or a file: ``.flo``, ``.pfm``, ``.npy`` or KITTI's 16-bit PNG. Unknown
    pixels and padding are NaN. Each pixel takes the nearest vector, so they never blend with known ones. A batch
    stacks float32 in the axes that came in, and files as ``(B, 2, H, W)``.

    Example:
        A mirror and a halving make ``(6, 2)`` into ``(-3, 1)``. ``batch["flow"].isfinite().all(1)`` is a loss's mask.
    """

    interpolation = "nearest"
    fill = float("nan")
    channels = 2

    def read(self, data: bytes) -> np.ndarray:
        if data.startswith(b"PIEH"):
            return _read_flo(data)
        if data.startswith(b"PF"):
            return _read_pfm(data)
        if data.startswith(b"\x93NUMPY"):
            return _read_npy(data)
        if data.startswith(b"\x89PNG"):
            return _from_kitti(super().read(data))
        raise ValueError("it is not a .flo, a colour .pfm, a .npy or a KITTI PNG")

    def prepare(self, values: np.ndarray) -> np.ndarray:
        if len(values) != 2:
            raise ValueError(f"flow has two channels, u and v, not {len(values)}. Mark unknown pixels with NaN")
        flow = values.astype(np.float32, order="C")
        is_known = (np.abs(flow) < _UNKNOWN_FROM).all(axis=0)
        np.copyto(flow, np.nan, where=~is_known)
        return flow

    def map_values(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        (xx, xy), (yx, yy) = matrix.astype(np.float32)
        u, v = values
        return np.stack([xx * u + xy * v, yx * u + yy * v])

    def delivered(self) -> Flow:
        """Preparing twice does no harm, and a function may have marked further pixels unknown."""
        return self


def _read_flo(data: bytes) -> np.ndarray:
    if len(data) < _FLO_HEADER.size:
        raise ValueError("it ends within its header")
    _, width, height = _FLO_HEADER.unpack_from(data)
    return _floats(data, _FLO_HEADER.size, (height, width, 2), "<f4").transpose(2, 0, 1)


def _read_pfm(data: bytes) -> np.ndarray:
    """Rows run from the bottom, the scale's sign gives the byte order, and the third channel is unused."""
    header = _PFM_HEADER.match(data)
    if header is None:
        raise ValueError("its PFM header is damaged")
    width, height, scale = int(header[1]), int(header[2]), float(header[3])
    values = _floats(data, header.end(), (height, width, 3), "<f4" if scale < 0 else ">f4")
    return values[::-1, :, :2].transpose(2, 0, 1)


def _floats(data: bytes, start: int, shape: tuple[int, int, int], dtype: str) -> np.ndarray:
    height, width, channels = shape
    needed = 4 * height * width * channels
    if min(shape) < 1 or len(data) - start != needed:
        raise ValueError(f"its header says {width} x {height}, but {len(data) - start:,} bytes of values follow")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def _read_npy(data: bytes) -> np.ndarray:
    values = np.load(io.BytesIO(data))
    if values.ndim != 3 or values.dtype.kind not in "fi" or 2 not in (values.shape[0], values.shape[2]):
        raise ValueError(f"it holds {values.dtype} {values.shape}, not signed numbers as (H, W, 2) or (2, H, W)")
    return values.transpose(2, 0, 1) if values.shape[2] == 2 else values


def _from_kitti(values: np.ndarray) -> np.ndarray:
    """Red and green hold u and v, and blue is 1 where they are known."""
    if values.ndim != 3 or values.dtype != np.uint16 or values[2].max() > 1:
        raise ValueError("KITTI's flow is a 16-bit colour PNG whose blue is 0 or 1")
    flow = (values[:2].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS_PER_PIXEL
    return np.where(values[2] == 1, flow, np.float32("nan"))
