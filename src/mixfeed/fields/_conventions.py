"""The kinds of fields that nobody has declared, going by their types, their names and their shapes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import PIL.Image

from mixfeed._decode.picture import Picture
from mixfeed._sample.kind import Kind
from mixfeed.fields._arrays import axes_of, has_rows, is_array, is_raster, number_kind, shape_of, torchvision_type
from mixfeed.fields._boxes import Boxes
from mixfeed.fields._dense import Dense
from mixfeed.fields._image import Image
from mixfeed.fields._instance_masks import InstanceMasks
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._mask import IGNORE_INDEX, Mask
from mixfeed.fields._per_object import Classes, PerObject
from mixfeed.fields._plain import AbsentClasses, ClassList, Label, Listed, Lists, Plain, Unmovable
from mixfeed.fields._views import Views

IMAGE: Image = Image()._with(_inferred=True)
_PLAIN = Plain()._with(_inferred=True)

KINDS: dict[str, Kind] = {
    "image": IMAGE,
    "target": IMAGE,
    "views": Views(IMAGE),
    "boxes": Boxes(),
    "classes": Classes(),
    "instance_masks": InstanceMasks(),
    "label": Label(),
    "id": Listed(),
    "json": Listed(),
    "tags": ClassList(),
    "captions": Lists(),
    "negative_classes": AbsentClasses(),
    "non_exhaustive_classes": ClassList(),
}
"""The kinds of the keys that built-in sources give. Those of ``mask`` and ``keypoints`` depend on the source."""

_PER_OBJECT = PerObject()._with(_inferred=True)
_INSTANCE_MASKS = InstanceMasks()._with(_inferred=True)
_TORCHVISION_PER_OBJECT = ("labels", "area", "iscrowd")
PER_IMAGE_MEMBERS = ("image_id", "size", "orig_size")
"""A nested target's. With one or two entries, they are not rows even where their length agrees."""
_COUNTS_OBJECTS = ("boxes", "instance_masks", "masks", "keypoints")
_PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_TARGET_FILE = re.compile(
    r"(label|depth|disparity|flow|mask|seg[a-z]*|annotation|target): .*\.(png|tiff?|jpe?g|npy)", re.I
)
_SOUNDS_SPATIAL = re.compile(r"box|keypoint|landmark|polygon|segmentation|joints|^(points|kpts?|masks)$", re.I)


@dataclass(frozen=True)
class Conventions:
    """What is known of a dataset's fields before one of its items is seen."""

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    mask: Mask = field(default_factory=lambda: Mask(IGNORE_INDEX))
    keypoints: Keypoints = field(default_factory=Keypoints)


class Frame(NamedTuple):
    """What a field is compared with."""

    size: tuple[int, int]
    channels: int
    objects: int | None
    conventions: Conventions


class Reading(NamedTuple):
    kind: Kind
    is_guess: bool = False
    """A guess takes effect only when geometry follows, and is warned of."""


def count_objects(values: Mapping[str, Any], kinds: Mapping[str, Kind]) -> int | None:
    """The number of objects that a sample describes. None if it has no field that tells."""
    declared = [name for name, kind in kinds.items() if kind._finds_objects]
    typed = [name for name, value in values.items() if torchvision_type(value) == "BoundingBoxes"]
    for name in (*declared, *_COUNTS_OBJECTS[:1], *typed, *_COUNTS_OBJECTS[1:]):
        if has_rows(values.get(name)) and not isinstance(kinds.get(name), Plain):
            return len(values[name])
    return None


def read_field(name: str, value: Any, frame: Frame) -> Reading:
    """The kind of an undeclared field."""
    kind = _by_type(name, value, frame) or _by_name(name, value, frame)
    if kind is not None:
        return Reading(kind)
    if is_raster(value) and axes_of(value, frame.size):
        return Reading(_by_values(name, value, frame), is_guess=True)
    if _looks_spatial(name, value, frame.size):
        return Reading(Unmovable(), is_guess=True)
    return Reading(plain_kind(name))


