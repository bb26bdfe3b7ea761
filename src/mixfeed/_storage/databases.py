"""Files that are stored as values: in an LMDB database, or in an Arrow column of a Hugging Face dataset."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile, SourceError
from mixfeed._storage import files as storage


def is_database(folder: str) -> bool:
    """Whether ``folder`` is an LMDB database. A remote one is refused."""
    if not storage.is_local(folder):
        if folder.endswith(".lmdb"):
            how = "inside a zip" if storage.is_in_archive(folder) else "remotely"
            raise SourceError(f"{folder} is an LMDB database, which cannot be read {how}. Copy it to a local disk.")
        return False
    return storage.stamp(storage.join(folder, "data.mdb")) is not None


class Value(NamedTuple):
    """The blob that is stored under the key ``member``."""

    path: str
    member: str
    database: Database

    def __str__(self) -> str:
        return f"{self.path}:{self.member}"

    def read(self) -> np.ndarray:
        return self.database.read(self)


class Database:
    """Opened read-only and without its lock file, so that nothing is written and forked workers can share it."""

    def __init__(self, folder: str) -> None:
        try:
            import lmdb
        except ImportError as error:
            raise SourceError(f"{folder} is an LMDB database. Install mixfeed's extra `lmdb` to read it.") from error
        try:
            self._environment: Any = lmdb.open(folder, readonly=True, lock=False, readahead=False, create=False)
        except lmdb.Error as error:
            raise SourceError(f"{folder} cannot be opened as an LMDB database: {error}.") from error
        self._folder = folder
        self._error = lmdb.Error
        # LMDB maps the file, so reading past a truncated end would kill the process.
        needed = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        if os.path.getsize(f"{folder}/data.mdb") < needed:
            raise SourceError(f"{folder}/data.mdb is truncated: it should have {needed:,} bytes. Copy it again.")

    def __reduce__(self) -> tuple:
        return open_database, (self._folder,)

    def keys(self) -> list[str]:
        """Every key, in the database's order."""
        with self._environment.begin() as transaction:
            return [os.fsdecode(key) for key in transaction.cursor().iternext(values=False)]

    def blob(self, key: str) -> Value:
        return Value(self._folder, key, self)

    def read(self, blob: Value) -> np.ndarray:
        try:
            with self._environment.begin(buffers=True) as transaction:
                value = transaction.get(os.fsencode(blob.member))
                if value is None:
                    raise BadFile(str(blob), "is no longer in its database")
                return np.frombuffer(value, np.uint8).copy()
        except self._error as error:
            raise BadFile(str(blob), f"cannot be read ({error})") from error


_open: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_database(folder: str) -> Database:
    """LMDB allows a process to open a database only once, so sources share it."""
    real_path = os.path.realpath(folder)
    with _opening:
        database = _open.get(real_path)
        if database is None:
            database = Database(folder)
            _open[real_path] = database
        return database


class Cell(NamedTuple):
    """The blob in one row of a column. ``start`` is the row."""

    path: str
    member: str
    start: int
    stop: int | None
    column: ArrowColumn

    def __str__(self) -> str:
        return f"{self.path}:{self.member}"

    def read(self) -> np.ndarray:
        buffer = self.column.cells[self.start].as_buffer()
        if buffer is None:
            raise BadFile(str(self), "has no bytes")
        return np.frombuffer(buffer, np.uint8).copy()


class ArrowColumn:
    """A column of bytes, or of ``{bytes, path}``. A worker is sent the table, which pickles by its files' names."""

    def __init__(self, table: Any, name: str) -> None:
        import pyarrow

        self._table = table
        self._name = name
        column = table.column(name)
        is_struct = pyarrow.types.is_struct(column.type)
        self.cells = column.flatten()[column.type.get_field_index("bytes")] if is_struct else column

    def __reduce__(self) -> tuple:
        return ArrowColumn, (self._table, self._name)
