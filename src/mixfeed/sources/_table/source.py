"""A table with a row for each image."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import ByNumber, Classes, FieldKinds, Missing, PathOrUrl, PathsOrUrls, check_choice
from mixfeed._base.errors import BadFile, SourceError, some
from mixfeed._index import shards
from mixfeed._index.classes import check_classes, check_no_label
from mixfeed._index.columns import Columns, RaggedColumn
from mixfeed._index.index import BuildLog, cache_name
from mixfeed._index.listing import ending, training_sibling
from mixfeed._index.lists import read_text
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed._storage.databases import ArrowColumn, Cell
from mixfeed._storage.files import Blob, Extent
from mixfeed._storage.locations import cache_folder
from mixfeed.fields import Boxes, Mask, Plain, Raster
from mixfeed.fields._infer import plain_kind
from mixfeed.fields._kind import Kind
from mixfeed.sources._annotated import object_kinds, objects_of
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._masks import look_at_masks, mask_kind
from mixfeed.sources._objects import BoxFormat, BoxStyle, BoxUnits, Crowds
from mixfeed.sources._records import LocatedFile, Record, check_fields
from mixfeed.sources._source import Storage
from mixfeed.sources._surveys import read_sizes, size_in_header
from mixfeed.sources._table.builder import AT_PATH, IN_ARROW, NO_SPAN, Builder, Options
from mixfeed.sources._table.formats import Arrow, Copies, Delimited, JsonLines, Parquet, is_hugging_face
from mixfeed.sources._table.sheet import Asked, Sheet, check_where
from mixfeed.sources._table.targets import Reading

_TABLES = shards.FileType("Table's path", "table", re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|pq)", re.I))


class Table(Indexed):
    """CSV, TSV, JSON Lines, Parquet (with the extra ``parquet``), or a Hugging Face ``datasets.Dataset``.

    Samples come in the order of the rows. They have ``image``, ``id`` (the image's path, or else its row), and what
    the columns give. A column is named as in the header, in any letter case, or by its number from 0. One with a
    usual name, such as ``file_name``, ``label`` or ``caption``, is found by itself; pass False to leave it unread.

    In a CSV file, a further column becomes numbers only if all its cells are, so ``007`` stays text. So do ``1,5`` and
    ``15%``, with a warning. A table with semicolons or tabs is refused if a column has both ``1.200`` and ``950``, and
    nothing shows the point to be decimal. In a TSV file with a cell such as ``"Stop" says the sign``, all quotation
    marks are plain text.

    Where labels have a value for each class and all are -1 or 1, -1 becomes 0. Lists of Hugging Face's ``ClassLabel``
    are always lists of classes. Rows that ``missing`` leaves out count when classes are numbered. A value in ``where``
    that some rows spell differently, as ``Train``, needs a list.

    Coordinates may have decimal commas, but ``1,200`` is refused unless another cell, such as ``1,5``, shows what the
    comma means. A stated ``width`` and ``height`` must be the image's. A row with no box adds no class. If a local
    image that had clipped a box is replaced, the table is read again.

    Args:
        path: A file, a folder, a glob, a brace pattern, a list of these, or a ``datasets.Dataset``.
        root: The folder that paths are relative to. The default is the table's own.
        image: The column of images or of video files: their paths, or their bytes.
        label: A column of numbers or names gives ``label``, and one of lists gives ``tags``. Several columns give
            ``label`` as float32 ``(columns,)``, and those that are 1 as ``tags``.
        caption: A column of text, or of lists of it, gives ``captions``.
        suffix: Added to each image's path, such as ``".jpg"``.
        fields: Further columns to deliver, as a list; or their kinds: ``Plain``, or for files a raster such as
            ``Mask``, ``Flow`` or ``Depth``. ``"objects.area"`` names a member of the objects.
        objects: A column of ``{bbox: [...], category: [...]}`` gives ``boxes`` and ``classes``. So do the columns
            ``xmin``, ``ymin``, ``xmax`` and ``ymax``, or ``bbox``, with a row for each box.
        where: Reads only the rows with these values, such as ``{"split": "train"}``. A list allows several.
            Classes are numbered over all rows.
        label_separator: Splits a text label into tags, as ``"|"`` does ``"cat|dog"``.
        no_label: Cells that mean that a row has no label, such as ``["unknown", -2]``.
        repeats: ``"error"``, or ``"keep"`` to allow rows that give one image different labels.
        label_map: For masks: stored value -> label.
        box_format: ``"xywh"``, ``"xyxy"`` or ``"cxcywh"``. The default is ``"xywh"``, or what the columns' names say.
        box_units: ``"pixels"``, ``"fractions"`` or ``"percent"``. ``"auto"`` takes fractions if all lie within 0 to 1.
        crowds: ``"skip"`` leaves out objects with ``iscrowd``, and ``"keep"`` makes them targets. ``"auto"`` skips
            them, but raises if they are so many that they may be ordinary objects.
        bad_objects: For a box that is not four numbers. ``"auto"`` raises, and ``"skip"`` leaves the object out, as it
            then does a reversed box.
        classes: Names whose places are the labels; or, if the table has only numbers, their names.
        missing: ``"error"``, or ``"skip"`` to leave out rows whose files are absent.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Table("train.csv", root="train_images", image="id", suffix=".jpg", label="breed")``
    """

    def __init__(
        self,
        path: PathsOrUrls,
        *,
        root: PathOrUrl | None = None,
        image: str | int | None = None,
        label: str | int | Sequence[str | int] | bool | None = None,
        caption: str | int | bool | None = None,
        suffix: str = "",
        fields: FieldKinds | None = None,
        objects: str | bool | None = None,
        where: Mapping[str, Any] | None = None,
        label_separator: str | None = None,
        no_label: str | int | Sequence[str | int] | None = None,
        repeats: Literal["error", "keep"] = "error",
        label_map: ByNumber[int] | None = None,
        box_format: BoxFormat | None = None,
        box_units: BoxUnits = "auto",
        crowds: Crowds = "auto",
        bad_objects: Literal["auto", "skip"] = "auto",
        classes: Classes | None = None,
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        dataset: Any = path if is_hugging_face(path) else None
        self._paths = [] if dataset is not None else _find_tables(path, self._locations)
        beside = storage.parent(self._paths[0]) if self._paths else os.getcwd()
        self._root = beside if root is None else self._locations.folder("Table's root", root)
        self._located = {path: path for path in self._paths}  # the index has their text, without any credentials
        self._table = None if dataset is None else dataset.data
        self._arrow_columns: dict[str, ArrowColumn] = {}

        kinds, members = _check_kinds(fields, label_map)
        declared = next((kind.format for kind in members.values() if isinstance(kind, Boxes)), None)
        space = check_classes(classes)
        options = Options(
            asked=Asked(
                image,
                label,
                caption,
                objects,
                list(kinds),
                check_where(where),
            ),
            pictures=[name for name, kind in kinds.items() if isinstance(kind, Raster)],
            object_members=[name for name, kind in members.items() if not isinstance(kind, Boxes)],
            root=self._root,
            suffix=str(suffix or ""),
            box_style=BoxStyle.checked(box_format or declared, box_units),
            crowds=check_choice("crowds", crowds, ("auto", "skip", "keep")),
            bad_objects=check_choice("bad_objects", bad_objects, ("auto", "skip")),
            missing=check_choice("missing", missing, ("error", "skip")),
            repeats=check_choice("repeats", repeats, ("error", "keep")),
            reading=Reading(space, label_separator, check_no_label(no_label)),
        )
        if dataset is None:
            title = some(self._paths, 1)
            key = ["Table", self._paths, options]
            self._open(title, key, lambda build_log: self._build_files(options, cache_name(key), build_log))
        else:
            title = dataset.info.dataset_name or "datasets.Dataset"
            self._open(title, None, lambda build_log: self._build_arrow(dataset, options, build_log))

        columns = self._index.columns
        usual = {
            "label": "labels" in columns or "values" in columns,
            "tags": "tags" in columns,
            "captions": "captions" in columns,
        }
        own = [name for name, is_there in usual.items() if is_there]
        others = object_kinds(self._index)
        for name in kinds.keys() & {*own, *others}:
            raise SourceError(f"fields= names {name!r}, which {self._title} gives already. Leave it out.")
        self._fields = kinds
        self.schema = schema_of(*own, **others, **kinds)
        if isinstance(kinds.get("mask"), Mask):
            self.ignore_index = kinds["mask"].ignore_index  # type: ignore[attr-defined]
            self.classes = self.classes or (space.names if space else [])
            look_at_masks(self, lambda row: Table.record(self, row)["mask"])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_arrow_columns": {}}

    def _build_files(self, options: Options, name: str, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        with Copies(os.path.join(cache_folder(), "tables", f"{name}.pictures"), build_log) as copies:
            sheets = (_open_sheet(path, options.asked.image, copies, build_log) for path in self._paths)
            builder = Builder(next(sheets), options, Finder(self._root, build_log), build_log)
            builder.add(sheets)
        built = builder.finish(self._read_sizes)
        if builder.has_sorted_names and len(self._paths) == 1 and (training := _training_table(self._paths[0])):
            with contextlib.suppress(SourceError, BadFile):  # its own faults are told of when it is opened
                builder.compare_classes(_open_sheet(training, options.asked.image, copies, build_log))
        return built

    def _build_arrow(self, dataset: Any, options: Options, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        builder = Builder(Arrow(dataset), options, None, build_log)
        builder.add()
        return builder.finish(self._read_sizes)

    def _read_sizes(self, columns: Columns, facts: dict[str, Any]) -> np.ndarray:
        names = RaggedColumn(columns, "names")
        blobs = [self._blob(columns, facts, "names", row, names.string(row)) for row in range(len(names))]
        return read_sizes(len(blobs), lambda row: size_in_header(blobs[row], self._interpretation.exif))

    def _blob(self, columns: Columns, facts: dict[str, Any], column: str, row: int, name: str) -> Blob:
        spans = columns.get(f"{column} spans")
        file, start, stop, checksum = NO_SPAN if spans is None else spans[row].tolist()
        if file == AT_PATH:
            return storage.file_in(self._root, name)
        if file != IN_ARROW:
            path = facts["files"][file]
            return Extent(self._located.get(path, path), name, start, stop, checksum)
        if column not in self._arrow_columns:
            self._arrow_columns[column] = ArrowColumn(self._table, facts["columns"][column])
        return Cell(facts["columns"][column], name, start, None, self._arrow_columns[column])

    def record(self, index: int) -> Record:
        columns = self._index.columns
        facts = self._index.facts
        rows = self._rows
        name = self._names.string(index)
        record: Record = {"image": LocatedFile(self._blob(columns, facts, "names", index, name)), "id": name}
        if "labels" in columns:
            record["label"] = columns["labels"].item(index)
        elif "values" in columns:
            record["label"] = columns["values"][index].copy()
        if "tags" in rows:
            record["tags"] = rows["tags"][index].tolist()
        if "captions" in rows:
            record["captions"] = msgspec.json.decode(rows["captions"][index])
        if "boxes" in columns:
            record |= objects_of(self._index, rows, index)
        for field, kind in self._fields.items():
            column = f"field {field}"
            if isinstance(kind, Raster):
                record[field] = LocatedFile(self._blob(columns, facts, column, index, rows[column].string(index)))
            elif column in rows:
                record[field] = msgspec.json.decode(rows[column][index])
            else:
                record[field] = columns[column].item(index)
        return record

    def column(self, name: str) -> Any:
        return self._indexed_sizes() if name == "sizes" else super().column(name)  # boxes had all headers read


def _find_tables(given: Any, locations: Any) -> list[str]:
    if type(given).__name__ == "DatasetDict":
        raise SourceError(f"Table takes one split of a DatasetDict, such as dataset[{next(iter(given))!r}].")
    paths = shards.find_shards(given, locations, _TABLES)
    if storage.kind_of(paths[0]) is None:
        raise SourceError(f"Table's path {paths[0]} does not exist. Check the path.")
    return paths


def _training_table(path: str) -> str | None:
    """``train.csv`` for ``val.csv``, or ``train/metadata.csv`` for ``val/metadata.csv``."""
    found = training_sibling(path)
    return found if found and storage.kind_of(found) == "file" else None


def _open_sheet(path: str, image: str | int | None, copies: Copies, build_log: BuildLog) -> Sheet:
    if ending(path) in ("parquet", "pq"):
        return Parquet(path, copies, build_log)
    if ending(path) in ("xlsx", "xls", "ods", "numbers"):
        raise SourceError(f"{path} is a spreadsheet. Save it as CSV.")
    if ending(path) == "arrow":
        raise SourceError(f"{path} is an Arrow file. Open it with datasets.load_from_disk, and pass that to Table.")
    text = read_text(path, build_log)
    if ending(path) in ("jsonl", "ndjson", "json"):
        return JsonLines(path, text)
    return Delimited(path, text, image, build_log)


def _check_kinds(fields: Any, label_map: Any) -> tuple[dict[str, Kind], dict[str, Kind]]:
    """The kinds of whole columns, and those of the objects' members."""
    kinds: dict[str, Kind] = {}
    members = {}
    for name, kind in check_fields(fields).items():
        if name.startswith("objects."):
            members[name.removeprefix("objects.")] = kind
        elif isinstance(kind, Mask):
            kinds[name] = mask_kind(kind.ignore_index, label_map)
        elif name == "image" or kind.per_object or not isinstance(kind, (Raster, Plain)):
            raise SourceError(
                f"Table reads further columns as Plain or as files that cover the image, so not {name!r} as {kind!r}."
            )
        else:
            kinds[name] = plain_kind(name) if name in ("id", "label") else kind
    for name in members.keys() & {"id", "label", "size", "mask", "keypoints"}:
        raise SourceError(f"A batch has {name!r} already, so the objects' {name!r} cannot be delivered. Rename it.")
    return kinds, members
