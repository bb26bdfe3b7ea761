"""Finding the files that a list, a table or an annotation file names."""

from __future__ import annotations

import bisect
import functools
import os
import posixpath
from collections.abc import Iterable

import numpy as np

from mixfeed._base.errors import SourceError, with_remedy
from mixfeed._index.build_log import BuildLog
from mixfeed._index.listing import subfolder
from mixfeed._index.names import bare, fold, has_image_ending, split_named
from mixfeed._storage import files as storage
from mixfeed._storage.url import Url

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
        return file in self._files(folder) or (folder in self._unlisted and has_image_ending(file))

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
        if files is None and isinstance(path, Url) and path.is_web:
            self._unlisted.add(folder)
            self._build_log.note("folders have no index page, so their images were taken to be there", path)
        return _Hashes(files or ())

    def _list_loosely(self, folder: str) -> dict[str, str | None]:
        """A folder's names by their folded forms, and its images by ``stem/``. None where several share one."""
        listing = self._build_log.scan(subfolder(self.root, folder))
        names: dict[str, str | None] = {}
        for name in listing.folders + listing.files if listing else ():
            for key in [fold(name), f"{fold(bare(name))}/"] if has_image_ending(name) else [fold(name)]:
                names[key] = None if key in names else name
        return names

    def _find_loosely(self, name: str, mark: str = "") -> str | None:
        *folders, file = name.split("/")
        path = ""
        for folder in folders:
            is_special = folder in ("", ".", "..")
            path += f"{folder if is_special else self._match(path, fold(folder)) or folder}/"
        found = self._match(path, fold(file) + mark)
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

    def settle(self, found: int, missing: str, build_log: BuildLog) -> None:
        """Raise, or count them. ``found`` is the number of the others."""
        if not self.count:
            return
        shown = ", ".join(self.first)
        shown += f" and {self.count - _ABSENT_SHOWN:,} more" if self.count > _ABSENT_SHOWN else ""
        if not found:
            raise SourceError(
                f"none of its {self.count:,} images is in {self._root}: {shown}. Set {self._option}= to their folder, "
                "or fetch them if they are missing."
            )
        if missing == "error":
            error = SourceError(
                f"{self.count:,} of its {self.count + found:,} images are not in {self._root}: {shown}. "
                f"Check {self._option}=, or pass missing='skip' to leave them out."
            )
            raise with_remedy(error, missing="skip")
        build_log.note("absent images were left out", self.first[0], self.count)
