"""Matching the files of two folders by name."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError, some, with_remedy
from mixfeed._index.build_log import BuildLog
from mixfeed._index.listing import ending, has_image_ending, stem


def check_template(name: str, template: Any) -> str:
    if not isinstance(template, str) or template.count("{}") != 1:
        raise SourceError(f"{name} must hold '{{}}' once, as '{{}}x4' does, not {template!r}.")
    return stem(template) if has_image_ending(template) else template


def bare(name: str) -> str:
    """A name without its image ending. Other dots are part of it."""
    return stem(name) if "." in name and has_image_ending(name) else name


def fill(template: str, name: str) -> str:
    folder, file = posixpath.split(name)
    return posixpath.join(folder, template.replace("{}", file))


def strip(template: str, name: str) -> str | None:
    """What ``fill`` was given, or None if ``name`` does not follow the template."""
    (folder, file), (before, after) = posixpath.split(name), template.split("{}")
    if len(file) > len(before + after) and file.startswith(before) and file.endswith(after):
        return posixpath.join(folder, file[len(before) : len(file) - len(after)])
    return None


class Side:
    """The images in one place, to be looked up without their endings."""

    def __init__(self, place: str, names: Sequence[str]) -> None:
        if not names:
            raise SourceError(f"{place} holds no images. Check the path.")
        self.place, self.names = place, names
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._exact[bare(name)].append(name)
            self._folded[bare(name).casefold()].append(name)

    def find(self, wanted: str, like: str = "") -> str | None:
        """The image called ``wanted``. Of several, the one that ends as ``like`` does."""
        wanted = wanted.replace("\\", "/").removeprefix("./")
        found = self._exact.get(wanted) or self._folded.get(wanted.casefold(), [])
        if len(found) > 1:
            alike = [name for name in found if ending(name) == ending(like)]
            if len(alike) != 1:
                raise SourceError(f"{some(found)} in {self.place} could each be {wanted!r}. Keep one of them.")
            return alike[0]
        return found[0] if found else None


class Match(NamedTuple):
    first: str | None
    second: str | None
    wanted: str
    """What to call this entry if it is incomplete."""


def complete(
    matches: Iterable[Match],
    sides: tuple[Side, Side],
    *,
    listed: bool,
    missing: str | None,
    advice: str,
    build_log: BuildLog,
    check: Callable[[list[tuple[str, str]]], str] = lambda pairs: "",
) -> list[tuple[str, str]]:
    """The matches that have both files. Unless a list chose them, files that no match took are unpaired too.

    ``check`` says what else is wrong with the pairs, so that one error tells of everything.
    """
    pairs, problems = [], []
    unclaimed = dict.fromkeys(() if listed else sides[1].names)
    for first, second, wanted in matches:
        unclaimed.pop(second or "", None)
        if first and second:
            pairs.append((first, second))
        else:
            problems.append(f"{wanted} has no match in {sides[bool(first)].place}")
    strays = [f"{sides[1].place}/{name} has no match in {sides[0].place}" for name in unclaimed]
    count, other_faults = len(problems) + len(strays), check(pairs) if pairs else ""
    if not (pairs or count):
        raise SourceError("its list names no images. Write a line for each.")
    if not pairs or (count and missing != "skip"):
        skip = ", or pass missing='skip' to leave them out" if pairs and missing else ""
        shown = "; ".join(some(kind, 3) for kind in (problems, strays) if kind)
        error = SourceError(f"{count:,} files are unpaired: {shown}. {advice}{skip}. {other_faults}".strip())
        raise with_remedy(error, missing="skip") if skip else error
    if other_faults:
        raise SourceError(other_faults)
    build_log.note("unpaired files were left out", [*problems, *strays, ""][0], count)
    return pairs
