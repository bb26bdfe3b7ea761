"""Values at every pixel, such as depth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.kind import Kind, Stage
from mixfeed._sample.layer import Layer
from mixfeed._sample.operations import FILTERS
from mixfeed._sample.window import Window
from mixfeed.fields._arrays import as_array, axes_of, is_raster, is_tensor, plain_tensor, wrong_size
from mixfeed.fields._plain import Plain

if TYPE_CHECKING:
    from mixfeed._sample.render import Shrinker
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table


class Dense(Kind):
    """``(H, W)``, ``(C, H, W)`` or ``(H, W, C)`` values that move with the image, and keep their dtype and axes.

    The values themselves never change: a flip does not turn the vectors of a flow field. A batch stacks them.

    Args:
        interpolation: ``"bilinear"``, ``"bicubic"``, ``"lanczos"``, or ``"nearest"`` for values that must not blend.
        fill: The value of padding.

    Example:
        ``Dense("nearest", fill=float("nan"))`` for sparse depth.
    """

    _moves = True
    _covers_image = True
    _axes = "hw"

    def __init__(self, interpolation: str = "bilinear", fill: float = 0) -> None:
        self.interpolation = check_choice("interpolation", interpolation, FILTERS)
        if not isinstance(fill, (int, float, np.number)):
            raise MixfeedError(f"fill must be a number, not {fill!r}.")
        self.fill = fill

    def _open(self, value: Picture, size: tuple[int, int]) -> Planes:
        return Planes(value.whole()[None])

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        if isinstance(value, Picture):
            value = value.whole()
        value = plain_tensor(value) if is_tensor(value) else as_array(value)
        axes = axes_of(value, sample.size, self._axes) if is_raster(value) else None
        if axes is None:
            raise wrong_size(name, tuple(value.shape), sample.size)
        if not can_hold(value, self.fill):
            raise MixfeedError(f"{name!r} is {value.dtype}, which cannot hold fill={self.fill}. Choose another fill.")
        planes = value[None] if axes == "hw" else value if axes == "chw" else value.swapaxes(1, 2).swapaxes(0, 1)
        sample.add(name, self if axes == self._axes else self._with(_axes=axes), Planes(planes))

    def _hold(self, sample: LazySample, name: str, value: Any) -> None:
        if axes_of(value, sample.size):
            self._enter(sample, name, value)
        else:
            sample.hold(name, self, value, Plain())

    def _accepts(self, value: Any) -> bool:
        return is_raster(value)

    def _move(self, value: Any, stage: Stage, sample: LazySample) -> Layer:
        window = stage.window.copy()
        window.filter = FILTERS[self.interpolation]
        return Layer(value, window, fill=self.fill)

    def _collate(self, values: list[Any], example: Layer | None, table: Table) -> Any:
        if example is None:
            example = Layer(Planes(np.zeros((1, 1, 1), np.float32)), Window(1, 1), fill=self.fill)
        return table.values(values, example, self._axes)

    def _can_collate(self, other: Kind) -> bool:
        return other._is_absent or (isinstance(other, Dense) and other._axes == self._axes)

    def _shrink(self, value: Layer, shrinker: Shrinker) -> Layer:
        return shrinker.values(value)


def can_hold(raster: Any, number: float) -> bool:
    """Whether the raster's dtype has this number."""
    dtype = as_array(raster[:0]).dtype
    if dtype.kind == "b":
        return number in (0, 1)
    return dtype.kind not in "iu" or (
        float(number).is_integer() and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    )
