"""A sample as transforms see it. They add to its pending work, and touch no pixel."""

from __future__ import annotations

import copy
import numbers
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError, counted, nearest
from mixfeed._sample.drawing import draw_bitmaps, draw_values, keep_decoded
from mixfeed._sample.folding import OpenWindow
from mixfeed._sample.frames import check_middle_stays, pick
from mixfeed._sample.geometry import Affine, Rectangle, Warp, Window
from mixfeed._sample.layers import Layer, clip_in
from mixfeed._sample.operations import (
    FILTERS,
    OPERATIONS,
    PARAMETER_COUNTS,
    Fill,
    OperationName,
    PaddingMode,
    check_fill,
)
from mixfeed._sample.pending import Pending, moved_bitmaps, moved_map
from mixfeed.fields._arrays import as_array, is_array
from mixfeed.fields._frames import OverFrames, clip_of_maps, convert_frames
from mixfeed.fields._infer import plain_kind
from mixfeed.fields._kind import Interpolation, Points, Raster, Size


class Sample(Pending):
    """What a transform is given: an image with its fields, none of which has been decoded.

    Its methods move every field together, and only note what is to be done. Lengths are pixels of the image as the
    earlier transforms have left it; on a pair, of the smaller image. Arrays that it gives are read-only.

    Example:
        ``sample.crop(0, 0, 32, 32)``, and then ``sample.size == (32, 32)``
    """

    __slots__ = ()

    # What a transform may look at.

    @property
    def boxes(self) -> np.ndarray | None:
        """float32 ``(n, 4)`` XYXY around the objects, or ``(n, T, 4)`` in a clip. None if there is no such field.

        A crop leaves some empty.
        """
        name = self.schema.leaders.get("")
        if name is None:
            return None
        kind = self.schema.points[name]
        moved, _ = self._moved_points(kind, self.values[name], self.window)
        return _read_only(kind.bounds(moved, self.window.bounds))

    @property
    def length(self) -> int:
        """The number of frames. 1 for a still."""
        return super().length

    @property
    def times(self) -> np.ndarray | None:
        """float64 ``(T,)``: the second at which each frame is shown. None unless it comes from a video file."""
        clip = clip_in(self.values[self.schema.image_name])
        return None if clip is None else clip.times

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
        return _read_only(self._present_value(name))

    def _present_value(self, name: str) -> Any:
        kind = self.schema.kinds[name]
        value: Any = self.values.get(name)
        if isinstance(kind, Points):
            return kind.present(self._moved_points(kind, value, self.window)[0])
        if not isinstance(kind, Raster):
            return value
        stage = self.window.settled()
        if kind.per_object:
            return draw_bitmaps(moved_bitmaps(value, stage), self.shape)
        keep_decoded(value)
        if kind.is_image:
            value = Layer(value, stage.scaled(kind.upscale), self.operations, None, None)
        else:
            value = moved_map(kind, value, stage)
        return as_array(draw_values(kind, value))

    def __setitem__(self, name: str, value: Any) -> None:
        """Change a field, or add one that no transform touches. A new image must show everything in the same place."""
        kind = self.schema.kinds.get(name, plain_kind(name))
        if isinstance(kind, (Points, Raster)):
            self.flush()
            kind = kind.delivered()
        if name in self.schema.images and isinstance(value, np.ndarray):
            value = torch.from_numpy(value.copy())  # whose axes are (C, H, W), as when it was read
        if name == self.schema.image_name and tuple(value.shape[-2:]) != self.size:
            raise MixfeedError(
                f"{name!r} must keep its size, {self.size}. Use crop or resize, which all fields follow."
            )
        if self.schema.is_clip and isinstance(kind, Raster):
            value = value if kind.per_object else clip_of_maps(value, self.length, self.size) or value
            self.put(name, kind, convert_frames(kind, name, value, self.size, self.length))
        else:
            kind = OverFrames(kind) if self.schema.is_clip and isinstance(kind, Points) else kind
            self.put(name, kind, kind.convert(name, value, self.size))
        self.check_objects()
        if isinstance(kind, Points):
            self.move_points(self.window)  # which clips them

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
        pads_otherwise = repeats or fill not in (None, self.window.fill)
        if self.operations or (pads_otherwise and (self.window.padded or isinstance(self.window, OpenWindow))):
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
        levels = fill if type(fill) is tuple else check_fill(fill)
        if isinstance(self.window, OpenWindow) and not self.window.padded:  # pending colours then follow the warp
            self.window = self.window.warped(matrix, size, _filter_named(interpolation), levels)
            return
        self.flush(folds=folds)
        source = Rectangle(0, 0, width, height)
        bounds = Rectangle(0, 0, size[1], size[0])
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
        """Change the images' colours, as ``recolour("solarize", 128)`` does.

        The operations, with their parameters:

        - ``"scale_levels"``: a gain, and an offset in levels from 0 to 255.
        - ``"contrast"``, ``"saturation"`` and ``"sharpness"``: a factor.
        - ``"hsv"``: a turn of the hue as a share of the circle, and factors for saturation and value.
        - ``"solarize"``: the level to invert from.
        - ``"posterize"``: the bits to keep.
        - ``"brighten_shadows"``: the levels to add below 128.
        - ``"autocontrast"`` and ``"equalize"``: none.
        - ``"permute_channels"``: the channels that become red, green and blue.
        - ``"gaussian_blur"``: the odd numbers of columns and rows, and sigma.
        """
        if PARAMETER_COUNTS.get(operation) != len(parameters):
            count = PARAMETER_COUNTS[check_choice("operation", operation, OPERATIONS)]
            raise MixfeedError(
                f"recolour({operation!r}) takes {counted(count, 'numbers')} as further arguments, not {parameters}."
            )
        self.operations.append((OPERATIONS[operation], parameters))

    def pick_frames(self, numbers: ArrayLike) -> None:
        """Keep these frames, in this order. They count from 0, and may repeat. A still becomes a clip."""
        chosen = np.asarray(numbers)
        if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
            raise MixfeedError(f"pick_frames takes a list of whole numbers, not {numbers!r}.")
        if chosen.min() < 0 or chosen.max() >= self.length:
            raise MixfeedError(
                f"pick_frames was given {chosen.tolist()}, but the clip has {counted(self.length, 'frames')}."
            )
        check_middle_stays(self, chosen)
        pick(self, chosen)

    def keep_objects(self, objects: ArrayLike) -> None:
        """Drop all other objects from every field. Give their numbers, or a bool for each object.

        In a clip, bool ``(n, T)`` takes tracks out of single frames.
        """
        chosen = np.asarray(objects)
        count = self.count_objects()
        if chosen.dtype == bool and self.schema.is_clip and chosen.shape == (count, self.length):
            self.hide(chosen, "")
        elif chosen.dtype == bool and chosen.shape != (count,):
            raise MixfeedError(
                f"keep_objects needs a bool for each of the {counted(count, 'objects')}, not {chosen.shape}."
            )
        else:
            self.select(np.arange(count)[chosen] if chosen.size else np.arange(0), "")


def _read_only(value: Any) -> Any:
    """A change in place would be lost, or would reach the dataset."""
    if isinstance(value, list):
        return tuple(value)
    if not is_array(value):
        return value
    view = as_array(value).view()
    view.flags.writeable = False
    return view


def _filter_named(interpolation: str) -> int:
    if interpolation not in FILTERS:
        check_choice("interpolation", interpolation, FILTERS)
    return FILTERS[interpolation]


def _check_region(*region: Any) -> tuple[int, ...]:
    if not all(isinstance(number, numbers.Real) and number == int(number) for number in region):  # type: ignore[call-overload]
        raise MixfeedError(f"A crop or a resize takes whole numbers of pixels, not {region}. Round them.")
    whole = tuple(map(int, region))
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
