"""The schema of an item from user code, going by what is declared and by the other fields' names and forms.

It is inferred once, and again only when the forms change.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed.fields._arrays import as_array, as_numbers, can_hold, is_tensor, plain_tensor, torchvision_type
from mixfeed.fields._boxes import FORMATS, Boxes
from mixfeed.fields._depth import Depth
from mixfeed.fields._flow import Flow
from mixfeed.fields._forms import Form, Forms, forms_of
from mixfeed.fields._frames import PerFrame
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._kind import Kind, PerObject, Plain, Points, Raster, Size
from mixfeed.fields._labels import AbsentClasses, Classes, ClassList, Label, Listed, Lists, SoftLabel
from mixfeed.fields._nested import COCO_BOX, PER_IMAGE_MEMBERS, Member, Nested
from mixfeed.fields._oriented_boxes import OrientedBoxes
from mixfeed.fields._rasters import Dense, Image, InstanceMasks, Mask, Photo, Views
from mixfeed.fields._schema import Absent, Declared, Schema, Undeclared

IMAGE = Photo()

KINDS: dict[str, Kind] = {
    "image": IMAGE,
    "target": IMAGE,
    "views": Views(),
    "boxes": Boxes(),
    "oriented_boxes": OrientedBoxes(),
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

NAMED_MAPS: dict[str, Raster] = {"flow": Flow(), "depth": Depth()}
"""The maps that are known by their key."""

_UNDECLARED = Undeclared()
_PER_OBJECT = PerObject()
_TORCHVISION_PER_OBJECT = ("labels", "area", "iscrowd")
_COCO_CLASSES = ("category_id", "category")
_SHOWN = (
    *("boxes", "oriented_boxes", "labels", "classes", "area", "iscrowd"),
    *("masks", "instance_masks", "mask", "keypoints"),
)
"""The members of a nested target that become keys of the batch too."""
_CHANGES_UNDER_GEOMETRY = re.compile(r"flow|disp|depth|normal(?!i[sz])", re.I)
_SOUNDS_LIKE_CLASSES = re.compile(r"mask|seg|label|class|annotation", re.I)
_MOST_SCHEMAS = 256  # a dataset whose keys differ from item to item must not fill the memory


class Use(NamedTuple):
    """Where an item comes from, and what will be done to it before any function sees it."""

    moves: bool = True
    """Whether geometry follows."""
    to_function: bool = False
    """Whether a function is the next to see it, with no geometry before that."""
    from_function: bool = False


class FirstImage(NamedTuple):
    """The first image, which gives a sample its size; or its views."""

    name: str
    kind: Kind
    channels: int
    """As the user gave them."""
    is_clip: bool = False


def infer_schema(first: FirstImage, values: Mapping[str, Any], size: Size, declared: Declared, use: Use) -> Schema:
    """The schema of a first image of this size, and of the ``values`` beside it."""
    forms = forms_of(values, size, declared.kinds)
    schema = declared.schemas.get((first, forms, use))
    if schema is None:
        if len(declared.schemas) >= _MOST_SCHEMAS:
            declared.schemas.clear()
        schema = declared.schemas[first, forms, use] = _Inference(first, forms, declared, use).schema()
    return schema


def plain_kind(name: str) -> Kind:
    kind = KINDS.get(name)
    return kind if isinstance(kind, Plain) and not kind.per_object else _UNDECLARED


class AsGiven(PerObject):
    """Objects that no geometry will touch, so that a function may give them in any format. A tensor stays as it is."""

    def __init__(self, dtype: Any, *, always_converts: bool = False) -> None:
        self.dtype = dtype
        self.always_converts = always_converts

    def convert(self, name: str, value: Any, size: Size) -> Any:
        if self.always_converts or not is_tensor(value):
            return as_numbers(name, value, self.dtype)
        is_usual = torchvision_type(value) == "BoundingBoxes" and value.format.name == "XYXY"
        return plain_tensor(value) if is_usual else value


class _OwnBitmaps(InstanceMasks):
    """A bool tensor that a function returned, which a batch may have without a copy."""

    def convert(self, name: str, value: Any, size: Size) -> Any:
        return as_array(value)

    def delivered(self) -> Kind:
        return KINDS["instance_masks"]


class _Inference:
    def __init__(self, first: FirstImage, forms: Forms, declared: Declared, use: Use) -> None:
        self._declared = declared
        self._channels = first.channels
        self._is_clip = first.is_clip
        self._forms = dict(forms)
        self._use = use
        self._is_as_given = use.from_function and not use.moves
        self._kinds = {first.name: first.kind}
        self._meant: dict[str, Kind] = {}
        self._unsure: list[str] = []
        self._warnings: list[str] = []

    def schema(self) -> Schema:
        # A nested target comes last, since its members take only the keys that are left.
        for name, form in sorted(self._forms.items(), key=lambda item: (item[0] != "boxes", bool(item[1].members))):
            self._kinds[name] = self._kind(name, form)
        is_partial = any(
            form.is_empty_target or (form.type == "none" and name in self._declared.kinds)
            for name, form in self._forms.items()
        )
        schema = Schema(self._kinds, (), self._declared, self._meant, self._unsure, is_partial, self._warnings)
        return dataclasses.replace(schema.over_frames, warnings=self._warnings) if self._is_clip else schema

    def _kind(self, name: str, form: Form) -> Kind:
        known = self._declared.kinds.get(name)
        if form.type == "none":
            is_usable = known is not None and not isinstance(known, Image)
            return Absent(known if known and is_usable else plain_kind(name))
        if known is not None and self._use.from_function and not _accepts(known, form):
            known = None
        if known is None and form.members is not None:
            return self._nested(name, form.members)
        kind = known or self._recognised(name, form, self._forms)
        if kind is None:
            return self._unrecognised(name, form)
        kind = _fitted(kind, form, self._is_clip)
        if self._is_as_given and not (self._is_clip and isinstance(kind, Raster)):
            stand_in = _as_given(name, kind, form)
        elif self._use.to_function and known is None and type(kind) is Boxes and not (form.box_format or self._is_clip):
            stand_in = AsGiven(np.float32, always_converts=True)  # the function may be what makes them corners
        else:
            stand_in = kind
        if stand_in is not kind:
            self._meant[name] = kind
        if known is None and isinstance(kind, Keypoints) and not kind.per_object and kind.names is None:
            self._unsure.append(name)
        return stand_in

    def _recognised(self, name: str, form: Form, beside: Mapping[Any, Form]) -> Kind | None:
        has_objects = any(other.has_row_per_object for other in beside.values())
        return self._by_type(name, form, has_objects) or self._by_name(name, form, has_objects)

    def _by_type(self, name: str, form: Form, has_objects: bool) -> Kind | None:
        """torchvision's ``tv_tensors``."""
        if form.type == "BoundingBoxes":
            kind = KINDS["boxes" if form.box_format in FORMATS else "oriented_boxes"]
            return kind if form.has_row_per_object else kind.replace(group=name)
        if form.type == "KeyPoints":
            return self._declared.keypoints
        if form.type == "Image":
            return IMAGE
        if form.type != "Mask":
            return None
        if form.ndim == 3 + self._is_clip and name != "mask" and ("masks" in name or has_objects):
            return KINDS["instance_masks"]
        return self._declared.mask if _accepts(self._declared.mask, form) else Dense("nearest")

    def _by_name(self, name: str, form: Form, has_objects: bool) -> Kind | None:
        if name in ("boxes", "oriented_boxes", "instance_masks") or (name == "classes" and has_objects):
            return KINDS[name] if form.has_rows else None
        if name == "keypoints" and form.has_rows:
            return self._declared.keypoints
        if name == "mask" and form.is_raster:
            return Dense("nearest") if form.number == "f" else self._declared.mask
        if name == "target" and form.is_raster and self._is_picture(form):
            return IMAGE
        if self._is_clip and name in ("frames", "visible", "tracks") and form.has_rows:
            return _PER_OBJECT if name == "tracks" else PerFrame(per_object=name == "visible")
        if name == "masks" and (form.holds_masks or (self._is_clip and form.ndim == 4)):
            return KINDS["instance_masks"]
        if name in _TORCHVISION_PER_OBJECT and form.has_row_per_object:
            return _PER_OBJECT
        return NAMED_MAPS.get(name) if form.axes or form.type == "file" else None

    def _is_picture(self, target: Form) -> bool:
        """Whether a ``target`` is the better half of a pair, and not a mask or a depth map."""
        if target.type == "file" or target.axes is None:
            return True
        holds_indices = target.number in "ib" or target.type == "palette"
        return target.channels >= 3 or (target.channels == self._channels and not holds_indices)

    def _unrecognised(self, name: str, form: Form) -> Kind:
        """A map of the image's size follows it, if there is one right way to. Anything else must be declared."""
        if self._use.moves and (form.axes or form.looks_spatial):
            return _fitted(self._guess(name, form), form)
        if form.axes:
            self._meant[name] = _UNDECLARED  # so that a function which leaves it behind is noticed
        if form.has_rows and name not in PER_IMAGE_MEMBERS and (name not in KINDS or name == "label"):
            self._unsure.append(name)
        return plain_kind(name)

    def _guess(self, name: str, form: Form) -> Kind:
        declare = f"Declare it with sources.Dataset(fields={{{name!r}: ...}})"
        if not form.axes:
            raise MixfeedError(
                f"{name!r} looks like an annotation, but mixfeed cannot read its form, so it would not move with the "
                f"image. {declare}, as a kind from mixfeed.fields; if it should stay, that is Plain()."
            )
        has_two_floats = form.number == "f" and form.channels == 2
        if _CHANGES_UNDER_GEOMETRY.search(str(name)) or has_two_floats:
            raise MixfeedError(
                f"{name!r} may hold vectors or distances, which a resize or a mirror changes or must not blend. "
                f"{declare}, as Flow(), Depth() or a Raster of your own; if its values never change, that is Dense()."
            )
        if "masks" in str(name) and form.holds_masks:
            kind: Kind = KINDS["instance_masks"]
        elif form.ndim == 2 and form.number in "iu" and _holds_classes(name, form):
            kind = self._declared.mask
        elif form.ndim == 2 and form.number in "iu":
            raise MixfeedError(
                f"{name!r} has a whole number at each of the image's pixels, so its padding is not known. {declare}, "
                "as Mask() for classes, Depth() for distances or Dense() for other values; Plain() leaves it alone."
            )
        else:
            kind = Dense() if form.number == "f" else Dense("nearest")
        self._warnings.append(
            f"{name!r} has the image's height and width, so it moves with the image as {kind!r}. Declare it with "
            f"sources.Dataset(fields={{{name!r}: fields.{kind!r}}}), or as Plain() to leave it alone."
        )
        return kind

    # Nested targets.

    def _nested(self, name: str, forms: Forms) -> Nested:
        moves = self._use.moves
        if self._is_clip:
            raise MixfeedError(
                f"In a clip, {name!r} cannot hold the objects. Give 'boxes' and the rest as the item's own keys."
            )
        if not moves and (self._use.from_function or self._use.to_function):
            self._meant[name] = _UNDECLARED
            return Nested()
        # An item that has objects of its own keeps its keys for them.
        is_apart = any(key in self._kinds for key in _SHOWN)
        members = []
        forms_by_key = dict(forms)
        for key, form in sorted(forms, key=lambda item: item[0] not in ("boxes", COCO_BOX)):
            dotted = f"{name}.{key}"
            if COCO_BOX in forms_by_key:
                shown, kind = self._coco_member(key, form)
            else:
                shown, kind = key, self._member(dotted, key, form, forms_by_key)
            kind = self._declared.kinds.get(dotted, kind)
            if kind is None or (isinstance(kind, Plain) and not kind.per_object):
                continue
            if COCO_BOX not in forms_by_key:
                kind = _fitted(kind, form)
            elif isinstance(kind, Keypoints):
                kind = kind.replace(centre=0.5)
            if shown == "boxes" and isinstance(kind, Points) and kind.sets_boxes:
                shown = "oriented_boxes"
            kind = kind.replace(group=name) if is_apart else kind
            field = dotted if is_apart or shown not in _SHOWN or shown in self._kinds else shown
            self._kinds[field] = kind
            members.append(Member(key, field, kind))
        return Nested(members, moves)

    def _member(self, dotted: str, key: Any, form: Form, beside: Mapping[Any, Form]) -> Kind | None:
        if not isinstance(key, str) or dotted in self._declared.kinds:
            return None
        kind = self._recognised(key, form, beside)
        if kind is None and self._use.moves and (form.axes or form.looks_spatial):
            return self._guess(dotted, form)
        if kind is None and form.has_row_per_object and key not in PER_IMAGE_MEMBERS:
            return _PER_OBJECT
        return kind

    def _coco_member(self, key: str, form: Form) -> tuple[str, Kind | None]:
        """The key under which a batch shows the member, if any, and its kind."""
        if key == COCO_BOX:
            return "boxes", Boxes("xywh")
        if not form.has_row_per_object:
            return "", None
        if key in _COCO_CLASSES and form.number in ("i", "u"):
            return "classes", KINDS["classes"]
        if key == "segmentation":
            return "", KINDS["instance_masks"]
        if key == "keypoints" and form.ndim > 1:
            return "", self._declared.keypoints
        return key if key == "iscrowd" else "", _PER_OBJECT


