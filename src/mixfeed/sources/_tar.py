"""Images in tar archives: WebDataset shards, or one archive for each class."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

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
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent, Read
from mixfeed._storage.locations import Locations
from mixfeed.sources import _lazy as lazy
from mixfeed.sources._base import Source
from mixfeed.sources._tar_index import TEXTS, Contents, read_contents

if TYPE_CHECKING:
    from mixfeed._pixels.decode.picture import Picture
    from mixfeed._sample.draft import Draft

_CLASS_NAME = re.compile(r"n\d{8}|(?!.*(?<![a-z])(train(ing)?|val(id|idation)?|test|shard|part)(?![a-z]))\D+", re.I)
_WIDEST_GAP = 1 << 16  # members that lie this near each other are read at once


class Tar(Source):
    """Uncompressed tar archives, read in place at any offset.

    Members that share a name but for the ending make a sample. It has ``image`` and ``id`` (that name), and, where
    there are such members, ``label`` (``.cls``), ``captions`` (a list of the ``.txt``) and ``json`` (parsed).

    Args:
        shards: A file, a folder, a glob, a brace pattern, or a list of these. Each may be a URL.
        label_from: ``"cls"`` members, each ``"archive"``'s name, each image's ``"folder"``, or ``"none"``. ``"auto"``
            takes ``cls`` if there is any, else the names of several archives of images alone, such as ``cat.tar``.
        classes: Names whose places are the labels. The default is the archives' or folders' names, sorted.
        cache: Bytes of memory for decoded images, which this process's workers share.
        storage_options: fsspec's options for URLs, such as credentials.
        disk_cache: Bytes of local disk for what is read from URLs.

    Example:
        ``Tar("s3://bucket/imagenet/train-{0000..1023}.tar")``
    """

    def __init__(
        self,
        shards: PathsOrUrls,
        *,
        label_from: str = "auto",
        classes: Sequence[str] | None = None,
        cache: float = 0,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: float = 0,
    ) -> None:
        check_choice("label_from", label_from, ("auto", "cls", "archive", "folder", "none"))
        self._locations, shared = Locations(storage_options), check_classes(classes)
        self._shards = find_shards(shards, self._locations)
        title = self._shards[0] + (f" and {len(self._shards) - 1:,} more" if len(self._shards) > 1 else "")
        key = ["Tar", self._shards, label_from, shared]
        self._open(title, key, lambda build_log: self._build(label_from, shared, build_log), cache, disk_cache)
        self.classes: list[str] = list(self._index.facts["classes"])

    def _build(self, label_from: str, shared: list[str] | None, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        abandoned, each = threading.Event(), storage.concurrently if self._locations.any_remote else map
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

        labels, classes = np.concatenate([shard.labels for shard in contents]), shared or []
        archives = [stem(storage.name_of(shard)) for shard in self._shards]
        if label_from == "auto":
            by_class = len(archives) > 1 and all(map(_CLASS_NAME.fullmatch, archives)) and "texts" not in columns
            label_from = "cls" if labels.max() >= 0 else "archive" if by_class else "none"
        if label_from == "archive":
            labels, classes = _numbered(archives, shared)
            labels = labels[homes]
        elif label_from == "folder":
            if loose := next((name for name in names if "/" not in name), None):
                raise SourceError(f"its member {loose} lies in no folder. Choose another label_from.")
            labels, classes = _numbered([name.split("/")[-2] for name in names], shared)
        if label_from != "none":
            columns["labels"] = labels
            build_log.note("samples have no label", names[labels.argmin()], int((labels < 0).sum()))
        return columns, {"identity": identity_of(columns, "names", "labels"), "classes": classes}

    def _id(self, row: int) -> str:
        return self._names.string(row).rpartition(".")[0]

    def _extents(self, row: int) -> Sequence[Extent]:
        shard, start, stop = self._index.columns["images"][row].tolist()
        return (Extent(self._shards[shard], self._names.string(row), start, stop),)

    def _texts(self, row: int) -> dict[str, Extent]:
        """Those of ``TEXTS`` that the sample has."""
        if (spans := self._index.columns.get("texts")) is None:
            return {}
        shard, key = self._extents(row)[0].path, self._id(row)
        found = zip(TEXTS, spans[row].tolist())
        return {kind: Extent(shard, f"{key}.{kind}", *span) for kind, span in found if span[0] >= 0}

    def _reads(self, row: int) -> Sequence[Extent]:
        texts = self._texts(row)
        return _joined([*self._extents(row), *texts.values()]) if texts else super()._reads(row)

    def _draft(self, row: int, read: Read) -> Draft:
        if not (texts := self._texts(row)):
            return super()._draft(row, read)
        if len(reads := _joined([*self._extents(row), *texts.values()])) == 1:
            read = _within(reads[0], read(reads[0]))
        draft = super()._draft(row, read)
        if "txt" in texts:
            draft.fields["captions"] = [_text.decode(read(texts["txt"]).tobytes()).strip()]
        if "json" in texts:
            try:
                draft.fields["json"] = json.loads(_text.decode(read(texts["json"]).tobytes()))
            except (ValueError, RecursionError) as error:
                raise BadFile(str(texts["json"]), f"is not valid JSON ({error})") from error
        return draft

    def _compose(self, row: int, pictures: list[Picture]) -> Draft:
        fields: dict[str, Any] = {"id": self._id(row)}
        if (labels := self._index.columns.get("labels")) is not None:
            fields["label"] = label if (label := labels.item(row)) >= 0 else lazy.NO_LABEL
        return lazy.Draft(pictures[0], fields)


def _numbered(names: list[str], shared: list[str] | None) -> tuple[np.ndarray, list[str]]:
    classes = sorted(set(names)) if shared is None else shared
    own = list(dict.fromkeys(names))
    places = dict(zip(own, shared_labels(own, classes, set(range(len(own))))))
    return np.array([places[name] for name in names], np.int64), classes


def _joined(members: list[Any]) -> list[Extent]:
    """One extent over all of a sample's members, if they lie near each other."""
    start, stop = min(member.start for member in members), max(member.stop for member in members)
    gap = stop - start - sum(member.stop - member.start for member in members)
    return [members[0]._replace(start=start, stop=stop)] if gap <= _WIDEST_GAP else members


def _within(whole: Extent, data: np.ndarray) -> Read:
    return lambda part: data[part.start - whole.start :][: (part.stop or 0) - part.start]
