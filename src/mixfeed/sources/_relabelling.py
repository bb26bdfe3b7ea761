"""A change of classes, as a view makes it to columns, schemas and records."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import SourceError, nearest
from mixfeed._index.classes import LabelSpace, check_classes
from mixfeed._index.listing import composed
from mixfeed._plan.factors import Labels
from mixfeed._sample.kind import Kind, Schema
from mixfeed._sample.record import Record
from mixfeed.fields._arrays import as_array
from mixfeed.fields._conventions import KINDS
from mixfeed.fields._per_object import Classes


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

    def of_column(self, labels: Labels) -> Labels:
        if self.table is None:
            return labels
        values = self.table[labels.values]
        kept_before = np.append(0, np.cumsum(values >= 0))
        return Labels(values[values >= 0], kept_before[labels.offsets])

    def of_schema(self, schema: Schema) -> Schema:
        if self.table is None:
            kinds = {name: kind for name, kind in schema.items() if name != "label"} | {"tags": KINDS["tags"]}
        else:
            kinds = {name: kind._for_classes(self.table, len(self.classes)) for name, kind in schema.items()}
        return Schema(kinds, schema.texts)

    def of_record(self, record: Record, kinds: Mapping[str, Kind]) -> Record:
        """``kinds`` are those of the record as it is given."""
        if self.table is None:
            label = int(record["label"])
            return {name: value for name, value in record.items() if name != "label"} | {"tags": [label] * (label >= 0)}
        changed = dict(record)
        leader = None
        for name, kind in kinds.items():
            if record.get(name) is not None:
                changed[name] = kind._relabel(record[name], self.table, len(self.classes))
                leader = name if type(kind) is Classes else leader
        if leader is not None and (as_array(changed[leader]) < 0).any():
            objects = np.flatnonzero(as_array(changed[leader]) >= 0)
            per_object = (name for name, kind in kinds.items() if kind._per_object and record.get(name) is not None)
            changed |= {name: kinds[name]._select(changed[name], objects) for name in per_object}
        return changed


def view_identity(whole: str, rows: np.ndarray | None, relabelling: Relabelling | None) -> str:
    """That of a view of a source whose identity is ``whole``."""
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
