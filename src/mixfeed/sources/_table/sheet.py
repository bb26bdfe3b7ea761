"""A table whatever its file's format: what its cells hold, which role each column has, and which rows are chosen."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError, nearest, some
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import (
    as_retyped,
    casefolded,
    has_image_ending,
    has_picture_ending,
    has_video_ending,
    split_in,
    split_named,
)

ROWS_LOOKED_AT = 100

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
SHOWN_NUMBER = re.compile(
    r"""
    [-+\N{MINUS SIGN}\N{EN DASH}(']? [$€£¥₹]? \s? -?
    \d+ ([.,'\N{FULLWIDTH FULL STOP}\N{RIGHT SINGLE QUOTATION MARK}\s]\d+)* ([eE][-+]?[0-9]+)?
    \s? [%$€£¥₹]? [-)]?
    """,
    re.VERBOSE,
)
"""As a spreadsheet shows one: ``1.234,25``, ``15%``, ``$20.50``."""
BLANK_MARKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "?"}
NOT_GIVEN = {*BLANK_MARKS, "none"}
"""Among numbers. Among names, ``none`` is often a class."""
PLAIN_NUMBERS = "Save it with decimal points, and no unit or mark between thousands"

_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(e[-+]?[0-9]+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_THOUSANDS_POINT = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

IMAGE_COLUMNS = (
    *("image", "filename", "path", "filepath", "imagepath", "file", "img", "imgpath", "imagename", "imagefile"),
    *("imageid", "id"),
)
VIDEO_COLUMNS = ("video", "videopath", "videofile", "videoname", "videoid", "clip")

_LABEL_COLUMNS = ("label", "labels", "labelname", "class", "classname", "category", "categoryname", "target", "tags")
_CAPTION_COLUMNS = ("caption", "captions", "text", "prompt")
_BOX_COLUMNS = {  # and the format that their names tell
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "left top right bottom": "xyxy",
    **{f"{corner} {sides}": "xywh" for corner in ("x y", "left top", "xmin ymin") for sides in ("w h", "width height")},
    **{f"{centre} {sides}": "cxcywh" for centre in ("xcenter ycenter", "cx cy") for sides in ("w h", "width height")},
    **dict.fromkeys(("bbox", "boxes", "bboxes"), "xywh"),
}

Column = str | int
Where = dict[str, str | list[str]]

_SURE_COLUMNS = ("split", "partition", "istrain", "istraining", "istrainingimage", "istest", "isval", "isvalid")
_LIKELY_COLUMNS = ("set", "subset", "usage", "dataset", "phase")  # these count if a value names a split
_MOST_SPLITS = 20


class Embedded(NamedTuple):
    """A picture whose bytes the table holds. They lie in ``file``, or, if that is None, in Arrow's row ``start``."""

    name: str | None
    file: str | None
    start: int
    stop: int
    checksum: int = 0


class Sheet:
    """One file of a table.

    Attributes:
        name: What messages call it.
        columns: Their names, as written.
        opening: The first few rows, by column.
        embedded: The columns that hold files' bytes.
        class_names: By column, or by ``column.member``, where the file names the classes that its numbers stand for.
    """

    is_text = False
    """Whether every cell is a string, whatever it stands for."""
    has_header = True
    unit = "row"
    """What the numbers that ``rows`` gives count."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.columns: list[str] = []
        self.opening: list[dict[str, Any]] = []
        self.embedded: list[str] = []
        self.class_names: dict[str, list[str]] = {}

    def rows(self, columns: Sequence[str], pictures: Collection[str]) -> Iterator[tuple[int, Sequence[Any]]]:
        """Each row's number, and its cells in these columns. Those in ``pictures`` are a path, or ``Embedded``."""
        raise NotImplementedError


class CellError(Exception):
    """A cell cannot be read. The message reads on from the row's name."""


def as_list(cell: Any, separator: str | None = None) -> list[Any] | None:
    """The entries of a cell that holds a list, perhaps written as Python or NumPy prints one. Else None."""
    if isinstance(cell, str) and cell[:1] == "[" and cell[-1] == "]":
        try:
            cell = ast.literal_eval(cell if "," in cell else re.sub(r"(?<=[\d'\"\]])\s+(?=[-\d'\"\[])", ",", cell))
        except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            return None
    elif separator and not isinstance(cell, list):
        return [piece.strip() for piece in str("" if cell is None else cell).split(separator) if piece.strip()]
    return cell if isinstance(cell, list) else None


def as_number(cell: Any) -> float:
    """NaN for a blank cell."""
    if cell is None or isinstance(cell, (int, float)):
        return math.nan if cell is None else cell
    text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if NUMBER.fullmatch(text):
        return float(text)
    if text in NOT_GIVEN or text in _TRUTH:
        return _TRUTH.get(text, math.nan)
    advice = PLAIN_NUMBERS if SHOWN_NUMBER.fullmatch(text) else "Mend it"
    raise CellError(f"has {cell!r} where a number belongs. {advice}")


class Numbers:
    """Reads cells that must each be one number, so that a comma cannot part a list."""

    def __init__(self) -> None:
        self._has_decimal_commas = False
        self._in_doubt: str | None = None

    def read(self, cell: Any) -> float:
        if not (isinstance(cell, str) and "," in cell and _DECIMAL_COMMA.fullmatch(cell.lower())):
            return as_number(cell)
        if _THOUSANDS_COMMA.fullmatch(cell):
            self._in_doubt = self._in_doubt or cell
        else:
            self._has_decimal_commas = True
        return float(cell.replace(",", "."))

    def check(self) -> None:
        """After the last cell: ``1,234`` has a decimal comma only if another cell plainly has."""
        if self._in_doubt and not self._has_decimal_commas:
            raise SourceError(f"the comma in its cell {self._in_doubt!r} may mark thousands. {PLAIN_NUMBERS}.")


class ThousandsPoints:
    """Watches a column for 1200 written as ``1.200``. Spreadsheets that do so save with semicolons or tabs."""

    def __init__(self) -> None:
        self._in_doubt: str | None = None
        self._has_no_point = False
        self._is_cleared = False

    def see(self, cell: str) -> None:
        if self._is_cleared or not cell:
            return
        if _THOUSANDS_POINT.fullmatch(cell):
            self._in_doubt = self._in_doubt or cell
        elif "." in cell:
            self._is_cleared = True
        else:
            self._has_no_point = True

    @property
    def in_doubt(self) -> str | None:
        """Such a cell, if no other has a point that is plainly decimal. Fixed decimals would give every cell one."""
        return self._in_doubt if self._has_no_point and not self._is_cleared else None


class Asked(NamedTuple):
    """The arguments of ``Table``. None asks for the usual column, if there is one, and False for none."""

    image: Column | None
    label: Column | Sequence[Column] | bool | None
    caption: Column | bool | None
    objects: Column | bool | None
    fields: list[str]
    where: Where


class Roles(NamedTuple):
    """Columns, by the names that the table gives them."""

    image: str
    labels: list[str]
    caption: list[str]
    """One, or none."""
    objects: list[str]
    """One column of Hugging Face's ``objects``, or none."""
    boxes: list[str]
    """One column of boxes, or one for each corner, or none. ``labels`` then has their classes."""
    fields: dict[str, str]
    """By the batch's key."""
    where: Where
    """The value, or one of the values, that a row must have in each of these."""
    box_format: str
    size: list[str]
    """Those of the height and the width that the boxes were drawn on, or none."""

    @property
    def columns(self) -> list[str]:
        targets = [*self.labels, *self.caption, *self.objects, *self.boxes, *self.size]
        return [self.image, *targets, *self.fields.values(), *self.where]


def simplified(name: str) -> str:
    """``File Name``, ``file_name`` and ``filename`` are one column."""
    return re.sub(r"[\s_-]", "", casefolded(name))


def find_roles(sheet: Sheet, asked: Asked, finds_image: Callable[[str], bool]) -> Roles:
    """``finds_image`` tells whether a cell leads to an image's file, though it may lack the ending."""
    fields = {name: _column(sheet, name, "fields") for name in asked.fields}
    taken = list(fields.values())
    image = _guess_image(sheet, taken, finds_image) if asked.image is None else _column(sheet, asked.image, "image")
    taken.append(image)
    objects = _one_or_none(sheet, asked.objects, "objects", ("objects",), taken)
    boxes, box_format = ([], "xywh") if objects or asked.objects is False else _box_columns(sheet, taken)
    caption = _one_or_none(sheet, asked.caption, "caption", _CAPTION_COLUMNS, taken)
    if isinstance(asked.label, (list, tuple)):
        labels = [_column(sheet, column, "label") for column in asked.label]
    else:
        named = [name for name in sheet.class_names if name in sheet.columns and name not in taken]
        usual = [simplified(named[0])] if len(named) == 1 else _LABEL_COLUMNS
        labels = _one_or_none(sheet, asked.label, "label", usual, taken + caption)
    where = {_column(sheet, column, "where"): value for column, value in asked.where.items()}
    free = {simplified(name): name for name in sheet.columns if name not in boxes}
    has_size = (objects or boxes) and {"height", "width"} <= free.keys()
    size = [free["height"], free["width"]] if has_size else []
    return Roles(image, labels, caption, objects, boxes, fields, where, box_format, size)


def _column(sheet: Sheet, given: Any, argument: str) -> str:
    if type(given) is int and 0 <= given < len(sheet.columns) and str(given) not in sheet.columns:
        return sheet.columns[given]
    found = [name for name in sheet.columns if name == str(given)][:1]
    found = found or [name for name in sheet.columns if simplified(name) == simplified(str(given))]
    if len(found) != 1:
        advice = nearest(given, sheet.columns)
        raise SourceError(f"{argument}= names the column {given!r}, which {sheet.name} does not have. {advice}")
    return found[0]


def _one_or_none(sheet: Sheet, given: Any, argument: str, usual: Sequence[str], taken: list[str]) -> list[str]:
    if given is not None:
        return [] if given is False else [_column(sheet, given, argument)]
    found = [name for name in sheet.columns if simplified(name) in usual and name not in taken]
    if len(found) > 1:
        raise SourceError(f"the columns {some(found)} could each be the {argument}. Choose one with {argument}=.")
    return found


def _box_columns(sheet: Sheet, taken: list[str]) -> tuple[list[str], str]:
    names = {simplified(name): name for name in sheet.columns if name not in taken}
    found = (
        ([names[key] for key in keys.split()], format)
        for keys, format in _BOX_COLUMNS.items()
        if {*keys.split()} <= {*names}
    )
    return next(found, ([], "xywh"))


def _guess_image(sheet: Sheet, taken: list[str], finds_image: Callable[[str], bool]) -> str:
    """A column of videos is taken only if none leads to images. A table of frames often names their videos too."""
    free = [name for name in sheet.columns if name not in taken]

    def having(test: Callable[[str], bool], columns: list[str]) -> list[str]:
        return [name for name in columns if any(test(str(row.get(name)).strip()) for row in sheet.opening)]

    def called(keys: Sequence[str], columns: list[str]) -> list[str]:
        return [name for key in keys for name in columns if simplified(name) == key]

    embedded = [name for name in free if name in sheet.embedded]
    likely = embedded or having(lambda cell: "." in cell and has_image_ending(cell), free)
    if len(likely) == 1:
        return likely[0]
    usual = called(IMAGE_COLUMNS, likely or free)
    usual = usual or [name for name in free[:1] if re.search("id|name|image|file", name.lower())]
    videos = [] if likely else having(has_video_ending, free)
    if videos and not having(finds_image, usual[:1]):
        likely = videos
        usual = videos if len(videos) == 1 else called((*VIDEO_COLUMNS, *IMAGE_COLUMNS), videos)
    usual = usual or called(VIDEO_COLUMNS, likely or free)
    if not usual:
        raise SourceError(f"it is not clear which column has the images: {some(likely or free, 20)}. Set image=.")
    return usual[0]


def likely_targets(sheet: Sheet, columns: list[str]) -> dict[str, Any]:
    """The argument for these unread columns, if they can be only one thing."""
    cells = {name: [str(row.get(name)).strip() for row in sheet.opening] for name in columns}
    if len(columns) > 1 and all({*own} <= {"0", "1", "0.0", "1.0"} for own in cells.values()):
        return {"label": columns}
    if len(columns) != 1 or columns[0] in sheet.embedded:
        return {}
    own = cells[columns[0]]
    if any("." in cell and has_picture_ending(cell) for cell in own):
        return {}
    is_prose = len({*own}) > len(own) / 2 and sum(len(cell.split()) for cell in own) > 4 * len(own)
    return {"caption" if is_prose else "label": columns[0]}


def check_where(where: Any) -> Where:
    """The argument ``where``, with its values as text."""
    if not isinstance(where, (Mapping, type(None))):
        raise SourceError(f"where must map columns to values, such as {{'split': 'train'}}, not {where!r}.")
    return {
        column: sorted(map(str, value)) if isinstance(value, (list, tuple, set, frozenset, range)) else str(value)
        for column, value in (where or {}).items()
    }


class Choice:
    """Is shown each row.

    Attributes:
        columns: Those that may name a row's split.
    """

    def __init__(self, sheet: Sheet, roles: Roles) -> None:
        self._roles = roles
        self._wanted = {name: {value} if isinstance(value, str) else {*value} for name, value in roles.where.items()}
        self._refused: dict[str, set[str]] = {name: set() for name in roles.where}
        self.columns = [name for name in sheet.columns if _may_name_splits(sheet, name)]
        self._splits: dict[str, dict[str, None]] = {name: {} for name in self.columns}
        self._chosen_splits: dict[str, dict[str, None]] = {name: {} for name in self.columns}

    @property
    def splits(self) -> list[str]:
        """The values of the column that names them, in all rows."""
        return next(([*values] for name, values in self._splits.items() if _are_splits(name, values)), [])

    def takes(self, row: dict[str, Any]) -> bool:
        is_taken = True
        for name, wanted in self._wanted.items():
            if str(row[name]) not in wanted:
                self._refused[name].add(str(row[name]))
                is_taken = False
        for seen in (self._splits, self._chosen_splits) if is_taken else (self._splits,):
            for name, values in seen.items():
                if len(values) < _MOST_SPLITS:
                    values.setdefault(str(row[name]))
        return is_taken

    def doubt(self, build_log: BuildLog) -> None:
        """After the last row."""
        for name, value in self._roles.where.items():
            if isinstance(value, str):  # a list is taken as it is spelt
                _doubt_spellings(name, value, self._refused[name], build_log)
        if any(name in self._roles.where for name in self.columns):
            return
        for name, values in self._chosen_splits.items():
            if name not in self._roles.columns and _are_splits(name, values):
                training = next((value for value in values if split_in(value) == "train"), None)
                where = {**self._roles.where, name: training or next(iter(values))}
                build_log.doubt(
                    f"its column {name!r} names several splits: {some(values)}. Choose one, as in where={where!r}. "
                    "To read several, give a list there, or name the column in fields=.",
                    **({"where": where} if training else {}),
                )


def _may_name_splits(sheet: Sheet, column: str) -> bool:
    cells = [row.get(column) for row in sheet.opening]
    holds_splits = bool(cells) and all(isinstance(cell, str) and split_named(cell) for cell in cells)
    return holds_splits or simplified(column) in (*_SURE_COLUMNS, *_LIKELY_COLUMNS)


def _are_splits(column: str, values: Mapping[str, None]) -> bool:
    if simplified(column) in _SURE_COLUMNS:
        return len(values) > 1
    return len({*map(split_in, values)}) > 1


def _doubt_spellings(column: str, value: str, others: set[str], build_log: BuildLog) -> None:
    def loosely(text: str) -> str:
        return re.sub(r"\.0+$", "", as_retyped(text))

    if twins := sorted(other for other in others if loosely(other) == loosely(value)):
        build_log.doubt(
            f"its column {column!r} has {twins[0]!r}, which where= spells {value!r}. Give a list of the spellings to "
            f"read, as in where={{{column!r}: {[value, *twins]!r}}}."
        )
