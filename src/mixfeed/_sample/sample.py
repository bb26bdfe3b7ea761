"""A sample with work pending. Transforms add to that work, and no pixel is touched until a batch is rendered."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.affine import NO_MAP, Affine, Rectangle
from mixfeed._sample.kind import Kind, Placement, Schema, Stage
from mixfeed._sample.layer import PendingOperation
from mixfeed._sample.warp import Warp
from mixfeed._sample.window import Window

if TYPE_CHECKING:
    from mixfeed._sample.operations import FloatFormat, Operation


class Held(NamedTuple):
    """A field as user code gave it."""

    kind: Kind
    value: Any


class LazySample:
    """Fields, and the stage of work that is being gathered for them: ``window``, then ``operations``.

    A step that cannot join in that order flushes the stage, which hands it to each field's kind. That draws nothing
    either: pictures only become layers.

    Attributes:
        values: Each field's value, as its kind keeps it.
        format: The conversion to floating point that ends the chain.
        earlier_format: The conversion that has been done already, because an edit followed it.
        scale: How many times the first image's size the largest one has. Transforms take their sizes in its pixels.
        held: Fields that are delivered as they are, unless geometry follows. ``schema`` has stand-ins for them.
        from_user: Whether the images are still just as user code gave them.
        moved: Whether any geometric step has run.
        may_lack_fields: Whether its target is empty, and so does not show which fields its dataset has.
        conventions: For a sample from user code: how its fields were read, and so how those that are added will be.
    """

    def __init__(self, schema: Schema, values: dict[str, Any], height: int, width: int) -> None:
        self.schema = schema
        self.values = values
        self.original_size = height, width
        self.window = Window(height, width)
        self.operations: list[PendingOperation] = []
        self.format: FloatFormat | None = None
        self.earlier_format: FloatFormat | None = None
        self.scale = 1
        self.held: dict[str, Held] = {}
        self.from_user = False
        self.moved = False
        self.may_lack_fields = False
        self.conventions: Any = None
        self._owns_schema = False
        self._placement: Placement | None = None
        self._stages: list[Window | Warp] = []  # those since ``_placement``, which is worked out only when needed

    @classmethod
    def empty(cls, height: int, width: int) -> LazySample:
        """A sample to ``add`` fields to."""
        sample = cls(Schema(), {}, height, width)
        sample._owns_schema = True
        return sample

    @property
    def size(self) -> tuple[int, int]:
        return self.window.y.size, self.window.x.size

    @property
    def branches(self) -> list[LazySample] | None:
        name = self.schema.branches
        return None if name is None else self.values[name]

    @property
    def placement(self) -> Placement:
        """As of the last flush."""
        placement = self._placement
        for stage in self._stages:
            matrix = stage.matrix
            if placement is None:
                placement = Placement(matrix, stage.shown)
            else:
                placement = Placement(
                    placement.affine.then(matrix), matrix.around(placement.content).within(stage.shown)
                )
        return placement or Placement(Affine(), self.window.shown)

    def place(self, placement: Placement | None = None) -> None:
        """Say where the original lies. By default that is not known, and the whole image counts as content."""
        height, width = self.size
        self._placement = placement or Placement(NO_MAP, Rectangle(0, 0, width, height))
        self._stages = []

    def copy(self) -> LazySample:
        """A sample that goes on by itself. Values are shared, since no step changes one in place."""
        self._owns_schema = False
        twin = copy.copy(self)
        twin.window = self.window.copy()
        for name in ("values", "operations", "held", "_stages"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def follow(self, earlier: LazySample, *, in_place: bool) -> None:
        """Carry on from the sample that user code was given. ``in_place`` says that it moved nothing."""
        self.original_size = earlier.original_size
        self.moved = earlier.moved
        self.place(earlier.placement if in_place and self.size == earlier.size else None)

    def count_objects(self, group: str = "") -> int:
        kinds = self.schema.kinds
        names = (name for name, kind in kinds.items() if kind._per_object and kind._group == group)
        return max((len(self.values.get(name, ())) for name in names), default=0)

    def boxes(self) -> np.ndarray | None:
        """The (n, 4) boxes that decide which objects stay, as the pending stage will leave them. Some may be empty."""
        name = self.schema.leaders.get("")
        return (
            None
            if name is None
            else self.window.project_boxes(self.values[name]).clip(*self.window.corners).reshape(-1, 4)
        )

    def add(self, name: str, kind: Kind, value: Any) -> None:
        """Add a field whose value describes the sample as of the last flush."""
        if self.schema.kinds.get(name) is kind:
            pass
        elif name in self.schema.kinds or not self._owns_schema:
            self.schema = Schema({**self.schema.kinds, name: kind})
            self._owns_schema = True
        else:
            self.schema.append(name, kind)
        self.values[name] = value

    def hold(self, name: str, kind: Kind, value: Any, stand_in: Kind) -> None:
        """Add a field as ``stand_in``. It becomes one of ``kind`` when geometry follows."""
        stand_in._enter(self, name, value)
        self.held[name] = Held(kind, value)

    def remove(self, name: str) -> Any:
        self.schema = Schema({other: kind for other, kind in self.schema.kinds.items() if other != name})
        self._owns_schema = True
        return self.values.pop(name)

    def prepare_for_built_ins(self) -> None:
        """Called before a built-in transform, if ``from_user``."""
        self.from_user = False
        for name in self.schema.images:
            self.values[name] = self.schema.kinds[name]._for_built_ins(self.values[name])

    def prepare_to_move(self) -> None:
        """Called before any geometric step, whether or not that then moves anything."""
        self.moved = True
        if self.held:
            held = self.held
            self.held = {}
            for name in held:
                self.remove(name)
            for name, (kind, value) in held.items():
                kind._enter(self, name, value)
            self.check_objects()

    def check_objects(self) -> None:
        counts: dict[str, dict[str, int]] = {}
        for name, kind in self.schema.kinds.items():
            if kind._per_object:
                counts.setdefault(kind._group, {})[name] = len(self.values[name])
        for lengths in counts.values():
            if len(set(lengths.values())) > 1:
                raise MixfeedError(f"Each field needs one entry per object, but their lengths are {lengths}.")

    def in_image_pixels(self, *lengths: int) -> tuple[int, ...]:
        """Sizes given to a transform are the target's, where there is one."""
        if self.scale == 1:
            return lengths
        if any(length % self.scale for length in lengths):
            raise MixfeedError(
                f"On a pair, a size is the target's, so {lengths} must be a multiple of the scale, {self.scale}."
            )
        return tuple(length // self.scale for length in lengths)

    def crop(self, top: int, left: int, height: int, width: int, fill: tuple[int, ...] | None = None) -> None:
        """``fill`` is for a crop that reaches outside the image."""
        if self.operations or (fill is not None and fill != self.window.fill and self.window.padded):
            self.flush()
        self.window.y.crop(top, height)
        self.window.x.crop(left, width)
        if fill is not None:
            self.window.fill = fill

    def resize(self, height: int, width: int, filter: int) -> None:
        if height != self.window.y.size or width != self.window.x.size:
            y, x = self.window.y, self.window.x
            # One resample for both would bring back the detail that shrinking has lost.
            undoes_shrinking = (y.has_shrunk and height > y.size) or (x.has_shrunk and width > x.size)
            if self.operations or self.window.padded or undoes_shrinking:
                self.flush()
            self.window.y.resize(height)
            self.window.x.resize(width)
            self.window.filter = filter

    def extend(self, top: int, left: int, height: int, width: int, padding_mode: str) -> None:
        """``crop`` to a region around the whole image, with padding that repeats or mirrors it."""
        if self.operations or self.window.padded:
            self.flush()
        self.crop(top, left, height, width)
        self.window.padding_mode = padding_mode
        self.flush()

    def warp(
        self, matrix: Affine, size: tuple[int, int], filter: int, fill: tuple[int, ...], folds: bool = True
    ) -> None:
        """Move everything by ``matrix``, onto an output of ``size``. ``folds=False`` resamples by itself."""
        height, width = self.size
        self.flush(folds=folds)
        source = Rectangle(0, 0, width, height)
        self._move_fields(Warp(matrix, size, source, Rectangle(0, 0, size[1], size[0]), filter, fill, folds), None)
        self.window = Window(*size)

    def flip_horizontally(self) -> None:
        self.window.x.flip()

    def flip_vertically(self) -> None:
        self.window.y.flip()

    def transpose(self) -> None:
        if self.operations:  # a blur need not be square
            self.flush()
        self.window.transpose()

    def recolour(self, operation: Operation, *parameters: float) -> None:
        """Queue an operation on the images. It must commute with flips, which fold in ahead of it."""
        self.operations.append(PendingOperation(operation, parameters))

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
        for branch in self.branches or ():
            branch.finish()

    def keep_objects(self, objects: np.ndarray, group: str = "") -> None:
        """Drop all other objects from every field."""
        leader = self.schema.leaders.get(group)
        count = self.count_objects(group) if leader is None else len(self.values[leader])
        if len(objects) == count:
            return
        for name, kind in self.schema.kinds.items():
            if not kind._per_object:
                kind._objects_dropped(self, name, count)
            elif kind._group == group:
                self.values[name] = kind._select(self.values[name], objects)

    def _move_fields(self, window: Window | Warp, format: FloatFormat | None) -> None:
        stage = Stage(window, self.operations, format)
        self.operations = []
        self._stages.append(window)
        values = self.values
        for name, kind in self.schema.moving:
            values[name] = kind._move(values[name], stage, self)
        for group, name in self.schema.leaders.items():
            self.keep_objects(self.schema.kinds[name]._survivors(values[name]), group)
