"""A dict of fields from user code, as a lazy sample."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.kind import Kind, Schema
from mixfeed._sample.sample import LazySample
from mixfeed.fields._arrays import as_array, is_raster, shape_of
from mixfeed.fields._conventions import IMAGE, KINDS, Conventions, Frame, Reading, count_objects, plain_kind, read_field
from mixfeed.fields._items import image_key
from mixfeed.fields._nested import Nested, is_nested
from mixfeed.fields._plain import Plain


def adopt(values: dict[str, Any], conventions: Conventions, *, as_is: bool = False, unpack: bool = True) -> LazySample:
    """Make a sample of ``values``, which it consumes.

    Args:
        values: As ``as_values`` gives them.
        conventions: The kinds that are known.
        as_is: Deliver the values as they are, unless geometry follows. This is for what a function returns.
        unpack: Give the members of a nested target keys of their own, even if no geometry follows.
    """
    if not conventions.kinds and _is_image_with_numbers(values):
        return _adopt_image(values, conventions)
    size = values.pop("size", None)
    original_size = values.pop("original_size", None)
    sample, channels = _begin(values, conventions.kinds, size)
    sample.conventions = conventions
    if original_size is not None:
        sample.original_size = int(original_size[0]), int(original_size[1])
        if sample.original_size != sample.size:
            sample.place()

    frame = Frame(sample.size, channels, count_objects(values, conventions.kinds), conventions)
    readings = {name: _read(name, value, frame, as_is) for name, value in values.items()}
    for name in sorted(readings, key=lambda name: (name != "boxes", readings[name].kind._is_nested)):
        kind, is_guess = readings[name]
        value = values[name]
        if is_guess:
            sample.hold(name, _Guess(kind), value, plain_kind(name))
        elif as_is or (kind._is_nested and not unpack):
            kind._hold(sample, name, value)
        else:
            kind._enter(sample, name, value)
        if name in ("label", "objects") and isinstance(value, (list, Mapping)) and not kind._is_nested:
            sample.may_lack_fields |= not value or "image_id" in value
        sample.may_lack_fields |= value is None and name in conventions.kinds
    sample.check_objects()
    return sample


def _is_image_with_numbers(values: dict[str, Any]) -> bool:
    """Most items are, and for a small image the general reading would cost as much as its pixels."""
    others = [value for value in values.values() if not isinstance(value, (int, float, np.number))]
    return (
        len(others) == 1 and "size" not in values and "views" not in values and getattr(others[0], "mode", None) != "F"
    )


def _adopt_image(values: dict[str, Any], conventions: Conventions) -> LazySample:
    picture = values["image"] = IMAGE._picture("image", values["image"])
    sample = LazySample(_schema_of_numbers(*values), values, picture.height, picture.width)
    sample.conventions = conventions
    sample.from_user = True
    return sample


@functools.lru_cache(maxsize=64)
def _schema_of_numbers(*names: str) -> Schema:
    return Schema({name: IMAGE if name == "image" else plain_kind(name) for name in names})


def conventions_after(sample: LazySample) -> Conventions:
    """What is known of the fields that a function gets from this sample."""
    before = sample.conventions or Conventions()
    kinds = {name: kind._as_delivered() for name, kind in sample.schema.kinds.items()}
    kinds |= {name: held.kind for name, held in sample.held.items()}
    known = {name: kind for name, kind in kinds.items() if _is_settled(kind)}
    declared = {name: kind._as_delivered() for name, kind in before.kinds.items() if "." not in name}
    return Conventions({**before.kinds, **declared, **known}, before.mask, before.keypoints)


def drop_alpha(sample: LazySample) -> None:
    """Take an opaque fourth channel of an undeclared 8-bit image for alpha, since the chain needs RGB."""
    for name in sample.schema.images:
        picture = sample.values[name]
        if sample.schema[name]._inferred and type(picture) is Planes and picture.channels == 4:
            planes = as_array(picture.values)
            if planes.dtype == np.uint8:
                if planes[3].min() < 255:
                    raise MixfeedError(
                        f"{name!r} has a fourth channel that holds values, but the chain needs RGB. Convert it in the "
                        f"dataset. {_keep(name)}"
                    )
                sample.values[name] = Planes(planes[:3])


def _keep(name: str) -> str:
    return f"To keep it as it is, declare sources.Dataset(fields={{{name!r}: fields.Image()}})."


class _Guess(Kind):
    """Enters a field as ``kind``, and tells the user."""

    _inferred = True

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        self.kind._enter(sample, name, value)
        if self.kind._moves:
            warn(
                f"{name!r} has the image's height and width, so it moves with the image as {self.kind!r}. Declare it "
                f"with sources.Dataset(fields={{{name!r}: fields.{self.kind!r}}}), or as Plain() to leave it alone.",
                once=True,
            )


def _is_settled(kind: Kind) -> bool:
    """Other kinds are read afresh from whatever value a function returns."""
    return not kind._is_absent and not (kind._inferred and (isinstance(kind, (Plain, _Guess)) or kind._is_nested))


def _begin(values: dict[str, Any], kinds: Mapping[str, Kind], size: Any) -> tuple[LazySample, int]:
    """A sample with only its first image or its views, and the channels that the user gave that image."""
    name = image_key(values, kinds)
    assert name is not None
    value = values.pop(name)
    kind: Any = kinds.get(name) or KINDS.get(name, IMAGE)
    if kind._has_branches:
        values.pop("image", None)
        first = kind.image._picture(name, value[0])
        sample = LazySample.empty(*((first.height, first.width) if size is None else map(int, size)))
        kind._enter(sample, name, value)
        return sample, first.channels
    kind = kind if kind._is_image else IMAGE
    picture: Picture | Planes = kind._picture(name, value)
    sample = LazySample.empty(picture.height, picture.width)
    kind._enter(sample, name, picture)
    if kind._inferred and getattr(value, "mode", None) == "F":
        warn(f"{name!r} is a PIL image of floats, which became 8-bit RGB. {_keep(name)}", once=True)
    return sample, 1 if is_raster(value) and len(shape_of(value)) == 2 else picture.channels


def _read(name: str, value: Any, frame: Frame, as_is: bool) -> Reading:
    known = frame.conventions.kinds.get(name)
    if value is None:
        return Reading(
            plain_kind(name)._with(_is_absent=True, _declared=None if not known or known._is_image else known)
        )
    if known is not None and (not as_is or known._accepts(value)):
        return Reading(known)
    if is_nested(value) and name != "json":
        return Reading(Nested(frame.conventions))
    return read_field(str(name), value, frame)
