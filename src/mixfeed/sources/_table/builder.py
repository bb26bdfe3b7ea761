"""A table's rows to index columns. No Python object is kept for a row, so a large table takes little memory."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.arguments import Missing
from mixfeed._base.errors import SourceError, counted, some, with_remedy
from mixfeed._base.log import track
from mixfeed._decode.video import VIDEO_ENDINGS
from mixfeed._index.classes import doubt_shifted_labels
from mixfeed._index.columns import Columns, RaggedBuilder, RaggedColumn, identity_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import has_video_ending
from mixfeed._index.matching import Absences, Finder
from mixfeed._storage import files as storage
from mixfeed._storage.url import is_url
from mixfeed.sources._objects import BoxStyle
from mixfeed.sources._table.sheet import (
    SHOWN_NUMBER,
    Asked,
    CellError,
    Choice,
    Embedded,
    Numbers,
    Roles,
    Sheet,
    as_list,
    find_roles,
    likely_targets,
)
from mixfeed.sources._table.targets import LabelColumns, Labels, Reading, TableObjects

AT_PATH, IN_ARROW = -1, -2
"""In place of a file's number."""
NO_SPAN = AT_PATH, 0, 0, 0

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 stays text
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+|(?=e))(e[-+]?[0-9]+)?|inf)", re.I)
_CODE = re.compile("[0-9]+")
_NOT_GIVEN = ("", "NA", "NaN", "nan", "N/A", "n/a", "#N/A")


class Options(NamedTuple):
    """The arguments of ``Table`` that its index depends on."""

    asked: Asked
    pictures: list[str]
    """Those of the fields that are pictures."""
    object_members: list[str]
    root: str
    suffix: str
    box_style: BoxStyle
    crowds: str
    bad_objects: str
    missing: Missing
    repeats: str
    reading: Reading


