"""From what a mask's file stores to labels: first its values, then a table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mixfeed._base.arguments import check_choice, check_int, is_sequence
from mixfeed._base.errors import SourceError
from mixfeed._decode.picture import ToValues, Undecodable
from mixfeed.fields import Mask

_CHANNELS = ("red", "green", "blue", "alpha")
_LARGEST_VALUE = 2**16 - 1


@dataclass(frozen=True)
class Channel:
    """Gives one channel of RGBA."""

    number: int

    def __call__(self, image: Image.Image) -> np.ndarray:
        if _CHANNELS[self.number] == "alpha" and not image.has_transparency_data:
            raise Undecodable("has no alpha channel. Check channel=")
        return np.asarray(image.convert("RGBA").getchannel(self.number))


ALPHA = Channel(_CHANNELS.index("alpha"))


class Palette:
    """Gives each pixel its colour's value.

    Args:
        values: By colour, which is ``red + 256 * green + 65536 * blue``.
        advice: What to do about a colour that has none.
    """

    def __init__(self, values: Mapping[int, int], advice: str) -> None:
        self._colours = np.array(sorted(values), np.uint32)
        self._values = np.array([values[colour] for colour in sorted(values)])
        self._values = self._values.astype(np.min_scalar_type(self._values.max()))
        self._advice = advice

    def __repr__(self) -> str:
        return f"Palette({self._colours.tolist()}, {self._values.tolist()})"

    def __call__(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.convert("RGBA")).view("<u4").ravel() & 0xFFFFFF
        starts = np.flatnonzero(np.append(True, pixels[1:] != pixels[:-1]))  # masks are long runs: look each up once
        places = self._colours.searchsorted(pixels[starts]).clip(max=len(self._colours) - 1)
        for stray in pixels[starts][self._colours[places] != pixels[starts]][:1].tolist():
            blurred = " JPEG blurs colours, so save masks as PNG." if image.format == "JPEG" else ""
            raise Undecodable(f"has the colour {tuple(stray.to_bytes(3, 'little'))}.{blurred} {self._advice}")
        lengths = np.diff(starts, append=len(pixels))
        return self._values[places].repeat(lengths).reshape(image.height, image.width)


def mask_reader(colours: Any, channel: Any) -> tuple[ToValues | None, list[str]]:
    """What the arguments ``colours`` and ``channel`` ask for, and the classes that ``colours`` names."""
    if colours is not None and channel is not None:
        raise SourceError("A mask is read by its colours or from one channel. Give colours= or channel=, not both.")
    if channel is not None:
        return Channel(_CHANNELS.index(check_choice("channel", channel, _CHANNELS))), []
    if colours is None:
        return None, []
    if not (is_sequence(colours) or isinstance(colours, Mapping)) or not len(colours):
        raise SourceError(f"colours must be a list of (red, green, blue), one for each label, not {colours!r}.")

    names: list[str] = []
    if not isinstance(colours, Mapping):
        pairs = [(colour, label) for label, colour in enumerate(colours)]
    elif all(isinstance(label, (int, np.integer)) for label in colours.values()):
        pairs = list(colours.items())
    elif all(str(label).isdecimal() for label in colours):
        pairs = [(colour, int(label)) for label, colour in colours.items()]
    else:
        names = [str(name) for name in colours]
        pairs = [(colour, label) for label, colour in enumerate(colours.values())]
    values: dict[int, int] = {}
    for colour, label in pairs:
        if values.setdefault(_packed(colour), check_int("A label", label, least=0, most=_LARGEST_VALUE)) != label:
            raise SourceError(f"colours gives {colour!r} two labels. Give each colour one.")
    return Palette(values, "Add it to colours="), names


def _packed(colour: Any) -> int:
    if isinstance(colour, str) and re.fullmatch("#[0-9a-fA-F]{6}", colour):
        return int.from_bytes(bytes.fromhex(colour[1:]), "little")
    if not is_sequence(colour) or len(colour) != 3:
        raise SourceError(f"A colour must be (red, green, blue) or '#rrggbb', not {colour!r}.")
    return int.from_bytes(bytes(check_int("A colour's level", level, least=0, most=255) for level in colour), "little")


def mask_kind(ignore_index: int, label_map: Any, reduce_zero_label: bool = False, threshold: int | None = None) -> Mask:
    """The kind of a source's masks, with the label of each stored value."""
    if label_map is None and not reduce_zero_label and threshold is None:
        return Mask(ignore_index)
    if label_map is not None and not isinstance(label_map, Mapping):
        raise SourceError(f"label_map must map stored values to labels, not {label_map!r}.")
    table = np.arange(_LARGEST_VALUE + 1)
    if threshold is not None:
        table = (table >= threshold).astype(np.int64)
    if reduce_zero_label:
        table = np.where((table == 0) | (table == ignore_index), ignore_index, table - 1)
    for value, label in (label_map or {}).items():
        table[check_int("A key of label_map", value, least=0, most=_LARGEST_VALUE)] = check_int("A label", label)
    return Mask(ignore_index)._with(_table=table)
