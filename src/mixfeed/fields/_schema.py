"""A schema gives each of a sample's fields its kind."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed.fields._boxes import Boxes
from mixfeed.fields._frames import OverFrames, PerFrame, for_stills
from mixfeed.fields._keypoints import Keypoints
from mixfeed.fields._kind import Interpolation, Kind, PerObject, Plain, Points, Raster
from mixfeed.fields._labels import Label, SoftLabel
from mixfeed.fields._nested import Nested
from mixfeed.fields._rasters import Image, Mask, Views


class Undeclared(Plain):
    """A field that nobody declared, and that gave no sign of following the image."""

    def __repr__(self) -> str:
        return "Plain()"


class Absent(Plain):
    """A field whose value is None, which any kind's column can hold. ``kind`` is its column's if no row has a value."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind


@dataclass(frozen=True, eq=False)
class Declared:
    """What is known of the fields of a dataset, or of a function's result, before they are seen.

    Attributes:
        kinds: By name. A nested target's member has a dotted name, such as ``objects.bbox``.
        mask: The kind of any further mask.
        keypoints: The kind of any further keypoints.
        schemas: Those that have been inferred so far, by all that they were inferred from.
    """

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    mask: Mask = field(default_factory=Mask)
    keypoints: Keypoints = field(default_factory=Keypoints)
    schemas: dict[Any, Schema] = field(default_factory=dict, repr=False)


NOTHING_DECLARED = Declared()


@dataclass(eq=False)
class Schema(Mapping[str, Kind]):
    """Each field's kind. The first image sets a sample's size. Samples share a schema, which never changes.

    Attributes:
        texts: The fields that a record holds as a ``TextFile``, if it has them.
        declared: What was known when the schema was inferred.
        meant: For each field that is passed on as it was given: the kind that it would have under geometry.
        unsure: The undeclared fields with rows, which may or may not be one for each object.
        is_partial: Whether a target is empty, and so does not show which fields its dataset has.
        is_clip: Whether the rasters and the points have frames.
        warnings: What each sample of this schema warns of.
    """

    kinds: dict[str, Kind]
    texts: Sequence[str] = ()
    declared: Declared = NOTHING_DECLARED
    meant: Mapping[str, Kind] = field(default_factory=dict)
    unsure: Sequence[str] = ()
    is_partial: bool = False
    warnings: Sequence[str] = ()
    is_clip: bool = False

    def __post_init__(self) -> None:
        self.kinds = kinds = dict(self.kinds)
        if any(isinstance(kind, Points) and kind.sets_boxes and not kind.group for kind in kinds.values()):
            kinds["boxes"] = _TRACKED_BOXES if self.is_clip else _BOXES
        self.rasters = rasters = {name: kind for name, kind in kinds.items() if isinstance(kind, Raster)}
        for name, raster in rasters.items():
            _check_raster(name, raster)
        self.images = {name: kind for name, kind in rasters.items() if isinstance(kind, Image)}
        self.image_name = next(iter(self.images), "")
        """That of the first image. Empty if views stand in its place."""
        self.maps = {name: kind for name, kind in rasters.items() if not kind.is_image and not kind.per_object}
        self.bitmaps = {name: kind for name, kind in rasters.items() if kind.per_object}
        self.own_files = {name for name, kind in rasters.items() if kind.has_own_files}
        """The fields whose files their kinds read."""
        self.points = {name: kind for name, kind in kinds.items() if isinstance(kind, Points)}
        self.targets: dict[str, Raster | Points] = {**self.points, **self.maps, **self.bitmaps}
        """All that moves, apart from images."""
        self.placed = {**self.targets, **{name: kind for name, kind in self.meant.items() if _has_places(kind)}}
        """All that would be wrong if the image moved without it."""
        self.objects: dict[str, list[str]] = {}
        """For each group of objects, the fields that have a row for each."""
        for name, kind in kinds.items():
            if kind.per_object:
                self.objects.setdefault(kind.group, []).append(name)
        self.nested = {name: kind for name, kind in kinds.items() if isinstance(kind, Nested)}
        self.frame_axes = {name: kind.frame_axis for name, kind in kinds.items() if kind.frame_axis is not None}
        self.has_views = isinstance(kinds.get("views"), Views)
        moving = (*rasters, *self.points, *self.nested, *self.frame_axes, *self.placed)
        self.moving = tuple(name for name, kind in kinds.items() if name in moving or kind.per_object)
        """All that geometry may change, with the fields that go along with objects."""
        self.scale = max((kind.upscale for kind in self.images.values()), default=1)
        """How many times the first image's size the largest one has."""
        self.leaders: dict[str, str] = {}
        """For each group of objects, the field that decides which of them stay."""
        for name, kind in sorted(self.points.items(), key=lambda item: (not item[1].sets_boxes, item[0] != "boxes")):
            if kind.has_bounds:
                self.leaders.setdefault(kind.group, name)
        self._variants: dict[tuple[Any, ...], Schema] = {}

    def __getitem__(self, name: str) -> Kind:
        return self.kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def __repr__(self) -> str:
        return repr(self.kinds)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def with_kind(self, name: str, kind: Kind) -> Schema:
        """The schema with one field added or changed."""
        if self.kinds.get(name) is kind:
            return self
        return self._variants.get((name, kind)) or self._variant((name, kind), {**self.kinds, name: kind})

    def without(self, names: tuple[str, ...]) -> Schema:
        known = self._variants.get(names)
        if known is not None:
            return known
        return self._variant(names, {name: kind for name, kind in self.kinds.items() if name not in names})

    def _variant(self, key: tuple[Any, ...], kinds: dict[str, Kind]) -> Schema:
        """Rows that are changed alike go on sharing a schema."""
        if len(self._variants) >= _MOST_VARIANTS:
            self._variants.clear()
        variant = self._variants[key] = self._with_kinds(kinds, self.is_clip and "frames" in kinds)
        return variant

    @functools.cached_property
    def over_frames(self) -> Schema:
        """The schema of a clip whose frames have this one."""
        kinds = {name: OverFrames(kind) if isinstance(kind, Points) else kind for name, kind in self.kinds.items()}
        kinds["frames"] = _FRAMES
        if "" in self.leaders:
            kinds["visible"] = _VISIBLE
            kinds["tracks"] = _TRACKS
        return self._with_kinds(kinds, is_clip=True)

    @functools.cached_property
    def of_one_frame(self) -> Schema:
        """The schema of a still that is taken from a clip of this one."""
        kinds = {name: for_stills(kind) for name, kind in self.kinds.items() if name not in ("frames", "visible")}
        for name, kind in kinds.items():
            if isinstance(kind, PerFrame):
                kinds[name] = _TRACKS if kind.per_object else _FRAME
        return self._with_kinds(kinds | {"frame": _FRAME}, is_clip=False)

    @functools.cached_property
    def as_declared(self) -> Declared:
        """For values that a user's source gives under this schema."""
        return Declared(self.kinds)

    @functools.cached_property
    def passed_on(self) -> Declared:
        """What is known of the fields that a function gets. The others are read afresh from what it returns."""
        before = self.declared
        kinds = {name: kind if "." in name else kind.delivered() for name, kind in before.kinds.items()}
        for name, kind in {**self.kinds, **self.meant}.items():
            if (
                "." not in str(name)
                and kind not in (_FRAMES, _VISIBLE)
                and type(kind) not in (Undeclared, Label, Absent, Nested)
            ):
                kinds[name] = kind.delivered()
        return Declared(kinds, before.mask, before.keypoints)

    def _with_kinds(self, kinds: dict[str, Kind], is_clip: bool) -> Schema:
        meant = {name: kind for name, kind in self.meant.items() if name in kinds}
        unsure = [name for name in self.unsure if kinds.get(name) is self.kinds[name]]
        return Schema(kinds, self.texts, self.declared, meant, unsure, self.is_partial, is_clip=is_clip)


