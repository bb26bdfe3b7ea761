"""Finding the images in a folder, and finding the files that a list names."""

from __future__ import annotations

import functools
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from PIL import Image

from mixfeed._errors import BadFile, SourceError, some
from mixfeed._progress import track
from mixfeed.sources import _storage
from mixfeed.sources._index import Survey
from mixfeed.sources._url import Url

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
_LITTER |= {"system volume information", "__pycache__"}
_IMAGE_ENDINGS = {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "gif", "tif", "tiff", "webp", "avif", "jp2"}
_IMAGE_ENDINGS |= {"ppm", "pgm", "pbm", "pnm", "tga"}
_OTHER_ENDINGS = {"txt", "json", "xml", "csv", "yaml", "npy", "npz", "mat", "pkl", "pt", "cls"}  # not worth opening


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def ending(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def has_image_ending(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _IMAGE_ENDINGS


def _is_image(folder: str, name: str, survey: Survey) -> bool:
    if has_image_ending(name):
        return True
    if ending(name) in _OTHER_ENDINGS or not survey.watch(path := _storage.join(folder, name)):
        return False
    try:
        start = _storage.read(_storage.Extent(path, stop=16)).tobytes()
    except BadFile:
        return False
    Image.init()
    return any(Image.OPEN[kind][1](start) for kind in ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP"))  # type: ignore[misc]


def subfolders(folder: str, survey: Survey) -> list[str]:
    listing = survey.scan(folder)
    return [name for name in listing.folders if not is_litter(name)] if listing else []


def list_images(root: str, survey: Survey) -> list[str]:
    """The images at any depth under ``root``, as relative paths. Folders come in sorted order, as do their files."""
    listed = dict(track(_walk(root, "", (), survey), f"Listing {root}"))
    folders = sorted(listed, key=lambda folder: (folder.partition("/")[0], folder[:-1]))
    return [folder + name for folder in folders for name in listed[folder]]


def _walk(root: str, inside: str, ancestors: tuple, survey: Survey) -> Iterator[tuple[str, list[str]]]:
    folder = _subfolder(root, inside)
    if (listing := survey.scan(folder)) is None:
        return
    folders, files, stamp = listing
    if not isinstance(folder, Url) and stamp and stamp.identity and stamp in ancestors:
        survey.note("links to a folder above them were not followed", inside)
        return
    images = []
    for name in files:
        if is_litter(name):
            continue
        if _is_image(folder, name, survey):
            images.append(name)
        else:
            survey.note("files that are not images were left out", inside + name)
    yield inside, images
    walks: Iterable = (_walk(root, f"{inside}{n}/", (*ancestors, stamp), survey) for n in folders if not is_litter(n))
    for walk in _storage.concurrently(list, walks) if isinstance(folder, Url) and not inside else walks:
        yield from walk


def _subfolder(root: str, inside: str) -> str:
    """``inside`` is empty, or ends in a slash."""
    return _storage.join(root, inside.rstrip("/") or "/") if inside else root


class Finder:
    """Tells which of the names in a list exist under ``root``, with one listing of each folder."""

    def __init__(self, root: str, survey: Survey) -> None:
        self.root, self._survey = root, survey
        self._listing = functools.cache(self._list)
        self._folded = functools.cache(self._fold_names)
        self._unlisted: set[str] = set()

    def holds(self, name: str) -> bool:
        folder, slash, file = name.rpartition("/")
        return file in self._listing(folder + slash)[1] or (folder + slash in self._unlisted and has_image_ending(file))

    def find(self, *spellings: str) -> str | None:
        """The first of these relative paths that exists, allowing for the way that Windows and macOS write names."""
        for name in spellings:
            if self.holds(name):
                return name
        for name in spellings:
            if "\\" in name and (found := self.find(name.replace("\\", "/"))):
                return found
            if not name.isascii() and self.holds(stored := os.fsdecode(name.encode(errors="replace"))):
                return stored  # the locale is not UTF-8, but the file's name is
            if found := self._find_folded(name):
                self._survey.note("names match a file only apart from letter case or accents' encoding", name)
                return found
        return None

    def _list(self, folder: str) -> tuple[set[str], set[str]]:
        if listing := self._survey.scan(path := _subfolder(self.root, folder)):
            return set(listing.folders), set(listing.files)
        if isinstance(path, Url) and path.is_web:
            self._unlisted.add(folder)
            self._survey.note("folders have no index page, so their images were taken to be there", path)
        return set(), set()

    def _fold_names(self, folder: str) -> dict[str, str | None]:
        folded: dict[str, str | None] = {}
        for name in set.union(*self._listing(folder)):
            folded[_fold(name)] = None if _fold(name) in folded else name
        return folded

    def _find_folded(self, name: str) -> str | None:
        path = ""
        for part in name.split("/"):
            exact = part in ("", ".", "..") or part in self._listing(path)[0]
            if (match := part if exact else self._folded(path).get(_fold(part))) is None:
                return None
            path += match + "/"
        return path[:-1] if self.holds(path[:-1]) else None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def handle_missing(absent: Sequence[str], total: int, root: str, missing: str, option: str, survey: Survey) -> None:
    """Raise, or count the absent images. ``option`` is the argument that sets ``root``."""
    if absent and len(absent) == total:
        raise SourceError(
            f"none of its {total:,} images is in {root}: {some(absent, 3)}. Set {option}= to their folder."
        )
    if absent and missing == "error":
        raise SourceError(
            f"{len(absent):,} of its {total:,} images are not in {root}: {some(absent)}. "
            f"Check {option}=, or pass missing='skip' to leave them out."
        )
    survey.note("absent images were left out", absent[0] if absent else "", len(absent))
