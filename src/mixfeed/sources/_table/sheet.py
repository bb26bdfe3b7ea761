"""What the table's builder asks of a file, whatever its format."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

ROWS_LOOKED_AT = 100


class Embedded(NamedTuple):
    """A picture whose bytes the table holds. They lie in ``file``, or, if that is None, in Arrow's row ``start``."""

    name: str | None
    file: str | None
    start: int
    stop: int
    checksum: int = 0


class Sheet:
    """One file of a table.

    Attributes:
        name: What messages call it.
        columns: Their names, as written.
        opening: The first few rows, by column.
        embedded: The columns that hold files' bytes.
        class_names: By column, or by ``column.member``, where the file names the classes that its numbers stand for.
    """

    is_text = False
    """Whether every cell is a string, whatever it stands for."""
    has_header = True
    unit = "row"
    """What the numbers that ``rows`` gives count."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.columns: list[str] = []
        self.opening: list[dict[str, Any]] = []
        self.embedded: list[str] = []
        self.class_names: dict[str, list[str]] = {}

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        """Each row's number, and its cells in these columns. Those in ``pictures`` are a path, or ``Embedded``."""
        raise NotImplementedError