_BOXES = Boxes()
_TRACKED_BOXES = OverFrames(_BOXES)
_FRAME = Plain()
_FRAMES = PerFrame()
_VISIBLE = PerFrame(per_object=True)
_TRACKS = PerObject()
_MOST_VARIANTS = 64


def _check_raster(name: str, kind: Raster) -> None:
    if not kind.is_image:
        check_choice(f"The interpolation of {name!r}", kind.interpolation, get_args(Interpolation))
    if not isinstance(kind.fill, numbers.Real):
        raise MixfeedError(f"The fill of {name!r} must be one number for all channels, not {kind.fill!r}.")


def _has_places(kind: Kind) -> bool:
    return isinstance(kind, (Points, Raster, Undeclared))


def join_kinds(schemas: Sequence[Mapping[str, Kind]]) -> dict[str, Kind]:
    """For each field of any schema, the kind that can hold all its values."""
    kinds: dict[str, Kind] = {}
    for schema in schemas:
        for name, kind in schema.items():
            if kinds.setdefault(name, kind) is not kind:
                kinds[name] = _wider_kind(name, kinds[name], kind)
    return kinds


def _wider_kind(name: str, first: Kind, second: Kind) -> Kind:
    if type(first) is Absent or type(second) is Absent:
        return first if type(second) is Absent else second
    # A general kind of plain field can hold any other's values, but would not know what to make of these.
    if isinstance(second, (SoftLabel, Nested)) and not isinstance(first, (SoftLabel, Nested)):
        first, second = second, first
    for kind, other in ((first, second), (second, first)):
        if kind.can_collate(other):
            return kind
    if isinstance(first, Image) and isinstance(second, Image):
        raise MixfeedError(f"{name!r} is the middle frame's in only some rows. Give every part's chain MiddleTarget().")
    if isinstance(first, Raster) and isinstance(second, Raster) and type(first) is type(second):
        raise MixfeedError(
            f"{name!r} has the axes {first.axes} in one row and {second.axes} in another. Transpose one in its dataset."
        )
    raise MixfeedError(
        f"{name!r} is {first!r} in one row and {second!r} in another. Give it one kind with sources.Dataset(fields=)."
    )
