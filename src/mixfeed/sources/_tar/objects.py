"""JSON members that list their image's objects, as SA-1B's do. Each is parsed only when its sample is loaded."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.errors import BadFile, SourceError, counted, some
from mixfeed._index.classes import LabelSpace, numbered_classes
from mixfeed._index.index import BuildLog
from mixfeed._storage import files as storage
from mixfeed.fields import PerObject
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.sources._objects import LONGEST_SIDE, box_around, in_order, read_segmentation
from mixfeed.sources._records import Annotations, Json
from mixfeed.sources._tar.samples import Samples

_LOOKED_AT = 8  # members of each shard. SA-1B has 11 million
_ONLY_CLASS = "object"
_CLASS_KEYS = ("category_id", "category", "category_name", "label", "class")
_AS_JSON = "objects='none' to get each member as `json`, which no transform moves"


class ObjectOptions(NamedTuple):
    """The arguments of ``Tar`` that bear on objects."""

    objects: str
    fields: dict[str, str]


class Look(NamedTuple):
    """What the first of a shard's members that lists objects says."""

    name: str
    has_size: bool
    has_masks: bool
    classes: list[str] | None
    """None if classes are numbers. Empty if they are names that the member does not list."""
    dtypes: dict[str, str | None] | None
    """For each key of its objects: None unless its values are numbers. None if it has no object."""


def look_at(shard: str, samples: Samples, encoding: str | None) -> Look | None:
    """None if the shard's first JSON members are about something else."""
    spans = samples.members["json"]
    rows = np.flatnonzero((spans[:, 0] >= 0) & (spans[:, 1] - spans[:, 0] <= storage.MAX_FILE_BYTES))
    if not rows.size:
        return None
    look = None
    with storage.open_file(shard, samples.version[0]) as file:
        for row in rows[:_LOOKED_AT].tolist():
            start, stop, _ = spans[row].tolist()
            file.seek(start)
            name = f"{shard}:{samples.names[row]}"
            with contextlib.suppress(BadFile):  # which loading its sample reports
                member = Json(encoding)(file.read(stop - start), name)
                if _lists_objects(member):
                    look = _look_at_member(name, member)
                    if look.has_size and look.dtypes:
                        break
    return look


def _look_at_member(name: str, member: dict[str, Any]) -> Look:
    objects = [entry for entry in member["annotations"] if isinstance(entry, dict)]
    listed = _categories_of(member, name)
    written = [_written_class(entry, listed) for entry in objects]
    classes: list[str] | None = list(listed.values())
    if not listed and any(isinstance(one, int) for one in written):
        classes = None
    elif not listed and set(written) <= {_ONLY_CLASS}:
        classes = [_ONLY_CLASS]
    keys = {key for entry in objects for key in entry}
    dtypes = {key: _dtype_of([entry.get(key) for entry in objects]) for key in keys}
    has_masks = not objects or any(entry.get("segmentation") for entry in objects)
    return Look(name, _size_of(member) is not None, has_masks, classes, dtypes or None)


def settle_objects(looks: Sequence[Look], options: ObjectOptions, space: LabelSpace | None) -> dict[str, Any]:
    """The facts from which ``ObjectMembers`` is made."""
    for look in (look for look in looks if not look.has_size):
        raise SourceError(
            f"the JSON of {look.name} lists objects, but has no `image` with a `width` and a `height`, as SA-1B's has. "
            f"Add that, with each `bbox` as XYWH pixels; or pass {_AS_JSON}."
        )
    looks = [look for look in looks if look.dtypes] or looks
    names = looks[0].classes if looks else [_ONLY_CLASS]
    for look in looks:
        is_unsettled = look.classes == [] or look.classes != names
        if (look.classes is None) != (names is None) or (is_unsettled and space is None):
            raise SourceError(
                f"the JSON of {look.name} does not list the same `categories` as every other. Write classes all as "
                "names or all as numbers, and pass their names as classes=."
            )
    if space and names == [_ONLY_CLASS] and _ONLY_CLASS not in space.names:
        raise SourceError(f"its objects have the one class {_ONLY_CLASS!r}. Add that to classes=, or use map_classes.")

    seen = [look.dtypes for look in looks if look.dtypes]
    dtypes = {}
    for key in options.fields:
        if key in ("point_coords", "crop_box"):
            raise SourceError(f"object_fields names {key!r}, whose places no transform would move. Leave it out.")
        found = {one[key] for one in seen if key in one}
        if seen and not found:
            raise SourceError(f"object_fields names {key!r}, but its objects have {sorted(seen[0])}. Check it.")
        dtypes[key] = None if None in found else "int64" if found == {"int64"} else "float32"
    has_masks = options.objects == "masks" or (options.objects == "auto" and any(look.has_masks for look in looks))
    if has_masks and looks and not any(look.has_masks for look in looks):
        raise SourceError(f"the objects of {looks[0].name} have no `segmentation`. Pass objects='boxes'.")
    classes = numbered_classes(space, 0) if names is None or space else names
    return {"has_masks": has_masks, "are_numbered": names is None, "classes": classes, "dtypes": dtypes}


