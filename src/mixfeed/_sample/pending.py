"""A sample's pending work, and handing it to the fields. No pixel is touched until a batch is rendered."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError, counted
from mixfeed._decode.picture import Planes
from mixfeed._sample.drawing import drawn, had_pixels, is_wasteful
from mixfeed._sample.folding import OpenWindow
from mixfeed._sample.geometry import NO_MAP, Affine, Rectangle, Warp, Window
from mixfeed._sample.layers import Layer, PendingOperation, clip_in, frame_of, with_pictures, with_roots
from mixfeed._sample.operations import FloatFormat
from mixfeed._sample.renderer import Renderer
from mixfeed.fields._arrays import as_array, has_rows
from mixfeed.fields._kind import Box, Kind, Motion, Points, Raster, Size, did_not_follow
from mixfeed.fields._rasters import as_drawables
from mixfeed.fields._schema import Schema

_UNCUT = 1 - 1e-6
_EVERYWHERE = Rectangle(-1e9, -1e9, 1e9, 1e9)


PICK_FRAMES = (
    "The chain picks no frames, so whole video files would be decoded. Begin it with RandomFrames or UniformFrames, or "
    "use source.as_clips() or source.as_frames()."
)


class _Extent(NamedTuple):
    height: int
    width: int


class Placement(NamedTuple):
    """Where the original image lies now."""

    affine: Affine
    content: Rectangle


class Pending:
    """Fields, and the stage of work that is being gathered for them: ``window``, then ``operations``, then ``format``.

    A step that cannot join the stage in that order flushes it into ``values``. That draws nothing either: pictures only
    become layers. This is the side of ``Sample`` that users do not see.
    """

    __slots__ = (
        "_placement",
        "_stages",
        "earlier_format",
        "format",
        "operations",
        "original_size",
        "schema",
        "values",
        "visibility",
        "window",
    )

    def __init__(self, schema: Schema, values: dict[str, Any], height: int, width: int) -> None:
        """``values`` have been converted by their kinds."""
        self.schema = schema
        self.values = values
        self.original_size = height, width
        self.window = Window(height, width)
        self.operations: list[PendingOperation] = []
        self.format: FloatFormat | None = None
        self.earlier_format: FloatFormat | None = None
        """The conversion to floats that has been done already, because an edit followed it."""
        self.visibility: np.ndarray | None = None
        """The share of each object that is still in view, once ``track_visibility`` has been called."""
        self._placement: Placement | None = None
        self._stages: list[Window | Warp] = []  # those since `_placement`, which is worked out only when needed
        if schema.leaders:
            self._begin_objects()

    @property
    def size(self) -> Size:
        """The height and the width."""
        return self.window.y.size, self.window.x.size

    @property
    def length(self) -> int:
        """The number of frames. 1 for a still."""
        return len(self.values["frames"]) if self.schema.is_clip else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The size, after the length if this is a clip."""
        return (self.length, *self.size) if self.schema.is_clip else self.size

    @property
    def flushed_size(self) -> Size:
        """The size as of the last flush."""
        image = self.values[self.schema.image_name]
        return image.height, image.width

    @property
    def views(self) -> list[Any]:
        """The samples that stand in the image's place, on which later transforms run."""
        return self.values["views"] if self.schema.has_views else []

    @property
    def placement(self) -> Placement:
        """As of the last flush."""
        placement = self._placement
        for stage in self._stages:
            matrix = stage.matrix
            if placement is None:
                placement = Placement(matrix, stage.shown)
            else:
                content = matrix.around(placement.content).within(stage.shown)
                placement = Placement(placement.affine.then(matrix), content)
        return placement or Placement(Affine(), Rectangle(0, 0, *self.original_size[::-1]))

    def place(self, placement: Placement | None = None) -> None:
        """Say where the original lies. By default that is not known, and the whole image counts as content."""
        height, width = self.size
        self._placement = placement or Placement(NO_MAP, Rectangle(0, 0, width, height))
        self._stages = []

    def remove(self, names: Collection[str]) -> None:
        """Remove these fields."""
        self.schema = self.schema.without(tuple(names))
        self.values = {name: value for name, value in self.values.items() if name not in names}
        if "" not in self.schema.leaders:
            self.visibility = None

    def put(self, name: str, kind: Kind, value: Any) -> None:
        """Add or replace a field, whose value describes the sample as of the last flush."""
        self.schema = self.schema.with_kind(name, kind)
        self.values[name] = value

    def count_objects(self, group: str = "") -> int:
        names = self.schema.objects.get(group, ())
        return max((len(self.values[name]) for name in names if name in self.values), default=0)

    def check_objects(self) -> None:
        for names in self.schema.objects.values():
            lengths = {name: len(self.values[name]) for name in names}
            if len(set(lengths.values())) > 1:
                raise MixfeedError(f"Each field needs one entry per object, but their lengths are {lengths}.")

    def check_none_is_per_object(self, count: int) -> None:
        """For when the sample's ``count`` objects are about to change, which an undeclared field would not follow."""
        for name in self.schema.unsure:
            if has_rows(self.values[name]) and len(self.values[name]) == count:
                raise MixfeedError(did_not_follow(name))

    def select(self, objects: np.ndarray, group: str) -> None:
        """Keep these objects of a group, which are given by number."""
        count = self.count_objects(group)
        if len(objects) == count and (objects[1:] > objects[:-1]).all():
            return
        self.check_none_is_per_object(count)
        for name in self.schema.objects.get(group, ()):
            self.values[name] = self.schema.kinds[name].select(self.values[name], objects)
        if not group and self.visibility is not None:
            self.visibility = self.visibility[objects]

    def begin_frames(self, length: int) -> None:
        """Give a new clip the fields that all clips have."""
        values = self.values
        values["frames"] = np.asarray(values.get("frames", np.arange(length)), np.int64)
        for name, axis in self.schema.frame_axes.items():
            if name in values and axis and not len(values[name]) and isinstance(values[name], np.ndarray):
                values[name] = np.empty((0, length, *values[name].shape[2:]), values[name].dtype)
            lengths = {len(row) for row in values.get(name, ())} if axis else {len(values[name])}
            if lengths - {length}:
                raise MixfeedError(f"{name!r} has {counted(lengths.pop(), 'frames')}, but the clip has {length}.")
        leader = self.schema.leaders.get("")
        if leader is not None:
            values.setdefault("tracks", np.arange(len(values[leader])))
            is_there = self.schema.points[leader].keep(values[leader], _EVERYWHERE)
            values["visible"] = is_there & np.asarray(values.get("visible", True), bool).reshape(
                -1, length if "visible" in values else 1
            )
            self.visibility = None
            self._begin_objects()
            self.check_objects()
            self.hide(values["visible"], "")

    def hide(self, stays: np.ndarray, group: str) -> None:
        """Take tracks out of the frames where the bool (n, T) array is false. One that is then in no frame goes."""
        values = self.values
        leader = self.schema.leaders[group]
        if not group:
            stays = values["visible"] = stays & values["visible"]
        for name in {leader, "boxes" if self.schema.points[leader].sets_boxes and not group else leader}:
            values[name] = values[name] * stays.reshape(*stays.shape, *[1] * (values[name].ndim - 2)) + 0
        self.select(np.flatnonzero(stays.any(axis=1)), group)

    def look_at(self, region: Box) -> None:
        """A new sample's first work: show this region, which may leave the image, at about its own size."""
        left, top, right, bottom = region
        height = max(1, round(bottom - top))
        width = max(1, round(right - left))
        matrix = Affine.shift(-left, -top).then(Affine(xx=width / (right - left), yy=height / (bottom - top)))
        self.window = OpenWindow(height, width, matrix, Rectangle(0, 0, *self.size[::-1]))

    def track_visibility(self) -> None:
        if self.visibility is None and "" in self.schema.leaders:
            self.visibility = np.ones(self.values[self.schema.leaders[""]].shape[: 1 + self.schema.is_clip])

    def present_visibility(self) -> np.ndarray:
        """``visibility``, as the pending stage will leave it."""
        name = self.schema.leaders[""]
        kind = self.schema.points[name]
        self.track_visibility()
        points = self.window.matrix.project(kind.to_points(self.values[name]))
        return kind.visibility(points, self.window.bounds, self.visibility)  # type: ignore[arg-type]

    def flush(self, *, folds: bool = False, converts: bool = False) -> None:
        """Hand the pending geometry and colour to the fields, and begin a new stage.

        Args:
            folds: Let the stages around this one still be drawn as one.
            converts: Hand over the conversion to floating point too.
        """
        self.window.folds |= folds
        self._move_fields(self.window.settled(), self.format if converts else None)
        self.window = Window(*self.size)
        if converts and self.format is not None:
            self.earlier_format = self.format
            self.format = None

    def finish(self) -> None:
        """Hand over the last stage. The sample is then ready for a ``Table``, and takes no more work."""
        self._move_fields(self.window.settled(), self.format)
        if self.schema.is_clip:  # a frame that cannot be read must fail now, as its own row
            for name in (*self.schema.images, *self.schema.maps):
                with_roots(self.values[name], _opened)
        if self.schema.has_views:
            for view in self.views:
                view.finish()

    def check_frames_are_picked(self) -> None:
        """For when a loader is about to draw the sample."""
        for sample in self.views or [self]:
            clip = clip_in(sample.values[sample.schema.image_name]) if sample.schema.is_clip else None
            if clip is not None and clip.must_be_picked:
                raise MixfeedError(PICK_FRAMES)

    def draw_now(self, renderer: Renderer | None = None) -> None:
        """Draw all that needs decoding, so that the sample can be used twice and cannot fail later."""
        self.check_frames_are_picked()
        self.flush()
        for name, kind in self.schema.rasters.items():
            self.values[name] = drawn(kind, self.values[name], renderer)

    def shrink(self) -> None:
        """Draw now those layers of a finished sample whose large decoded pictures would wait for the whole batch."""
        if self.visibility is not None:  # drawn masks no longer tell which were empty from the start
            self.visibility = np.where(self.may_be_cut_off(), self.visibility, 1)
        for name, kind in self.schema.rasters.items():
            if is_wasteful(kind, self.values[name]):
                self.values[name] = drawn(kind, self.values[name])
        for view in self.views:
            view.shrink()

    def may_be_cut_off(self) -> np.ndarray:
        """bool (n,) or (n, T), for a finished sample that tracks visibility: the masks that have been cut."""
        assert self.visibility is not None
        masks = next((self.values[name] for name, kind in self.schema.bitmaps.items() if not kind.group), None)
        is_cut = (self.visibility < _UNCUT) & (masks is not None)
        is_cut[is_cut] = [had_pixels(_mask_at(masks, *place)) for place in np.argwhere(is_cut).tolist()]
        return is_cut

    def _begin_objects(self) -> None:
        name = self.schema.leaders.get("")
        if name is not None and self.schema.points[name].sets_boxes:
            self.values["boxes"] = self.schema.points[name].bounds(self.values[name], self.window.bounds)
        if self.schema.bitmaps:  # an object that a crop has cut may have no pixel left
            self.track_visibility()

    def _move_fields(self, stage: Window | Warp, format: FloatFormat | None) -> None:
        schema = self.schema
        values = self.values
        for name, kind in schema.images.items():
            window = stage if kind.upscale == 1 else stage.scaled(kind.upscale)
            values[name] = Layer(values[name], window, self.operations, format, None)
        self.operations = []
        self._stages.append(stage)
        if schema.targets:
            self._move_targets(stage)

    def _move_targets(self, stage: Window | Warp) -> None:
        schema = self.schema
        values = self.values
        for name, raster in schema.maps.items():
            values[name] = moved_map(raster, values[name], stage)
        for name in schema.bitmaps:
            values[name] = moved_bitmaps(values[name], stage)
        # The first stage clips the points, even if it moves nothing.
        moves_nothing = len(self._stages) > 1 and stage.shows_all_of(_Extent(*self._stages[-2].size))
        if schema.points and not moves_nothing:
            self.move_points(stage)

    def move_points(self, stage: Window | Warp) -> None:
        schema = self.schema
        values = self.values
        for name, kind in schema.points.items():
            values[name], points = self._moved_points(kind, values[name], stage)
            if self.visibility is not None and name == schema.leaders.get(""):
                self.visibility = kind.visibility(points, stage.bounds, self.visibility)
        self._drop_lost_objects(stage.bounds)

    def _drop_lost_objects(self, content: Rectangle) -> None:
        for group, name in self.schema.leaders.items():
            kind = self.schema.points[name]
            if kind.sets_boxes and not group:
                self.values["boxes"] = np.asarray(kind.bounds(self.values[name], content), np.float32)
            stays = kind.keep(self.values[name], content)
            if stays.ndim == 2:
                self.hide(stays, group)
            elif np.count_nonzero(stays) < len(stays):
                self.select(np.flatnonzero(stays), group)

    def _moved_points(self, kind: Points, value: Any, stage: Window | Warp) -> tuple[np.ndarray, np.ndarray]:
        """The field's new value, and its points."""
        matrix = stage.matrix
        points = kind.to_points(value)
        if type(points) is not np.ndarray or points.shape[-1:] != (2,):
            given = getattr(points, "shape", type(points).__name__)
            raise MixfeedError(f"The points of {kind!r} must be one (..., 2) array of x and y, not {given}.")
        points = matrix.project(points)
        motion = Motion(stage.bounds, matrix.determinant < 0, self.values)
        return np.asarray(kind.from_points(value, points, motion), np.float32), points


