"""Finding the images in a folder, and finding the files that a list names."""

from __future__ import annotations

import functools
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from mixfeed._base.errors import BadFile, SourceError, some, with_remedy
from mixfeed._base.progress import track
from mixfeed._index.build_log import BuildLog
from mixfeed._storage import files as storage
from mixfeed._storage.url import Url

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
_LITTER |= {"system volume information", "__pycache__"}
_IMAGE_ENDINGS = {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "gif", "tif", "tiff", "webp", "avif", "jp2"}
_IMAGE_ENDINGS |= {"ppm", "pgm", "pbm", "pnm", "tga"}
_OTHER_ENDINGS = {"txt", "json", "xml", "csv", "yaml", "npy", "npz", "mat", "pkl", "pt", "cls"}  # not worth opening


def is_litter(name: str) -> bool:
    """Whether this is a hidden file, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def ending(name: str) -> str:
    """``ending("a.b.JPG")`` is ``"jpg"``."""
    return posixpath.splitext(name)[1][1:].lower()


def stem(name: str) -> str:
    """``stem("cats/a.b.jpg")`` is ``"cats/a.b"``."""
    return posixpath.splitext(name)[0]


def has_image_ending(name: str) -> bool:
    """Whether the name alone shows that this is an image."""
    return name.rpartition(".")[2].lower() in _IMAGE_ENDINGS


def _is_image(folder: str, name: str, build_log: BuildLog) -> bool:
    """By its ending, or else by its first bytes."""
    if has_image_ending(name):
        return True
    if ending(name) in _OTHER_ENDINGS:
        return False
    path = storage.join(folder, name)
    if not build_log.watch(path):
        return False
    try:
        start = storage.read(storage.Extent(path, stop=16)).tobytes()
    except BadFile:
        return False
    Image.init()
    return any(Image.OPEN[kind][1](start) for kind in ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP"))  # type: ignore[misc]


def subfolders(folder: str, build_log: BuildLog) -> list[str]:
    """The sorted names of the folders just inside ``folder``."""
    listing = build_log.scan(folder)
    return [name for name in listing.folders if not is_litter(name)] if listing else []


def list_images(root: str, build_log: BuildLog) -> list[str]:
    """The images at any depth under ``root``, as relative paths. Folders come in sorted order, as do their files."""
    listed = dict(track(_walk(root, "", (), build_log), f"Listing {root}"))
    folders = sorted(listed, key=lambda folder: (folder.partition("/")[0], folder[:-1]))
    return [folder + name for folder in folders for name in listed[folder]]


def _walk(root: str, inside: str, ancestors: tuple, build_log: BuildLog) -> Iterator[tuple[str, list[str]]]:
    """Each folder from ``inside`` down, with its images. ``ancestors`` are the stamps of the folders above it."""
    folder = _subfolder(root, inside)
    listing = build_log.scan(folder)
    if listing is None:
        return
    stamp = listing.stamp
    is_remote = isinstance(folder, Url)
    if not is_remote and stamp and stamp.identity and stamp in ancestors:
        build_log.note("links to a folder above them were not followed", inside)
        return
    images = []
    for name in listing.files:
        if is_litter(name):
            continue
        if _is_image(folder, name, build_log):
            images.append(name)
        else:
            build_log.note("files that are not images were left out", inside + name)
    yield inside, images

    below = [f"{inside}{name}/" for name in listing.folders if not is_litter(name)]
    walks: Iterable = (_walk(root, path, (*ancestors, stamp), build_log) for path in below)
    if is_remote and not inside:
        walks = storage.concurrently(list, walks)
    for walk in walks:
        yield from walk


def _subfolder(root: str, inside: str) -> str:
    """``inside`` is empty, or ends in a slash."""
    return storage.join(root, inside.rstrip("/") or "/") if inside else root


class _Names(NamedTuple):
    folders: set[str]
    files: set[str]


class Finder:
    """Tells which of the names in a list exist under ``root``, with one listing of each folder."""

    def __init__(self, root: str, build_log: BuildLog) -> None:
        self.root = root
        self._build_log = build_log
        self._listing = functools.cache(self._list)
        self._folded = functools.cache(self._fold_names)
        self._unlisted: set[str] = set()

    def holds(self, name: str) -> bool:
        """Whether there is a file with exactly this relative path."""
        folder, slash, file = name.rpartition("/")
        folder += slash
        return file in self._listing(folder).files or (folder in self._unlisted and has_image_ending(file))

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

    def _find_respelt(self, name: str) -> str | None:
        found = self.find(name.replace("\\", "/")) if "\\" in name else None
        if found:
            return found
        stored = os.fsdecode(name.encode(errors="replace"))  # the locale may not be UTF-8, though the file's name is
        if stored != name and self.holds(stored):
            return stored
        found = self._find_folded(name)
        if found:
            self._build_log.note("names match a file only apart from letter case or accents' encoding", name)
        return found

    def _list(self, folder: str) -> _Names:
        path = _subfolder(self.root, folder)
        listing = self._build_log.scan(path)
        if listing:
            return _Names(set(listing.folders), set(listing.files))
        if isinstance(path, Url) and path.is_web:
            self._unlisted.add(folder)
            self._build_log.note("folders have no index page, so their images were taken to be there", path)
        return _Names(set(), set())

    def _fold_names(self, folder: str) -> dict[str, str | None]:
        """A folder's names by their folded form. None where several share one."""
        names = self._listing(folder)
        folded: dict[str, str | None] = {}
        for name in names.folders | names.files:
            folded[_fold(name)] = None if _fold(name) in folded else name
        return folded

    def _find_folded(self, name: str) -> str | None:
        path = ""
        for part in name.split("/"):
            is_exact = part in ("", ".", "..") or part in self._listing(path).folders
            match = part if is_exact else self._folded(path).get(_fold(part))
            if match is None:
                return None
            path += match + "/"
        path = path.removesuffix("/")
        return path if self.holds(path) else None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def handle_missing(
    absent: Sequence[str], total: int, root: str, missing: str, option: str, build_log: BuildLog
) -> None:
    """Raise, or count the absent images. ``option`` is the argument that sets ``root``."""
    if absent and len(absent) == total:
        raise SourceError(
            f"none of its {total:,} images is in {root}: {some(absent, 3)}. Set {option}= to their folder."
        )
    if absent and missing == "error":
        error = SourceError(
            f"{len(absent):,} of its {total:,} images are not in {root}: {some(absent)}. "
            f"Check {option}=, or pass missing='skip' to leave them out."
        )
        raise with_remedy(error, missing="skip")
    build_log.note("absent images were left out", absent[0] if absent else "", len(absent))
