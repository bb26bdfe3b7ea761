"""How a derived source reads the sources that it is made from. ``_source.py`` makes a public ``Source`` of each."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import Self

from mixfeed._base.errors import SourceError
from mixfeed._decode.cache import LastDecoded, SharedDecode
from mixfeed._plan.factors import Labels
from mixfeed.fields._items import as_values, image_key
from mixfeed.fields._schema import Schema
from mixfeed.sources._labels import LabelColumn, LabelLists, Relabelling, as_labels, view_identity
from mixfeed.sources._pieces import Cutter, Frames, Windows
from mixfeed.sources._reading import Readable
from mixfeed.sources._records import Entry

_INHERITED = ("ignore_index", "scale")
_PER_CLASS = ("category_ids", "colors", "is_thing")


class Joining(Readable):
    """The samples of ``members``, one after another; of those, ``rows``; with their classes changed.

    It copies nothing, and is read in the way that its members are. They have the same fields.
    """

    def __init__(
        self, title: str, members: Sequence[Any], rows: np.ndarray | None, relabelling: Relabelling | None = None
    ) -> None:
        first = members[0]
        self.members = list(members)
        self._title = title
        self._starts = [0, *itertools.accumulate(map(len, members))]
        self._chosen = rows
        self._relabelling = relabelling
        self._schemas: dict[int, Schema] = {}
        self.schema = None
        if not first._runs_user_code:
            kinds = first._checked_schema.kinds
            self.schema = relabelling.of_kinds(kinds) if relabelling else dict(kinds)
        earlier_readings = dict.fromkeys(member._earlier_reading for member in members)
        self._earlier_reading = " and ".join(filter(None, earlier_readings))
        if first._runs_user_code:
            self._former_identities = tuple(view_identity(one, rows, relabelling) for one in first._former_identities)
            self._declared = first._declared
        self._keeps_empty = first._keeps_empty
        self._is_declared = first._is_declared
        self._checks_records = False
        self.classes = relabelling.classes if relabelling else first.classes
        for name in (*_INHERITED, *_PER_CLASS):
            if hasattr(first, name):
                value = getattr(first, name)
                setattr(self, name, self._per_class(value) if name in _PER_CLASS else value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_schemas": {}}

    def __len__(self) -> int:
        return self._starts[-1] if self._chosen is None else len(self._chosen)

    def record(self, index: int) -> Any:
        row = range(len(self))[index]
        if self.schema is not None:
            return self._entry_of(row).record
        member, row = self._origin(row)
        item = member[row]
        return self._relabelling.of_item(item, self._declared, self._title) if self._relabelling else item

    def column(self, name: str) -> Any:
        if name == "sizes":
            return self._of_rows([member._size_column() for member in self.members])
        if name == "lengths":
            return self._of_rows([member._length_column() for member in self.members])
        columns: list[Any] = [member._label_column() for member in self.members]
        if name != "labels" or any(column is None for column in columns):
            return None
        if all(isinstance(column, np.ndarray) for column in columns):
            column: Any = self._of_rows(columns)
        else:
            labels = Labels.joined([*map(as_labels, columns)])
            column = LabelLists(labels if self._chosen is None else labels.of_images(self._chosen))
        return self._relabelling.of_column(column) if self._relabelling else column

    @cached_property
    def identity(self) -> str:
        return view_identity(" ".join(map(identity_of_source, self.members)), self._chosen, self._relabelling)

    def _per_class(self, values: Sequence[Any]) -> Sequence[Any]:
        """A merged class has the value of the first that went into it."""
        if self._relabelling is None or self._relabelling.table is None:
            return values
        by_label = dict(reversed(list(zip(self._relabelling.table.tolist(), values))))
        return [by_label.get(label) for label in range(len(self.classes))]

    @property
    def _labels_tell_all(self) -> bool:
        return all(member._labels_tell_all for member in self.members)

    @property
    def _is_users(self) -> bool:
        return any(member._is_users for member in self.members)

    @property
    def _may_be_frames(self) -> bool:
        return any(member._may_be_frames for member in self.members)

    @property
    def _is_cut(self) -> bool:
        return any(member._is_cut for member in self.members)

    @property
    def _window_length(self) -> int | None:
        return self.members[0]._window_length

    @property
    def _has_videos(self) -> bool:
        return any(member._has_videos for member in self.members)

    @property
    def _is_remote(self) -> bool:
        return any(member._is_remote for member in self.members)

    @property
    def _blocks_title(self) -> str:
        return " + ".join(member._blocks_title for member in self.members)

    @property
    def _index_notes(self) -> dict[str, tuple[int, str]]:
        return {what: note for member in self.members for what, note in member._index_notes.items()}

    def _indexed_sizes(self) -> np.ndarray | None:
        return self._of_rows([member._indexed_sizes() for member in self.members])

    def _suspects(self) -> np.ndarray:
        return np.asarray(self._of_rows([member._suspects() for member in self.members]))

    def _of_rows(self, columns: list[Any]) -> np.ndarray | None:
        if any(column is None for column in columns):
            return None
        joined = np.concatenate(columns)
        return joined if self._chosen is None else joined[self._chosen]

    def _prepare_to_load(self) -> None:
        for member in self.members:
            member._prepare_to_load()

    def _for_evaluation(self) -> Self:
        """A selection names rows of its member as that is, so it stays."""
        if self._chosen is not None and self._relabelling is None:
            return self
        members = [member._for_evaluation() for member in self.members]
        if all(map(operator.is_, members, self.members)):
            return self
        return type(self)(self._title, members, None, self._relabelling)

    def _origin(self, row: int) -> tuple[Any, int]:
        if self._chosen is not None:
            row = self._chosen.item(row)
        number = bisect.bisect_right(self._starts, row) - 1
        return self.members[number], row - self._starts[number]

    def _entry_of(self, row: int) -> Entry:
        member, row = self._origin(row)
        entry = member._entry_of(row)
        if self._relabelling is None:
            return entry
        schema = self._schemas.get(id(entry.schema))
        if schema is None:
            # Of threads that get here at once all use the first's, so that a further source may go by its id.
            schema = self._schemas.setdefault(id(entry.schema), Schema(self._relabelling.of_kinds(entry.schema.kinds)))
        return entry._replace(record=self._relabelling.of_record(entry.record, entry.schema), schema=schema)

    def _id_of(self, row: int) -> Any:
        member, row = self._origin(row)
        return member._id_or_row(row)

    def _file_of(self, row: int) -> str | None:
        member, row = self._origin(row)
        return member._file_of(row)


class Unlabelling(Joining):
    """The images of ``whole``. Fields go after a sample is opened, since the pieces of a source are cut by them."""

    def __init__(self, whole: Readable) -> None:
        super().__init__(f"{whole._title}.without_labels()", [whole], None)
        self.classes = []
        for name in vars(self).keys() & _PER_CLASS:
            delattr(self, name)
        if self.schema is not None:
            self.schema = _unlabelled(self.schema, whole._checked_schema.image_name)

    def record(self, index: int) -> Any:
        item = super().record(index)
        if self.schema is not None:
            return _unlabelled(item, self._checked_schema.image_name)
        if isinstance(item, Mapping):
            return _unlabelled(item, image_key(item, self._declared.kinds) or "image")
        is_pair = isinstance(item, tuple) or (isinstance(item, list) and len(as_values(item) or ()) > 1)
        return {"image": item[0]} if is_pair else item

    def column(self, name: str) -> Any:
        return None if name == "labels" else super().column(name)

    def _label_column(self) -> None:
        return None

    def _for_evaluation(self) -> Self:
        return type(self)(self.members[0]._for_evaluation())

    def _entry_of(self, row: int) -> Entry:
        entry = super()._entry_of(row)
        return entry._replace(cuts=(*entry.cuts, _drop_labels))


def _unlabelled(values: Mapping[str, Any], image_name: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in (image_name, "id", "frames", "frame")}


def _drop_labels(sample: Any) -> None:
    kept = _unlabelled(sample.schema, sample.schema.image_name)
    sample.remove([name for name in sample.schema if name not in kept])


class Cutting(Joining):
    """Each sample of ``whole``, cut into several. ``record`` gives the whole sample's."""

    _is_cut = True

    def __init__(self, title: str, whole: Readable, cutter: Cutter) -> None:
        if whole._runs_user_code:
            raise SourceError(
                f"{title} cuts samples before they are read, which a dataset's __getitem__ does not allow. Describe "
                "the samples in a subclass of sources.Source, with a schema and record()."
            )
        super().__init__(title, [whole], None)
        self.schema = cutter.kinds(whole._checked_schema.kinds)
        self._cutter = cutter
        self._last_decoded = LastDecoded() if cutter.shares_decodes else None
        self._offsets = np.append(0, np.cumsum(cutter.counts(whole)))

    def __len__(self) -> int:
        return self._offsets.item(-1)

    def column(self, name: str) -> Any:
        counts = np.diff(self._offsets)
        if name == "sizes":
            return self._cutter.sizes(self.members[0], self.members[0]._size_column(), counts)
        if name == "lengths":
            return self._cutter.lengths(self.members[0]._length_column(), counts)
        return self._labels_of_pieces if name == "labels" else None

    @cached_property
    def identity(self) -> str:
        return view_identity(f"{identity_of_source(self.members[0])} {self._cutter!r}", self._offsets, None)

    @property
    def _may_be_frames(self) -> bool:
        return super()._may_be_frames and not isinstance(self._cutter, Frames)

    @property
    def _window_length(self) -> int | None:
        if isinstance(self._cutter, Windows):
            return self._cutter.count
        return None if isinstance(self._cutter, Frames) else super()._window_length

    @cached_property
    def _labels_of_pieces(self) -> LabelColumn | None:
        return self._cutter.labels(self.members[0], np.diff(self._offsets))

    def _indexed_sizes(self) -> np.ndarray | None:
        return self._cutter.sizes(self.members[0], self.members[0]._indexed_sizes(), np.diff(self._offsets))

    def _suspects(self) -> np.ndarray:
        return np.repeat(self.members[0]._suspects(), np.diff(self._offsets))

    def _for_evaluation(self) -> Self:
        whole = self.members[0]._for_evaluation()
        return self if whole is self.members[0] else type(self)(self._title, whole, self._cutter)

    def _origin(self, row: int) -> tuple[Any, int]:
        return self.members[0], int(self._offsets.searchsorted(row, "right")) - 1

    def _entry_of(self, row: int) -> Entry:
        whole, place = self._origin(row)
        first, stop = self._offsets[place : place + 2].tolist()
        entry = self._cutter.entry(whole._entry_of(place), row - first, stop - first)
        if self._last_decoded is None:
            return entry
        return entry._replace(cache=SharedDecode(self._last_decoded, place, entry.cache))


def identity_of_source(source: Readable) -> str:
    identity = source.identity
    if not isinstance(identity, str):
        raise SourceError(f"{source._title}'s identity must be text, such as its version, not {identity!r}.")
    return identity
