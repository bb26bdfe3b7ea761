"""What a file's name tells, and finding the images or the label files in a folder."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from PIL import Image

from mixfeed._base.arguments import Missing
from mixfeed._base.errors import BadFile, SourceError, counted, some
from mixfeed._base.log import track
from mixfeed._decode.video import HEAD_SIZE, VIDEO_ENDINGS, is_video
from mixfeed._index.index import BuildLog
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter

TRAIN = r"(?<![a-z])train(ing)?(?![a-z])"
VALIDATION = r"(?<![a-z])val(id|idation)?(?![a-z])"
TEST = r"(?<![a-z])test(ing)?(?![a-z])"
_SPLITS = {"train": "train(ing)?", "val": "val(id|idation)?|eval|dev", "test": "test(ing)?"}
_SPLIT_SUFFIX = r"([ _-]?(set|data|split|images|imgs|dev))?([ _-]?[0-9]+)?"
_GAP_IN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=\w)")  # not the sign of `A-`, or the dash of `1-2`
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))

PLUGINS = {"heic": "pillow-heif", "heif": "pillow-heif", "hif": "pillow-heif", "jxl": "pillow-jxl-plugin"}
"""The package that Pillow needs for each of these endings."""

_IMAGE_ENDINGS = {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "gif", "tif", "tiff", "webp", "avif", "jp2"}
_IMAGE_ENDINGS |= {"ppm", "pgm", "pbm", "pnm", "tga", "j2k", "jpf", "jpx", "qoi", "pcx", "dib", "mpo"}


_OTHER_ENDINGS = {"txt", "json", "xml", "csv", "yaml", "npy", "npz", "mat", "pkl", "pt", "cls"}  # not worth opening
_USUAL_FORMATS = ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP")


def ending(name: str) -> str:
    """``ending("a.b.JPG")`` is ``"jpg"``."""
    return posixpath.splitext(name)[1][1:].lower()


def stem(name: str) -> str:
    """``stem("cats/a.b.jpg")`` is ``"cats/a.b"``."""
    return posixpath.splitext(name)[0]


def bare(name: str) -> str:
    """A name without its image's or video's ending. Other dots are part of it."""
    return stem(name) if "." in name and has_picture_ending(name) else name


def has_image_ending(name: str) -> bool:
    """Whether the name alone shows that this is an image."""
    last = name.rpartition(".")[2].lower()
    return last in _IMAGE_ENDINGS or (f".{last}" in Image.EXTENSION and _is_from_plugin(f".{last}"))


def has_video_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_ENDINGS


def has_picture_ending(name: str) -> bool:
    """For the formats that take a video wherever they take an image."""
    return has_image_ending(name) or has_video_ending(name)


def plugin_endings() -> list[str]:
    """The endings that other packages have taught Pillow in this process."""
    return sorted(filter(_is_from_plugin, Image.EXTENSION))


def _is_from_plugin(extension: str) -> bool:
    opener = Image.OPEN.get(Image.EXTENSION[extension])
    return opener is not None and not opener[0].__module__.startswith("PIL.")


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    return unicodedata.normalize("NFC", name)


def casefolded(name: str) -> str:
    """Names with one folded form belong together, wherever there is no exact match."""
    return composed(name).casefold()


def as_retyped(name: str) -> str:
    """One form for the ways in which people type a word again: ``Cat``, ``cat.`` and full-width letters."""
    plain = unicodedata.normalize("NFKC", name).translate(_INVISIBLE).strip()
    return plain if len(plain) == 1 else _GAP_IN_WORDS.sub("", plain.casefold()).removesuffix(".")  # a is not A


def split_named(name: str) -> str | None:
    """``"train"``, ``"val"`` or ``"test"``, if the whole name is that of a split.

    Such are ``Train``, ``validation``, ``val2017``, ``test-dev2017`` and ``training_set``, but not ``test tube``.
    """
    for split, spellings in _SPLITS.items():
        if re.fullmatch(f"({spellings}){_SPLIT_SUFFIX}", name.strip(), re.IGNORECASE):
            return split
    return None


def split_in(name: str) -> str | None:
    """``split_named``, or else the one split that a word of the name tells, as in ``seg_train`` or ``val-003.tar``."""
    words = {"train": TRAIN, "val": VALIDATION, "test": TEST}
    told = [split for split, word in words.items() if re.search(word, name, re.IGNORECASE)]
    return split_named(name) or (told[0] if len(told) == 1 else None)


def splits_among(names: Collection[str]) -> list[str]:
    """Those of these files or folders that are splits, if there are several. A lone ``train`` may be the vehicle."""
    outright = [name for name in names if split_named(name)]
    by_word = [name for name in names if split_in(name)]
    likely = by_word if len(by_word) > len(names) / 2 else outright  # `test tube` is one class among many
    return likely if len({*map(split_in, likely)}) > 1 else []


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
    root: str,
    build_log: BuildLog,
    is_expected: Callable[[str], bool] = lambda name: False,
    missing: Missing | None = None,
) -> list[str]:
    """The images among ``list_files``. Other files are counted, unless they are expected."""
    return images_among(list_files(root, build_log), root, build_log, is_expected, missing)


def list_videos(root: str, build_log: BuildLog, is_expected: Callable[[str], bool]) -> list[str]:
    """``list_images`` for video files."""
    videos = []
    for name in list_files(root, build_log):
        if has_video_ending(name):
            videos.append(name)
        elif has_image_ending(name):
            build_log.note("images were left out: ImageFolder(clips=True) reads folders of frames", name)
        elif is_expected(name):
            continue
        elif is_video(_start_of(root, name, build_log)):
            videos.append(name)
        else:
            build_log.note("files that are not videos were left out", name)
    return videos


def images_among(
    names: Iterable[str],
    root: str,
    build_log: BuildLog,
    is_expected: Callable[[str], bool],
    missing: Missing | None = None,
) -> list[str]:
    """Those of these files that are images. ``missing`` is the source's argument, if it has one."""
    images = []
    unreadable = []
    for name in names:
        if has_image_ending(name):
            images.append(name)
        elif is_expected(name):
            continue
        elif _starts_as_image(_start_of(root, name, build_log)):
            images.append(name)
        elif ending(name) in PLUGINS:
            unreadable.append(name)
        elif has_video_ending(name):
            build_log.note("videos were left out: VideoFolder reads those", name)
        else:
            build_log.note("files that are not images were left out", name)
    doubt_unreadable(unreadable, missing, build_log)
    return images


