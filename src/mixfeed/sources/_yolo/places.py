"""Paths that were written from another folder, or on another machine."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator

from mixfeed._index.index import BuildLog
from mixfeed._storage import files as storage


def exists(folder: str, path: str, build_log: BuildLog) -> bool:
    above, name = posixpath.split(path)
    listing = build_log.scan(storage.join(folder, above) if above else folder)
    return name in (".", "..") or (listing is not None and (name in listing.folders or name in listing.files))


def relocate(folder: str, written: str, build_log: BuildLog) -> str | None:
    """What ``written`` means from ``folder``: itself, or else the longest of its tails that exists."""
    return relocate_all(folder, [written], build_log).get(written)


def relocate_all(folder: str, paths: Iterable[str], build_log: BuildLog) -> dict[str, str]:
    """``relocate`` for the paths of one file, without those that are absent.

    A dataset moves as a whole. So where the paths would lose different heads, one is cut only if its head names this
    folder. The others lie in another dataset, whose images this one's must not stand in for.
    """
    found = {}
    for written in dict.fromkeys(paths):
        reading = next((each for each in _readings(written) if exists(folder, each[1], build_log)), None)
        if reading:
            found[written] = reading
    moved_together = len({head for head, _ in found.values()}) == 1
    own_name = storage.name_of(folder)
    return {
        written: tail
        for written, (head, tail) in found.items()
        if moved_together or not head or posixpath.basename(head) == own_name
    }


def _readings(written: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a path into a head that is dropped and a tail."""
    path = posixpath.normpath(written.replace("\\", "/"))
    if path.startswith("../"):  # Roboflow's, which means the file's own folder
        yield "", path.removeprefix("../")
    yield "", path
    parts = path.split("/")
    least = 2 if parts[-1].lower() == "images" else 1  # `images` alone may hold every split
    for first in range(1, len(parts) - least + 1):
        yield "/".join(parts[:first]), "/".join(parts[first:])
