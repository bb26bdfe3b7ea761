"""What a file's name tells, and the one rule by which two spellings are the same name."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Collection

from PIL import Image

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


def ending(name: str) -> str:
    """``ending("a.b.JPG")`` is ``"jpg"``."""
    return posixpath.splitext(name)[1][1:].lower()


def stem(name: str) -> str:
    """``stem("cats/a.b.jpg")`` is ``"cats/a.b"``."""
    return posixpath.splitext(name)[0]


def bare(name: str) -> str:
    """A name without its image ending. Other dots are part of it."""
    return stem(name) if "." in name and has_image_ending(name) else name


def has_image_ending(name: str) -> bool:
    """Whether the name alone shows that this is an image."""
    last = name.rpartition(".")[2].lower()
    return last in _IMAGE_ENDINGS or (f".{last}" in Image.EXTENSION and _is_from_plugin(f".{last}"))


def plugin_endings() -> list[str]:
    """The endings that other packages have taught Pillow in this process."""
    return sorted(filter(_is_from_plugin, Image.EXTENSION))


def _is_from_plugin(extension: str) -> bool:
    opener = Image.OPEN.get(Image.EXTENSION[extension])
    return opener is not None and not opener[0].__module__.startswith("PIL.")


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    return unicodedata.normalize("NFC", name)


def fold(name: str) -> str:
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
