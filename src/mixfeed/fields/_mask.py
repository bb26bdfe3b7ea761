"""A class at every pixel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture
from mixfeed._sample.kind import Kind, Stage
from mixfeed._sample.layer import Layer
from mixfeed._sample.window import Window
from mixfeed.fields._arrays import as_array, axes_of, is_raster, is_tensor, number_kind, shape_of, wrong_size
from mixfeed.fields._dense import Dense, can_hold
from mixfeed.fields._plain import Plain

if TYPE_CHECKING:
    from mixfeed._sample.render import Shrinker
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table

IGNORE_INDEX = 255


class Mask(Kind):
    """``(H, W)`` class indices, resampled by centred nearest neighbour. A batch has int64 ``(B, H, W)``.

    Args:
        ignore_index: The label of padding.

    Example:
        ``Mask(ignore_index=-100)``
    """

    _moves = True
    _covers_image = True
    _table: np.ndarray | None = None
    """For a source's files: the label of each stored value."""

    def __init__(self, ignore_index: int = IGNORE_INDEX) -> None:
        self.ignore_index = check_int("ignore_index", ignore_index)

    def _open(self, value: Picture, size: tuple[int, int]) -> Layer:
        return Layer(value, Window(*size), fill=self.ignore_index, table=self._table)

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        labels = value.whole() if isinstance(value, Picture) else as_array(value)
        if labels.shape in ((1, *sample.size), (*sample.size, 1)):
            labels = labels.reshape(sample.size)
        if labels.shape[:2] == sample.size and labels.ndim == 3:
            raise MixfeedError(
                f"{name!r} has size {labels.shape}, but a mask has one class at each pixel. Turn its colours into "
                "indices, or declare it as Dense('nearest')."
            )
        if labels.shape != sample.size:
            raise wrong_size(name, labels.shape, sample.size)
        if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
            raise MixfeedError(f"{name!r} is a Mask, but holds fractions. Declare it as Dense() to keep them.")
        sample.add(name, self, self._open(Picture(labels), sample.size))

    def _hold(self, sample: LazySample, name: str, value: Any) -> None:
        axes = axes_of(value, sample.size)
        if axes is None:
            sample.hold(name, self, value, Plain())
        elif is_tensor(value) and (axes != "hw" or str(value.dtype) != "torch.int64"):
            fill = self.ignore_index if can_hold(value, self.ignore_index) else 0
            sample.hold(name, self, value, Dense("nearest", fill))
        else:
            self._enter(sample, name, value)

    def _accepts(self, value: Any) -> bool:
        return is_raster(value) and number_kind(value) != "f" and (len(shape_of(value)) == 2 or 1 in shape_of(value))

    def _move(self, value: Layer, stage: Stage, sample: LazySample) -> Layer:
        return Layer(value, stage.window, fill=self.ignore_index)

    def _relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        return self._mapped(as_array(value, np.int64), table)

    def _for_classes(self, table: np.ndarray, count: int) -> Kind:
        return self._with(_table=self._mapped(np.arange(2**16) if self._table is None else self._table, table))

    def _mapped(self, labels: np.ndarray, table: np.ndarray) -> np.ndarray:
        if self.ignore_index >= 0 and self.ignore_index in table:
            raise MixfeedError(f"A class would get the label {self.ignore_index}, which is ignore_index. Set another.")
        is_class = (labels >= 0) & (labels < len(table)) & (labels != self.ignore_index)
        new = np.where(table >= 0, table, self.ignore_index)
        return np.where(is_class, new.take(labels, mode="clip"), labels)

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        return table.labels(values, self.ignore_index)

    def _shrink(self, value: Layer, shrinker: Shrinker) -> Layer:
        return shrinker.labels(value)

    def _as_delivered(self) -> Kind:
        return self if self._table is None else self._with(_table=None)
