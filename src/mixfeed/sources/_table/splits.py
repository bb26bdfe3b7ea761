"""Which of a table's rows ``where`` chooses, and whether they span several splits."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mixfeed._base.errors import SourceError, some
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import as_retyped, split_in, split_named
from mixfeed.sources._table.roles import Roles, Where, simplified
from mixfeed.sources._table.sheet import Sheet

_SURE_COLUMNS = ("split", "partition", "istrain", "istraining", "istrainingimage", "istest", "isval", "isvalid")
_LIKELY_COLUMNS = ("set", "subset", "usage", "dataset", "phase")  # these count if a value names a split
_MOST_SPLITS = 20


def check_where(where: Any) -> Where:
    """The argument ``where``, with its values as text."""
    if not isinstance(where, (Mapping, type(None))):
        raise SourceError(f"where must map columns to values, such as {{'split': 'train'}}, not {where!r}.")
    return {
        column: sorted(map(str, value)) if isinstance(value, (list, tuple, set, frozenset, range)) else str(value)
        for column, value in (where or {}).items()
    }


class Choice:
    """Is shown each row.

    Attributes:
        columns: Those that may name a row's split.
    """

    def __init__(self, sheet: Sheet, roles: Roles) -> None:
        self._roles = roles
        self._wanted = {name: {value} if isinstance(value, str) else {*value} for name, value in roles.where.items()}
        self._refused: dict[str, set[str]] = {name: set() for name in roles.where}
        self.columns = [name for name in sheet.columns if _may_name_splits(sheet, name)]
        self._splits: dict[str, dict[str, None]] = {name: {} for name in self.columns}
        self._chosen_splits: dict[str, dict[str, None]] = {name: {} for name in self.columns}

    @property
    def splits(self) -> list[str]:
        """The values of the column that names them, in all rows."""
        return next(([*values] for name, values in self._splits.items() if _are_splits(name, values)), [])

    def takes(self, row: dict[str, Any]) -> bool:
        is_taken = True
        for name, wanted in self._wanted.items():
            if str(row[name]) not in wanted:
                self._refused[name].add(str(row[name]))
                is_taken = False
        for seen in (self._splits, self._chosen_splits) if is_taken else (self._splits,):
            for name, values in seen.items():
                if len(values) < _MOST_SPLITS:
                    values.setdefault(str(row[name]))
        return is_taken

    def doubt(self, build_log: BuildLog) -> None:
        """After the last row."""
        for name, value in self._roles.where.items():
            if isinstance(value, str):  # a list is taken as it is spelt
                _doubt_spellings(name, value, self._refused[name], build_log)
        if any(name in self._roles.where for name in self.columns):
            return
        for name, values in self._chosen_splits.items():
            if name not in self._roles.columns and _are_splits(name, values):
                training = next((value for value in values if split_in(value) == "train"), None)
                where = {**self._roles.where, name: training or next(iter(values))}
                build_log.doubt(
                    f"its column {name!r} names several splits: {some(values)}. Choose one, as in where={where!r}. "
                    "To read several, give a list there, or name the column in fields=.",
                    **({"where": where} if training else {}),
                )


def _may_name_splits(sheet: Sheet, column: str) -> bool:
    cells = [row.get(column) for row in sheet.opening]
    holds_splits = bool(cells) and all(isinstance(cell, str) and split_named(cell) for cell in cells)
    return holds_splits or simplified(column) in (*_SURE_COLUMNS, *_LIKELY_COLUMNS)


def _are_splits(column: str, values: Mapping[str, None]) -> bool:
    if simplified(column) in _SURE_COLUMNS:
        return len(values) > 1
    return len({*map(split_in, values)}) > 1


def _doubt_spellings(column: str, value: str, others: set[str], build_log: BuildLog) -> None:
    def loosely(text: str) -> str:
        return re.sub(r"\.0+$", "", as_retyped(text))

    if twins := sorted(other for other in others if loosely(other) == loosely(value)):
        build_log.doubt(
            f"its column {column!r} has {twins[0]!r}, which where= spells {value!r}. Give a list of the spellings to "
            f"read, as in where={{{column!r}: {[value, *twins]!r}}}."
        )
