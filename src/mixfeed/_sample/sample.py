"""A sample with work pending. Transforms add to that work, and no pixel is touched until a batch is rendered."""

from __future__ import annotations

import copy
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError, nearest
from mixfeed._decode.picture import Planes
from mixfeed._sample.drawing import draw_bitmaps, draw_values, drawn, had_pixels, is_wasteful, keep_decoded
from mixfeed._sample.geometry import NO_MAP, Affine, Rectangle, Warp, Window
from mixfeed._sample.layers import Layer, PendingOperation, with_pictures
from mixfeed._sample.operations import FILTERS, OPERATIONS, Fill, FloatFormat, OperationName, PaddingMode, check_fill
from mixfeed._sample.renderer import Renderer
from mixfeed.fields._arrays import as_array, has_rows
from mixfeed.fields._infer import plain_kind
from mixfeed.fields._kind import Interpolation, Kind, Motion, Points, Raster, Size
from mixfeed.fields._schema import Schema

_UNCUT = 1 - 1e-6


class Placement(NamedTuple):
    """Where the original image lies now."""

    affine: Affine
    content: Rectangle


class Sample:
    """What a transform is given: an image with its fields, none of which has been decoded.

    Its methods move every field together, and only note what is to be done. Lengths are pixels of the image as the
    earlier transforms have left it; on a pair, of the smaller image. Arrays that it gives must not be changed in place.

    Example:
        ``sample.crop(0, 0, 32, 32)``, and then ``sample.size == (32, 32)``
    """

    # The pending work is a stage: `window`, then `operations`, then `format`. A step that cannot join it in that order
    # flushes the stage into `values`. That draws nothing either: pictures only become layers.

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

    # What a transform may look at.

    @property
    def size(self) -> Size:
        """The height and the width."""
        return self.window.y.size, self.window.x.size

    @property
    def boxes(self) -> np.ndarray | None:
        """float32 ``(n, 4)`` XYXY around the objects, or None if there is no such field. A crop leaves some empty."""
        name = self.schema.leaders.get("")
        return None if name is None else self.schema.points[name].bounds(self[name], self.window.bounds)

    @property
    def affine(self) -> np.ndarray:
        """``(2, 3)``: the matrix that takes the original's (x, y, 1) to the present (x, y). NaN if there is none."""
        return np.reshape(self.placement.affine.then(self.window.matrix), (2, 3))

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def __getitem__(self, name: str) -> Any:
        """A field's present value. Asking for an image or a map draws it, as a ``(C, H, W)`` array, which is slow."""
        if name not in self.schema.kinds:
            raise MixfeedError(f"The sample has no field {name!r}. {nearest(name, [*map(str, self.schema)])}")
        kind = self.schema.kinds[name]
        value: Any = self.values.get(name)
        if isinstance(kind, Points):
            return self._moved_points(kind, value, self.window)[0]
        if not isinstance(kind, Raster):
            return value
        if kind.per_object:
            return draw_bitmaps(_moved_bitmaps(value, self.window), self.size)
        keep_decoded(value)
        if kind.is_image:
            value = Layer(value, self.window.scaled(kind.upscale), self.operations, None, None)
        else:
            value = _moved_map(kind, value, self.window)
        return as_array(draw_values(kind, value))

    def __setitem__(self, name: str, value: Any) -> None:
        """Change a field, or add one that no transform touches."""
        kind = self.schema.kinds.get(name, plain_kind(name))
        if isinstance(kind, (Points, Raster)):
            self.flush()
            kind = kind.delivered()
        self.put(name, kind, kind.convert(name, value, self.size))
        self.check_objects()

    def in_image_pixels(self, *lengths: int) -> tuple[int, ...]:
        """The lengths that a user gave a transform, in this sample's pixels. On a pair, users mean the target's."""
        scale = self.schema.scale
        if scale == 1:
            return lengths
        if any(length % scale for length in lengths):
            raise MixfeedError(
                f"On a pair, a size is the target's, so {lengths} must be a multiple of the scale, {scale}."
            )
        return tuple(length // scale for length in lengths)

    @property
    def scale(self) -> int:
        """How many times the image's size its pair's target has. 1 if it is no pair."""
        return self.schema.scale

    def copy(self) -> Sample:
        """A sample that goes on by itself, such as to try a crop."""
        twin = copy.copy(self)
        twin.window = self.window.copy()
        twin.values = self.values.copy()
        twin.operations = self.operations.copy()
        twin._stages = self._stages.copy()
        return twin

    # What a transform may do.

    def crop(
        self, top: int, left: int, height: int, width: int, fill: Fill = None, padding_mode: PaddingMode = "constant"
    ) -> None:
        """Keep this region. What lies outside the image is padding, so a larger region pads.

        Args:
            top: The region's first row, which may be negative.
            left: Its first column.
            height: Its number of rows.
            width: Its number of columns.
            fill: The image's padding: one level from 0 to 255, or one for each channel. Other fields have their own.
            padding_mode: Other modes repeat or mirror the image, and need a region that holds all of it.
        """
        if type(top + left + height + width) is not int or height < 1 or width < 1:
            top, left, height, width = _check_region(top, left, height, width)
        repeats = padding_mode != "constant"
        if fill is not None and type(fill) is not tuple:
            fill = check_fill(fill)
        if self.operations or ((repeats or fill not in (None, self.window.fill)) and self.window.padded):
            self.flush()
        self.window.y.crop(top, height)
        self.window.x.crop(left, width)
        if fill is not None:
            self.window.fill = fill
        if repeats:
            self.window.padding_mode = padding_mode
            self.flush()

    def resize(self, height: int, width: int, interpolation: Interpolation = "bilinear") -> None:
        """Resample to this size, with antialiasing. Masks and other maps keep their own interpolation."""
        if type(height + width) is not int or height < 1 or width < 1:
            _, _, height, width = _check_region(0, 0, height, width)
        y, x = self.window.y, self.window.x
        if height != y.size or width != x.size:
            # One resample for both would bring back the detail that shrinking has lost.
            undoes_shrinking = (y.has_shrunk and height > y.size) or (x.has_shrunk and width > x.size)
            if self.operations or self.window.padded or undoes_shrinking:
                self.flush()
            self.window.y.resize(height)
            self.window.x.resize(width)
            self.window.filter = _filter_named(interpolation)

    def warp(
        self,
        matrix: Any,
        size: Size | None = None,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        folds: bool = True,
    ) -> None:
        """Move everything by an affine map.

        Args:
            matrix: ``(2, 3)``, which takes the present (x, y, 1) to the new (x, y).
            size: The output's height and width. The default is the present size.
            interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
            fill: The image's levels wherever nothing lands.
            folds: If False, it is a resample of its own, and is not antialiased.
        """
        matrix = matrix if type(matrix) is Affine else _check_matrix(matrix)
        height, width = self.size
        size = size or (height, width)
        self.flush(folds=folds)
        source = Rectangle(0, 0, width, height)
        bounds = Rectangle(0, 0, size[1], size[0])
        levels = fill if type(fill) is tuple else check_fill(fill)
        self._move_fields(Warp(matrix, size, source, bounds, _filter_named(interpolation), levels, folds), None)
        self.window = Window(*size)

    def flip_horizontally(self) -> None:
        """Mirror left to right. Left and right keypoints change places, as in any mirror."""
        self.window.x.flip()

    def flip_vertically(self) -> None:
        """Mirror top to bottom."""
        self.window.y.flip()

    def transpose(self) -> None:
        """Exchange rows and columns."""
        if self.operations:  # a blur need not be square
            self.flush()
        self.window.transpose()

    def recolour(self, operation: OperationName, *parameters: float) -> None:
        """Change the images' colours, as ``recolour("solarize", 128)`` does. The manual lists the operations."""
        if operation not in OPERATIONS:
            check_choice("operation", operation, OPERATIONS)
        self.operations.append((OPERATIONS[operation], parameters))

    def keep_objects(self, objects: ArrayLike) -> None:
        """Drop all other objects from every field. Give their numbers, or a bool for each object."""
        chosen = np.asarray(objects)
        count = self.count_objects()
        if chosen.dtype == bool and chosen.shape != (count,):
            raise MixfeedError(f"keep_objects needs a bool for each of the {count} objects, not {chosen.shape}.")
        self.select(np.arange(count)[chosen] if chosen.size else np.arange(0), "")

    # The rest is for mixfeed's own use.

    @property
    def views(self) -> list[Sample]:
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

    def put(self, name: str, kind: Kind, value: Any) -> None:
        """Add or replace a field, whose value describes the sample as of the last flush."""
        self.schema = self.schema.with_kind(name, kind)
        self.values[name] = value

    def remove(self, name: str) -> Any:
        self.schema = self.schema.with_kind(name, None)
        return self.values.pop(name)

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

    def track_visibility(self) -> None:
        if self.visibility is None and "" in self.schema.leaders:
            self.visibility = np.ones(len(self.values[self.schema.leaders[""]]))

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
        self._move_fields(self.window, self.format if converts else None)
        self.window = Window(*self.size)
        if converts and self.format is not None:
            self.earlier_format = self.format
            self.format = None

    def finish(self) -> None:
        """Hand over the last stage. The sample is then ready for a ``Table``, and takes no more work."""
        self._move_fields(self.window, self.format)
        if self.schema.has_views:
            for view in self.views:
                view.finish()

    def draw_now(self, renderer: Renderer | None = None) -> None:
        """Draw all that needs decoding, so that the sample can be used twice and cannot fail later."""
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
        """bool (n,), for a finished sample that tracks visibility: the objects with a mask that has been cut."""
        assert self.visibility is not None
        masks = next((self.values[name] for name, kind in self.schema.bitmaps.items() if not kind.group), None)
        is_cut = (self.visibility < _UNCUT) & (masks is not None)
        is_cut[is_cut] = [had_pixels(masks[number]) for number in np.flatnonzero(is_cut)]  # type: ignore[index]
        return is_cut

    def _begin_objects(self) -> None:
        name = self.schema.leaders.get("")
        if name is not None and self.schema.points[name].sets_boxes:
            self.values["boxes"] = self.boxes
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
            values[name] = _moved_map(raster, values[name], stage)
        for name in schema.bitmaps:
            values[name] = _moved_bitmaps(values[name], stage)
        for name, kind in schema.points.items():
            values[name], points = self._moved_points(kind, values[name], stage)
            if self.visibility is not None and name == schema.leaders.get(""):
                self.visibility = kind.visibility(points, stage.bounds, self.visibility)
        self.drop_lost_objects(stage.bounds)

    def drop_lost_objects(self, content: Rectangle) -> None:
        for group, name in self.schema.leaders.items():
            kind = self.schema.points[name]
            if kind.sets_boxes and not group:
                self.values["boxes"] = np.asarray(kind.bounds(self.values[name], content), np.float32)
            stays = kind.keep(self.values[name], content)
            if not stays.all():
                self.select(np.flatnonzero(stays), group)

    def _moved_points(self, kind: Points, value: Any, stage: Window | Warp) -> tuple[np.ndarray, np.ndarray]:
        """The field's new value, and its points."""
        matrix = stage.matrix
        points = matrix.project(kind.to_points(value))
        motion = Motion(stage.bounds, matrix.determinant < 0, self.values)
        return np.asarray(kind.from_points(value, points, motion), np.float32), points


def did_not_follow(name: str) -> str:
    return (
        f"A box is dropped or added, and {name!r} has a row for each box. Declare it with "
        f"sources.Dataset(fields={{{name!r}: fields.PerObject()}}), or as Plain() if it describes the whole image."
    )


def _moved_map(kind: Raster, value: Any, stage: Window | Warp) -> Layer:
    table = getattr(kind, "table", None)
    if table is not None and type(value) is not Layer:
        value = Layer(value, Window(value.height, value.width), fill=kind.fill, table=table)
    if kind.maps_values and stage.matrix._replace(x0=0, y0=0) != Affine():
        linear = stage.matrix.linear
        value = with_pictures(value, lambda planes: mapped(kind, planes, linear))
    return Layer(value, stage, fill=kind.fill)


def mapped(kind: Raster, planes: Planes, linear: np.ndarray) -> Planes:
    """Values change where they are, and are resampled later. They keep their dtype."""
    values = as_array(planes.values)
    return Planes(np.asarray(kind.map_values(values, linear), values.dtype))


def _moved_bitmaps(value: Any, stage: Window | Warp) -> Any:
    if isinstance(value, np.ndarray):
        if not len(value) or stage.shows_all_of(Planes(value)):
            return value if len(value) else []
        value = [Planes(bitmap[None]) for bitmap in value]
    return [Layer(drawable, stage) for drawable in value]


def _filter_named(interpolation: str) -> int:
    if interpolation not in FILTERS:
        check_choice("interpolation", interpolation, FILTERS)
    return FILTERS[interpolation]


def _check_region(*region: Any) -> tuple[int, ...]:
    try:
        whole = tuple(map(operator.index, region))
    except TypeError:
        raise MixfeedError(f"A crop or a resize takes whole numbers of pixels, not {region}. Round them.") from None
    if min(whole[2:]) < 1:
        raise MixfeedError(f"A crop or a resize must leave at least one pixel, not {whole[2]} x {whole[3]}.")
    return whole


def _check_matrix(matrix: Any) -> Affine:
    terms = as_array(matrix, np.float64)
    if terms.shape not in ((2, 3), (3, 3)) or terms[2:].ravel().tolist() not in ([], [0, 0, 1]):
        raise MixfeedError(f"warp takes the (2, 3) matrix of an affine map, not {terms.tolist()}.")
    affine = Affine(*terms[:2].ravel().tolist())
    if not np.isfinite(terms).all() or not affine.determinant:
        raise MixfeedError(f"warp needs a matrix that can be inverted, not {terms.tolist()}.")
    return affine
