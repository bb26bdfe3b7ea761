"""Which of a table's columns hold the image, the label, the caption and the objects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import SourceError, nearest, some
from mixfeed._index.listing import fold, has_image_ending
from mixfeed.sources._table.sheet import Sheet

IMAGE_COLUMNS = (
    *("image", "filename", "path", "filepath", "imagepath", "file", "img", "imgpath", "imagename", "imagefile"),
    *("imageid", "id"),
)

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
    return re.sub(r"[\s_-]", "", fold(name))


def find_roles(sheet: Sheet, asked: Asked) -> Roles:
    fields = {name: _column(sheet, name, "fields") for name in asked.fields}
    taken = list(fields.values())
    image = _guess_image(sheet, taken) if asked.image is None else _column(sheet, asked.image, "image")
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


def _guess_image(sheet: Sheet, taken: list[str]) -> str:
    free = [name for name in sheet.columns if name not in taken]

    def names_images(column: str) -> bool:
        cells = [row.get(column) for row in sheet.opening]
        return any(isinstance(cell, str) and "." in cell and has_image_ending(cell.strip()) for cell in cells)

    likely = [name for name in free if name in sheet.embedded] or [name for name in free if names_images(name)]
    if len(likely) == 1:
        return likely[0]
    usual = [name for key in IMAGE_COLUMNS for name in likely or free if simplified(name) == key]
    usual = usual or [name for name in free[:1] if re.search("id|name|image|file", name.lower())]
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
    if any("." in cell and has_image_ending(cell) for cell in own):
        return {}
    is_prose = len({*own}) > len(own) / 2 and sum(len(cell.split()) for cell in own) > 4 * len(own)
    return {"caption" if is_prose else "label": columns[0]}
