"""A source's column of labels, and the change of classes that a view makes to columns, schemas and samples."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError, SourceError, counted, nearest
from mixfeed._index.classes import LabelSpace, check_classes
from mixfeed._index.columns import offsets_of
from mixfeed._index.listing import composed
from mixfeed._plan.factors import Labels
from mixfeed.fields import Mask, PerObject
from mixfeed.fields._arrays import as_array, has_rows, is_raster, torchvision_type
from mixfeed.fields._forms import count_objects
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind, did_not_follow
from mixfeed.fields._labels import NO_LABEL, Classes
from mixfeed.fields._nested import PER_IMAGE_MEMBERS
from mixfeed.fields._schema import Declared, Schema
from mixfeed.sources._records import Annotations, FieldMistake, LocatedFile, Record

_ROWS = PerObject()
_PER_OBJECT = dict.fromkeys(("masks", "keypoints", "area", "iscrowd"), _ROWS)
_HOLD_CLASSES = ("label", "tags", "classes", "labels", "mask")


class LabelLists(Sequence[np.ndarray]):
    """An array of classes for each sample, with no Python object kept for any."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return LabelLists(self.labels.of_images(np.array(row, np.int64)))
        return self.labels.values[self.labels.offsets[row] : self.labels.offsets[row + 1]]


LabelColumn = np.ndarray | LabelLists
"""int64 ``(n,)`` with a negative number for no label, or several labels for each sample."""


def as_label_column(given: Any, length: int) -> LabelColumn | None:
    """From a whole number, or a list of them, for each sample. None for anything else."""
    if not hasattr(given, "__len__") or len(given) != length or not length:
        return None
    if isinstance(given, LabelLists):
        return given
    try:
        if np.ndim(given[0]) == 0 and not isinstance(given[0], (set, frozenset)):
            return np.asarray(given).astype(np.int64, casting="same_kind", copy=False)
        labels = Labels(np.fromiter(chain.from_iterable(given), np.int64), offsets_of(map(len, given)))
    except (TypeError, ValueError, KeyError):
        return None
    return LabelLists(labels) if labels.values.min(initial=0) >= 0 else None


def as_labels(column: LabelColumn) -> Labels:
    return column.labels if isinstance(column, LabelLists) else Labels.one_each(column)


