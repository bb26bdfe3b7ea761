"""A dict of fields from user code, as a sample."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.layers import with_pictures
from mixfeed._sample.sample import Sample
from mixfeed.fields._arrays import as_array, has_rows, is_raster, shape_of, torchvision_type
from mixfeed.fields._boxes import are_rotated
from mixfeed.fields._frames import clip_of_images, clip_of_maps, convert_frames
from mixfeed.fields._infer import IMAGE, KINDS, FirstImage, Use, infer_schema
from mixfeed.fields._items import image_key
from mixfeed.fields._kind import Points, Raster, Size
from mixfeed.fields._rasters import Image, Photo, Views, how_to_keep
from mixfeed.fields._schema import NOTHING_DECLARED, Absent, Declared, Schema

_PLACEMENT = ("content", "affine")


def adopt(values: dict[str, Any], declared: Declared, use: Use, of_views: Sequence[Declared] = ()) -> Sample:
    """Make a sample of ``values``, which ``as_values`` gave and which it consumes.

    ``of_views`` is what is known of each view's fields.
    """
    name = image_key(values, declared.kinds)
    assert name is not None
    given = values.pop(name)
    kind: Any = declared.kinds.get(name)
    image: Any
    if name == "views":
        values.pop("image", None)
        image = _views(given, values.pop("view_fields", None), of_views, use)
        height, width = values.get("size", image[0].size)
        size = int(height), int(width)
        first = FirstImage(name, kind if isinstance(kind, Views) else KINDS["views"], 3)
    else:
        kind = kind if isinstance(kind, Image) else IMAGE
        image = kind.picture(name, given)
        size = image.height, image.width
        first = FirstImage(name, kind, _channels_of(given, image) if "target" in values else 3, type(image) is Clip)
    original_size = _take_sizes(values, size, use) if "size" in values or "original_size" in values else size
    if "boxes" in values and are_rotated(values["boxes"]) and (use.moves or not use.from_function):
        values.setdefault("oriented_boxes", values.pop("boxes"))  # `boxes` is rebuilt around them
    if first.is_clip:
        _find_clips(values, declared, image.length, size)
    schema = infer_schema(first, values, size, declared, use)
    for warning in schema.warnings:
        warn(warning, once=True)
    if first.is_clip:
        sample = clip_sample(schema, {name: image, **values}, checks=True)
    else:
        sample = Sample(schema, {name: image, **_converted(schema, values, size)}, *size)
    if original_size != size:
        sample.original_size = original_size
        sample.place()
    if schema.objects:
        sample.check_objects()
    return sample


def clip_sample(schema: Schema, values: dict[str, Any], *, checks: bool = False) -> Sample:
    """The sample of a clip's values, which it consumes. Each raster that has frames is a ``Clip``.

    Args:
        schema: That of the clip, or of its frames.
        values: Points are ``(n, T, ...)``. Each track's masks are a ``Clip`` or a list.
        checks: Whether the values come from user code.
    """
    schema = schema if schema.is_clip else schema.over_frames
    clip = values[schema.image_name]
    size = clip.height, clip.width
    for name, value in values.items():
        kind = schema.kinds[name]
        if isinstance(kind, Raster):
            values[name] = convert_frames(kind, name, value, size, clip.length)
        elif type(kind) is not Absent and (checks or isinstance(kind, Points)):
            values[name] = kind.convert(name, value, size)
            if checks:
                kind.check(name, values[name], size)
    sample = Sample(schema, values, *size)
    sample.begin_frames(clip.length)
    return sample


def _find_clips(values: dict[str, Any], declared: Declared, length: int, size: Size) -> None:
    """Beside a clip, make a ``Clip`` of each other value that has a picture for each frame."""
    for name, value in values.items():
        kind = declared.kinds.get(name) or KINDS.get(name)
        if (kind is None and "masks" in str(name)) or getattr(kind, "is_of_middle_frame", False):
            continue
        if kind is None or (isinstance(kind, Raster) and not kind.per_object):
            is_image = isinstance(kind, Image) or torchvision_type(value) == "Video"
            values[name] = clip_of_maps(value, length, size) or (is_image and clip_of_images(value)) or value


def _views(images: Sequence[Any], fields: Any, declared: Sequence[Declared], use: Use) -> list[Sample]:
    if fields is not None and len(fields) != len(images):
        raise MixfeedError(f"There are {len(images)} 'views' but {len(fields)} 'view_fields'. Keep them in step.")
    views = []
    for number, image in enumerate(images):
        values = {name: value for name, value in (fields[number] if fields else {}).items() if name not in _PLACEMENT}
        known = declared[min(number, len(declared) - 1)] if declared else NOTHING_DECLARED
        views.append(adopt({**values, "image": image}, known, use))
    return views


def make_grey_rgb(sample: Sample) -> None:
    """Undeclared grey photographs gain their channels, so that they can share batches with the others."""
    for name, kind in sample.schema.images.items():
        if type(kind) is Photo and type(sample.values[name]) in (Planes, Clip):
            sample.values[name] = with_pictures(sample.values[name], _grey_as_rgb)
    for view in sample.views:
        make_grey_rgb(view)


def drop_alpha(sample: Sample) -> None:
    """Take an opaque fourth channel of an undeclared 8-bit image for alpha, since the chain needs RGB."""
    for name, kind in sample.schema.images.items():
        if type(kind) is Photo and type(sample.values[name]) in (Planes, Clip):
            sample.values[name] = with_pictures(sample.values[name], functools.partial(_without_alpha, name))


def _grey_as_rgb(picture: Any) -> Any:
    levels = _levels_of(picture, channels=1)
    return picture if levels is None else Planes(levels.repeat(3, axis=0))


def _without_alpha(name: str, picture: Any) -> Any:
    levels = _levels_of(picture, channels=4)
    if levels is not None and levels[3].min() < 255:
        raise MixfeedError(
            f"{name!r} has a fourth channel that holds values, but the chain needs RGB. Convert it in the dataset. "
            f"{how_to_keep(name)}"
        )
    return picture if levels is None else Planes(levels[:3])


def _levels_of(picture: Any, channels: int) -> np.ndarray | None:
    """The planes of an 8-bit image that has so many."""
    if type(picture) is not Planes or picture.channels != channels:
        return None
    planes = as_array(picture.values)
    return planes if planes.dtype == np.uint8 else None


def _converted(schema: Schema, values: dict[str, Any], size: Size) -> dict[str, Any]:
    spelt: dict[str, str] = {}
    """For a nested target's member: the name that declares it, which messages use."""
    for name, nested in schema.nested.items():
        for member, value in zip(nested.members, nested.unpack(values[name]) if nested.members else ()):
            values[member.field] = value
            spelt[member.field] = f"{name}.{member.key}"
    for name, value in values.items():
        kind = schema.kinds[name]
        if type(kind) is not Absent:
            values[name] = value = kind.convert(spelt.get(name, name), value, size)
            kind.check(spelt.get(name, name), value, size)
    return values


def _channels_of(given: Any, picture: Picture | Planes) -> int:
    if is_raster(given) and len(shape_of(given)) == 2:
        return 1
    return picture.channels if type(picture) is Planes else 3


def _take_sizes(values: dict[str, Any], size: Size, use: Use) -> Size:
    """Remove the two sizes that an item has if mixfeed made it, and give the original one."""
    own_size = values.pop("size", size)
    is_ours = use.from_function or "original_size" in values
    original_size = values.pop("original_size", size)
    for name, pair in (("size", own_size), ("original_size", original_size)):
        is_pair = has_rows(pair) and np.shape(pair) == (2,)
        if not is_pair or not (is_ours or tuple(map(int, pair)) == size):
            raise MixfeedError(
                f"mixfeed sets {name!r} itself, to an image's height and width, but the item has {pair!r} there. Give "
                f"that field another name with sources.Dataset(rename={{{name!r}: 'own_{name}'}})."
            )
    return int(original_size[0]), int(original_size[1])
