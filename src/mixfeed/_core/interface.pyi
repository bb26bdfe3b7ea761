from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

Region: TypeAlias = tuple[int, int, int, int]  # top, bottom, left, right
Axis: TypeAlias = tuple[int, int, float, float, int, int, bool]
Window: TypeAlias = tuple[Axis, Axis, bool, int]
Warp: TypeAlias = tuple[Sequence[float], Sequence[float], Region, int, bool]
Conversion: TypeAlias = tuple[Sequence[float], Sequence[float], Sequence[float], int]

def can_run_avx2() -> bool: ...

class Program:
    """program.hpp explains it. An image is an int, and arrays are (C, h, w)."""

    def source(self, pixels: np.ndarray, /) -> int: ...
    def destination(self, pixels: np.ndarray, /) -> int: ...
    def canvas(self, type: int, channels: int, height: int, width: int, /) -> int: ...
    def picture(self, channels: int, height: int, width: int, is_reducible: bool, /) -> int: ...
    def jpeg(
        self, file: np.ndarray, height: int, width: int, is_reducible: bool, cursors: np.ndarray | None, spacing: int, /
    ) -> int: ...
    def begin_row(self, part: int, sample: int, /) -> None: ...
    def fill(self, out: int, kept: Region, values: Sequence[float], /) -> None: ...
    def draw(self, source: int, out: int, window: Window, table: np.ndarray | None, /) -> None: ...
    def warp(self, source: int, out: int, warp: Warp, table: np.ndarray | None, /) -> None: ...
    def draw_runs(self, counts: bytes, height: int, width: int, out: int, window: Window, /) -> None: ...
    def extend(self, out: int, content: Region, mode: int, /) -> None: ...
    def recolour(self, out: int, operation: int, parameters: Sequence[float], /) -> None: ...
    def convert(self, source: int, out: int, conversion: Conversion, /) -> None: ...
    def blend(self, other: int, out: int, share: float, /) -> None: ...
    def paste(self, other: int, mask: int, out: int, /) -> None: ...
    def run(self, heartbeat: np.ndarray | None, /) -> tuple[int, int, int, int, int, int] | None: ...
    def supply(self, pixels: np.ndarray, top: int, left: int, reduction: int, /) -> None: ...
    def abandon_row(self, row: int, /) -> None: ...
    @property
    def row(self) -> int: ...
    @property
    def decoding_seconds(self) -> float: ...

# JPEG

def probe_jpeg(file: np.ndarray, /) -> tuple[int, int, bool] | None: ...  # height, width, and whether it is baseline
def find_jpeg_marks(file: np.ndarray, most: int, /) -> tuple[bytes, int]: ...  # int64 cursors, and their spacing
def decode_jpeg(
    file: np.ndarray, region: Region, reduction: int, cursors: np.ndarray, spacing: int, out: np.ndarray, /
) -> bool: ...

# PNG

class PngChunks:
    """png/chunks.hpp explains it."""

    end: int
    checksum: int
    is_ordinary: bool
    height: int
    width: int
    channels: int
    is_indexed: bool
    stream_size: int

def read_png(file: np.ndarray, stream: np.ndarray, /) -> PngChunks | None: ...

class PngRows:
    """png/rows.hpp explains it. ``out`` is (h, w, 1) or (h, w, 3)."""

    def __init__(self, chunks: PngChunks, top: int, out: np.ndarray, /) -> None: ...
    @property
    def missing(self) -> int: ...
    def feed(self, piece: bytes, /) -> bool: ...

# Video

def yuv_to_rgb(
    luma: np.ndarray,
    blue: np.ndarray,
    red: np.ndarray,
    shifts: tuple[int, int],
    matrix: Sequence[Sequence[float]],
    shown_width: int,
    region: Region,
    out: np.ndarray,
    /,
) -> None:
    """yuv.hpp explains it. The planes are (1, h, w), and ``out`` is (3, h, w)."""
