"""Images: the only fields that colour transforms touch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import PIL.Image

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture, Planes, Undecodable
from mixfeed._decode.pillow import to_rgb
from mixfeed._sample.kind import Kind, Stage
from mixfeed._sample.layer import Layer
from mixfeed._sample.window import Window, fits
from mixfeed.fields._arrays import as_array, is_raster, is_tensor, plain_tensor

if TYPE_CHECKING:
    from mixfeed._sample.render import Shrinker
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table


class Image(Kind):
    """Resampled, and the only kind that colour transforms and ``Normalize`` touch.

    The value is a PIL image, an ``(H, W, C)`` array, a ``(C, H, W)`` tensor, a file's ``bytes`` or its ``Path``. Arrays
    and tensors keep their channels and their dtype: uint8, uint16 or float. A batch has ``(B, C, H, W)``, padded with
    0. A sample's further images have the size of its first, or a whole multiple of that.

    Example:
        ``fields={"left": Image(), "right": Image()}``
    """

    _moves = True
    _is_image = True
    _covers_image = True

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        picture = self._picture(name, value)
        height, width = sample.size
        scale = picture.height // height
        if not fits((picture.height, picture.width), sample.size, scale):
            raise MixfeedError(
                f"The {name} is {picture.width} x {picture.height}, which is not a whole multiple of the image's "
                f"{width} x {height}. Crop and resize pairs with mixfeed's own transforms."
            )
        sample.add(name, self if scale == self._scale else self._with(_scale=scale), picture)
        sample.scale = max(sample.scale, scale)
        sample.from_user = True

    def _accepts(self, value: Any) -> bool:
        return is_raster(value) or isinstance(value, Picture)

    def _picture(self, name: str, value: Any) -> Picture | Planes:
        if isinstance(value, (Picture, Planes)):
            return value
        if isinstance(value, np.ndarray) and value.shape[2:] == (3,) and value.dtype == np.uint8 and value.size:
            return Picture(value)
        if not is_raster(value):
            raise MixfeedError(
                f"{name!r} must be a PIL image, an (H, W, C) array, a (C, H, W) tensor, bytes or a path, "
                f"not {getattr(value, 'shape', type(value).__name__)}."
            )
        if isinstance(value, PIL.Image.Image):
            is_deep = value.mode[0] in "FI" and not self._inferred
            picture: Picture | Planes = Planes(as_array(value)[None]) if is_deep else _from_pillow(name, value)
        else:
            picture = _from_tensor(value) if is_tensor(value) else self._from_array(as_array(value))
        if not picture.height or not picture.width:
            raise MixfeedError(f"{name!r} is {picture.width} x {picture.height}, so it has no pixels.")
        return picture

    def _from_array(self, array: np.ndarray) -> Planes:
        first, second, last = np.atleast_3d(array).shape
        if last > 4 and (first <= 4 or (self._inferred and first < min(second, last))):
            raise MixfeedError(f"An image array must be (H, W, C), not {array.shape}. Pass (C, H, W) as a tensor.")
        return Planes(np.atleast_3d(array).transpose(2, 0, 1))

    def _for_built_ins(self, value: Any) -> Any:
        """Undeclared grey photographs gain their channels, so that they can share batches with the others."""
        if self._inferred and type(value) is Planes and value.channels == 1:
            grey = as_array(value.values)
            if grey.dtype == np.uint8:
                return Planes(grey.repeat(3, axis=0))
        return value

    def _move(self, value: Any, stage: Stage, sample: LazySample) -> Layer:
        window = stage.window if self._scale == 1 else stage.window.scaled(self._scale)
        return Layer(value, window, stage.operations, stage.format, None)

    def _collate(self, values: list[Any], example: Layer, table: Table) -> Any:
        if not any(values):
            example = Layer(example.source, Window(*table.size).scaled(self._scale), format=example.format)
        return table.images(values, example, self._scale)

    def _shrink(self, value: Layer, shrinker: Shrinker) -> Layer:
        return shrinker.image(value)


def _from_pillow(name: str, image: PIL.Image.Image) -> Picture:
    try:
        return Picture(to_rgb(image))
    except Undecodable as error:
        lowest, highest = image.getextrema()[:2]
        raise MixfeedError(
            f"{name!r} is a PIL image with values from {lowest} to {highest}, so its black and white are not known. "
            f"Scale it, or keep its values with sources.Dataset(fields={{{name!r}: fields.Image()}})."
        ) from error


def _from_tensor(tensor: Any) -> Planes:
    if tensor.ndim == 3 and tensor.shape[0] > 4 >= tensor.shape[2]:
        raise MixfeedError(f"An image tensor must be (C, H, W), not {tuple(tensor.shape)}. Pass (H, W, C) as an array.")
    plain = plain_tensor(tensor)
    return Planes(plain if plain.ndim == 3 else plain[None])
