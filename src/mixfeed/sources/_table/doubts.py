"""Signs that the texts in a label column are not simply the names of classes. ``classes=`` settles each."""

from __future__ import annotations

from collections.abc import Sequence

from mixfeed._index.classes import doubt_near_twins
from mixfeed._index.index import BuildLog
from mixfeed.sources._table.cells import BLANK_MARKS, NOT_GIVEN, NUMBER, PLAIN_NUMBERS, SHOWN_NUMBER

_SEPARATORS = ("|", ";", ",", " ")
_OR_CLASSES = "If the cells are the names of classes as they stand, list them in classes=."


def doubt_names(names: Sequence[str], column: str, build_log: BuildLog) -> None:
    """``names`` are the column's distinct texts."""
    doubt_near_twins(names, build_log)
    words = [name for name in names if not NUMBER.fullmatch(name)]
    marks = [name for name in words if name.lower() in BLANK_MARKS]
    has = f"its column {column!r} has"
    if found := _list_among(names):
        example, separator = found
        is_number_too = separator == "," and SHOWN_NUMBER.fullmatch(example)
        as_number = " If it is one number, save it with a decimal point." if is_number_too else ""
        message = f"{has} {example!r}. If that is a list, pass label_separator={separator!r}.{as_number} {_OR_CLASSES}"
        build_log.doubt(message, **({} if is_number_too else {"label_separator": separator}))
    elif shown := _shown_number_among(words):
        build_log.doubt(f"{has} {shown!r}, which looks like a number. {PLAIN_NUMBERS}. {_OR_CLASSES}")
    elif marks:
        message = f"{has} {marks[0]!r}. If that means no label, pass no_label={marks!r}. {_OR_CLASSES}"
        build_log.doubt(message, no_label=marks)
    elif are_strays(words, names):
        build_log.doubt(f"{has} {words[0]!r} among numbers. If it means no label, list it in no_label=. {_OR_CLASSES}")


def are_strays(words: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the ``words`` among these texts are too few to make the numbers names as well."""
    return 0 < len(words) <= len(names) - len(words)


def _shown_number_among(words: Sequence[str]) -> str | None:
    given = [word for word in words if word.lower() not in NOT_GIVEN]
    return given[0] if given and all(map(SHOWN_NUMBER.fullmatch, given)) else None


def _list_among(names: Sequence[str]) -> tuple[str, str] | None:
    """A text that is likely a list of classes, and its separator."""
    for separator in _SEPARATORS:
        joined = [name for name in names if separator in name.strip(separator)]
        if joined and (separator in "|;" or _are_lists(names, separator)):
            return joined[0], separator
    return None


def _are_lists(names: Sequence[str], separator: str) -> bool:
    """Commas and spaces also occur within names, such as ``tench, Tinca tinca`` and ``ace of spades``."""
    entries = {frozenset(piece.strip() for piece in name.split(separator)) for name in names}
    pieces = frozenset().union(*entries)
    longer = [entry for entry in entries if len(entry) > 1]
    are_numbers = all(map(str.isdecimal, pieces))
    joins_classes = any(all(frozenset([piece]) in entries for piece in entry) for entry in longer)
    extends_another = any(entry - {piece} in entries for entry in longer for piece in entry)
    return are_numbers or joins_classes or (extends_another and len(pieces) < len(entries))
