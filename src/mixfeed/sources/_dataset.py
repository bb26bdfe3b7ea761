"""A user's own map-style dataset, as a source."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from mixfeed._base.arguments import FieldKinds, NestedSource
from mixfeed._base.errors import MixfeedError, SourceError, nearest
from mixfeed._index.columns import offsets_of
from mixfeed._plan.factors import Labels
from mixfeed._sample.kind import Kind
from mixfeed.fields import Keypoints, Mask, Plain
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._mask import IGNORE_INDEX
from mixfeed.sources._base import Source, column
from mixfeed.sources._indexed import Indexed
from mixfeed.sources._relabelling import Relabelling

_RESERVED = ("size", "original_size")


class Dataset(Source):
    """Any map-style dataset, with the kinds of its fields declared.

    A loader takes a dataset without this too, and reads the usual keys. Wrap one to name its other fields, or to have
    its images decoded from ``bytes`` or paths when it has no transform.

    Args:
        dataset: Anything with ``__len__`` and ``__getitem__``. An item is a dict, an image or a tuple.
        fields: Kinds from ``mixfeed.fields``, by each field's new name. ``"objects.bbox"`` names a nested member.
        rename: The dataset's key -> the batch's. For tuples, each position, from 0, needs a name.

    Attributes:
        classes: The dataset's own, if it has them.

    Example:
        ``Dataset(mine, rename={"img": "image"}, fields={"depth": fields.Dense(), "track": fields.PerObject()})``
    """

    _is_declared = True
    """False where a loader has wrapped the dataset by itself."""

    def __init__(
        self, dataset: NestedSource, fields: FieldKinds | None = None, rename: Mapping[Any, str] | None = None
    ) -> None:
        if not is_map_style(dataset):
            raise SourceError(f"Dataset needs an object with __len__ and __getitem__, not a {type(dataset).__name__}.")
        self.dataset = dataset
        self._rename = _check_rename(rename)
        self._fields = check_fields(fields)
        self._title = getattr(dataset, "_title", None) if isinstance(dataset, Source) else type(dataset).__name__  # type: ignore[assignment]
        self._conventions = _conventions_of(dataset, self._fields)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        """The dataset's item, with its fields renamed."""
        item = self.dataset[index]
        if self._rename:
            item = self._renamed(item)
        for name in self._fields if isinstance(item, Mapping) else ():
            _check_declared(name, item)
        return item

    @property
    def classes(self) -> Any:  # type: ignore[override]
        return getattr(self.dataset, "classes", [])

    def _record(self, row: int) -> Any:
        """Unlike a format's, this runs the user's code, which reads what it likes."""
        return self[row]

    def _renamed(self, item: Any) -> dict[Any, Any]:
        if isinstance(item, (tuple, list)):
            # A recipe in JSON or TOML can write a position only as a string.
            item = {place if place in self._rename else str(place): value for place, value in enumerate(item)}
            if not item.keys() <= self._rename.keys():
                raise KeyMistake(f"The item is a tuple of {len(item)}, so rename= must name each position, from 0.")
        if not isinstance(item, Mapping):
            raise KeyMistake(f"rename= needs items that are dicts or tuples, not {type(item).__name__}.")
        for old in self._rename:
            if old not in item:
                raise KeyMistake(f"rename= has {old!r}, which the item lacks. {nearest(old, [*map(str, item)])}")
        renamed = {self._rename.get(key, key): value for key, value in item.items()}
        if len(renamed) < len(item):
            raise KeyMistake(f"rename= gives two of the item's keys, {list(item)}, one name. Rename the other too.")
        return renamed

    @property
    def _identity(self) -> str:
        if isinstance(self.dataset, Source):
            return self.dataset._identity
        labels = self._column("labels")
        if labels is None:
            return ""
        return hashlib.sha256(np.concatenate([labels.values, labels.offsets]).astype("<i8").data).hexdigest()[:16]

    @property
    def _former_identities(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.dataset._former_identities if isinstance(self.dataset, Source) else ("",)

    @property
    def _has_one_label(self) -> bool:
        given = _attribute_of(self.dataset, "labels", "targets")
        if given is None:
            return isinstance(self.dataset, Source) and self.dataset._has_one_label
        return _as_labels(given, len(self)) is not None and _is_one_label(given[0])

    def _view(self, how: str, rows: np.ndarray | None, relabelling: Relabelling | None) -> Source:
        from mixfeed.sources._dataset_view import DatasetView  # which is built on this class

        return DatasetView(f"{self._title}.{how}", self, rows, relabelling)

    def _column(self, name: str) -> Any:
        attributes = {"sizes": ("sizes",), "labels": ("labels", "targets")}[name]
        given = _attribute_of(self.dataset, *attributes)
        if given is None:
            return self.dataset._column(name) if isinstance(self.dataset, Source) else None
        return given if name == "sizes" else _as_labels(given, len(self))

    def _id(self, row: int) -> Any:
        return self.dataset._id(row) if self._is_in_source(row) else self._file(row)

    def _file(self, row: int) -> str | None:
        if self._is_in_source(row):
            return self.dataset._file(row)
        listed = getattr(self.dataset, "samples", None)  # torchvision's folders have (path, label) pairs
        entry = listed[row] if isinstance(listed, list) and row < len(listed) else None
        return entry[0] if isinstance(entry, tuple) and entry and isinstance(entry[0], str) else None

    def _is_in_source(self, row: int) -> bool:
        """A subclass of a format may have more samples than its index."""
        inner = self.dataset
        return isinstance(inner, Dataset) or (isinstance(inner, Indexed) and row < Indexed.__len__(inner))


class KeyMistake(MixfeedError):
    """``fields=`` or ``rename=`` does not fit the items. No substitute would mend that."""


def is_map_style(dataset: Any) -> bool:
    return not isinstance(dataset, (str, bytes)) and hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")


def _attribute_of(dataset: Any, *names: str) -> Any:
    """The first of these attributes that is not None. The columns that every source has do not count."""
    own = (name for name in names if not isinstance(inspect.getattr_static(dataset, name, None), column))
    return next((value for name in own if (value := getattr(dataset, name, None)) is not None), None)


def _as_labels(given: Any, length: int) -> Labels | None:
    """A whole number, or a list of them, for each sample. None for anything else."""
    if not hasattr(given, "__len__") or len(given) != length:
        return None
    try:
        if _is_one_label(given[0]):
            return Labels.one_each(np.asarray(given).astype(np.int64, casting="same_kind"))
        labels = Labels(np.fromiter(chain.from_iterable(given), np.int64), offsets_of(map(len, given)))
    except (TypeError, ValueError):
        return None
    return labels if labels.values.min(initial=0) >= 0 else None


def _is_one_label(value: Any) -> bool:
    return np.ndim(value) == 0 and not isinstance(value, (set, frozenset))


def _conventions_of(dataset: Any, declared: Mapping[str, Kind]) -> Conventions:
    while type(dataset).__module__ == "torch.utils.data.dataset" and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    if isinstance(dataset, Dataset):
        inner = dataset._conventions
        return Conventions({**inner.kinds, **declared}, inner.mask, inner.keypoints)
    ignore_index = _attribute_of(dataset, "ignore_index")
    names = _attribute_of(dataset, "keypoint_names")
    of_format = dataset._schema.get("keypoints") if isinstance(dataset, Indexed) and names is None else None
    keypoints = of_format if isinstance(of_format, Keypoints) else Keypoints(None if names is None else list(names))
    return Conventions(declared, Mask(IGNORE_INDEX if ignore_index is None else ignore_index), keypoints)


def _check_declared(name: str, item: Mapping[Any, Any]) -> None:
    keys: Any = item
    key = name
    parent, _, member = name.partition(".")
    if name not in item and parent in item and member:
        target = item[parent]
        keys = target[0] if isinstance(target, (list, tuple)) and target else target
        key = member
    if isinstance(keys, Mapping) and key not in keys:
        raise KeyMistake(f"fields= declares {name!r}, which the item lacks. {nearest(key, [*map(str, keys)])}")


def check_fields(fields: Any) -> dict[str, Kind]:
    """The argument ``fields``. A list of names makes each ``Plain``."""
    if isinstance(fields, (list, tuple)) and all(isinstance(name, str) for name in fields):
        fields = dict.fromkeys(fields, Plain())
    if not isinstance(fields, (Mapping, type(None))):
        raise SourceError(f"fields must map names to kinds, such as {{'depth': fields.Dense()}}, not {fields!r}.")
    for name, kind in (fields or {}).items():
        if isinstance(kind, type) and issubclass(kind, Kind):
            raise SourceError(f"A kind must be an instance: write {kind.__name__}(), not {kind.__name__}.")
        if not isinstance(name, str) or not isinstance(kind, Kind):
            raise SourceError(f"fields must map names to kinds from mixfeed.fields, not {name!r} to {kind!r}.")
        if name in _RESERVED:
            raise SourceError(f"mixfeed sets {name!r} itself. Give the dataset's field another name with rename=.")
    return dict(fields or {})


def _check_rename(rename: Any) -> dict[Any, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping) or not all(isinstance(new, str) for new in rename.values()):
        raise SourceError(f"rename must map the dataset's keys to names, such as {{'img': 'image'}}, not {rename!r}.")
    return dict(rename)
