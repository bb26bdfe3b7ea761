"""Pillow reads every format and bit depth, and is the reference for what the fast decoders must give."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import Image, ImageFile, UnidentifiedImageError

from mixfeed._base.log import warn
from mixfeed._decode.picture import ToValues, Undecodable, check_pixel_count

_NEEDS_PLUGIN = {
    "HEIC": ("pillow-heif", (b"ftyphei", b"ftypmif1")),
    "JPEG XL": ("pillow-jxl-plugin", (b"JXL \r\n",)),
}
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}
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


_DARKEST_USUAL_WHITE = 1 << 12  # a 16-bit image that stays below this has at most 16 levels
_FLOAT_SLACK = 1e-3


class _Strict(io.BytesIO):
    """Someone has set ``LOAD_TRUNCATED_IMAGES``, under which Pillow paints the rest of a truncated image grey."""

    is_loading = False

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self.is_loading and size and not data:
            raise Undecodable("cannot be decoded (image file is truncated)")
        return data


def read_header(file: BinaryIO) -> tuple[int, int, int]:
    """The stored height and width, and the EXIF orientation (1 if there is none, or no valid one)."""
    with _opened(file) as image:
        orientation = 1
        # Pillow turns a TIFF upright by itself, and would decode a whole PNG in search of EXIF after the pixels.
        if image.format != "TIFF":
            with contextlib.suppress(Exception):  # broken metadata does not make the pixels unusable
                # Pillow would fall back on XMP, which OpenCV, browsers and so labelling tools pass over.
                image.info.pop("xmp", None)
                image.info.pop("XML:com.adobe.xmp", None)
                orientation = Image.Image.getexif(image).get(_ORIENTATION, 1)
        return image.height, image.width, int(orientation) if orientation in _UPRIGHT else 1


def decode(data: bytes | np.ndarray, orientation: int, convert: ToValues) -> np.ndarray:
    """The first frame, upright, as ``convert`` gives it."""
    is_lenient = ImageFile.LOAD_TRUNCATED_IMAGES
    file = (_Strict if is_lenient else io.BytesIO)(memoryview(data))  # type: ignore[arg-type]
    with _opened(file) as opened:
        if isinstance(file, _Strict):
            file.is_loading = True
            if opened.format in ("JPEG", "MPO"):  # Pillow would keep quiet about the decoder's errors too
                simplejpeg.decode_jpeg(data, "CMYK" if opened.mode == "CMYK" else "RGB", strict=False)
        stretch = {"L;2": 85, "L;4": 17}.get(str(opened.tile[0][3]), 1) if opened.format == "PNG" else 1
        _check_is_no_stack(opened)
        opened.load()
        image = opened.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else opened
        # Pillow has multiplied grey values of fewer than 8 bits.
        return convert(image) // stretch if stretch > 1 and convert is to_labels else convert(image)


def deep_values(data: bytes | np.ndarray, orientation: int = 1) -> np.ndarray | None:
    """The (h, w) or (h, w, 3) values of a file that has more than 8 bits. None for any other."""
    with _opened(io.BytesIO(memoryview(data))) as image:  # type: ignore[arg-type]
        if image.mode[0] in "IF":
            return decode(data, orientation, np.asarray)
        mode = _raw_mode(image.tile[0][3]) if image.tile else ""
        if not (mode.startswith("RGB") and mode.endswith(tuple(_OTHER_BYTE))):
            return None
        # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
        image.tile = [_with_other_byte(tile) for tile in image.tile]
        image.load()
        low = image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image
        return decode(data, orientation, _colours).astype(np.uint16) << 8 | _colours(low)


def to_rgb(image: Image.Image) -> np.ndarray:
    """(h, w, 3) uint8."""
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255
        return deep_to_rgb(np.asarray(image), None)
    colours = _colours(image)
    if image.has_transparency_data and is_flat(colours):
        return _on_contrasting_ground(image.convert("RGBA"), colours)
    return colours


def deep_to_rgb(values: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    levels = to_levels(values, value_range)
    return levels if levels.ndim == 3 else np.repeat(levels[:, :, None], 3, axis=2)


def is_flat(pixels: np.ndarray) -> bool:
    """Whether all pixels have one colour. The middle row settles it for nearly any photograph."""
    first = pixels[0, 0]
    return bool((pixels[len(pixels) // 2] == first).all() and (pixels == first).all())


def _colours(image: Image.Image) -> np.ndarray:
    if image.mode == "P":
        image = image.convert("RGBA")  # going straight to RGB warns about some kinds of transparency
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _on_contrasting_ground(drawing: Image.Image, colours: np.ndarray) -> np.ndarray:
    """For a picture of one colour, which can lie only in its transparency."""
    if is_flat(np.asarray(drawing.getchannel("A"))):
        return colours
    ground = Image.new("RGBA", drawing.size, "white" if colours[0, 0].mean() < 128 else "black")
    return _colours(Image.alpha_composite(ground, drawing))


def has_alpha_channel(data: np.ndarray) -> bool:
    """From the file's header alone."""
    with _opened(io.BytesIO(data.data)) as image:
        return image.mode[-1] == "A"


