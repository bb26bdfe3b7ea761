"""Built-in sources joined, narrowed or relabelled. A view copies nothing, and keeps the fast path."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._plan.factors import Labels
from mixfeed._sample.record import Entry, Record
from mixfeed.sources._indexed import Indexed
from mixfeed.sources._relabelling import Relabelling, view_identity

_INHERITED = ("ignore_index", "scale")
_PER_CLASS = ("category_ids", "colors", "is_thing")


class View(Indexed):
    """The samples of ``members``, one after another; of those, ``rows``; with their classes changed.

    Members have the same fields.
    """

    def __init__(
        self, title: str, members: Sequence[Indexed], rows: np.ndarray | None, relabelling: Relabelling | None = None
    ) -> None:
        super().__init__()
        first = members[0]
        self._title = title
        self._members = members
        self._starts = [0, *itertools.accumulate(map(len, members))]
        self._chosen = rows
        self._relabelling = relabelling
        self._schema = relabelling.of_schema(first._schema) if relabelling else first._schema
        self._schemas: dict[int, Any] = {}
        earlier_readings = dict.fromkeys(member._earlier_reading for member in members)
        self._earlier_reading = " and ".join(filter(None, earlier_readings))
        self._keeps_empty = first._keeps_empty
        self.classes = relabelling.classes if relabelling else first.classes
        for name in (*_INHERITED, *_PER_CLASS):
            if hasattr(first, name):
                value = getattr(first, name)
                setattr(self, name, self._per_class(value) if name in _PER_CLASS else value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_schemas": {}}

    def _per_class(self, values: Sequence[Any]) -> Sequence[Any]:
        """A merged class has the value of the first that went into it."""
        if self._relabelling is None or self._relabelling.table is None:
            return values
        by_label = dict(reversed(list(zip(self._relabelling.table.tolist(), values))))
        return [by_label.get(label) for label in range(len(self.classes))]

    @property
    def _count(self) -> int:
        return self._starts[-1] if self._chosen is None else len(self._chosen)

    @property
    def _identity(self) -> str:
        return view_identity(" ".join(member._identity for member in self._members), self._chosen, self._relabelling)

    @property
    def _has_one_label(self) -> bool:
        return "label" in self._schema and self._members[0]._has_one_label

    @property
    def _labels_tell_all(self) -> bool:
        return all(member._labels_tell_all for member in self._members)

    @property
    def _is_remote(self) -> bool:
        return any(member._is_remote for member in self._members)

    @property
    def _blocks_title(self) -> str:
        return " + ".join(member._blocks_title for member in self._members)

    @property
    def _notes(self) -> dict[str, tuple[int, str]]:
        return {what: note for member in self._members for what, note in member._notes.items()}

    def _check_depth(self) -> None:
        for member in self._members:
            member._check_depth()

    def _for_evaluation(self) -> View:
        """A selection names rows of its member as that is, so it stays."""
        if self._chosen is not None and self._relabelling is None:
            return self
        members = [member._for_evaluation() for member in self._members]
        if members == list(self._members):
            return self
        return View(self._title, members, None, self._relabelling)

    def _origin(self, row: int) -> tuple[Indexed, int]:
        if self._chosen is not None:
            row = self._chosen.item(row)
        number = bisect.bisect_right(self._starts, row) - 1
        return self._members[number], row - self._starts[number]

    def _entry(self, row: int) -> Entry:
        member, row = self._origin(row)
        entry = member._entry(row)
        if self._relabelling is None:
            return entry
        schema = self._schemas.get(id(entry.schema))
        if schema is None:
            schema = self._schemas[id(entry.schema)] = self._relabelling.of_schema(entry.schema)
        return entry._replace(record=self._relabelling.of_record(entry.record, entry.schema.kinds), schema=schema)

    def _record(self, row: int) -> Record:
        return self._entry(row).record

    def _id(self, row: int) -> Any:
        member, row = self._origin(row)
        return member._id(row)

    def _file(self, row: int) -> str | None:
        member, row = self._origin(row)
        return member._file(row)

    def _labels(self) -> Labels | None:
        columns = [member._labels() for member in self._members]
        if any(column is None for column in columns):
            return None
        labels = Labels.joined(columns)  # type: ignore[arg-type]
        labels = labels if self._chosen is None else labels.of_images(self._chosen)
        return self._relabelling.of_column(labels) if self._relabelling else labels

    def _sizes(self) -> np.ndarray:
        return self._of_rows([member._sizes() for member in self._members])

    def _known_sizes(self) -> np.ndarray | None:
        columns = [member._known_sizes() for member in self._members]
        return None if any(column is None for column in columns) else self._of_rows(columns)

    def _of_rows(self, columns: list[Any]) -> np.ndarray:
        joined = np.concatenate(columns)
        return joined if self._chosen is None else joined[self._chosen]
