"""Keypoints, and which of them change places in a mirror."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import check_int, is_sequence
from mixfeed._base.errors import MixfeedError, counted, nearest, some
from mixfeed.fields._arrays import as_array, as_numbers
from mixfeed.fields._boxes import are_fractions
from mixfeed.fields._kind import Kind, Motion, Points, Size

Pair = tuple[str | int, str | int]

_WORD_START = re.compile(r"(?<=[A-Za-z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SOUNDS_SIDED = re.compile(r"left|(?<!up)right|(?<![a-z])(near|off)|(?<![a-z])([lr]|[lr][fhbt]|[fhb][lr]|far)(?![a-z])")
_SLACK = 1e-6  # rounding error must not push a point on the image's edge outside


class Keypoints(Points):
    """``(n, K, 3)`` points: x and y in pixels, and visibility. A point that leaves the image becomes (0, 0, 0).

    Points without visibility, ``(n, K, 2)``, keep their coordinates outside the image. Without the first axis they
    belong to no box. A batch has a list of float32 tensors.

    Args:
        names: The K names. In a mirror, those that differ only in their side change places.
        swap: Pairs of names or numbers that change places too. Give ``[]`` if the keypoints have no sides.

    Attributes:
        centre: What makes coordinates continuous. torchvision's and COCO's have pixel centres at whole numbers.

    Example:
        ``Keypoints(names=["nose", "near_eye", "off_eye"], swap=[("near_eye", "off_eye")])``
    """

    centre = 0.0

    def __init__(self, names: Sequence[str] | None = None, swap: Sequence[Sequence[str | int]] | None = None) -> None:
        if names is not None and not (is_sequence(names) and all(isinstance(name, str) for name in names)):
            raise MixfeedError(f"The keypoints' names must be a list of strings, not {names!r}.")
        self.names = None if names is None else [str(name) for name in names]
        self.swap = check_swap(swap)
        self._mirror = None if self.names is None else mirror_of(len(self.names), self.names, self.swap)

    def convert(self, name: str, value: Any, size: Size) -> np.ndarray:
        points = as_numbers(name, value, np.float32)
        if points.shape == (0,):
            points = points.reshape(0, len(self.names or ()), 3)
        if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
            raise MixfeedError(f"{name!r} must be (n, K, 3): x, y, visibility. They are {points.shape}.")
        return points * np.array([size[1], size[0], 1], np.float32) if self.in_fractions else points

    def check(self, name: str, value: np.ndarray, size: Size) -> None:
        if value.size and are_fractions(value[..., :2], size):
            raise MixfeedError(f"{name!r} runs only from 0 to 1, but must be pixels. Multiply by the image's size.")

    def to_points(self, value: np.ndarray) -> np.ndarray:
        return value[..., :2].astype(np.float64) + self.centre

    def from_points(self, value: np.ndarray, points: np.ndarray, motion: Motion) -> np.ndarray:
        moved = np.concatenate([points - self.centre, value[..., 2:]], axis=-1)
        if value.shape[-1] == 3:
            is_inside = (points + _SLACK >= motion.content[:2]) & (points - _SLACK <= motion.content[2:])
            is_visible = (value[..., 2] > 0) & is_inside.all(axis=-1)
            moved = np.where(is_visible[..., None], moved, 0)
        if motion.is_mirrored and moved.size:
            order = np.broadcast_to(self._mirror_order(value, motion.fields), moved.shape[:-1])
            moved = np.take_along_axis(moved, order[..., None], axis=-2)
        return moved

    def covered(self, value: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """As in COCO, the visibility 1 means labelled but hidden."""
        if value.shape[-1] == 2:
            return value
        far_corner = np.array(pixels.shape[::-1]) - 1
        x, y = np.moveaxis(self.to_points(value).astype(int).clip(0, far_corner), -1, 0)
        hidden = value.copy()
        hidden[..., 2] = np.where(pixels[y, x], np.minimum(value[..., 2], 1), value[..., 2])
        return hidden

    def join(self, values: Sequence[Any]) -> Any:
        if not self.per_object:
            raise MixfeedError("Keypoints that belong to no object cannot be mixed. Give them the shape (1, K, 3).")
        return super().join(values)

    def collate(self, values: list[Any], example: Any) -> Any:
        # A row without objects may not tell how many keypoints each has.
        shaped = next((value for value in values if value is not None and value.size), example)
        return super().collate([shaped[:0] if np.shape(value)[:2] == (0, 0) else value for value in values], example)

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, Keypoints)

    @property
    def _can_mirror(self) -> bool:
        """Whether it is known which points change places."""
        return not self._mirror.doubt if self._mirror else self.swap is not None

    def _mirror_order(self, value: np.ndarray, fields: Mapping[str, Any]) -> np.ndarray:
        count = value.shape[-2]
        mirror = self._mirror or mirror_of(count, None, self.swap)
        if len(mirror.order) != count:
            raise MixfeedError(
                f"There are {count} keypoints to an object, but {counted(len(mirror.order), 'names')} for them."
            )
        _refuse_doubt(mirror)
        return mirror.order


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
        # The first flip reports any class's doubt, so that a rare class does not stop the run much later.
        most_doubtful = max(described, key=lambda mirror: mirror.doubt, default=None)
        # One order for all is kept where it will do, since it still holds after a function has changed the classes.
        if all(np.array_equal(mirror.order, described[0].order) for mirror in described) or most_doubtful.doubt:  # type: ignore[union-attr]
            self._mirror = most_doubtful

    def for_classes(self, table: np.ndarray, count: int) -> Kind:
        by_label = dict(reversed(list(zip(table.tolist(), self._mirrors))))
        kept = [(by_label[new], own) for new, own in zip(table.tolist(), self._mirrors) if new >= 0]
        if self._mirror is None and not all(np.array_equal(first.order, own.order) for first, own in kept):
            raise MixfeedError("map_classes merges classes whose keypoints pair up differently. Keep them apart.")
        return self.replace(_mirrors=[by_label.get(label, self._mirrors[0]) for label in range(count)])

    @property
    def _can_mirror(self) -> bool:
        return not (self._mirror and self._mirror.doubt)

    def _swap_for(self, names: Sequence[str] | None) -> list[Any] | None:
        return None if self.swap is None else [pair for pair in self.swap if _has(names or (), pair)]

    def _mirror_order(self, value: np.ndarray, fields: Mapping[str, Any]) -> np.ndarray:
        if self._mirror is not None:
            return super()._mirror_order(value, fields)
        if self._class_field not in fields:
            raise MixfeedError(f"Left and right keypoints differ by class here, so a flip needs {self._class_field!r}.")
        mirrors = [self._mirrors[label] for label in as_array(fields[self._class_field]).tolist()]
        for mirror, points in zip(mirrors, value):
            if points.any():
                _refuse_doubt(mirror)
        return np.array([mirror.order for mirror in mirrors])

    def __repr__(self) -> str:
        return "Keypoints()"


def _has(names: Sequence[str], pair: Sequence[str | int]) -> bool:
    return all(isinstance(member, int) or member in names for member in pair)


def _refuse_doubt(mirror: Mirror) -> None:
    if mirror.doubt:
        raise MixfeedError(
            f"The image is mirrored, but its keypoints {mirror.doubt}. Name the pairs that change places with "
            "swap=[(a, b), ...] on the source or on fields.Keypoints, or pass swap=[] if there are none. A dataset "
            "of your own may give the names as its attribute `keypoint_names`."
        )


class Mirror(NamedTuple):
    order: np.ndarray
    """Each keypoint's counterpart."""
    doubt: str = ""
    """Why the order may be wrong, as the end of "The keypoints ..."."""