def plain_kind(name: str) -> Kind:
    kind = KINDS.get(name)
    return kind if isinstance(kind, Plain) else _PLAIN


def _by_type(name: str, value: Any, frame: Frame) -> Kind | None:
    """torchvision's ``tv_tensors``."""
    type_name = torchvision_type(value)
    if type_name == "BoundingBoxes":
        return KINDS["boxes"] if len(value) == frame.objects else Boxes()._with(_group=name)
    if type_name == "KeyPoints":
        return frame.conventions.keypoints
    if type_name == "Image":
        return IMAGE
    if type_name == "Mask":
        has_one_per_object = value.ndim == 3 and name != "mask" and ("masks" in name or frame.objects is not None)
        if has_one_per_object:
            return _INSTANCE_MASKS
        return frame.conventions.mask if frame.conventions.mask._accepts(value) else Dense("nearest")
    return None


def _by_name(name: str, value: Any, frame: Frame) -> Kind | None:
    if name in ("boxes", "instance_masks", "views") or (name == "classes" and frame.objects is not None):
        return KINDS[name] if KINDS[name]._accepts(value) else None
    if name == "keypoints" and has_rows(value):
        return frame.conventions.keypoints
    if name == "mask" and (is_raster(value) or isinstance(value, Picture)):
        is_float = is_raster(value) and number_kind(value) == "f"
        return Dense("nearest") if is_float else frame.conventions.mask
    if name == "target" and IMAGE._accepts(value) and _is_picture(value, frame):
        return IMAGE
    if name == "masks" and has_rows(value) and all(is_raster(one) and shape_of(one) == frame.size for one in value[:1]):
        return _INSTANCE_MASKS
    if name in _TORCHVISION_PER_OBJECT and has_rows(value) and len(value) == frame.objects:
        return _PER_OBJECT
    return None


def _is_picture(target: Any, frame: Frame) -> bool:
    """Whether a ``target`` is the better half of a pair, and not a mask or a depth map."""
    axes = None if isinstance(target, Picture) else axes_of(target, frame.size)
    if axes is None:
        return True
    channels = 1 if axes == "hw" else shape_of(target)[axes.index("c")]
    holds_indices = number_kind(target) in "ib" or getattr(target, "mode", None) == "P"
    return channels >= 3 or (channels == frame.channels and not holds_indices)


def _by_values(name: str, raster: Any, frame: Frame) -> Kind:
    shape = shape_of(raster)
    if "masks" in name and shape[1:] == frame.size:
        return _INSTANCE_MASKS
    if number_kind(raster) == "f":
        return Dense()._with(_inferred=True)
    if len(shape) == 2 and number_kind(raster) != "b":
        return frame.conventions.mask._with(_inferred=True)
    return Dense("nearest")._with(_inferred=True)


def _looks_spatial(name: object, value: Any, size: tuple[int, int], depth: int = 3) -> bool:
    if isinstance(value, PIL.Image.Image) or (isinstance(value, bytes) and value.startswith(_PICTURE_SIGNATURES)):
        return True
    if isinstance(value, (str, os.PathLike)):
        return bool(_TARGET_FILE.fullmatch(f"{name}: {value}"))
    if _SOUNDS_SPATIAL.search(str(name)) and (has_rows(value) or isinstance(value, Mapping)) and len(value):
        return True
    if is_array(value):
        return value.ndim >= 2 and any(_has_aspect(pair, size) for pair in zip(value.shape, value.shape[1:]))
    if depth and isinstance(value, Mapping):
        return any(_looks_spatial(key, inner, size, depth - 1) for key, inner in value.items())
    return bool(depth and isinstance(value, (list, tuple)) and value and _looks_spatial("", value[0], size, depth))


def _has_aspect(sides: tuple[int, int], size: tuple[int, int]) -> bool:
    """Whether an array could be the image at another resolution."""
    return min(sides) >= 8 and abs(sides[0] * size[1] - sides[1] * size[0]) <= max(size)
