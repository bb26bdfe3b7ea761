"""Keypoints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.arguments import is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.kind import Kind, Stage
from mixfeed.fields._arrays import as_array, as_numbers, torchvision_type
from mixfeed.fields._per_object import Numbers
from mixfeed.fields._plain import warn_if_per_object
from mixfeed.fields._sides import Mirror, check_swap, mirror_of

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table


class Keypoints(Numbers):
    """``(n, K, 3)`` points: x and y in pixels, and visibility. A point that leaves the image becomes (0, 0, 0).

    Points without visibility, ``(n, K, 2)``, keep their coordinates outside the image. Without the first axis they
    belong to no box. A batch has a list of float32 tensors.

    Args:
        names: The K names. In a mirror, those that differ only in their side change places.
        swap: Pairs of names or numbers that change places too. Give ``[]`` if the keypoints have no sides.

    Example:
        ``Keypoints(names=["nose", "near_eye", "off_eye"], swap=[("near_eye", "off_eye")])``
    """

    _moves = True
    _dtype = np.float32
    _centre = 0.0
    """What makes coordinates continuous. torchvision's have pixel centres at whole numbers."""

    def __init__(self, names: Sequence[str] | None = None, swap: Sequence[Sequence[str | int]] | None = None) -> None:
        if names is not None and not (is_sequence(names) and all(isinstance(name, str) for name in names)):
            raise MixfeedError(f"The keypoints' names must be a list of strings, not {names!r}.")
        self.names = None if names is None else [str(name) for name in names]
        self.swap = check_swap(swap)
        self._mirror = None if self.names is None else mirror_of(len(self.names), self.names, self.swap)

    def _open(self, value: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return value * np.array([size[1], size[0], 1], np.float32) if self._in_fractions else value

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        points = as_numbers(name, value, np.float32)
        if points.shape == (0,):
            points = points.reshape(0, len(self.names or ()), 3)
        if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
            raise MixfeedError(f"{name!r} must be (n, K, 3): x, y, visibility. They are {points.shape}.")
        if points.size and 0 < points[..., :2].max() <= 1 and min(sample.size) > 8:
            warn(f"{name!r} is read in pixels, but runs only from 0 to 1. Multiply by the image's size.", once=True)
        centre = 0.5 if torchvision_type(value) else self._centre
        sample.add(name, self._with(_per_object=points.ndim == 3, _centre=centre), points)

    def _move(self, value: np.ndarray, stage: Stage, sample: LazySample) -> np.ndarray:
        window = stage.window
        positions = window.project(value[..., :2].astype(np.float64) + self._centre)
        return self._placed(value, positions, window.corners, window.mirrored, sample)

    def _placed(
        self, before: np.ndarray, positions: np.ndarray, corners: Any, mirrored: bool, sample: LazySample
    ) -> np.ndarray:
        """The keypoints at their new, continuous ``positions``. The image lies between ``corners``."""
        moved = np.concatenate([positions - self._centre, before[..., 2:]], axis=-1)
        if before.shape[-1] == 3:
            low, high = corners
            visible = (before[..., 2] > 0) & ((positions >= low) & (positions <= high)).all(axis=-1)
            moved = np.where(visible[..., None], moved, 0)
        if mirrored and moved.size:
            order = np.broadcast_to(self._mirror_order(moved.shape[-2], sample), moved.shape[:-1])
            moved = np.take_along_axis(moved, order[..., None], axis=-2)
        return moved.astype(np.float32)

    def _mirror_order(self, count: int, sample: LazySample) -> np.ndarray:
        mirror = self._mirror or mirror_of(count, None, self.swap)
        if len(mirror.order) != count:
            raise MixfeedError(f"There are {count} keypoints to an object, but {len(mirror.order)} names for them.")
        _report(mirror)
        return mirror.order

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        if not self._per_object:
            raise MixfeedError(
                f"{name!r} belongs to no object, so images cannot be mixed. Give it the shape (1, K, 3)."
            )
        return super()._join(values, sample, name)

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        shaped = next((value for value in values if value is not None and value.size), example)
        # A row without objects may not tell how many keypoints each has.
        values = [shaped[:0] if np.shape(value)[:2] == (0, 0) else value for value in values]
        return super()._collate(values, example, table)

    def _covered(self, value: np.ndarray, covered: np.ndarray) -> np.ndarray:
        """As in COCO, 1 means labelled but hidden."""
        if value.shape[-1] == 2:
            return value
        x, y = np.moveaxis(
            (value[..., :2] + self._centre).astype(int).clip(0, np.array(covered.shape[::-1]) - 1), -1, 0
        )
        hidden = value.copy()
        hidden[..., 2] = np.where(covered[y, x], np.minimum(value[..., 2], 1), value[..., 2])
        return hidden

    def _objects_dropped(self, sample: LazySample, name: str, count: int) -> None:
        if self.names is None:
            warn_if_per_object(sample, name, count)


class ClassKeypoints(Keypoints):
    """Keypoints whose names depend on the object's class.

    Args:
        count: K. A class with fewer names has only the first of them.
        names: For each class, its names, or None.
        swap: As in ``Keypoints``. A pair of names holds for the classes that have both.
        class_field: The field that has each object's class.
    """

    def __init__(self, count: int, names: Sequence[Sequence[str] | None], swap: Any, class_field: str) -> None:
        super().__init__(None, swap)
        self._class_field = class_field
        named = [own for own in names if own]
        for pair in self.swap or ():
            fitting = next((own for own in named if _has(own, pair)), named[0] if named else None)
            mirror_of(count, fitting, [pair])  # which refuses a pair that no class has
        self._mirrors = [mirror_of(count, own, self._swap_for(own)) for own in names]
        described = [mirror for mirror, own in zip(self._mirrors, names) if own] or self._mirrors
        # One order for all is kept where it will do, since it still holds after a function has changed the classes.
        if all(np.array_equal(mirror.order, described[0].order) for mirror in described):
            self._mirror = max(described, key=lambda mirror: mirror.doubt, default=None)

    def _for_classes(self, table: np.ndarray, count: int) -> Kind:
        by_label = dict(reversed(list(zip(table.tolist(), self._mirrors))))
        kept = [(by_label[new], own) for new, own in zip(table.tolist(), self._mirrors) if new >= 0]
        if self._mirror is None and not all(np.array_equal(first.order, own.order) for first, own in kept):
            raise MixfeedError("map_classes merges classes whose keypoints pair up differently. Keep them apart.")
        return self._with(_mirrors=[by_label.get(label, self._mirrors[0]) for label in range(count)])

    def _swap_for(self, names: Sequence[str] | None) -> list[Any] | None:
        return None if self.swap is None else [pair for pair in self.swap if _has(names or (), pair)]

    def _mirror_order(self, count: int, sample: LazySample) -> np.ndarray:
        if self._mirror is not None:
            return super()._mirror_order(count, sample)
        if self._class_field not in sample.values:
            raise MixfeedError(f"Left and right keypoints differ by class here, so a flip needs {self._class_field!r}.")
        mirrors = [self._mirrors[label] for label in as_array(sample.values[self._class_field]).tolist()]
        for mirror in mirrors:
            _report(mirror)
        return np.array([mirror.order for mirror in mirrors])

    def __repr__(self) -> str:
        return "Keypoints()"


def _has(names: Sequence[str], pair: Sequence[str | int]) -> bool:
    return all(isinstance(member, int) or member in names for member in pair)


def _report(mirror: Mirror) -> None:
    if mirror.doubt:
        warn(
            f"An image was mirrored, but its keypoints {mirror.doubt}, so those did not change places. Name the pairs "
            "with Coco(swap=[(a, b), ...]) or fields.Keypoints(swap=), or pass swap=[] if there are none.",
            once=True,
        )
