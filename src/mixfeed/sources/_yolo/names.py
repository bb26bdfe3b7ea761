"""The names of a YOLO dataset's classes, where a file has one on each line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import meaningful_lines, read_text, unquote
from mixfeed._storage import files as storage

NAMES_FILE = re.compile(r".*\.names|classes\.txt|labels\.txt|_darknet\.labels|predefined_classes\.txt", re.I)
_NUMBERED_NAME = re.compile(r"([0-9]+)\s*:\s+(.+)")  # as a data.yaml has them


def files_of_names(folders: Iterable[str], build_log: BuildLog) -> list[str]:
    """The first file of names in each of these folders that has one."""
    files = []
    for folder in folders:
        names = sorted(filter(NAMES_FILE.fullmatch, build_log.files_in(folder) or ()))
        files += [storage.join(folder, name) for name in names[:1]]
    return files


def agreed_names(files: list[str], used: Collection[int], count: int | None, build_log: BuildLog) -> list[str]:
    """The longest of the files' lists. labelImg writes one in each folder, in the order that classes were drawn in.

    Args:
        used: The classes that the labels have.
        count: The number of classes, if the dataset states it.
    """
    lists = {file: _read_names(file, used, count, build_log) for file in files}
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise SourceError(
                f"{longest} and {file} number the classes differently. Open each folder as a source of its own, with "
                "the same classes=; or, if one list holds for all, pass it as names=."
            )
    if count not in (None, len(lists[longest])):
        raise SourceError(
            f"it states {count} classes, but {longest} names {len(lists[longest])}. Correct either, or pass names=."
        )
    return lists[longest]


def _by_number(file: str, pairs: list[tuple[int, str]]) -> list[str]:
    if sorted(number for number, _ in pairs) != list(range(len(pairs))):
        raise SourceError(f"{file} numbers its classes, but not once each from 0. Correct it, or pass names=.")
    return [name for _, name in sorted(pairs)]


def _read_names(file: str, used: Collection[int], count: int | None, build_log: BuildLog) -> list[str]:
    """An empty line may be mere spacing, or a class with no name, which is then ""."""
    text = read_text(file, build_log)
    named = {number: unquote(line) for number, line in meaningful_lines(text)}
    numbered = [_NUMBERED_NAME.fullmatch(line) for line in named.values()]
    if numbered and all(numbered):
        return _by_number(file, [(int(match[1]), unquote(match[2])) for match in numbered if match])
    lines = text.split("\n")[: max(named, default=0)]
    closed = list(named.values())
    spaced = [named.get(number, "") for number, line in enumerate(lines, 1) if number in named or not line.strip()]
    if spaced == closed:
        return closed
    readings = [names for names in (closed, spaced) if all(label < len(names) and names[label] for label in used)]
    readings = [names for names in readings if count in (None, len(names))]
    if len(readings) == 2:
        below = next(name for name in spaced[spaced.index("") :] if name)
        raise SourceError(
            f"{file} has an empty line, so {below!r} may be class {closed.index(below)} or {spaced.index(below)}. "
            "Remove the line or write a name on it, or pass the list as names=."
        )
    return readings[0] if readings else closed