def with_json(shards: Sequence[str], contents: list[Samples], missing: str, build_log: BuildLog) -> list[Samples]:
    """Without the images that have no JSON member. To keep them would teach that their objects are background."""
    has_json = [samples.members["json"][:, 0] >= 0 for samples in contents]
    bare = [
        f"{shard}:{samples.names[row]}"
        for shard, samples, has in zip(shards, contents, has_json)
        for row in np.flatnonzero(~has).tolist()
    ]
    if not bare:
        return contents
    if not any(has.any() for has in has_json):
        raise SourceError("objects are asked for, but none of its images has a .json member. Leave out objects=.")
    if missing == "skip":
        build_log.note("images have no JSON member, and were left out", bare[0], len(bare))
        build_log.earlier_readings.add('objects="none"')
    else:
        build_log.doubt(
            f"{counted(len(bare), 'images have no JSON member to list their objects')}: {some(bare)}. Pass "
            f"missing='skip' to leave them out, or {_AS_JSON}."
        )
    return [samples.only(has) for samples, has in zip(contents, has_json)]


def refuse_unread_objects(name: str, reason: str) -> None:
    raise SourceError(f"the JSON of {name} lists objects, but {reason} Or pass {_AS_JSON}.")


@dataclass(frozen=True)
class OtherJson(Json):
    """Parses a member of shards whose first members list no objects, so that no box goes unmoved unawares."""

    def __call__(self, data: bytes, file: str) -> Any:
        member = super().__call__(data, file)
        if _lists_objects(member):
            reason = f"lists objects, unlike its shard's first. Pass objects='masks' or 'boxes'; or {_AS_JSON}"
            raise BadFile(file, reason, advises_option=True)
        return member


class ObjectMembers:
    """Parses a member into ``boxes``, ``classes`` and the other fields of its objects."""

    def __init__(self, facts: Mapping[str, Any], fields: Mapping[str, str], encoding: str | None) -> None:
        self._json = Json(encoding)
        self._has_masks = facts["has_masks"]
        self._are_numbered = facts["are_numbered"]
        self._dtypes = facts["dtypes"]
        self._labels = {name: label for label, name in enumerate(facts["classes"])}
        self._class_count = len(facts["classes"]) or 2**63
        self._fields = fields

    @property
    def kinds(self) -> dict[str, Kind]:
        names = ["boxes", "classes", *(["instance_masks"] if self._has_masks else [])]
        return {name: KINDS[name] for name in names} | dict.fromkeys(self._fields.values(), PerObject())

    def __call__(self, data: bytes, file: str) -> Annotations:
        member = self._json(data, file)
        size = _size_of(member)
        if size is None or not isinstance(member.get("annotations"), list):
            raise BadFile(file, "needs a list of `annotations`, and an `image` with a `width` and a `height`")
        categories = _categories_of(member, file)
        objects = []
        for number, entry in enumerate(member["annotations"]):
            try:
                found = self._object_of(entry, size, categories)
            except ValueError as error:
                raise BadFile(file, f"is malformed: annotations[{number}] {error}") from None
            objects += [found] if found else []

        fields = {name: [one[name] for one in objects] for name in self.kinds}
        dtypes = {"boxes": "float32", "classes": "int64"} | {self._fields[key]: to for key, to in self._dtypes.items()}
        arrays = {name: _as_array(fields[name], dtype, name, file) for name, dtype in dtypes.items() if dtype}
        return Annotations(fields | arrays | {"boxes": arrays["boxes"].reshape(-1, 4)}, size)

    def _object_of(self, entry: Any, size: tuple[int, int], categories: Mapping[str, str]) -> dict[str, Any] | None:
        """None for a crowd, or for what has no area. Raises ``ValueError`` with what is wrong."""
        if not isinstance(entry, dict):
            raise ValueError("is not an object")
        if entry.get("iscrowd") in (1, "1") or entry.get("ignore") in (1, "1"):
            return None
        shape = _shape_of(entry.get("segmentation"))
        if shape is None and self._has_masks:
            raise ValueError("has no usable `segmentation`")
        # SA-1B's own boxes leave out their masks' last row and column.
        is_from_mask = isinstance(shape, dict) or (shape and entry.get("bbox") is None)
        corners = np.array(box_around(shape)) if is_from_mask else _corners_of(entry.get("bbox"))
        if isinstance(shape, dict) and corners.any() and tuple(shape["size"]) != size:
            raise ValueError(f"has a mask of {shape['size'][1]} x {shape['size'][0]}, not {size[1]} x {size[0]}")
        corners = corners.clip(0, size[::-1] * 2)
        if not (corners[2:] > corners[:2]).all():
            return None
        found = {"boxes": corners, "classes": self._label_of(_written_class(entry, categories))}
        found |= {name: entry.get(key) for key, name in self._fields.items()}
        return found | {"instance_masks": shape}

    def _label_of(self, written: int | str) -> int:
        if isinstance(written, str) and written in self._labels:
            return self._labels[written]
        if isinstance(written, int) and self._are_numbered and 0 <= written < self._class_count:
            return written
        what = "no class" if written == _ONLY_CLASS else f"the class {written!r}"
        raise ValueError(f"has {what}, which does not fit the source's. Check it, or classes=")


