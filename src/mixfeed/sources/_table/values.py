"""A table's columns of pictures, and those that are delivered as they are."""

from __future__ import annotations

import math
import re
from array import array
from typing import Any

import msgspec
import numpy as np

from mixfeed._index.columns import Columns, RaggedBuilder, RaggedColumn
from mixfeed.sources._table.cells import SHOWN_NUMBER
from mixfeed.sources._table.sheet import Embedded

AT_PATH, IN_ARROW = -1, -2
"""In place of a file's number."""
NO_SPAN = AT_PATH, 0, 0, 0

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 stays text
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+|(?=e))(e[-+]?[0-9]+)?|inf)", re.I)
_CODE = re.compile("[0-9]+")
_NOT_GIVEN = ("", "NA", "NaN", "nan", "N/A", "n/a", "#N/A")


class Pictures:
    """Gathers each picture's name and, if the table holds its bytes, their file's number, span and checksum."""

    def __init__(self, files: dict[str, int]) -> None:
        self._files = files
        self._names = RaggedBuilder()
        self._hashes = array("q")
        self._spans: array | None = None
        self._embedded_names: set[int] = set()

    def __len__(self) -> int:
        return len(self._names)

    @property
    def hashes(self) -> np.ndarray:
        """Equal for rows that have the same picture."""
        return np.frombuffer(self._hashes, np.int64)

    def add(self, picture: Embedded | str) -> None:
        self._hashes.append(hash(picture))
        if isinstance(picture, str):
            if self._spans is not None:
                self._spans.extend(NO_SPAN)
            self._names.add_string(picture)
            return
        if self._spans is None:
            self._spans = array("q", NO_SPAN) * len(self)
        file = IN_ARROW if picture.file is None else self._files.setdefault(picture.file, len(self._files))
        self._spans.extend((file, picture.start, picture.stop, picture.checksum))
        row = len(self) if picture.file else picture.start
        is_taken = hash(picture.name) in self._embedded_names  # different pictures are often all called image.jpg
        self._embedded_names.add(hash(picture.name))
        self._names.add_string(str(row) if not picture.name else f"{row}/{picture.name}" if is_taken else picture.name)

    def columns(self, name: str) -> Columns:
        spans = {} if self._spans is None else {f"{name} spans": np.frombuffer(self._spans, np.int64).reshape(-1, 4)}
        return self._names.columns(name) | spans


class Values:
    """Gathers a column as JSON. A text file's becomes numbers if all its cells are."""

    def __init__(self, is_text: bool) -> None:
        self._rows = RaggedBuilder()
        self._look_like_numbers = is_text
        self._shown: str | None = None
        self._are_whole = True
        self._any_given = False

    def add(self, cell: Any) -> None:
        if self._look_like_numbers:
            is_whole = bool(_WHOLE.fullmatch(cell))
            self._are_whole &= is_whole
            if not (is_whole or cell in _NOT_GIVEN or _DECIMAL.fullmatch(cell)):
                self._look_like_numbers = bool(SHOWN_NUMBER.fullmatch(cell)) and not _CODE.fullmatch(cell)
                self._shown = self._shown or cell
            self._any_given |= cell not in _NOT_GIVEN
        self._rows.add(msgspec.json.encode(cell))

    def shown_number(self) -> str | None:
        """The first, if only numbers such as ``1,5`` and ``15%`` keep the column from being numbers."""
        return self._shown if self._look_like_numbers else None

    def columns(self, name: str) -> Columns:
        columns = self._rows.columns(name)
        if self._shown or not (self._look_like_numbers and self._any_given):
            return columns
        texts = (text.strip('"') for text in RaggedColumn(columns, name).strings())
        if self._are_whole:
            return {name: np.fromiter(map(int, texts), np.int64)}
        return {name: np.fromiter((math.nan if text in _NOT_GIVEN else float(text) for text in texts), np.float64)}