class Relabelling(NamedTuple):
    table: np.ndarray | None
    """Each old label's new one, or -1 if it is dropped. None turns ``label`` into ``tags``, and changes no class."""
    classes: list[str]

    @classmethod
    def by_name(
        cls, title: str, old_names: Sequence[str], labels: Labels | None, mapping: Any, classes: Any
    ) -> Relabelling:
        """From the arguments of ``map_classes``. A class that ``labels`` lack need not be among ``classes``."""
        if not len(old_names):
            raise SourceError(f"{title} has no class names to map. Give it classes=.")
        if labels is not None and labels.values.max(initial=0) >= len(old_names):
            raise SourceError(
                f"{title} has the label {labels.values.max()}, but only {counted(len(old_names), 'classes')}. Name "
                "them all."
            )
        renamed = _check_mapping(mapping, old_names)
        new_names = [renamed.get(composed(str(name)), str(name)) for name in old_names]
        kept = {label: name for label, name in enumerate(new_names) if name is not None}
        space = check_classes(classes) or LabelSpace.of(list(dict.fromkeys(kept.values())))
        used = set(kept) if labels is None else set(np.unique(labels.values).tolist()) & set(kept)
        try:
            new_labels = space.labels_of([name or "" for name in new_names], used)
        except SourceError as error:
            raise SourceError(f"{title}, after map_classes: {error}") from None
        table = np.array([new if label in kept else -1 for label, new in enumerate(new_labels)], np.int64)
        return cls(table, space.names)

    def of_column(self, column: LabelColumn) -> LabelColumn:
        if self.table is None:
            return LabelLists(as_labels(column))
        if not isinstance(column, LabelLists):
            return np.where(column >= 0, self.table[column.clip(0)], NO_LABEL)
        values = self.table[column.labels.values]
        kept_before = np.append(0, np.cumsum(values >= 0))
        return LabelLists(Labels(values[values >= 0], kept_before[column.labels.offsets]))

    def of_kinds(self, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        if self.table is None:
            return {name: kind for name, kind in kinds.items() if name != "label"} | {"tags": KINDS["tags"]}
        return {name: kind.for_classes(self.table, len(self.classes)) for name, kind in kinds.items()}

    def of_record(self, record: Record, schema: Schema) -> Record:
        """Masks stay as they are, since ``of_kinds`` has given their kinds the new labels."""
        kinds = {name: kind for name, kind in schema.kinds.items() if type(kind) is not Mask}
        file = record.get("boxes")
        if type(file) is not LocatedFile or (parse := file.parse) is None:
            return self._of_values(record, kinds)

        def parse_and_relabel(data: bytes, name: str) -> Annotations:
            fields, size = parse(data, name)
            return Annotations(self._of_values(fields, kinds), size)

        return record | {"boxes": LocatedFile(file.blob, parse=parse_and_relabel)}

    def of_item(self, item: Any, declared: Declared, title: str) -> Any:
        """A dataset's dict, ``(image, label)`` or ``(image, target)``, in the form that it has."""
        is_pair = isinstance(item, (tuple, list)) and len(item) == 2
        if is_pair and isinstance(item[1], Mapping):
            return item[0], self._of_dict(item[1], declared, title, is_target=True)
        if is_pair and np.ndim(item[1]) == 0:
            changed = self._of_dict({"image": item[0], "label": item[1]}, declared, title)
            return (item[0], changed["label"]) if "label" in changed else changed
        return self._of_dict(item, declared, title)

    def _of_dict(self, item: Any, declared: Declared, title: str, is_target: bool = False) -> dict[str, Any]:
        """``is_target`` says that this is the second of ``(image, target)``."""
        if not isinstance(item, Mapping) or not any(key in item for key in _HOLD_CLASSES):
            raise FieldMistake(
                f"map_classes needs items with one of {_HOLD_CLASSES}. Name theirs with Dataset(rename=)."
            )
        kinds, doubtful = _kinds_of(item, declared, is_target)
        changed = self._of_values(dict(item), kinds)
        if "label" in changed and int(np.min(changed["label"])) < 0 <= int(np.min(item["label"])):
            raise FieldMistake(
                "map_classes can drop samples only if the dataset has the attribute `labels`. Give it one."
            )
        if count_objects(changed, kinds) != count_objects(item, kinds):
            _restore_types(changed, item, kinds)
            if doubtful:
                raise FieldMistake(f"{title}: {did_not_follow(doubtful[0])}")
        return changed

    def _of_values(self, values: Record, kinds: Mapping[str, Kind]) -> Record:
        if self.table is None:
            label = NO_LABEL if values["label"] is None else int(values["label"])
            return {name: value for name, value in values.items() if name != "label"} | {"tags": [label] * (label >= 0)}
        changed = dict(values)
        classes = None
        for name, kind in kinds.items():
            if values.get(name) is not None:
                changed[name] = self._of_field(name, values[name], kind)
                classes = changed[name] if type(kind) is Classes else classes
        if classes is None or as_array(classes).min(initial=0) >= 0:
            return changed
        objects = np.flatnonzero(as_array(classes) >= 0)
        for name, kind in kinds.items():
            if kind.per_object and values.get(name) is not None:
                if not has_rows(changed[name]) or len(changed[name]) != len(classes):
                    raise FieldMistake(
                        f"{name!r} must have an entry for each of the sample's {counted(len(classes), 'objects')}."
                    )
                changed[name] = kind.select(changed[name], objects)
        return changed

    def _of_field(self, name: str, value: Any, kind: Kind) -> Any:
        assert self.table is not None
        try:
            return kind.relabel(value, self.table, len(self.classes))
        except (IndexError, TypeError, ValueError) as error:
            raise FieldMistake(
                f"map_classes met a label in {name!r} that `classes` does not name ({error}). Name them all."
            ) from error
        except MixfeedError as error:
            raise FieldMistake(str(error)) from error


def view_identity(whole: str, rows: np.ndarray | None, relabelling: Relabelling | None) -> str:
    """The identity of a view of a source whose identity is ``whole``."""
    digest = hashlib.sha256(whole.encode())
    for array in (rows, relabelling.table if relabelling else None):
        digest.update(b"all" if array is None else array.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def _check_mapping(mapping: Any, old_names: Sequence[str]) -> dict[str, str | None]:
    if not isinstance(mapping, Mapping):
        raise SourceError(f"map_classes needs a mapping such as {{'truck': 'vehicle', 'kite': None}}, not {mapping!r}.")
    known = dict.fromkeys(composed(str(name)) for name in old_names)
    for old, new in mapping.items():
        if composed(str(old)) not in known:
            raise SourceError(f"map_classes names an unknown class, {old!r}. {nearest(old, list(known))}")
        if not isinstance(new, (str, type(None))):
            raise SourceError(f"map_classes maps {old!r} to {new!r}. Give a name, or None. For labels, pass classes=.")
    return {composed(str(old)): new for old, new in mapping.items()}


def _kinds_of(item: Mapping[str, Any], declared: Declared, is_target: bool) -> tuple[dict[str, Kind], list[str]]:
    """The kinds that a loader would read, and the other fields that have a row for each object."""
    prefix = "label." if is_target else ""
    own = {name.removeprefix(prefix): kind for name, kind in declared.kinds.items()}
    own = {name: kind for name, kind in own.items() if name not in _HOLD_CLASSES}
    kinds: dict[str, Kind] = {**KINDS, "mask": declared.mask, "labels": KINDS["tags"]}
    count = count_objects(item, own)
    with_rows = [name for name, value in item.items() if has_rows(value) and len(value) == count]
    if "boxes" in item or "oriented_boxes" in item or "labels" in with_rows:
        kinds |= {**_PER_OBJECT, "labels": KINDS["classes"]}
    kinds |= own
    doubtful = []
    for name in with_rows:
        value = item[name]
        is_typed = torchvision_type(value) == "BoundingBoxes" or (
            torchvision_type(value) in ("KeyPoints", "Mask") and value.ndim == 3
        )
        may_be_picture = is_raster(value) and getattr(value, "ndim", 0) == 3
        if name in kinds or name in PER_IMAGE_MEMBERS or (may_be_picture and not is_typed):
            continue
        if is_typed or is_target:
            kinds[name] = _ROWS
        else:
            doubtful.append(name)
    return kinds, doubtful


def _restore_types(changed: dict[str, Any], item: Mapping[str, Any], kinds: Mapping[str, Kind]) -> None:
    """Some rows of a ``tv_tensor`` are a plain tensor, which no longer tells its boxes' format."""
    for name, kind in kinds.items():
        if kind.per_object and torchvision_type(item.get(name)):
            from torchvision import tv_tensors  # it is installed, since it made them

            changed[name] = tv_tensors.wrap(changed[name], like=item[name])