def doubt_unreadable(names: Sequence[str], missing: Missing | None, build_log: BuildLog) -> None:
    """Refuse or count the images that Pillow reads only with a plug-in."""
    if not names:
        return
    if missing == "skip":
        build_log.note("images that need a plug-in were left out", names[0], len(names))
        return
    other_way = ", or pass missing='skip' to leave them out" if missing else ""
    build_log.doubt(
        f"{counted(len(names), 'of its images need')} a plug-in: {some(names)}. Install {PLUGINS[ending(names[0])]} "
        f"and register it with Pillow before the source is opened{other_way}."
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


def _start_of(root: str, name: str, build_log: BuildLog) -> bytes:
    """Enough of a file to tell its format. Nothing, if its ending shows that it is no picture."""
    path = storage.join(root, name)
    if ending(name) in _OTHER_ENDINGS or not build_log.watch(path):
        return b""
    try:
        return storage.read_start(storage.file_at(path), HEAD_SIZE)
    except BadFile:
        return b""


def _starts_as_image(start: bytes) -> bool:
    Image.init()
    return bool(start) and any(Image.OPEN[kind][1](start) for kind in _USUAL_FORMATS)  # type: ignore[misc]


def _walk(root: str, inside: str, ancestors: tuple, build_log: BuildLog) -> Iterator[tuple[str, list[str]]]:
    """Each folder from ``inside`` down, with its files. ``ancestors`` are the stamps of the folders above it."""
    folder = subfolder(root, inside)
    listing = build_log.scan(folder)
    if listing is None:
        return
    stamp = listing.stamp
    system = storage.system_of(folder)
    if system.is_local and stamp and stamp.identity and stamp in ancestors:
        build_log.note("links to a folder above them were not followed", inside)
        return
    yield inside, [name for name in listing.files if not is_litter(name)]

    below = [f"{inside}{name}/" for name in listing.folders if not is_litter(name)]
    walks: Iterable = (_walk(root, path, (*ancestors, stamp), build_log) for path in below)
    if system.is_server and not inside:
        walks = storage.concurrently(list, walks)
    for walk in walks:
        yield from walk


def subfolder(root: str, inside: str) -> str:
    """The path of the folder ``inside``, which is empty or ends in a slash."""
    return storage.join(root, inside.rstrip("/") or "/") if inside else root