class Builder:
    """Takes its columns' roles from the ``first`` sheet. ``finder`` is None if paths are taken on trust."""

    def __init__(self, first: Sheet, options: Options, finder: Finder | None, build_log: BuildLog) -> None:
        self._first = first
        self._options = options
        self._finder = finder
        self._build_log = build_log
        self._roles = roles = find_roles(first, options.asked, self._finds_image)
        self._absences = Absences(options.root, "root")
        self._video_suffix = ""
        self._files: dict[str, int] = {}
        self._images = Pictures(self._files)
        self._pictures = {name: Pictures(self._files) for name in options.pictures}
        self._values = {name: Values(first.is_text) for name in roles.fields if name not in self._pictures}
        self._captions = Values(is_text=False)
        self._stated_sizes = array("d")
        self._size_numbers = Numbers()
        self._choice = Choice(first, roles)
        self._rows_by_image: dict[Any, int] = {}
        self._objects = _objects_for(first, roles, options)
        self._labels = None if roles.boxes or not roles.labels else _labels_for(first, roles, options)

    def add(self, others: Iterable[Sheet] = ()) -> None:
        """Take in the rows of the first sheet, and then of the ``others``."""
        for sheet in itertools.chain([self._first], others):
            self._add_sheet(sheet)

    def finish(self, read_sizes: Callable[[Columns, dict[str, Any]], np.ndarray]) -> tuple[Columns, dict[str, Any]]:
        """The columns and the facts. ``read_sizes`` is given those that say where the images lie."""
        self._choice.doubt(self._build_log)
        if self._video_suffix and not len(self._images):
            advice = f"its rows name videos without their ending. Pass suffix={self._video_suffix!r}."
            raise with_remedy(SourceError(advice), suffix=self._video_suffix)
        self._absences.settle(len(self._images), self._options.missing, self._build_log)
        if not len(self._images):
            chosen = f" with {self._roles.where}. Check where=" if self._roles.where else ""
            raise SourceError(f"it has a header, but no rows{chosen}.")

        roles = self._roles
        columns = self._images.columns("names")
        for name, gathered in (self._pictures | self._values).items():
            columns |= gathered.columns(f"field {name}")
        for name, values in self._values.items():
            cell = values.shown_number()
            what = "columns have formatted numbers, and stay text: use decimal points, and no other marks or units"
            self._build_log.note(what, f"{cell!r} in {roles.fields[name]!r}", cell is not None)
        if roles.caption:
            columns |= self._captions.columns("captions")
        facts: dict[str, Any] = {"files": list(self._files), "columns": {"names": roles.image}}
        facts["columns"] |= {f"field {name}": roles.fields[name] for name in self._pictures}
        if self._labels:
            labels, facts["classes"] = self._labels.index(self._build_log)
            columns |= labels
            if "labels" in labels:
                self._doubt_contradictions(columns)
        if self._objects:
            columns["sizes"] = read_sizes(columns, facts)
            self._check_sizes(columns)
            options = self._options
            style = options.box_style
            style = style if style.is_stated else style._replace(format=roles.box_format)
            objects, described = self._objects.index(
                columns["sizes"], style, options.crowds, options.bad_objects, self._build_log
            )
            self._watch_images(columns, self._objects.cut_images)
            columns |= objects
            facts |= described
        self._unread_columns: list[str] = []
        facts["remedy"] = self._note_unread()
        facts["unread_columns"] = self._unread_columns
        facts["names_videos"] = self._images.has_videos
        facts["splits"] = self._choice.splits
        return columns, facts | {"identity": identity_of(columns, "names", "labels", "tags", "classes")}

    @property
    def has_sorted_names(self) -> bool:
        """After ``finish``: whether the labels depend on which classes this table happens to have."""
        return bool(self._classes and self._classes.sorted_names)

    def compare_classes(self, training: Sheet) -> None:
        """Doubt the labels if the training split's table gives other ones."""
        roles = self._roles
        columns = [*roles.labels, *roles.objects, *roles.boxes]
        if not (self._classes and set(columns) <= set(training.columns)):
            return
        theirs = Builder(self._first, self._options, None, self._build_log)
        for _, cells in training.rows(columns, ()):
            theirs._pass_over(dict(zip(columns, cells)))
        names = theirs._classes.names_seen() if theirs._classes else []
        doubt_shifted_labels(self._classes.sorted_names, names, training.name, self._build_log)

    @property
    def _classes(self) -> Labels | None:
        """What gathers the one column of classes, be they the images' or the objects'."""
        if self._objects:
            return self._objects.classes
        return self._labels if isinstance(self._labels, Labels) else None

    def _watch_images(self, columns: Columns, rows: list[int]) -> None:
        """Boxes were clipped to these, so the index is out of date once one is replaced."""
        names = RaggedColumn(columns, "names")
        if self._finder and "names spans" not in columns:
            self._build_log.watch_many([storage.join(self._options.root, names.string(row)) for row in rows])

    def _check_sizes(self, columns: Columns) -> None:
        stated = np.array(self._stated_sizes).reshape(-1, 2)
        sizes = columns["sizes"][: len(stated)]
        wrong = np.flatnonzero((stated > 0).all(axis=1) & sizes.all(axis=1) & (stated != sizes).any(axis=1))
        for row in wrong[:1].tolist():
            raise SourceError(
                f"{counted(len(wrong), 'images do not have the size that their boxes')} were drawn on: "
                f"{RaggedColumn(columns, 'names').string(row)} is {sizes[row, 1]} x {sizes[row, 0]}, not "
                f"{stated[row, 1]:g} x {stated[row, 0]:g}. Use the original images, or scale the boxes; if it is only "
                "turned, pass exif=False."
            )

    def _doubt_contradictions(self, columns: Columns) -> None:
        has_other_inputs = self._roles.fields or self._roles.caption  # such as a question, which the label answers
        if self._options.repeats == "keep" or has_other_inputs or "names spans" in columns:
            return
        order = np.argsort(self._images.hashes, kind="stable")
        is_repeat = np.diff(self._images.hashes[order]) == 0
        rows = order[1:][is_repeat & (np.diff(columns["labels"][order]) != 0)]
        if len(rows):
            first = RaggedColumn(columns, "names").string(int(rows.min()))
            self._build_log.doubt(
                f"{counted(len(rows), 'rows give')} an image another label than an earlier row does (first: {first}). "
                "For tags, put an image's labels in one cell. To keep each row as a sample, pass repeats='keep'."
            )

    def _note_unread(self) -> dict[str, Any]:
        """If no targets were found, tell of the other columns, and return the argument for those that plainly are."""
        roles = self._roles
        names = [name for name in self._first.columns if name and name not in (*roles.columns, *self._choice.columns)]
        has_targets = roles.labels or roles.objects or (not roles.boxes and (roles.caption or roles.fields))
        if has_targets or not names or self._options.asked.label is not None:
            return {}
        likely = likely_targets(self._first, names)
        if roles.boxes:
            self._build_log.doubt(
                f"it is not clear which column has the boxes' classes: {some(names)}. Name it with label=, or pass "
                "label=False if all boxes have one class.",
                **(likely if isinstance(likely.get("label"), str) else {}),
            )
        elif not self._first.has_header and len(names) >= 4 and not likely:
            self._build_log.doubt(
                "it has no header to say what its columns hold. For boxes, add one such as "
                "`image,xmin,ymin,xmax,ymax,class`. Otherwise give the labels' column by number with label=, or False."
            )
        else:
            what = "columns were not read, so it has no labels: name them with label=, caption= or fields="
            self._build_log.note(what, some(names), len(names))
            self._unread_columns = [] if likely else names
        return likely

    def _add_sheet(self, sheet: Sheet) -> None:
        roles = self._roles
        columns = roles.columns + self._choice.columns
        lacking = [column for column in columns if column not in sheet.columns]
        if lacking:
            raise SourceError(f"{sheet.name} lacks the column {lacking[0]!r}, which {self._first.name} has.")
        if sheet.class_names != self._first.class_names:
            raise SourceError(f"{sheet.name} and {self._first.name} name their classes differently. Use two parts.")
        pictures = [roles.image, *(roles.fields[name] for name in self._pictures)]
        for number, cells in track(sheet.rows(columns, pictures), f"Reading {sheet.name}"):
            row = dict(zip(columns, cells))
            try:
                self._add_row(row, lambda: f"{sheet.unit} {number}")  # noqa: B023 (it is called at once)
            except CellError as error:
                raise SourceError(f"{sheet.unit} {number} of {sheet.name} {error}.") from None

    def _add_row(self, row: dict[str, Any], place: Callable[[], str]) -> None:
        roles = self._roles
        if not self._choice.takes(row):
            self._pass_over(row)
            return
        image = self._find(row[roles.image], self._options.suffix, place)
        pictures = [self._find(row[roles.fields[name]], "", place) for name in self._pictures] if image else []
        if image is None or None in pictures:
            self._pass_over(row)
            return
        number = len(self._images)
        if self._objects and roles.boxes:
            number = self._rows_by_image.setdefault(image, number)
            self._objects.add_flat(number, [row[name] for name in roles.boxes], [row[name] for name in roles.labels])
            if number < len(self._images):
                return
        elif self._objects:
            self._objects.add_nested(number, row[roles.objects[0]])

        self._images.add(image)
        self._stated_sizes.extend(self._size_numbers.read(row[name]) for name in roles.size)
        for gathered, picture in zip(self._pictures.values(), pictures):
            gathered.add(picture)  # type: ignore[arg-type]
        for name, values in self._values.items():
            values.add(row[roles.fields[name]])
        if self._labels:
            self._labels.add(*map(row.__getitem__, roles.labels))
        for name in roles.caption:
            self._captions.add(self._captions_in(row[name], place))

    def _pass_over(self, row: dict[str, Any]) -> None:
        """A row that is left out still tells which classes there are. If it is malformed, that harms no sample."""
        roles = self._roles
        labels = [row[name] for name in roles.labels]
        with contextlib.suppress(CellError):
            if self._objects and roles.boxes:
                self._objects.pass_over_flat([row[name] for name in roles.boxes], labels)
            elif self._objects:
                self._objects.pass_over_nested(row[roles.objects[0]])
            if isinstance(self._labels, Labels):
                self._labels.pass_over(labels[0])

    def _find(self, cell: Any, suffix: str, place: Callable[[], str]) -> Embedded | str | None:
        if type(cell) is Embedded:
            return cell
        if cell is None or cell == "" or isinstance(cell, (list, dict, bytes)):
            raise CellError("names no image. Fill it in, or remove it; or, for another column, set image=")
        name = f"{cell}{suffix}"
        found = self._finder.find_image(name) if self._finder else name
        if found is None and is_url(name):
            raise CellError("gives its image as a URL. Give paths, and set root= to the address that they share")
        if found is None:
            if self._finder and not (self._absences.count or suffix):
                self._video_suffix = next((end for end in sorted(VIDEO_ENDINGS) if self._finder.holds(name + end)), "")
            self._absences.add(f"{name!r} ({place()})")
        return found and found.removeprefix("./")

    def _finds_image(self, cell: str) -> bool:
        found = self._finder and self._finder.find_image(cell + self._options.suffix)
        return bool(found and not has_video_ending(found))

    def _captions_in(self, cell: Any, place: Callable[[], str]) -> list[str]:
        listed = as_list(cell)
        if isinstance(cell, str) and not (listed and all(isinstance(entry, str) for entry in listed)):
            listed = None  # a caption may be in brackets
        captions = [str(caption) for caption in (listed if listed is not None else [cell]) if caption not in ("", None)]
        if not captions:
            self._build_log.note("rows have no caption", place())
        return captions


