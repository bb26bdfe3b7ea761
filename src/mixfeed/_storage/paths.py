"""Names made from other names, alike for paths and URLs. A ``Url`` passes its credentials on. Nothing here reads."""

from __future__ import annotations

from mixfeed._storage.url import Url


def join(folder: str, name: str) -> str:
    """``name`` inside ``folder``, unless it is absolute."""
    if name.startswith("/"):
        return name
    return folder.inside(name) if isinstance(folder, Url) else f"{folder}/{name}"


def beside(path: str, other: str) -> str:
    """``other``, reached in the same way as ``path``."""
    return path.beside(other) if isinstance(path, Url) else other


def parent(path: str) -> str:
    """The folder that ``path`` lies in."""
    return beside(path, path.rpartition("/")[0] or "/")


def name_of(path: str) -> str:
    """The last part of ``path``, without a web address's percent signs."""
    return path.name if isinstance(path, Url) else path.rpartition("/")[2]
