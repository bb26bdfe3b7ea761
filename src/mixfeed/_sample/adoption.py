"""A dict of fields from user code, as a sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.sample import Sample
from mixfeed.fields._arrays import as_array, has_rows, is_raster, shape_of
from mixfeed.fields._boxes import are_rotated
from mixfeed.fields._infer import IMAGE, KINDS, FirstImage, Use, infer_schema
from mixfeed.fields._items import image_key
from mixfeed.fields._kind import Size
from mixfeed.fields._rasters import Image, Photo, Views, how_to_keep
from mixfeed.fields._schema import Absent, Declared, Schema


def adopt(values: dict[str, Any], declared: Declared, use: Use) -> Sample:
    """Make a sample of ``values``, which ``as_values`` gave and which it consumes."""
    name = image_key(values, declared.kinds)
    assert name is not None
    given = values.pop(name)
    kind: Any = declared.kinds.get(name)
    image: Any
    if name == "views":
        kind = kind if isinstance(kind, Views) else KINDS["views"]
        values.pop("image", None)
        image = [view_of(kind.image.picture(name, view), kind.image) for view in given]
        height, width = values.get("size", image[0].size)
        size = int(height), int(width)
        first = FirstImage(name, kind, 3)
    else:
        kind = kind if isinstance(kind, Image) else IMAGE
        image = kind.picture(name, given)
        size = image.height, image.width
        first = FirstImage(name, kind, _channels_of(given, image) if "target" in values else 3)
    original_size = _take_sizes(values, size, use) if "size" in values or "original_size" in values else size
    if "boxes" in values and are_rotated(values["boxes"]) and (use.moves or not use.from_function):
        values.setdefault("oriented_boxes", values.pop("boxes"))  # `boxes` is rebuilt around them
    schema = infer_schema(first, values, size, declared, use)
    for warning in schema.warnings:
        warn(warning, once=True)
    sample = Sample(schema, {name: image, **_converted(schema, values, size)}, *size)
    if original_size != size:
        sample.original_size = original_size
        sample.place()
    if schema.objects:
        sample.check_objects()
    return sample


def view_of(picture: Any, kind: Image) -> Sample:
    """A sample that has only this image."""
    return Sample(_NO_FIELDS.with_kind("image", kind), {"image": picture}, picture.height, picture.width)


_NO_FIELDS = Schema({})


def make_grey_rgb(sample: Sample) -> None:
    """Undeclared grey photographs gain their channels, so that they can share batches with the others."""
    for name, kind in sample.schema.images.items():
        planes = _photo_levels(kind, sample.values[name], channels=1)
        if planes is not None:
            sample.values[name] = Planes(planes.repeat(3, axis=0))
    for view in sample.views:
        make_grey_rgb(view)


def drop_alpha(sample: Sample) -> None:
    """Take an opaque fourth channel of an undeclared 8-bit image for alpha, since the chain needs RGB."""
    for name, kind in sample.schema.images.items():
        planes = _photo_levels(kind, sample.values[name], channels=4)
        if planes is not None:
            if planes[3].min() < 255:
                raise MixfeedError(
                    f"{name!r} has a fourth channel that holds values, but the chain needs RGB. Convert it in the "
                    f"dataset. {how_to_keep(name)}"
                )
            sample.values[name] = Planes(planes[:3])


def _photo_levels(kind: Any, picture: Any, channels: int) -> np.ndarray | None:
    """The planes of an undeclared 8-bit image that has so many."""
    if type(picture) is not Planes or type(kind) is not Photo or picture.channels != channels:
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
