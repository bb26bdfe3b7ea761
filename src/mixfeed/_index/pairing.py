"""Matching the files of two folders by name."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError, some, with_remedy
from mixfeed._index.build_log import BuildLog
from mixfeed._index.listing import list_images
from mixfeed._index.names import bare, ending, fold, has_image_ending, stem


def check_template(name: str, template: Any) -> str:
    """The argument called ``name`` as a template without an image ending."""
    if not isinstance(template, str) or template.count("{}") != 1:
        raise SourceError(f"{name} must hold '{{}}' once, as '{{}}x4' does, not {template!r}.")
    return stem(template) if has_image_ending(template) else template


def fill(template: str, name: str) -> str:
    """``fill("{}x4", "set5/baby")`` is ``"set5/babyx4"``."""
    folder, file = posixpath.split(name)
    return posixpath.join(folder, template.replace("{}", file))


def strip(template: str, name: str) -> str | None:
    """What ``fill`` was given, or None if ``name`` does not follow the template."""
    folder, file = posixpath.split(name)
    before, after = template.split("{}")
    core = slice(len(before), len(file) - len(after))
    if file[core] and len(file) > len(before + after) and fold(before + file[core] + after) == fold(file):
        return posixpath.join(folder, file[core])
    return None


def list_sides(
    places: tuple[str, str], templates: tuple[str, str], missing: str, build_log: BuildLog
) -> tuple[Side, Side]:
    """The images of two folders. Where those are one, or one lies in the other, each file is on one side only."""
    if places[0] == places[1]:
        names = _shared_out(list_images(places[0], build_log, missing=missing), templates)
    else:
        names = (
            _own_images(places[0], places[1], missing, build_log),
            _own_images(places[1], places[0], missing, build_log),
        )
    return Side(places[0], names[0]), Side(places[1], names[1])


def _own_images(place: str, other: str, missing: str, build_log: BuildLog) -> list[str]:
    nested = other.removeprefix(f"{place}/") + "/" if other.startswith(f"{place}/") else None
    names = list_images(place, build_log, missing=missing)
    return [name for name in names if not (nested and name.startswith(nested))]


def _shared_out(names: list[str], templates: tuple[str, str]) -> tuple[list[str], list[str]]:
    """A name belongs to the longer template that it follows. With one template, ``a.png`` is second to ``a.jpg``."""
    if templates[0] == templates[1]:
        pngs = [name for name in names if ending(name) == "png"]
        others = [name for name in names if ending(name) != "png"]
        are_paired = {bare(name) for name in pngs} & {bare(name) for name in others}
        return (others, pngs) if are_paired else (names, names)
    second_is_longer = len(templates[1]) >= len(templates[0])
    longer = [name for name in names if strip(templates[second_is_longer], bare(name))]
    rest = [name for name in names if not strip(templates[second_is_longer], bare(name))]
    return (rest, longer) if second_is_longer else (longer, rest)


class Side:
    """The images in one folder or database, whose path is ``place``, to be looked up without their endings."""

    def __init__(self, place: str, names: Sequence[str]) -> None:
        if not names:
            raise SourceError(f"{place} holds no images. Check the path.")
        self.place = place
        self.names = names
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._exact[bare(name)].append(name)
            self._folded[fold(bare(name))].append(name)

    def find(self, wanted: str, like: str = "") -> str | None:
        """The image called ``wanted``. Of several, the one that ends as ``like`` does."""
        wanted = wanted.replace("\\", "/").removeprefix("./")
        found = self._exact.get(wanted) or self._folded.get(fold(wanted), [])
        if len(found) > 1:
            alike = [name for name in found if ending(name) == ending(like)]
            if len(alike) != 1:
                raise SourceError(f"{some(found)} in {self.place} could each be {wanted!r}. Keep one of them.")
            return alike[0]
        return found[0] if found else None


class Match(NamedTuple):
    """The file on each side, or None where it is absent."""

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

    Args:
        matches: What was found for each file that was looked for.
        sides: Where the first and the second files lie.
        listed: Whether a list chose the files.
        missing: ``"error"``, ``"skip"``, or None if the source has no such argument.
        advice: What an error tells the user to check.
        build_log: Counts what is left out.
        check: Says what else is wrong with the pairs, so that one error tells of everything.
    """
    first_side, second_side = sides
    pairs = []
    incomplete = []
    unclaimed = dict.fromkeys(() if listed else second_side.names)
    for match in matches:
        if match.second:
            unclaimed.pop(match.second, None)
        if match.first and match.second:
            pairs.append((match.first, match.second))
        else:
            lacking = second_side if match.first else first_side
            incomplete.append(f"{match.wanted} has no match in {lacking.place}")
    strays = [f"{second_side.place}/{name} has no match in {first_side.place}" for name in unclaimed]
    unpaired = incomplete + strays
    if not (pairs or unpaired):
        raise SourceError("its list names no images. Write a line for each.")

    other_faults = check(pairs) if pairs else ""
    if not pairs or (unpaired and missing != "skip"):
        skip = ", or pass missing='skip' to leave them out" if pairs and missing else ""
        shown = "; ".join(some(kind, 3) for kind in (incomplete, strays) if kind)
        error = SourceError(f"{len(unpaired):,} files are unpaired: {shown}. {advice}{skip}. {other_faults}".strip())
        raise with_remedy(error, missing="skip") if skip else error
    if other_faults:
        raise SourceError(other_faults)
    if unpaired:
        build_log.note("unpaired files were left out", unpaired[0], len(unpaired))
    return pairs