def _holds_classes(name: str, form: Form) -> bool:
    """For a map of whole numbers. A 16-bit ``target`` may as well be a depth map."""
    return bool(_SOUNDS_LIKE_CLASSES.search(str(name))) or (name == "target" and form.dtype != np.uint16)


def _accepts(kind: Kind, form: Form) -> bool:
    """Whether a field still has this kind when a function has given it a value of this form."""
    if isinstance(kind, Mask):
        return form.is_raster and form.number != "f" and (form.ndim == 2 or form.channels == 1)
    if isinstance(kind, SoftLabel):
        return form.ndim == 1 and form.type != "list"
    if kind.per_object or isinstance(kind, Points):
        return form.has_rows
    return form.is_raster if isinstance(kind, Raster) else True


def _fitted(kind: Kind, form: Form, is_clip: bool = False) -> Kind:
    """The kind, with what only a value tells."""
    if isinstance(kind, Keypoints):
        is_empty = form.ndim == 1
        centre = 0.5 if form.type == "KeyPoints" else kind.centre
        return kind.replace(per_object=form.ndim == 3 + is_clip or is_empty, centre=centre)
    if isinstance(kind, Image):
        return kind if form.multiple == kind.upscale else kind.replace(upscale=form.multiple)
    if isinstance(kind, Raster) and not (kind.per_object or type(kind).axes) and form.type != "file":
        return kind if form.axes == kind.axes else kind.replace(axes=form.axes)
    return kind


def _as_given(name: str, kind: Kind, form: Form) -> Kind:
    """The kind under which a function's value is delivered just as it is. One of the image's size is still padded."""
    if isinstance(kind, (Points, Classes)):
        stand_in = AsGiven(np.int64 if isinstance(kind, Classes) else np.float32)
        return stand_in.replace(group=kind.group if kind.per_object else name)
    if isinstance(kind, InstanceMasks) and form.is_tensor:
        stand_in_type = _OwnBitmaps if form.number == "b" and form.holds_masks and form.ndim == 3 else PerObject
        return stand_in_type().replace(group=kind.group)
    if not isinstance(kind, Raster) or isinstance(kind, (Image, InstanceMasks)):
        return kind
    if form.axes is None:
        return Plain()
    if isinstance(kind, Mask) and form.is_tensor and (form.axes != "hw" or form.dtype != np.int64):
        return Dense("nearest", kind.fill if can_hold(form.dtype, kind.fill) else 0).replace(axes=form.axes)
    return kind