def check_swap(swap: Any) -> list[Pair] | None:
    if swap is None:
        return None
    if not is_sequence(swap) or not all(is_sequence(pair) and len(pair) == 2 for pair in swap):
        raise MixfeedError(f"swap must be a list of pairs, such as [('left_eye', 'right_eye'), (3, 4)], not {swap!r}.")
    return [(_check_member(first), _check_member(second)) for first, second in swap]


def mirror_of(count: int, names: Sequence[str] | None, swap: Sequence[Pair] | None) -> Mirror:
    """Pair ``count`` keypoints by ``swap``, and those that it leaves by their names."""
    order = np.arange(count)
    for pair in swap or ():
        first, second = (_place(member, count, names) for member in pair)
        if {order[first], order[second]} != {first, second}:
            raise MixfeedError(f"swap pairs one of {pair} with two different keypoints. Name each once.")
        order[first], order[second] = second, first
    words = [_WORD_START.sub("_", name).lower() for name in names or ()]
    for first, word in enumerate(words):
        other = _counterpart(word, words)
        if other is not None and order[first] == first and order[other] == other:
            order[first], order[other] = other, first

    if swap is not None:
        return Mirror(order)
    if count > 1 and len({re.sub(r"\d", "", word) for word in words}) <= 1:
        return Mirror(order, "have no names that tell left from right")
    unpaired = [name for i, name in enumerate(names or ()) if order[i] == i and _SOUNDS_SIDED.search(words[i])]
    return Mirror(order, f"have sided names with no counterpart ({some(unpaired)})" if unpaired else "")


def _counterpart(word: str, words: list[str]) -> int | None:
    """The other side of names such as left_eye, L_F_Paw, forelegR1, lank and FL_hoof."""
    all_sides_turned = _SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word)
    one_side_turned = (
        word[: side.start()] + _OTHER_SIDE[side[0]] + word[side.end() :]
        for side in re.finditer(r"left|right|[lr]", word)
    )
    return next((words.index(other) for other in (all_sides_turned, *one_side_turned) if word != other in words), None)


def _check_member(member: Any) -> str | int:
    return member if isinstance(member, str) else check_int("A keypoint's number in swap", member, least=0)


def _place(member: str | int, count: int, names: Sequence[str] | None) -> int:
    if isinstance(member, int):
        if member >= count:
            raise MixfeedError(f"swap has the number {member}, but there are only {count} keypoints, counted from 0.")
        return member
    if member not in (names or ()):
        advice = nearest(member, names) if names else "The keypoints have no names, so give their numbers, from 0."
        raise MixfeedError(f"swap names an unknown keypoint, {member!r}. {advice}")
    return list(names or ()).index(member)
