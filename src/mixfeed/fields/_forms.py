"""A value's form: all that inferring its kind may depend on. Items with the same forms share a schema."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture, Planes
from mixfeed.fields._arrays import Axes, axes_of, dtype_of, has_rows, is_array, is_raster, shape_of, torchvision_type
from mixfeed.fields._kind import Kind, Plain, Points, Size
from mixfeed.fields._nested import columns_of, is_nested

_NUMBERS = (int, float, bool)
_MANY_CHANNELS = 5  # more make no difference to any kind
_COUNTS_OBJECTS = ("instance_masks", "masks", "keypoints")
_PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"PIEH")
_TARGET_FILE = re.compile(
    r"(label|depth|disparity|flow|mask|seg[a-z]*|annotation|target): .*\.(png|tiff?|jpe?g|npy|flo|pfm)", re.I
)
_SOUNDS_SPATIAL = re.compile(
    r"box|keypoint|landmark|polygon|segmentation|joints|^(points|kpts?|masks|obbs?|corners|quads?|cent(er|re|roid)s)$",
    re.I,
)


class Form(NamedTuple):
    """What is seen of a value without reading its numbers."""

    type: str
    """none, scalar, list, mapping, array, tensor, pillow, palette or file; or the class of a ``tv_tensor``."""
    ndim: int = 0
    dtype: np.dtype | None = None
    axes: Axes | None = None
    """Where the image's height and width lie, if the value has them."""
    channels: int = 0
    multiple: int = 0
    """For a picture: its height over the image's, rounded down."""
    box_format: str = ""
    has_row_per_object: bool = False
    holds_masks: bool = False
    """Whether it is a list of masks, or of COCO's run lengths, or empty."""
    looks_spatial: bool = False
    is_empty_target: bool = False
    members: tuple[tuple[Any, Form], ...] | None = None
    """Those of a nested target."""

    @property
    def is_tensor(self) -> bool:
        return self.type == "tensor" or self.type[0].isupper()

    @property
    def is_raster(self) -> bool:
        return self.ndim in (2, 3) and self.type != "list"

    @property
    def has_rows(self) -> bool:
        return self.type == "list" or (self.ndim > 0 and self.type not in ("pillow", "palette", "file"))

    @property
    def number(self) -> str:
        """NumPy's letter: "f" for floats, "b" for booleans, "i" or "u" for whole numbers."""
        return "" if self.dtype is None else self.dtype.kind


NONE = Form("none")
SCALAR = Form("scalar")
Forms = tuple[tuple[Any, Form], ...]


def forms_of(values: Mapping[Any, Any], size: Size, kinds: Mapping[str, Kind]) -> Forms:
    """Each value's name and form, beside an image of this size. ``kinds`` are the declared ones."""
    if all(type(value) in _NUMBERS for value in values.values()):
        return tuple([(name, SCALAR) for name in values])
    count = count_objects(values, kinds)
    return tuple([(name, _form_of(name, value, size, count, name in kinds)) for name, value in values.items()])


def count_objects(values: Mapping[str, Any], kinds: Mapping[str, Kind]) -> int | None:
    """The number of objects that an item describes. None if it has no field that tells."""
    declared = [name for name, kind in kinds.items() if isinstance(kind, Points) and kind.has_bounds]
    typed = [name for name, value in values.items() if torchvision_type(value) == "BoundingBoxes"]
    for name in (*declared, "boxes", "oriented_boxes", *typed, "bbox", *_COUNTS_OBJECTS):
        kind = kinds.get(name)
        if has_rows(values.get(name)) and not (isinstance(kind, Plain) and not kind.per_object):
            return len(values[name])
    return None


