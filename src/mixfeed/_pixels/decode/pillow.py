"""Pillow reads every format, and is the reference for what the fast decoders must give."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from mixfeed._pixels.decode.header import Undecodable, check_pixel_count

_ORIENTATION = 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_header(file: BinaryIO) -> tuple[int, int, int]:
    """The stored height and width, and the EXIF orientation (1 if there is none, or no valid one)."""
    with _opened(file) as image:
        orientation = 1
        # Pillow turns a TIFF upright by itself, and would decode a whole PNG in search of EXIF after the pixels.
        if image.format != "TIFF":
            with contextlib.suppress(Exception):  # broken metadata does not make the pixels unusable
                orientation = Image.Image.getexif(image).get(_ORIENTATION, 1)
        return image.height, image.width, int(orientation) if orientation in _UPRIGHT else 1


def decode(data: bytes | np.ndarray, orientation: int, *, labels: bool) -> np.ndarray:
    """The first frame, as (h, w, 3) uint8 RGB or, with ``labels``, as the (h, w) values that are stored."""
    with _opened(io.BytesIO(memoryview(data))) as opened:  # type: ignore[arg-type]
        depth = {"L;2": 85, "L;4": 17}.get(str(opened.tile[0][3]), 1) if opened.format == "PNG" else 1
        opened.load()
        image = opened.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else opened
        return _labels(image, depth) if labels else to_rgb(image)


def to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey at 255
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[:, :, None], 3, axis=2)
    if image.mode == "P":
        image = image.convert("RGBA")  # going straight to RGB warns about some kinds of transparency
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _labels(image: Image.Image, stretch: int) -> np.ndarray:
    """``stretch`` is what Pillow multiplied grey values of fewer than 8 bits by."""
    values = np.asarray(image)
    if image.mode in ("LA", "PA"):
        values = values[:, :, 0]
    elif values.ndim == 3:
        if (values[:, :, :3] != values[:, :, :1]).any():
            raise Undecodable("is a colour picture, not a mask of class indices. Save it as a palette or grey PNG")
        values = values[:, :, 0]
    if values.dtype == bool:
        return (values != 0).astype(np.uint8)
    if values.dtype == np.uint8:
        return values // stretch
    return values.astype(values.dtype.newbyteorder("="))


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(file) as image:
            check_pixel_count(image.height, image.width)
            yield image
    except UnidentifiedImageError as error:
        raise Undecodable("is not an image in a format that Pillow reads, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise Undecodable(f"is over Pillow's limit, Image.MAX_IMAGE_PIXELS ({error}). Resize or tile it") from error
    except (Undecodable, MemoryError):
        raise
    except Exception as error:  # Pillow's plug-ins raise many kinds for damaged data
        raise Undecodable(f"cannot be decoded ({error})") from error
