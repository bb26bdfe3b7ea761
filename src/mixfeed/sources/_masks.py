"""From what a mask's file stores to labels: the options that say so, and the survey that settles the rest."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from mixfeed._base.arguments import check_choice, check_int, is_sequence
from mixfeed._base.errors import BadFile, SourceError
from mixfeed._base.log import track, warn
from mixfeed._decode import pillow
from mixfeed._decode.picture import ToValues, Undecodable
from mixfeed._index.index import BuildLog
from mixfeed.fields import Mask
from mixfeed.sources._indexed import Indexed
from mixfeed.sources._records import LocatedFile
from mixfeed.sources._surveys import spread_rows

_CHANNELS = ("red", "green", "blue", "alpha")
_LARGEST_VALUE = 2**16 - 1

_WHITE = 255
_NEARLY = 32  # how far JPEG's ringing takes a level
_MANY_LEVELS = 16
_BLOCK = 8


@dataclass(frozen=True)
class Channel:
    """Gives one channel of RGBA."""

    number: int

    def __call__(self, image: Image.Image) -> np.ndarray:
        if _CHANNELS[self.number] == "alpha" and not image.has_transparency_data:
            raise Undecodable("has no alpha channel. Check channel=", advises_option=True)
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
            reason = f"has the colour {tuple(stray.to_bytes(3, 'little'))}.{blurred} {self._advice}"
            raise Undecodable(reason, advises_option=True)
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
    return Mask(ignore_index).replace(table=table)


@dataclass
class Survey:
    """What some masks store."""

    values: list[int] = field(default_factory=list)
    """The distinct values, sorted."""
    files: dict[str, str] = field(default_factory=dict)
    """For each of those values, the first mask that holds it."""
    has_white_on_black: bool = False
    """Whether a mask holds 0 and 255 alone."""
    has_white_beside_labels: bool = False
    share_black_or_white: float = 0
    has_grey_areas: bool = False
    """Whether any grey lies elsewhere than on an edge."""
    is_jpeg: bool = False
    lies_in_alpha: bool = False
    problem: str = ""
    """What is wrong with the last unreadable mask. It begins with the file's name."""


def look_at_masks(source: Indexed, file_of: Callable[[int], LocatedFile], count: int | None = None) -> None:
    """Give the source's ``mask`` the labels that its values plainly stand for, or refuse it.

    ``file_of`` gives each of ``count`` masks, by default one for each row. A subclass's own ``record`` may not work
    before its constructor has ended.
    """
    kind: Any = source.schema["mask"]
    is_open = kind.table is None and not isinstance(source._to_values, Palette)

    def build(build_log: BuildLog) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, asdict(_survey(count or source._record_count, file_of, is_open))

    survey = Survey(**source._survey(["masks", repr(source._to_values), is_open], build).facts)
    if not survey.values and survey.problem.endswith("="):
        raise SourceError(f"{source._title}: {survey.problem}.")
    if survey.lies_in_alpha:  # so that a mask which is opaque all over is read there too
        source._to_values = ALPHA
    if is_open and (plain := _plain_reading(survey, kind, len(source.classes))):
        kind = plain
        source.schema = {**source.schema, "mask": kind}
        source._earlier_reading = "label_map={}"
    _check_labels(source, survey, kind)


def _survey(count: int, file_of: Callable[[int], LocatedFile], looks_for_other_values: bool) -> Survey:
    """Masks of 0 and 255 may be of one object, or the ignored parts of rare ones. Only all of them can tell."""
    survey = Survey()
    pixels: Counter[int] = Counter()
    first_rows = spread_rows(count)
    for row in first_rows:
        _add_mask(file_of(row), survey, pixels)
    if looks_for_other_values and pixels and pixels.keys() <= {0, _WHITE}:
        for row in track(range(count), "Reading masks"):
            if row not in first_rows:
                _add_mask(file_of(row), survey, pixels)
            if not pixels.keys() <= {0, _WHITE}:
                break
    survey.values = sorted(pixels)
    survey.share_black_or_white = (pixels[0] + pixels[_WHITE]) / max(1, pixels.total())
    return survey


def _add_mask(file: LocatedFile, survey: Survey, pixels: Counter[int]) -> None:
    try:
        with contextlib.suppress(BadFile):  # which a loader reports, with the step that draws it
            data = file.blob.read()
            mask, is_in_alpha = _decode_mask(data, file.to_values)
            survey.is_jpeg |= data[:2].tobytes() == b"\xff\xd8"
            survey.lies_in_alpha |= is_in_alpha
            values, counts = _count_values(mask)
            pixels.update(dict(zip(map(int, values), counts.tolist())))
            survey.files = dict.fromkeys((str(int(value)) for value in values), str(file.blob)) | survey.files
            survey.has_white_on_black |= values.tolist() == [0, _WHITE]
            survey.has_white_beside_labels |= _WHITE in values and not set(values.tolist()) <= {0, _WHITE}
            survey.has_grey_areas |= len(values) > 2 and _has_grey_areas(mask)
    except Undecodable as error:
        survey.problem = f"{file.blob} {error}"