def _objects_for(sheet: Sheet, roles: Roles, options: Options) -> TableObjects | None:
    if not (roles.objects or roles.boxes):
        return None
    if roles.boxes and (len(roles.labels) > 1 or options.object_members):
        raise SourceError("its boxes take their classes from one column, and have no other fields. Check label=.")
    column = (roles.objects or roles.labels or [""])[0]
    return TableObjects(sheet.class_names, column, options.object_members, options.reading)


def _labels_for(sheet: Sheet, roles: Roles, options: Options) -> Labels | LabelColumns:
    columns: Sequence[str] = roles.labels
    if len(columns) > 1:
        return LabelColumns(columns, options.reading)
    return Labels(columns[0], sheet.class_names.get(columns[0]), options.reading)


class Pictures:
    """Gathers each picture's name and, if the table holds its bytes, their file's number, span and checksum."""

    def __init__(self, files: dict[str, int]) -> None:
        self._files = files
        self._names = RaggedBuilder()
        self._hashes = array("q")
        self._spans: array | None = None
        self._embedded_names: set[int] = set()
        self.has_videos = False

    def __len__(self) -> int:
        return len(self._names)

    @property
    def hashes(self) -> np.ndarray:
        """Equal for rows that have the same picture."""
        return np.frombuffer(self._hashes, np.int64)

    def add(self, picture: Embedded | str) -> None:
        self._hashes.append(hash(picture))
        self.has_videos |= has_video_ending(picture if isinstance(picture, str) else picture.name or "")
        if isinstance(picture, str):
            if self._spans is not None:
                self._spans.extend(NO_SPAN)
            self._names.add_string(picture)
            return
        if self._spans is None:
            self._spans = array("q", NO_SPAN) * len(self)
        file = IN_ARROW if picture.file is None else self._files.setdefault(picture.file, len(self._files))
        self._spans.extend((file, picture.start, picture.stop, picture.checksum))
        row = len(self) if picture.file else picture.start
        is_taken = hash(picture.name) in self._embedded_names  # different pictures are often all called image.jpg
        self._embedded_names.add(hash(picture.name))
        self._names.add_string(str(row) if not picture.name else f"{row}/{picture.name}" if is_taken else picture.name)

    def columns(self, name: str) -> Columns:
        spans = {} if self._spans is None else {f"{name} spans": np.frombuffer(self._spans, np.int64).reshape(-1, 4)}
        return self._names.columns(name) | spans


