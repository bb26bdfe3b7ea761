"""The kinds that cover the image: images, masks and other maps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import PIL.Image
from pycocotools import mask as coco_mask

from mixfeed._base.arguments import check_choice, check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture, Planes, Undecodable
from mixfeed._decode.pillow import to_rgb
from mixfeed.fields._arrays import as_array, fits, has_rows, is_array, is_raster, is_tensor, plain_tensor, wrong_size
from mixfeed.fields._kind import Interpolation, Kind, Raster, Size

IGNORE_INDEX = 255


class Image(Raster):
    """Resampled, and the only kind that colour transforms and ``Normalize`` touch.

    The value is a PIL image, an ``(H, W, C)`` array, a ``(C, H, W)`` tensor, a file's ``bytes`` or its ``Path``. Arrays
    and tensors keep their channels and their dtype: uint8, uint16 or float. A batch has ``(B, C, H, W)``, padded with
    0. A sample's further images have the size of its first, or a whole multiple of that.

    An array of at most 4 rows and over 4 channels is refused, since it looks like ``(C, H, W)``: pass a tensor.

    An image that is not declared is taken for a photograph. Its fourth channel is kept, but if a transform needs RGB,
    an opaque one is dropped and any other is an error. So are floats far above 1 before a ``Normalize``, and PIL images
    of floats outside 0 to 1, or of 16 bits that use only 12.

    Example:
        ``fields={"left": Image(), "right": Image()}``
    """

    interpolation = None
    is_image = True

    def convert(self, name: str, value: Any, size: Size) -> Picture | Planes:
        picture = self.picture(name, value)
        if not fits((picture.height, picture.width), size, self.upscale):
            raise MixfeedError(
                f"The {name} is {picture.width} x {picture.height}, which is not a whole multiple of the image's "
                f"{size[1]} x {size[0]}. Crop and resize pairs with mixfeed's own transforms."
            )
        return picture

    def picture(self, name: str, value: Any) -> Picture | Planes:
        """The value's pixels, whatever their size."""
        if isinstance(value, (Picture, Planes, Clip)):
            return value  # type: ignore[return-value]
        if isinstance(value, np.ndarray) and value.shape[2:] == (3,) and value.dtype == np.uint8 and value.size:
            return Picture(value)
        if not is_raster(value):
            raise MixfeedError(
                f"{name!r} must be a PIL image, an (H, W, C) array, a (C, H, W) tensor, bytes or a path, "
                f"not {getattr(value, 'shape', type(value).__name__)}."
            )
        if isinstance(value, PIL.Image.Image):
            picture = self._from_pillow(name, value)
        else:
            picture = _from_tensor(value) if is_tensor(value) else self._from_array(as_array(value))
        if not picture.height or not picture.width:
            raise MixfeedError(f"{name!r} is {picture.width} x {picture.height}, so it has no pixels.")
        return picture

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, Image) and other.is_of_middle_frame == self.is_of_middle_frame

    def _from_pillow(self, name: str, image: PIL.Image.Image) -> Picture | Planes:
        is_deep = image.mode[0] in "FI"
        return Planes(as_array(image)[None]) if is_deep else Picture(to_rgb(image))

    def _from_array(self, array: np.ndarray) -> Planes:
        if self._has_channels_first(*np.atleast_3d(array).shape):
            raise MixfeedError(f"An image array must be (H, W, C), not {array.shape}. Pass (C, H, W) as a tensor.")
        return Planes(np.atleast_3d(array).transpose(2, 0, 1))

    def _has_channels_first(self, first: int, second: int, last: int) -> bool:
        return first <= 4 < last


class Photo(Image):
    """An image that nobody declared. It is taken for a photograph, so grey becomes RGB and white is 1 in floats."""

    def picture(self, name: str, value: Any) -> Picture | Planes:
        frame: Any = value.example if type(value) is Clip else None
        if is_tensor(frame) and value.length in (1, 3) and frame.ndim == 3 and len(frame) not in (1, 3, 4):
            shape = value.length, *frame.shape
            raise MixfeedError(
                f"A clip's tensor must be (T, C, H, W), but {name!r} is {shape}. If that is (C, T, H, W), use "
                f".transpose(0, 1). {how_to_keep(name)}"
            )
        return super().picture(name, value)

    def _from_pillow(self, name: str, image: PIL.Image.Image) -> Picture:
        try:
            picture = Picture(to_rgb(image))
        except Undecodable as error:
            lowest, highest = image.getextrema()[:2]
            raise MixfeedError(
                f"{name!r} is a PIL image with values from {lowest} to {highest}, so its black and white are not "
                f"known. Scale it. {how_to_keep(name)}"
            ) from error
        if image.mode == "F":
            warn(f"{name!r} is a PIL image of floats, which became 8-bit RGB. {how_to_keep(name)}", once=True)
        return picture

    def _has_channels_first(self, first: int, second: int, last: int) -> bool:
        return last > 4 and (first <= 4 or first < min(second, last))

    def __repr__(self) -> str:
        return "Image()"


