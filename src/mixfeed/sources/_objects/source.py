"""From the columns of a detection format's index to its schema and its records."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.columns import Columns, RaggedColumn
from mixfeed._index.index import BuildLog, Index
from mixfeed._plan.factors import Labels
from mixfeed._sample.kind import Kind
from mixfeed._sample.record import PictureFile, Record
from mixfeed._storage import files as storage
from mixfeed.fields import PerObject
from mixfeed.fields._conventions import KINDS, plain_kind
from mixfeed.fields._keypoints import ClassKeypoints
from mixfeed.sources._indexed import Indexed, is_built_in, schema_of
from mixfeed.sources._objects.builder import CLASS_LISTS, Choices

_TAKEN_KEYS = {*KINDS, "mask", "keypoints", "size", "original_size", "content", "affine", "source", "index", "valid"}


class Annotated(Indexed):
    """Images under one folder, with the index that ``build_index`` makes."""

    _root: str

    def _open_annotations(self, place: str, key: list[Any], choices: Choices, swap: Any = None) -> None:
        self._opened_with = (place, key, swap)
        self._choices = choices
        self._open(place, [*key, choices], self._build)
        columns = self._index.columns
        fields = self._index.facts["fields"]
        lists = [name for name in CLASS_LISTS if name in columns]
        self._schema = schema_of(*lists, **object_kinds(self._index, swap), **{key: plain_kind(key) for key in fields})
        has_other_annotations = "captions" in fields or ("tags" in columns and "classes" in columns)
        self._keeps_empty = bool(choices.keep_empty) or has_other_annotations

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        raise NotImplementedError

    def _for_evaluation(self) -> Annotated:
        """This source with its empty images, where false detections count, unless ``keep_empty`` was written."""
        if self._choices.keep_empty is not None or not is_built_in(self):
            return self
        whole = copy.copy(self)
        whole._keeps_empty = True
        if self._index.facts["omits_empty"]:
            place, key, swap = self._opened_with
            whole._open_annotations(place, key, self._choices._replace(keep_empty=True), swap)
            whole.classes = self.classes
        return whole

    def _record(self, row: int) -> Record:
        columns = self._index.columns
        rows = self._rows
        height, width = columns["sizes"][row].tolist() if "sizes" in columns else (0, 0)
        file = storage.file_in(self._root, self._names.string(row))
        record: Record = {"image": PictureFile(file, (height, width) if height else None)}
        record["id"] = msgspec.json.decode(rows["ids"][row])
        for name in CLASS_LISTS:
            if name in rows:
                record[name] = rows[name][row].tolist()
        for name in self._index.facts["fields"]:
            record[name] = msgspec.json.decode(rows[f"field {name}"][row])
        if "boxes" in columns:
            record |= objects_of(self._index, rows, row)
        return record

    def _labels(self) -> Labels | None:
        return labels_in(self._index)

    def _sizes(self) -> np.ndarray:
        sizes = self._known_sizes()
        if sizes is None:
            return super()._sizes()
        return sizes if sizes.all() else np.where(sizes > 0, sizes, super()._sizes())


def object_kinds(index: Index, swap: Any = None) -> dict[str, Kind]:
    """The fields that ``objects_of`` gives."""
    columns = index.columns
    facts = index.facts
    if "boxes" not in columns:
        return {}
    placed = {"boxes": KINDS["boxes"]}
    if "shapes" in columns:
        placed["instance_masks"] = KINDS["instance_masks"]
    if "keypoints" in columns:
        names = facts.get("keypoint_names") or [None] * len(facts["classes"])
        pairs = facts.get("swap") if swap is None else swap
        placed["keypoints"] = ClassKeypoints(columns["keypoints"].shape[1], names, pairs, "classes")
    if facts["in_fractions"]:
        placed = {name: kind._with(_in_fractions=True) for name, kind in placed.items()}
    kinds = {"boxes": placed.pop("boxes"), "classes": KINDS["classes"], **placed}
    return kinds | dict.fromkeys(facts["object_fields"], PerObject())


def objects_of(index: Index, rows: Mapping[str, RaggedColumn], row: int) -> Record:
    """One image's objects."""
    columns = index.columns
    first, stop = columns["classes.offsets"][row : row + 2].tolist()

    def values_in(name: str) -> Any:
        if name in rows:
            return [msgspec.json.decode(rows[name][number]) for number in range(first, stop)]
        return columns[name][first:stop]

    record: Record = {name: columns[name][first:stop] for name in ("boxes", "classes", "keypoints") if name in columns}
    if "shapes" in rows:
        record["instance_masks"] = values_in("shapes")
    for name in index.facts["object_fields"]:
        record[name] = values_in(f"object field {name}")
    return record


def labels_in(index: Index) -> Labels | None:
    """Each image's objects' classes, or else its tags."""
    name = next((name for name in ("classes", "tags") if len(index.columns.get(name, ()))), None)
    return Labels(index.columns[name], index.columns[f"{name}.offsets"]) if name else None


def check_field_names(argument: str, given: Any) -> dict[str, str]:
    """A list of a file's keys, or a mapping from them to the batch's, as such a mapping."""
    names = dict(given) if isinstance(given, Mapping) else given and {name: name for name in given}
    if isinstance(given, (str, set, frozenset)) or not all(
        isinstance(name, str) for pair in (names or {}).items() for name in pair
    ):
        raise SourceError(f"{argument} must be a list of keys, such as ['area'], not {given!r}.")
    for written, name in (names or {}).items():
        if name in _TAKEN_KEYS:
            raise SourceError(f"A batch has {name!r} already. Rename it: {argument}={{{written!r}: 'own_{name}'}}.")
    return names or {}