def _lists_objects(member: Any) -> bool:
    entries = member.get("annotations") if isinstance(member, dict) else None
    if not isinstance(entries, list):
        return False
    has_shapes = any(isinstance(entry, dict) and (entry.get("bbox") or entry.get("segmentation")) for entry in entries)
    return has_shapes or (not entries and _size_of(member) is not None)


class _Size(msgspec.Struct):
    height: int
    width: int


class _Category(msgspec.Struct):
    id: int | str
    name: str


def _size_of(member: Any) -> tuple[int, int] | None:
    try:
        image = msgspec.convert(member.get("image") if isinstance(member, dict) else None, _Size, strict=False)
    except msgspec.ValidationError:
        return None
    size = image.height, image.width
    return size if 0 < min(size) <= max(size) <= LONGEST_SIDE else None


def _categories_of(member: Mapping[str, Any], file: str) -> dict[str, str]:
    """Names by id, in the order of the ids."""
    try:
        listed = msgspec.convert(member.get("categories") or [], list[_Category])
    except msgspec.ValidationError as error:
        raise BadFile(file, f"has malformed `categories`: {error}") from None
    return {str(one.id): one.name for one in sorted(listed, key=lambda one: (isinstance(one.id, str), one.id))}


def _written_class(entry: Mapping[str, Any], categories: Mapping[str, str]) -> int | str:
    """A name, or else a number."""
    written = next((entry[key] for key in _CLASS_KEYS if entry.get(key) is not None), _ONLY_CLASS)
    with contextlib.suppress(msgspec.ValidationError):
        written = msgspec.convert(written, int, strict=False)  # 7.0 and "7" too
    return categories.get(str(written), written if type(written) is int else str(written))


def _shape_of(written: Any) -> Any:
    """Polygons, compressed runs, or None."""
    if isinstance(written, dict):
        with contextlib.suppress(msgspec.ValidationError):
            written["size"] = msgspec.convert(written.get("size"), list[int], strict=False)  # 7.0 and "7" too
    return read_segmentation(msgspec.json.encode(written)).shape


def _corners_of(box: Any) -> np.ndarray:
    try:
        x, y, width, height = msgspec.convert(box, tuple[float, float, float, float], strict=False)
    except msgspec.ValidationError:
        x = y = width = height = np.nan
    if not np.isfinite([x, y, width, height]).all():
        raise ValueError("has a `bbox` that is not four numbers")
    if max(x, y, width, height) <= 1 and 0 < min(width, height) < 1:
        raise ValueError("has a `bbox` that runs only from 0 to 1, but must be pixels")
    return in_order(np.array([[x, y, x + width, y + height]]))[0]


def _dtype_of(values: Sequence[Any]) -> str | None:
    kinds = set(map(type, values))
    return "int64" if kinds <= {bool, int} else "float32" if kinds <= {bool, int, float} else None


def _as_array(values: list[Any], dtype: str, name: str, file: str) -> np.ndarray:
    """Whole numbers in the first members do not rule out decimals in this one."""
    own = dtype if name == "boxes" else _dtype_of(values)
    with contextlib.suppress(OverflowError):
        if own:
            return np.array(values, own if own == "float32" else dtype)
    raise BadFile(file, f"has an object whose {name!r} is not a usable number")