def how_to_keep(name: str) -> str:
    return f"To keep its values as they are, declare sources.Dataset(fields={{{name!r}: fields.Image()}})."


def _from_tensor(tensor: Any) -> Planes:
    if tensor.ndim == 3 and tensor.shape[0] > 4 >= tensor.shape[2]:
        raise MixfeedError(f"An image tensor must be (C, H, W), not {tuple(tensor.shape)}. Pass (H, W, C) as an array.")
    plain = plain_tensor(tensor)
    return Planes(plain if plain.ndim == 3 else plain[None])


class Mask(Raster):
    """``(H, W)`` class indices, resampled by centred nearest neighbour. A batch has int64 ``(B, H, W)``.

    Args:
        ignore_index: The label of padding.

    Attributes:
        table: For a source's files: the label of each stored value. Values beyond it are their own label.

    Example:
        ``Mask(ignore_index=-100)``
    """

    axes = "hw"
    table: np.ndarray | None = None

    def __init__(self, ignore_index: int = IGNORE_INDEX) -> None:
        self.fill = self.ignore_index = check_int("ignore_index", ignore_index)

    def convert(self, name: str, value: Any, size: Size) -> Picture:
        if isinstance(value, Picture):
            if (value.height, value.width) != size:
                raise wrong_size(name, (value.height, value.width), size)
            return value
        labels = as_array(value)
        if labels.shape in ((1, *size), (*size, 1)):
            labels = labels.reshape(size)
        if labels.shape[:2] == size and labels.ndim == 3:
            raise MixfeedError(
                f"{name!r} has size {labels.shape}, but a mask has one class at each pixel. Turn its colours into "
                "indices, or declare it as Dense('nearest')."
            )
        if labels.shape != size:
            raise wrong_size(name, labels.shape, size)
        if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
            raise MixfeedError(f"{name!r} is a Mask, but holds fractions. Declare it as Dense() to keep them.")
        return Picture(labels)

    def relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        if isinstance(value, Picture):
            value = value.whole()
        return self._mapped(as_array(value, np.int64), table) if is_raster(value) else value

    def for_classes(self, table: np.ndarray, count: int) -> Kind:
        return self.replace(table=self._mapped(np.arange(2**16) if self.table is None else self.table, table))

    def delivered(self) -> Kind:
        return self if self.table is None else self.replace(table=None)

    def _mapped(self, labels: np.ndarray, table: np.ndarray) -> np.ndarray:
        if self.ignore_index >= 0 and self.ignore_index in table:
            raise MixfeedError(f"A class would get the label {self.ignore_index}, which is ignore_index. Set another.")
        is_class = (labels >= 0) & (labels < len(table)) & (labels != self.ignore_index)
        new = np.where(table >= 0, table, self.ignore_index)
        return np.where(is_class, new.take(labels, mode="clip"), labels)


class Dense(Raster):
    """``(H, W)``, ``(C, H, W)`` or ``(H, W, C)`` values that move with the image, and keep their dtype and axes.

    The values themselves never change, so it suits neither vectors nor disparity. A batch stacks them.

    Args:
        interpolation: ``"bilinear"``, ``"bicubic"``, ``"lanczos"``, or ``"nearest"`` for values that must not blend.
        fill: The value of padding.

    Example:
        ``Dense("bilinear", fill=0)`` for a heat map.
    """

    def __init__(self, interpolation: Interpolation = "bilinear", fill: float = 0) -> None:
        self.interpolation = check_choice("interpolation", interpolation, get_args(Interpolation))
        if not isinstance(fill, (int, float, np.number)):
            raise MixfeedError(f"fill must be a number, not {fill!r}.")
        self.fill = fill