def _form_of(name: Any, value: Any, size: Size, count: int | None, is_declared: bool) -> Form:
    if value is None:
        return NONE
    if isinstance(value, Clip) and value.example is not None:
        return _form_of(name, value.example, size, None, is_declared)
    if isinstance(value, (Picture, Planes, Clip)):
        axes: Axes | None = "hw" if (value.height, value.width) == size else None
        return Form("file", 3, axes=axes, multiple=value.height // size[0])
    looks_spatial = not is_declared and _looks_spatial(name, value, size)
    if is_array(value) or isinstance(value, PIL.Image.Image):
        return _form_of_array(value, size, count)._replace(looks_spatial=looks_spatial)
    if not isinstance(value, (list, tuple, Mapping)):
        return SCALAR._replace(looks_spatial=True) if looks_spatial else SCALAR
    members = forms_of(columns_of(value), size, {}) if name != "json" and is_nested(value) else None
    is_empty = members is None and name in ("label", "objects") and (not value or _has_only_an_id(value))
    if isinstance(value, Mapping):
        return Form("mapping", looks_spatial=looks_spatial, is_empty_target=is_empty, members=members)
    first = value[0] if value else None
    return Form(
        "list",
        ndim=_depth_of(value),
        dtype=np.dtype(int) if first is None or isinstance(first, (int, np.integer)) else None,
        has_row_per_object=len(value) == count,
        holds_masks=first is None or _is_mask(first, size),
        looks_spatial=looks_spatial,
        is_empty_target=is_empty,
        members=members,
    )


def _form_of_array(value: Any, size: Size, count: int | None) -> Form:
    shape = shape_of(value)
    if isinstance(value, PIL.Image.Image):
        type = "palette" if value.mode == "P" else "pillow"
    else:
        type = "array" if isinstance(value, np.ndarray) else torchvision_type(value) or "tensor"
    axes = axes_of(value, size) if is_raster(value) else None
    channels = multiple = 0
    if len(shape) == 2:
        channels, multiple = 1, shape[0] // size[0]
    elif len(shape) == 3:
        is_channels_first = axes == "chw" or (axes is None and type not in ("array", "pillow"))
        channels, height = shape[:2] if is_channels_first else shape[::-2]
        multiple = height // size[0]
    return Form(
        type,
        len(shape),
        dtype_of(value),
        axes,
        min(channels, _MANY_CHANNELS),
        multiple,
        box_format=value.format.name.lower() if type == "BoundingBoxes" else "",
        has_row_per_object=has_rows(value) and len(value) == count,
        holds_masks=has_rows(value) and (shape[1:] == size or not len(value)),
    )


def _has_only_an_id(target: Any) -> bool:
    """torchvision's wrappers give such a target for an image without objects."""
    return isinstance(target, Mapping) and "image_id" in target


def _depth_of(value: Any) -> int:
    if not isinstance(value, (list, tuple)):
        return value.ndim if is_array(value) else 0
    return 1 + (_depth_of(value[0]) if value else 0)


def _is_mask(value: Any, size: Size) -> bool:
    return (is_raster(value) and shape_of(value) == size) or (isinstance(value, Mapping) and "counts" in value)


def _looks_spatial(name: object, value: Any, size: Size, depth: int = 3) -> bool:
    """Whether a value looks as if it should follow the image."""
    if isinstance(value, PIL.Image.Image) or (isinstance(value, bytes) and value.startswith(_PICTURE_SIGNATURES)):
        return True
    if isinstance(value, (str, os.PathLike)):
        return bool(_TARGET_FILE.fullmatch(f"{name}: {value}"))
    if (has_rows(value) or isinstance(value, Mapping)) and len(value) and _SOUNDS_SPATIAL.search(str(name)):
        return True
    if is_array(value):
        return value.ndim >= 2 and any(_has_aspect(pair, size) for pair in zip(value.shape, value.shape[1:]))
    if depth and isinstance(value, Mapping):
        return any(_looks_spatial(key, inner, size, depth - 1) for key, inner in value.items())
    return bool(depth and isinstance(value, (list, tuple)) and value and _looks_spatial("", value[0], size, depth))


def _has_aspect(sides: tuple[int, int], size: Size) -> bool:
    """Whether an array could be the image at another resolution."""
    return min(sides) >= 8 and abs(sides[0] * size[1] - sides[1] * size[0]) <= max(size)
