"""A mask for each object."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Planes
from mixfeed._sample.kind import Kind, Misfit, Stage
from mixfeed._sample.layer import Layer, Outline
from mixfeed.fields._arrays import as_array, has_rows, is_array, is_tensor, wrong_size
from mixfeed.fields._per_object import PerObject

if TYPE_CHECKING:
    from mixfeed._sample.render import Shrinker
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table


class InstanceMasks(Kind):
    """``(n, H, W)``, or a list of ``(H, W)``, that is not 0 where each object is. Filtered with the boxes.

    A batch has a list of bool ``(n, H, W)`` tensors, padded like its images.

    Example:
        ``fields={"gt_masks": InstanceMasks()}``
    """

    # Inside a sample the value is a list of drawables, or one bool array that nothing else refers to.

    _moves = True
    _covers_image = True
    _per_object = True

    def _open(self, value: list[Any], size: tuple[int, int]) -> list[Any]:
        for shape in value:
            if isinstance(shape, dict) and tuple(shape["size"]) != size:
                raise Misfit(shape["size"])
        if self._in_fractions:
            value = [[(np.reshape(polygon, (-1, 2)) * size[::-1]).ravel() for polygon in shape] for shape in value]
        return [shape if type(shape) is Planes else Outline(shape, *size) for shape in value]

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        if not has_rows(value):
            raise MixfeedError(f"{name!r} must be (n, H, W), or a list of (H, W), not a {type(value).__name__}.")
        drawables = [one if type(one) is Outline else _bitmap(name, one, sample.size) for one in value]
        sample.add(name, self, drawables)

    def _hold(self, sample: LazySample, name: str, value: Any) -> None:
        if not is_tensor(value):
            self._enter(sample, name, value)
        elif str(value.dtype) == "torch.bool" and value.shape[1:] == sample.size:
            sample.add(name, self, as_array(value))
        else:
            sample.hold(name, self, value, PerObject())

    def _accepts(self, value: Any) -> bool:
        return has_rows(value)

    def _move(self, value: Any, stage: Stage, sample: LazySample) -> Any:
        if isinstance(value, np.ndarray):
            if not len(value) or stage.window.shows_all_of(Planes(value)):
                return value if len(value) else []
            value = [Planes(bitmap[None]) for bitmap in value]
        return [Layer(drawable, stage.window) for drawable in value]

    def _select(self, value: Any, objects: np.ndarray) -> Any:
        return value[objects] if is_array(value) else [value[row] for row in objects.tolist()]

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        if all(isinstance(value, np.ndarray) for value in values):
            return np.concatenate(values)
        return [Planes(one[None]) if isinstance(one, np.ndarray) else one for value in values for one in value]

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        return table.bitmaps([[] if value is None else value for value in values])

    def _shrink(self, value: Any, shrinker: Shrinker) -> Any:
        return value if isinstance(value, np.ndarray) else shrinker.bitmaps(value)


def _bitmap(name: str, mask: Any, size: tuple[int, int]) -> Planes:
    bitmap = as_array(mask)
    if bitmap.shape != size:
        raise wrong_size(name, bitmap.shape, size)
    return Planes(bitmap.astype(bool, copy=False)[None])