class Values:
    """Gathers a column as JSON. A text file's becomes numbers if all its cells are."""

    def __init__(self, is_text: bool) -> None:
        self._rows = RaggedBuilder()
        self._look_like_numbers = is_text
        self._shown: str | None = None
        self._are_whole = True
        self._any_given = False

    def add(self, cell: Any) -> None:
        if self._look_like_numbers:
            is_whole = bool(_WHOLE.fullmatch(cell))
            self._are_whole &= is_whole
            if not (is_whole or cell in _NOT_GIVEN or _DECIMAL.fullmatch(cell)):
                self._look_like_numbers = bool(SHOWN_NUMBER.fullmatch(cell)) and not _CODE.fullmatch(cell)
                self._shown = self._shown or cell
            self._any_given |= cell not in _NOT_GIVEN
        self._rows.add(msgspec.json.encode(cell))

    def shown_number(self) -> str | None:
        """The first, if only numbers such as ``1,5`` and ``15%`` keep the column from being numbers."""
        return self._shown if self._look_like_numbers else None

    def columns(self, name: str) -> Columns:
        columns = self._rows.columns(name)
        if self._shown or not (self._look_like_numbers and self._any_given):
            return columns
        texts = (text.strip('"') for text in RaggedColumn(columns, name).strings())
        if self._are_whole:
            return {name: np.fromiter(map(int, texts), np.int64)}
        return {name: np.fromiter((math.nan if text in _NOT_GIVEN else float(text) for text in texts), np.float64)}
