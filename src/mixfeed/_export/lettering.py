"""Text in pictures, in any script: in an installed font that has its letters, or else in Latin ones."""

from __future__ import annotations

import contextlib
import functools
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from anyascii import anyascii
from PIL import ImageFont

from mixfeed._base.text import printable

# Pillow's own font has little beyond ASCII. It finds these by name, where Linux or macOS has them.
_WIDER_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "Arial Unicode.ttf")
_IN_NO_FONT = "\U0010ffff"
_RIGHT_TO_LEFT = ("R", "AL")


class Lettering(NamedTuple):
    """A line of text, and a font that can draw it."""

    text: str
    font: Any
    is_respelt: bool

    @property
    def width(self) -> float:
        return self.font.getlength(self.text)


def lettering(text: str, size: int, only_font: str | None = None) -> Lettering:
    """``size`` is in pixels. ``only_font`` is the file of the font that must be used."""
    text = unicodedata.normalize("NFC", printable(text))
    for font in _fonts(size, only_font):
        if text.isascii() or all(_can_draw(font, letter) for letter in text):
            return Lettering(text, font, False)
    latin = "".join(anyascii(letter) or ("" if unicodedata.combining(letter) else "?") for letter in text)
    return Lettering(latin, next(_fonts(size, only_font)), True)


def _fonts(size: int, only_font: str | None) -> Iterator[Any]:
    names = [only_font] if only_font else [None, *_WIDER_FONTS]
    return filter(None, (_font(name, size) for name in names))


@functools.cache
def _font(name: str | None, size: int) -> Any:
    """None if it is not installed."""
    with contextlib.suppress(OSError):
        return ImageFont.load_default(size) if name is None else ImageFont.truetype(name, size)
    return None


@functools.cache
def _can_draw(font: Any, letter: str) -> bool:
    """A font draws all the letters that it lacks alike."""
    if unicodedata.bidirectional(letter) in _RIGHT_TO_LEFT and font.layout_engine != ImageFont.Layout.RAQM:
        return False  # the word would come out backwards
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask(_IN_NO_FONT))
