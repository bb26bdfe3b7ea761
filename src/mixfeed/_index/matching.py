"""Finding files by name: those that a list or an annotation file names, and the pairs of two folders."""

from __future__ import annotations

import bisect
import functools
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mixfeed._base.arguments import Missing
from mixfeed._base.errors import SourceError, counted, some, with_remedy
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import (
    bare,
    casefolded,
    ending,
    has_image_ending,
    has_picture_ending,
    list_images,
    split_named,
    stem,
    subfolder,
)
from mixfeed._storage import files as storage

_ABSENT_SHOWN = 5


class _Hashes:
    """A set of names in 8 bytes each. Were two to collide, an absent file would be reported only when it is read."""

    def __init__(self, names: Iterable[str]) -> None:
        hashes = np.fromiter(map(hash, names), np.int64)
        hashes.sort()
        self._hashes = hashes.data

    def __contains__(self, name: str) -> bool:
        wanted = hash(name)
        place = bisect.bisect_left(self._hashes, wanted)
        return place < len(self._hashes) and self._hashes[place] == wanted


class Finder:
    """Tells which relative paths exist under ``root``. Each folder is listed, and no file is asked for."""

    def __init__(self, root: str, build_log: BuildLog) -> None:
        self.root = root
        self._build_log = build_log
        self._files = functools.cache(self._list_files)
        self._loose_hashes = functools.cache(lambda folder: _Hashes(self._list_loosely(folder)))
        self._loose_names = functools.cache(self._list_loosely)
        self._unlisted: set[str] = set()

    def holds(self, name: str) -> bool:
        """Whether there is a file with exactly this relative path."""
        folder, slash, file = name.rpartition("/")
        folder += slash
        return file in self._files(folder) or (folder in self._unlisted and has_picture_ending(file))

    def find(self, *spellings: str) -> str | None:
        """The first of these relative paths that exists, allowing for the way that Windows and macOS write names."""
        for name in spellings:
            if self.holds(name):
                return name
        for name in spellings:
            found = self._find_respelt(name)
            if found:
                return found
        return None

    def find_image(self, name: str) -> str | None:
        """``find`` for a name that may lack its image ending."""
        found = self.find(name)
        return found if found or has_image_ending(name) else self._find_loosely(name.replace("\\", "/"), "/")

    def is_of_another_split(self, name: str) -> bool:
        """Whether a path names one split and ``root`` another. Its tail could then find the other's image."""
        own = self._split
        if own is None:
            return False
        written = _splits_along(posixpath.dirname(name.replace("\\", "/")))
        return bool(written) and own not in written

    @functools.cached_property
    def _split(self) -> str | None:
        last = storage.name_of(self.root)
        is_inside_split = last.lower() in ("images", "jpegimages")
        return split_named(storage.name_of(storage.parent(self.root)) if is_inside_split else last)

    def _find_respelt(self, name: str) -> str | None:
        found = self.find(name.replace("\\", "/")) if "\\" in name else None
        if found:
            return found
        stored = os.fsdecode(name.encode(errors="replace"))  # the locale may not be UTF-8, though the file's name is
        if stored != name and self.holds(stored):
            return stored
        found = self._find_loosely(name)
        if found:
            self._build_log.note("names match a file only apart from letter case or accents' encoding", name)
            return found
        first, _, rest = name.partition("/")
        return rest if first == storage.name_of(self.root) and self.holds(rest) else None  # as written from above

    def _list_files(self, folder: str) -> _Hashes:
        path = subfolder(self.root, folder)
        files = self._build_log.files_in(path)
        if files is None and not storage.system_of(path).lists_folders:
            self._unlisted.add(folder)
            self._build_log.note("folders have no index page, so their images were taken to be there", path)
        return _Hashes(files or ())

    def _list_loosely(self, folder: str) -> dict[str, str | None]:
        """A folder's names by their folded forms, and its images by ``stem/``. None where several share one."""
        listing = self._build_log.scan(subfolder(self.root, folder))
        names: dict[str, str | None] = {}
        for name in listing.folders + listing.files if listing else ():
            for key in (
                [casefolded(name), f"{casefolded(bare(name))}/"] if has_image_ending(name) else [casefolded(name)]
            ):
                names[key] = None if key in names else name
        return names

    def _find_loosely(self, name: str, mark: str = "") -> str | None:
        *folders, file = name.split("/")
        path = ""
        for folder in folders:
            is_special = folder in ("", ".", "..")
            path += f"{folder if is_special else self._match(path, casefolded(folder)) or folder}/"
        found = self._match(path, casefolded(file) + mark)
        return path + found if found and self.holds(path + found) else None

    def _match(self, folder: str, key: str) -> str | None:
        # The hashes come first, so that a few absent files do not bring every folder's names into memory.
        return self._loose_names(folder).get(key) if key in self._loose_hashes(folder) else None


@functools.lru_cache(maxsize=64)
def _splits_along(folder: str) -> set[str]:
    return set(filter(None, map(split_named, folder.split("/"))))


class Absences:
    """The images that were not found.

    Args:
        root: Where they were looked for.
        option: The argument that sets ``root``.
    """

    def __init__(self, root: str, option: str) -> None:
        self._root = root
        self._option = option
        self.count = 0
        self.first: list[str] = []

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.first) < _ABSENT_SHOWN:
            self.first.append(name)

    def settle(self, found: int, missing: Missing, build_log: BuildLog) -> None:
        """Raise an error about the absent images, or count them. ``found`` is the number of the other images."""
        if not self.count:
            return
        shown = ", ".join(self.first)
        shown += f" and {self.count - _ABSENT_SHOWN:,} more" if self.count > _ABSENT_SHOWN else ""
        if not found:
            error = SourceError(
                f"none of its {counted(self.count, 'images')} is in {self._root}: {shown}. Set {self._option}= to "
                "their folder, or fetch them if they are missing."
            )
            raise with_remedy(error, **{self._option: None})
        if missing == "error":
            error = SourceError(
                f"{counted(self.count, f'of its {self.count + found:,} images are')} not in {self._root}: {shown}. "
                f"Check {self._option}=, or pass missing='skip' to leave them out."
            )
            raise with_remedy(error, missing="skip")
        build_log.note("absent images were left out", self.first[0], self.count)


def check_template(name: str, template: object) -> str:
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
    if file[core] and len(file) > len(before + after) and casefolded(before + file[core] + after) == casefolded(file):
        return posixpath.join(folder, file[core])
    return None


def list_sides(
    places: tuple[str, str], templates: tuple[str, str], missing: Missing, build_log: BuildLog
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


def _own_images(place: str, other: str, missing: Missing, build_log: BuildLog) -> list[str]:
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
            self._folded[casefolded(bare(name))].append(name)

    def find(self, wanted: str, like: str = "") -> str | None:
        """The image called ``wanted``. Of several, the one that ends as ``like`` does."""
        wanted = wanted.replace("\\", "/").removeprefix("./")
        found = self._exact.get(wanted) or self._folded.get(casefolded(wanted), [])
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
    missing: Missing | None,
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
        error = SourceError(
            f"{counted(len(unpaired), 'files are unpaired')}: {shown}. {advice}{skip}. {other_faults}".strip()
        )
        raise with_remedy(error, missing="skip") if skip else error
    if other_faults:
        raise SourceError(other_faults)
    if unpaired:
        build_log.note("unpaired files were left out", unpaired[0], len(unpaired))
    return pairs