class Outline(NamedTuple):
    """An object's mask, as COCO writes it."""

    shape: list | dict
    """A list of flat x, y polygons, or a compressed run-length dict."""
    height: int
    width: int

    @property
    def held_bytes(self) -> int:
        return 0


class Misfit(MixfeedError):
    """An annotation was made on an image of another size."""

    size: Size


class InstanceMasks(Raster):
    """A mask for each object, which is filtered with the boxes.

    The value is ``(n, H, W)``, or a list with one of these for each object: an ``(H, W)`` array that is not 0 where the
    object is, COCO's run lengths, or COCO's list of polygons. A batch has a list of bool ``(n, H, W)`` tensors, padded
    like its images. An object that a crop leaves no pixel of is dropped.

    Example:
        ``fields={"gt_masks": InstanceMasks()}``
    """

    # Inside a sample the value is a list of drawables, or one bool array that nothing else refers to.

    per_object = True

    def convert(self, name: str, value: Any, size: Size) -> Any:
        if not has_rows(value):
            raise MixfeedError(f"{name!r} must be (n, H, W), or a list of (H, W), not a {type(value).__name__}.")
        return [self._drawable(name, mask, size) for mask in value]

    def join(self, values: Sequence[Any]) -> Any:
        if all(isinstance(value, np.ndarray) for value in values):
            return np.concatenate(values)
        return [drawable for value in values for drawable in as_drawables(value)]

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, InstanceMasks)

    def _drawable(self, name: str, mask: Any, size: Size) -> Planes | Outline:
        if type(mask) in (Planes, Outline):
            return mask
        if isinstance(mask, Mapping):
            return Outline(_compressed(name, mask, size), *size)
        if is_array(mask) or isinstance(mask, PIL.Image.Image) or _is_nested_bitmap(mask, size):
            bitmap = as_array(mask)
            if bitmap.shape != size:
                raise wrong_size(name, bitmap.shape, size)
            return Planes(bitmap.astype(bool, copy=False)[None])
        try:
            polygons = [polygon for polygon in mask or () if len(polygon) >= 6]
        except TypeError:
            raise MixfeedError(f"An object in {name!r} must be a mask, run lengths or a list of polygons.") from None
        if self.in_fractions:
            polygons = [(np.reshape(polygon, (-1, 2)) * size[::-1]).ravel() for polygon in polygons]
        return Outline(polygons, *size)


def as_drawables(bitmaps: Any) -> list[Any]:
    """Objects' masks as a list, from that or from a bool (n, h, w) or (n, T, h, w) array."""
    if not isinstance(bitmaps, np.ndarray):
        return bitmaps
    if bitmaps.ndim == 3:
        return [Planes(bitmap[None]) for bitmap in bitmaps]
    return [Clip.of(as_drawables(track), track.shape[1:]) for track in bitmaps]


def _is_nested_bitmap(mask: Any, size: Size) -> bool:
    """Whether a list is rows of pixels, as ``tolist`` gives them, and not polygons."""
    return has_rows(mask) and len(mask) == size[0] and all(has_rows(row) and len(row) == size[1] for row in mask)


def _compressed(name: str, runs: Mapping[str, Any], size: Size) -> dict[str, Any]:
    if not {"size", "counts"} <= runs.keys():
        raise MixfeedError(f"Run lengths in {name!r} need 'size' and 'counts', but have {list(runs)}.")
    if tuple(runs["size"]) != size:
        misfit = Misfit(str(wrong_size(name, tuple(runs["size"]), size)))
        misfit.size = tuple(runs["size"])
        raise misfit
    if isinstance(runs["counts"], (str, bytes)):
        return dict(runs)
    if sum(runs["counts"]) != size[0] * size[1] or min(runs["counts"]) < 0:
        raise MixfeedError(f"Run lengths in {name!r} do not add up to the image's {size[0] * size[1]:,} pixels.")
    uncompressed: Any = {"size": list(size), "counts": list(runs["counts"])}
    return dict(coco_mask.frPyObjects(uncompressed, *size))


class Views(Kind):
    """Several views of one image, which stand in its place. A batch has a ``(B, C, h, w)`` tensor for each."""


class AlignedViews(Views):
    """Views that are known to show everything in the same place, so that one set of targets suits them all."""

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, Views)