def lies_in_alpha(image: Image.Image) -> bool:
    """Whether a mask is of one colour, and partly or wholly transparent."""
    if image.mode[-1] != "A":
        return False
    values = np.asarray(image)
    return is_flat(values[:, :, :-1]) and bool(values[:, :, -1].min() < 255)


def to_labels(image: Image.Image) -> np.ndarray:
    """The (h, w) values that are stored."""
    values = np.asarray(image)
    if lies_in_alpha(image):
        return values[:, :, -1].copy()
    if values.ndim == 3:
        colours = values[:, :, :-1] if image.mode[-1] == "A" else values[:, :, :3]
        if (colours != colours[:, :, :1]).any():
            raise Undecodable(
                "is a colour picture, not a mask of class indices. Save it as a palette or grey PNG, or give "
                "MaskFolder colours= or channel=",
                advises_option=True,
            )
        values = values[:, :, 0]
    if values.dtype == bool:
        return (values != 0).astype(np.uint8)
    return values.astype(values.dtype.newbyteorder("="))


def _check_is_no_stack(image: ImageFile.ImageFile) -> None:
    """Smaller further pages are only thumbnails, or a pyramid."""
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:
            raise Undecodable(
                "is a stack of several pages, not one picture. Save each page as a file, or read it in a dataset of "
                "your own"
            )
        image.seek(0)


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _with_other_byte(tile: Any) -> Any:
    mode = _raw_mode(tile.args)
    other = mode[:-4] + _OTHER_BYTE[mode[-4:]]
    return tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(file) as image:
            check_pixel_count(image.height, image.width)
            yield image
    except UnidentifiedImageError as error:
        file.seek(0)
        start = file.read(12)
        for format, (plugin, marks) in _NEEDS_PLUGIN.items():
            if any(mark in start for mark in marks):
                raise Undecodable(f"is a {format} image. Install {plugin}, and register it with Pillow") from error
        raise Undecodable("is not an image in a format that Pillow reads, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise Undecodable(f"is over Pillow's limit, Image.MAX_IMAGE_PIXELS ({error}). Resize or tile it") from error
    except (Undecodable, MemoryError):
        raise
    except Exception as error:  # Pillow's plug-ins raise many kinds for damaged data
        raise Undecodable(f"cannot be decoded ({error})") from error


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
            "black and white with the source's value_range=",
            advises_option=True,
        )


def are_all_dark(images: Iterable[np.ndarray]) -> bool:
    """Whether a source's deep images all stay within 12 of their 16 bits. One dark frame among others is ordinary."""
    brightest = max((values.max() for values in images if values.dtype.kind != "f"), default=0)
    return bool(0 < brightest < _DARKEST_USUAL_WHITE)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shares = (values.astype(np.float32).clip(black, white) - black) / (white - black)
    return np.rint(shares * 255).astype(np.uint8)
