"""What a sample asks of a field's kind, and the schema that gives each field one."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from mixfeed._sample.affine import Affine, Rectangle
from mixfeed._sample.layer import PendingOperation
from mixfeed._sample.warp import Warp
from mixfeed._sample.window import Window

if TYPE_CHECKING:
    from mixfeed._sample.operations import FloatFormat
    from mixfeed._sample.render import Shrinker
    from mixfeed._sample.sample import LazySample
    from mixfeed._sample.table import Table

_Kind = TypeVar("_Kind", bound="Kind")


class Stage(NamedTuple):
    """A run of transforms that folds into one resample."""

    window: Window | Warp
    operations: Sequence[PendingOperation]
    format: FloatFormat | None


class Placement(NamedTuple):
    """Where the original image lies now."""

    affine: Affine
    content: Rectangle


class Misfit(Exception):
    """An annotation was made on an image of another size. The argument is that height and width."""


class Kind:
    """Says how a field enters a sample, moves, is filtered and is collated. By default, it is left alone."""

    _moves = False
    """Whether ``_move`` does anything."""
    _is_image = False
    _covers_image = False
    """Whether the field has a value for each pixel."""
    _scale = 1
    """For an image: how many times the first image's size it has."""
    _per_object = False
    """Whether the field has a row for each object."""
    _finds_objects = False
    """Whether ``_survivors`` tells which objects are left. The first such field of a group decides."""
    _group = ""
    """Fields that describe the same objects share a group."""
    _has_branches = False
    """Whether the value is a list of samples, on which later transforms run in place of this one."""
    _is_nested = False
    """Whether ``_complete`` builds the field out of others."""
    _inferred = False
    """Whether the kind is only our reading of a field that nobody declared."""
    _is_absent = False
    """Whether the value is None, which any kind's column can hold."""
    _in_fractions = False
    """Whether a record's coordinates are fractions of the image's width and height, which only opening it tells."""
    _declared: Kind | None = None
    """For an absent value: the kind of its column, if no row has one."""

    def _open(self, value: Any, size: tuple[int, int]) -> Any:
        """A moving field's value in a built-in source's record, in the form that the other methods take."""
        return value

    def _enter(self, sample: LazySample, name: str, value: Any) -> None:
        """Check a value from user code, and add it to ``sample`` in the form that the other methods take."""
        sample.add(name, self, value)

    def _hold(self, sample: LazySample, name: str, value: Any) -> None:
        """``_enter`` for a value that is to be delivered as it is, unless geometry follows."""
        self._enter(sample, name, value)

    def _accepts(self, value: Any) -> bool:
        """Whether a field still has this kind when a function has given it this value."""
        return True

    def _for_built_ins(self, value: Any) -> Any:
        """An image from user code, as built-in transforms take it."""
        return value

    def _move(self, value: Any, stage: Stage, sample: LazySample) -> Any:
        return value

    def _survivors(self, value: Any) -> np.ndarray:
        raise NotImplementedError

    def _select(self, value: Any, objects: np.ndarray) -> Any:
        """The rows of these objects."""
        raise NotImplementedError

    def _objects_dropped(self, sample: LazySample, name: str, count: int) -> None:
        """Tells a field that is not filtered that the sample's ``count`` objects are no longer the same."""

    def _join(self, values: list[Any], sample: LazySample, name: str) -> Any:
        """The value of a sample that was made of several. Its own comes first."""
        return values[0]

    def _covered(self, value: Any, covered: np.ndarray) -> Any:
        """The value, now that the pixels in the bool (h, w) array ``covered`` show another image."""
        return value

    def _relabel(self, value: Any, table: np.ndarray, count: int) -> Any:
        """A record's value under a class map. ``table`` has each label's new one below ``count``, or -1 to drop it."""
        return value

    def _for_classes(self, table: np.ndarray, count: int) -> Kind:
        """The kind under that map."""
        return self

    def _collate(self, values: list[Any], example: Any, table: Table) -> Any:
        """The batch's column. A row that lacks the field has None, and may be modelled on ``example``."""
        raise NotImplementedError

    def _can_collate(self, other: Kind) -> bool:
        """Whether this kind's column can hold rows of the other's too."""
        return type(self) is type(other) or other._is_absent

    def _complete(self, name: str, columns: dict[str, Any], table: Table) -> None:
        """Change ``columns`` once all their pixels are drawn."""

    def _row(self, column: Any, value: Any) -> Any:
        """The sample's own value, from a column of one row."""
        return column[0]

    def _shrink(self, value: Any, shrinker: Shrinker) -> Any:
        """The finished value, with each of its layers put through ``shrinker``."""
        return value

    def _as_delivered(self) -> Kind:
        """The kind that reads this kind's own output rightly, after user code has had it."""
        return self

    def _with(self: _Kind, **attributes: Any) -> _Kind:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if getattr(self, name, None) is not None]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Schema(Mapping[str, Kind]):
    """Each field's kind. The first image sets the sample's size. Samples share a schema until one changes it."""

    __slots__ = ("branches", "images", "kinds", "leaders", "moving", "pictures", "texts")

    def __init__(self, kinds: Mapping[str, Kind] | None = None, texts: Sequence[str] = ()) -> None:
        self.kinds: dict[str, Kind] = {}
        self.pictures: list[str] = []
        """The fields that a record holds as a ``PictureFile``."""
        self.texts = texts
        """The fields that a record holds as a ``TextFile``, if it has them."""
        self.moving: list[tuple[str, Kind]] = []
        self.images: list[str] = []
        self.leaders: dict[str, str] = {}
        """For each group of objects, the field that decides which of them stay."""
        self.branches: str | None = None
        for name, kind in kinds.items() if kinds else ():
            self.append(name, kind)

    def append(self, name: str, kind: Kind) -> None:
        self.kinds[name] = kind
        if kind._moves:
            self.moving.append((name, kind))
        if kind._is_image:
            self.images.append(name)
        if kind._covers_image and not kind._per_object:
            self.pictures.append(name)
        if kind._finds_objects:
            self.leaders.setdefault(kind._group, name)
        if kind._has_branches:
            self.branches = name

    def __getitem__(self, name: str) -> Kind:
        return self.kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def __repr__(self) -> str:
        return repr(self.kinds)