def _opened(clip: Any) -> Any:
    clip.frames()
    return clip


def _mask_at(masks: Any, number: int, frame: int | None = None) -> Any:
    if frame is None:
        return masks[number]
    return masks[number, frame] if isinstance(masks, np.ndarray) else frame_of(masks[number], frame)


def moved_map(kind: Raster, value: Any, stage: Window | Warp) -> Layer:
    table = getattr(kind, "table", None)
    if table is not None and type(value) is not Layer:
        value = Layer(value, Window(value.height, value.width), fill=kind.fill, table=table)
    if kind.maps_values and stage.matrix._replace(x0=0, y0=0) != Affine():
        linear = stage.matrix.linear
        value = with_pictures(value, lambda planes: mapped(kind, planes, linear))
    if kind.maps_values and stage.padding_mode != "constant":  # a mirrored border would have unmirrored values
        stage = stage.copy()
        stage.padding_mode = "constant"
    return Layer(value, stage, fill=kind.fill)


def mapped(kind: Raster, planes: Planes, linear: np.ndarray) -> Planes:
    """Values change where they are, and are resampled later. They keep their dtype."""
    values = as_array(planes.values)
    changed = kind.map_values(values.copy(), linear)  # which may work in place
    if np.shape(changed) != values.shape:
        raise MixfeedError(f"{type(kind).__name__}.map_values must return values of the shape {values.shape}.")
    return Planes(np.asarray(changed, values.dtype))


def moved_bitmaps(value: Any, stage: Window | Warp) -> Any:
    if isinstance(value, np.ndarray) and len(value) and stage.shows_all_of(_Extent(*value.shape[-2:])):
        return value
    return [Layer(drawable, stage) for drawable in as_drawables(value)]
