"""Finding the images, or the label files, in a folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from PIL import Image

from mixfeed._base.errors import BadFile, SourceError, some
from mixfeed._base.progress import track
from mixfeed._index.build_log import BuildLog
from mixfeed._index.names import PLUGINS, TEST, TRAIN, VALIDATION, ending, has_image_ending, split_in, split_named
from mixfeed._storage import files as storage
from mixfeed._storage.paths import is_litter
from mixfeed._storage.url import Url

_OTHER_ENDINGS = {"txt", "json", "xml", "csv", "yaml", "npy", "npz", "mat", "pkl", "pt", "cls"}  # not worth opening
_USUAL_FORMATS = ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP")


def subfolders(folder: str, build_log: BuildLog) -> list[str]:
    """The sorted names of the folders just inside ``folder``."""
    listing = build_log.scan(folder)
    return [name for name in listing.folders if not is_litter(name)] if listing else []


def list_files(root: str, build_log: BuildLog) -> list[str]:
    """The files at any depth under ``root``, as relative paths. Folders come in sorted order, as do their files."""
    listed = dict(track(_walk(root, "", (), build_log), f"Listing {root}"))
    folders = sorted(listed, key=lambda folder: (folder.partition("/")[0], folder[:-1]))
    return [folder + name for folder in folders for name in listed[folder]]


def list_images(
    root: str, build_log: BuildLog, is_expected: Callable[[str], bool] = lambda name: False, missing: str | None = None
) -> list[str]:
    """The images among ``list_files``. Other files are counted, unless they are expected."""
    return images_among(list_files(root, build_log), root, build_log, is_expected, missing)


def images_among(
    names: Iterable[str], root: str, build_log: BuildLog, is_expected: Callable[[str], bool], missing: str | None = None
) -> list[str]:
    """``missing`` is the source's argument, if it has one."""
    images = []
    unreadable = []
    for name in names:
        if has_image_ending(name):
            images.append(name)
        elif is_expected(name):
            continue
        elif _starts_as_image(root, name, build_log):
            images.append(name)
        elif ending(name) in PLUGINS:
            unreadable.append(name)
        else:
            build_log.note("files that are not images were left out", name)
    doubt_unreadable(unreadable, missing, build_log)
    return images


def doubt_unreadable(names: Sequence[str], missing: str | None, build_log: BuildLog) -> None:
    """For images that Pillow reads only with a plug-in."""
    if not names:
        return
    if missing == "skip":
        build_log.note("images that need a plug-in were left out", names[0], len(names))
        return
    other_way = ", or pass missing='skip' to leave them out" if missing else ""
    build_log.doubt(
        f"{len(names):,} of its images need a plug-in: {some(names)}. Install {PLUGINS[ending(names[0])]} and "
        f"register it with Pillow before the source is opened{other_way}."
    )


def training_sibling(path: str, levels: int = 3) -> str | None:
    """What stands in the training split's place of a file or folder of another split, if that exists.

    The last few names of the path count: ``d/train/images`` for ``d/val/images``, or ``train.csv`` for ``val.csv``.
    """
    parent, name = storage.parent(path), storage.name_of(path)
    training_parent = training_sibling(parent, levels - 1) if levels > 1 else None
    is_held_out = split_in(name) not in (None, "train")
    if not (is_held_out or training_parent):
        return None
    folder = training_parent or parent
    try:
        listing = storage.scan(folder)
    except (OSError, BadFile, SourceError):  # the right to read one split need not reach the folder above it
        return None
    for other in listing.folders + listing.files if listing else ():
        is_training = split_in(other) == "train" and _without_split(other) == _without_split(name)
        if is_training if is_held_out else other == name:
            return storage.join(folder, other)
    return None


def _without_split(name: str) -> str:
    return "" if split_named(name) else re.sub(f"{TRAIN}|{VALIDATION}|{TEST}", "", name.lower())


def _starts_as_image(root: str, name: str, build_log: BuildLog) -> bool:
    path = storage.join(root, name)
    if ending(name) in _OTHER_ENDINGS or not build_log.watch(path):
        return False
    try:
        start = storage.read_start(storage.file_at(path), 16)
    except BadFile:
        return False
    Image.init()
    return any(Image.OPEN[kind][1](start) for kind in _USUAL_FORMATS)  # type: ignore[misc]


def _walk(root: str, inside: str, ancestors: tuple, build_log: BuildLog) -> Iterator[tuple[str, list[str]]]:
    """Each folder from ``inside`` down, with its files. ``ancestors`` are the stamps of the folders above it."""
    folder = subfolder(root, inside)
    listing = build_log.scan(folder)
    if listing is None:
        return
    stamp = listing.stamp
    is_remote = isinstance(folder, Url)
    if not is_remote and stamp and stamp.identity and stamp in ancestors:
        build_log.note("links to a folder above them were not followed", inside)
        return
    yield inside, [name for name in listing.files if not is_litter(name)]

    below = [f"{inside}{name}/" for name in listing.folders if not is_litter(name)]
    walks: Iterable = (_walk(root, path, (*ancestors, stamp), build_log) for path in below)
    if is_remote and not inside:
        walks = storage.concurrently(list, walks)
    for walk in walks:
        yield from walk


def subfolder(root: str, inside: str) -> str:
    """``inside`` is empty, or ends in a slash."""
    return storage.join(root, inside.rstrip("/") or "/") if inside else root