def _decode_mask(data: np.ndarray, to_values: ToValues | None) -> tuple[np.ndarray, bool]:
    """A mask's values, and whether they were found in its alpha channel."""
    if to_values or not pillow.has_alpha_channel(data):
        return pillow.decode(data, 1, to_values or pillow.to_labels), False
    image: Any = pillow.decode(data, 1, Image.Image.copy)
    return pillow.to_labels(image), pillow.lies_in_alpha(image)


def _count_values(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the pixels of each. Masks are long runs, so counting those is much the quicker."""
    flat = mask.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    values, value_of_run = np.unique(flat[starts], return_inverse=True)
    return values, np.bincount(value_of_run, np.diff(starts, append=len(flat))).astype(np.int64)


def _has_grey_areas(mask: np.ndarray) -> bool:
    height, width = (length // _BLOCK for length in mask.shape)
    blocks = mask[: height * _BLOCK, : width * _BLOCK].reshape(height, _BLOCK, width, _BLOCK)
    darkest, brightest = blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))
    return bool(((darkest > _NEARLY) & (brightest < _WHITE - _NEARLY) & (brightest - darkest <= 2)).any())


def _plain_reading(survey: Survey, kind: Mask, class_count: int) -> Mask | None:
    """The kind of masks that show one object in white on black."""
    is_exact = _WHITE in survey.values and class_count <= _WHITE - _NEARLY
    is_exact &= all(value == 0 or _WHITE - _NEARLY < value <= _WHITE for value in survey.values)
    is_blurred = _is_blurred(survey) and survey.values[-1] > _WHITE - _NEARLY and not survey.has_grey_areas
    return mask_kind(kind.ignore_index, None, threshold=128) if is_exact or is_blurred else None


def _is_blurred(survey: Survey) -> bool:
    """Whether compression or soft edges have made values that nobody meant."""
    nearly_white = [value for value in survey.values if _WHITE - _NEARLY <= value <= _WHITE]
    is_soft = survey.share_black_or_white > 0.75 and len(survey.values) > _MANY_LEVELS and len(nearly_white) > 3
    return is_soft or (survey.is_jpeg and len(survey.values) > 1)


def _check_labels(source: Indexed, survey: Survey, kind: Mask) -> None:
    table = np.arange(0) if kind.table is None else kind.table
    label_of_each = [table.item(value) if 0 <= value < len(table) else value for value in survey.values]
    labels = set(label_of_each)
    masks = f"{source._title}: its masks"
    is_as_stored = len(table) > 0 and bool((table == np.arange(len(table))).all())
    most_labels = _MANY_LEVELS if not survey.is_jpeg else 2 if len(table) else 1
    if _is_blurred(survey) and len(labels) > most_labels and not is_as_stored:
        cause = "are JPEGs, whose lossy edges" if survey.is_jpeg else "have soft edges, which"
        one_object = (
            "For one object, pass threshold=. " if "threshold" in inspect.signature(type(source)).parameters else ""
        )
        raise SourceError(
            f"{masks} {cause} would get wrong labels. {one_object}Save exact masks as PNG, or pass "
            "label_map={} to keep every value."
        )
    if (
        not len(table)
        and survey.values == [0, 1, _WHITE]
        and survey.has_white_on_black
        and not survey.has_white_beside_labels
    ):
        raise SourceError(
            f"{masks} hold either 1, as {survey.files['1']} does, or 255, as {survey.files['255']} does. If both mark "
            "the object, pass label_map={255: 1}. If 255 is to be ignored, pass label_map={}."
        )
    names_masks = not {"label", "classes", "tags"} & source.schema.keys()
    class_count = len(source.classes) if names_masks else 0
    for value, label in zip(survey.values, label_of_each):
        if class_count and label >= class_count and label != kind.ignore_index:
            raise SourceError(
                f"{source._title}: {survey.files[str(value)]} holds the label {label}, but classes= names only "
                f"{class_count}. Name them all, or map the stored values to labels with label_map=."
            )
    if len(survey.values) > 1 and len(labels) == 1:
        warn(f"{masks} hold values up to {survey.values[-1]}, but the options give them all the label {min(labels)}.")
