"""Images in tar archives: WebDataset shards, or one archive for each class."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Unpack

from mixfeed._base import text as _text
from mixfeed._base.annotations import PathsOrUrls
from mixfeed._base.checks import check_choice
from mixfeed._base.errors import BadFile, SourceError
from mixfeed._base.progress import track
from mixfeed._index.classes import check_classes, shared_labels
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import stem
from mixfeed._index.shards import find_shards
from mixfeed._sample.kind import Schema
from mixfeed._sample.record import PictureFile, Record, TextFile
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed.fields._plain import NO_LABEL
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments
from mixfeed.sources._tar_index import TEXTS, Contents, read_contents

_CLASS_NAME = re.compile(r"n\d{8}|(?!.*(?<![a-z])(train(ing)?|val(id|idation)?|test|shard|part)(?![a-z]))\D+", re.I)


class _TextField(NamedTuple):
    name: str
    parse: Callable[[bytes, str], Any]


def _captions(data: bytes, file: str) -> list[str]:
    return [_text.decode(data, _shard_of(file)).strip()]


def _json(data: bytes, file: str) -> Any:
    try:
        return json.loads(_text.decode(data, _shard_of(file)))
    except (ValueError, RecursionError) as error:
        raise BadFile(file, f"is not valid JSON ({error})") from error


def _shard_of(member: str) -> str:
    """So that a warning comes once for a shard, and not once for each of its members."""
    return member.rpartition(":")[0]


_TEXT_FIELDS = {"txt": _TextField("captions", _captions), "json": _TextField("json", _json)}


@with_storage_arguments
class Tar(Indexed):
    """Uncompressed tar archives, read in place at any offset.

    Members that share a name but for the ending make a sample. It has ``image`` and ``id`` (that name), and, where
    there are such members, ``label`` (``.cls``), ``captions`` (a list of the ``.txt``) and ``json`` (parsed).

    Args:
        shards: A file, a folder, a glob, a brace pattern, or a list of these. Each may be a URL.
        label_from: ``"cls"`` members, each ``"archive"``'s name, each image's ``"folder"``, or ``"none"``. ``"auto"``
            takes ``cls`` if there is any, else the names of several archives of images alone, such as ``cat.tar``.
        classes: Names whose places are the labels. The default is the archives' or folders' names, sorted.
        {storage}

    Example:
        ``Tar("s3://bucket/imagenet/train-{0000..1023}.tar")``
    """

    def __init__(
        self,
        shards: PathsOrUrls,
        *,
        label_from: str = "auto",
        classes: Sequence[str] | None = None,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        check_choice("label_from", label_from, ("auto", "cls", "archive", "folder", "none"))
        shared = check_classes(classes)
        self._shards = find_shards(shards, self._locations)
        title = self._shards[0] + (f" and {len(self._shards) - 1:,} more" if len(self._shards) > 1 else "")
        key = ["Tar", self._shards, label_from, shared]
        self._open(title, key, lambda build_log: self._build(label_from, shared, build_log))
        self.classes: list[str] = list(self._index.facts["classes"])
        labels = ["label"] if "labels" in self._index.columns else []
        texts = [_TEXT_FIELDS[ending].name for ending in self._index.facts["texts"]]
        self._schema = Schema(schema_of(*labels, *texts), texts)

    def _build(self, label_from: str, shared: list[str] | None, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        abandoned = threading.Event()
        each = storage.concurrently if self._locations.any_remote else map
        try:
            read = each(lambda shard: read_contents(shard, build_log, abandoned), self._shards)
            contents: list[Contents] = list(track(read, "Indexing shards", len(self._shards)))
        finally:
            abandoned.set()
        names = [name for shard in contents for name in shard.names]
        if not names:
            raise SourceError("it holds no images. If it is an archive of archives, unpack the outer one.")
        spans = np.concatenate([shard.spans for shard in contents])
        columns = pack_strings("names", names)
        homes = np.repeat(np.arange(len(contents)), [len(shard.names) for shard in contents])
        columns["images"] = np.column_stack([homes, spans[:, 0]])
        if (spans[:, 1:] >= 0).any():
            columns["texts"] = spans[:, 1:]

        labels = np.concatenate([shard.labels for shard in contents])
        classes = shared or []
        archives = [stem(storage.name_of(shard)) for shard in self._shards]
        if label_from == "auto":
            by_class = len(archives) > 1 and all(map(_CLASS_NAME.fullmatch, archives)) and "texts" not in columns
            label_from = "cls" if labels.max() >= 0 else "archive" if by_class else "none"
        if label_from == "archive":
            labels, classes = _numbered(archives, shared)
            labels = labels[homes]
        elif label_from == "folder":
            loose = next((name for name in names if "/" not in name), None)
            if loose:
                raise SourceError(f"its member {loose} lies in no folder. Choose another label_from.")
            labels, classes = _numbered([name.split("/")[-2] for name in names], shared)
        if label_from != "none":
            columns["labels"] = labels
            build_log.note("samples have no label", names[labels.argmin()], int((labels < 0).sum()))
        texts = [ending for place, ending in enumerate(TEXTS, start=1) if (spans[:, place] >= 0).any()]
        return columns, {"identity": identity_of(columns, "names", "labels"), "classes": classes, "texts": texts}

    def _record(self, row: int) -> Record:
        columns = self._index.columns
        name = self._names.string(row)
        key = name.rpartition(".")[0]
        shard_number, start, stop = columns["images"][row].tolist()
        shard = self._shards[shard_number]
        record: Record = {"image": PictureFile(Extent(shard, name, start, stop)), "id": key}
        if "labels" in columns:
            label = columns["labels"].item(row)
            record["label"] = label if label >= 0 else NO_LABEL
        for ending, (start, stop) in zip(TEXTS, columns["texts"][row].tolist()) if "texts" in columns else ():
            if start >= 0:
                field = _TEXT_FIELDS[ending]
                record[field.name] = TextFile(Extent(shard, f"{key}.{ending}", start, stop), field.parse)
        return record


def _numbered(names: list[str], shared: list[str] | None) -> tuple[np.ndarray, list[str]]:
    classes = sorted(set(names)) if shared is None else shared
    own = list(dict.fromkeys(names))
    places = dict(zip(own, shared_labels(own, classes, set(range(len(own))))))
    return np.array([places[name] for name in names], np.int64), classes
