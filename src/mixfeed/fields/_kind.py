"""A field's kind, and the three families that every kind belongs to.

A kind sees only values. Samples, the renderer and other libraries' transforms move any kind through its family.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._decode import pillow
from mixfeed._decode.picture import Picture, Planes, Undecodable
from mixfeed.fields._arrays import (
    Axes,
    as_array,
    as_numbers,
    axes_of,
    can_hold,
    filled,
    has_rows,
    is_array,
    is_raster,
    is_tensor,
    plain_tensor,
    wrong_size,
)

Size = tuple[int, int]
"""A height and a width, in pixels."""
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
Interpolation = Literal["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos"]

LEAST_SIDE = 1e-5
"""A box with a shorter side has only rounding error left."""

_Kind = TypeVar("_Kind", bound="Kind")


class Kind:
    """What the three families have in common. Subclass ``Raster``, ``Points`` or ``Plain``, and not this.

    Attributes:
        per_object: Whether a value has a row for each object. A row goes when its object does.
        group: Fields that describe the same objects share a group.
        in_fractions: Whether a source gives coordinates as fractions of the image's width and height.
        frame_axis: In a clip, the axis along which a value that is no raster has its frames, if it has any.
    """

    per_object = False
    frame_axis: int | None = None
    group = ""
    in_fractions = False

    def convert(self, name: str, value: Any, size: Size) -> Any:
        """The value that a dataset gave for the field ``name``, in the form that the other methods take."""
        return value

    def check(self, name: str, value: Any, size: Size) -> None:
        """Raise if a converted value from user code cannot be meant as this kind."""

    def select(self, value: Any, objects: np.ndarray) -> Any:
        """The rows of these objects, which are given by number."""
        return value[objects] if is_array(value) else [value[row] for row in objects.tolist()]

    def join(self, values: Sequence[Any]) -> Any:
        """The value of a sample that was made of several, as a mosaic is. The sample's own value comes first."""
        if not self.per_object:
            return values[0]
        with_rows = [value for value in values if len(value)] or values[:1]
        if not all(map(is_array, with_rows)):
            return [row for value in with_rows for row in value]
        return with_rows[0] if len(with_rows) == 1 else np.concatenate([as_array(value) for value in with_rows])

    def collate(self, values: list[Any], example: Any) -> Any:
        """A batch's column: an array, which becomes a tensor, or a list.

        Args:
            values: Each row's value, or None if the row lacks the field.
            example: Some sample's value, or None if no sample that was seen has one.
        """
        return values

    def can_collate(self, other: Kind) -> bool:
        """Whether this kind's column can hold rows of the other kind too."""
        return type(self) is type(other)

    def blank(self, value: Any) -> Any:
        """A delivered value without its targets, for the filler rows of an evaluation."""
        return value[:0] if self.per_object and has_rows(value) else value

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        """A record's value under a class map. ``table`` has each label's new one below ``count``, or -1 to drop it."""
        return value

    def for_classes(self, table: np.ndarray, count: int) -> Kind:
        """The kind under that class map."""
        return self

    def delivered(self) -> Kind:
        """The kind that reads this kind's own output rightly, after a function or a library has had it."""
        return self.replace(in_fractions=False) if self.in_fractions else self

    def replace(self: _Kind, **attributes: Any) -> _Kind:
        """A copy with these attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if getattr(self, name, None) is not None]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Plain(Kind):
    """Untouched by transforms. A batch stacks numbers and arrays of one shape, and lists anything else.

    Attributes:
        stacks: If False, a batch has the list that ``collate`` gives.

    Example:
        ``Plain()`` for a camera's matrix, or for an array that only happens to have the image's size.
    """

    stacks = True

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, Plain) and not other.per_object


class PerObject(Plain):
    """A list, an array or a tensor with a row for each box. A row goes when its box does.

    A batch has a list with an entry for each image. Arrays of numbers become tensors.

    Example:
        ``PerObject()`` for track ids, shape ``(n,)``, or for a phrase that names each object.
    """

    per_object = True
    stacks = False

    def convert(self, name: str, value: Any, size: Size) -> Any:
        if not has_rows(value):
            raise MixfeedError(f"{name!r} must have a row for each object, but is a {type(value).__name__}.")
        return value

    def collate(self, values: list[Any], example: Any) -> Any:
        return with_empty_rows(values, example)

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, (Plain, Points))


class Motion(NamedTuple):
    """What a run of transforms has done, beside moving points.

    Attributes:
        content: The part of the output that the image covers.
        is_mirrored: Whether left hands have become right hands.
        fields: The sample's other values, such as ``classes``.
    """

    content: Box
    is_mirrored: bool
    fields: Mapping[str, Any]


class Points(Kind):
    """The family of kinds that are made of points. A value is a float32 array with a row for each object.

    A subclass gives ``to_points`` and ``from_points``. One that gives ``bounds`` too stands for its objects: it decides
    which of them stay, and crops are chosen by it. A batch has a list with a tensor for each image.

    Attributes:
        sets_boxes: Whether the field ``boxes`` is rebuilt from this kind's ``bounds``.

    Example:
        ``Points()`` itself moves ``(n, ..., 2)`` x and y, and keeps those that leave the image.
    """

    per_object = True
    sets_boxes = False

    def convert(self, name: str, value: Any, size: Size) -> np.ndarray:
        return as_numbers(name, value, np.float32).copy()

    def to_points(self, value: np.ndarray) -> np.ndarray:
        """``(..., 2)`` x and y, with pixel centres at half-integers."""
        return value if value.size else value.reshape(0, 2)

    def from_points(self, value: np.ndarray, points: np.ndarray, motion: Motion) -> np.ndarray:
        """The value whose points are now ``points``, which have the shape that ``to_points`` gave."""
        return points.reshape(value.shape)

    def present(self, value: np.ndarray) -> np.ndarray:
        """The value as transforms and batches show it, without any points that ``convert`` added for the kind's use."""
        return value

    def bounds(self, value: np.ndarray, content: Box) -> np.ndarray:
        """``(n, 4)`` XYXY: the upright box around the part of each object that lies in ``content``."""
        raise NotImplementedError

    def keep(self, value: np.ndarray, content: Box) -> np.ndarray:
        """bool ``(n,)``: the objects that stay. By default, those whose ``bounds`` have an area."""
        boxes = self.bounds(value, content)
        sides = boxes[..., 2:] - boxes[..., :2]
        return np.minimum(sides[..., 0], sides[..., 1]) > LEAST_SIDE

    def visibility(self, points: np.ndarray, content: Box, earlier: np.ndarray) -> np.ndarray:
        """``(n,)``: the share of each object that is in view, now that its ``(n, m, 2)`` points have moved.

        ``earlier`` is that share before the move. The default suits a kind that clips its objects to ``content``.
        """
        in_order = np.sort(points, axis=-2)
        low = in_order[..., 0, :]
        high = in_order[..., -1, :]
        in_view = np.maximum(np.minimum(high, content[2:]) - np.maximum(low, content[:2]), 0)
        shares = in_view / np.maximum(high - low, LEAST_SIDE)
        return earlier * shares[..., 0] * shares[..., 1]

    def covered(self, value: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """The value, now that another image has been pasted where the bool ``(H, W)`` array is true."""
        return value

    def collate(self, values: list[Any], example: Any) -> Any:
        rows = [None if value is None else self.present(value) for value in values]
        return with_empty_rows(rows, None if example is None else self.present(example))

    @property
    def has_bounds(self) -> bool:
        return type(self).bounds is not Points.bounds


class Raster(Kind):
    """The family of kinds with values at every pixel: ``(H, W)``, ``(C, H, W)`` or ``(H, W, C)``, or a file.

    A subclass sets ``interpolation`` and ``fill``, and may give ``read``, ``prepare`` and ``map_values``. A batch
    stacks the values in the axes that they came in. A file gives ``(H, W)`` for one channel, and else ``(C, H, W)``.

    Attributes:
        interpolation: How values are resampled. None takes each transform's own, as images do.
        fill: The value of padding.
        axes: The order of a value's axes, where that is known. If the class sets it, every batch has that order.
        channels: The number that a batch has if no sample has a value.
        is_image: Whether colour transforms and ``Normalize`` touch it.
        upscale: For an image: how many times the first image's size it has.
        is_of_middle_frame: For a clip's further image: whether a batch has only the middle frame's, with no axis T.
    """

    interpolation: Interpolation | None = "nearest"
    fill: float = 0
    axes: Axes | None = None
    channels = 1
    is_image = False
    upscale = 1
    is_of_middle_frame = False
    _is_prepared = False

    def read(self, data: bytes) -> np.ndarray:
        """A file's values, as ``(H, W)`` or ``(C, H, W)``. A ``ValueError`` makes it a bad file.

        The default gives the values that a picture stores, at their full depth, such as those of a 16-bit PNG.
        """
        try:
            values = pillow.deep_values(data)
            values = pillow.decode(data, 1, np.asarray) if values is None else values
        except Undecodable as error:
            raise ValueError(f"it {error}") from error
        return values.transpose(2, 0, 1) if values.ndim == 3 else values

    def prepare(self, values: np.ndarray) -> np.ndarray:
        """The given ``(C, H, W)`` values in a batch's unit and dtype. A ``ValueError`` refuses them."""
        return values

    def map_values(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """``(C, H, W)`` values after a move whose linear part is the ``(2, 2)`` matrix, which acts on (x, y)."""
        return values

    def convert(self, name: str, value: Any, size: Size) -> Any:
        planes = self._as_planes(name, value, size)
        if type(self).prepare is not Raster.prepare and not self._is_prepared:
            try:
                planes = self.prepare(as_array(planes).copy())  # which may work in place
            except ValueError as error:
                raise MixfeedError(f"{name!r} is read as {self!r}, but {error}. Or declare another kind.") from error
        if not can_hold(planes, self.fill):
            raise MixfeedError(f"{name!r} is {planes.dtype}, which cannot hold fill={self.fill}. Choose another fill.")
        return Planes(planes)

    def can_collate(self, other: Kind) -> bool:
        return type(self) is type(other) and len({self.axes, getattr(other, "axes", None)} - {None}) < 2

    def delivered(self) -> Kind:
        """By default, values that a function hands on are not prepared again."""
        return super().delivered() if type(self).prepare is Raster.prepare else self.replace(_is_prepared=True)

    def blank(self, value: Any) -> Any:
        return super().blank(value) if self.per_object or self.is_image else filled(value, self.fill)

    @property
    def has_own_files(self) -> bool:
        return type(self).read is not Raster.read

    @property
    def maps_values(self) -> bool:
        return type(self).map_values is not Raster.map_values

    def _as_planes(self, name: str, value: Any, size: Size) -> Any:
        preferred = self.axes
        if isinstance(value, (Picture, Planes)):
            value = value.values if isinstance(value, Planes) else value.whole()
            preferred = "chw"
        value = plain_tensor(value) if is_tensor(value) else as_array(value)
        axes = axes_of(value, size, preferred) if is_raster(value) else None
        if axes is None:
            raise wrong_size(name, tuple(value.shape), size)
        if axes == "hwc":
            return value.swapaxes(1, 2).swapaxes(0, 1)
        return value[None] if axes == "hw" else value


def with_empty_rows(values: list[Any], example: Any) -> list[Any]:
    """A row that lacks a field has no objects."""
    no_rows = example[:0] if has_rows(example) else []
    return [no_rows if value is None else value for value in values]


def did_not_follow(name: str) -> str:
    return (
        f"A box is dropped or added, and {name!r} has a row for each box. Declare it with "
        f"sources.Dataset(fields={{{name!r}: fields.PerObject()}}), or as Plain() if it describes the whole image."
    )
