"""Images in tar archives: WebDataset shards, or one archive for each class."""

from __future__ import annotations

import re
import threading
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.annotations import ByNumber, Classes, FieldKinds, PathsOrUrls
from mixfeed._base.checks import check_choice, check_int
from mixfeed._base.errors import SourceError, some
from mixfeed._base.progress import track
from mixfeed._index import shards as _shards
from mixfeed._index.build_log import BuildLog
from mixfeed._index.classes import LabelSpace, check_classes, note_misplaced_numbers, numbered_classes
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.names import stem
from mixfeed._sample.kind import Kind, Schema
from mixfeed._sample.record import PictureFile, Record, TextFile
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed._storage.seals import Version
from mixfeed._storage.zip import ZipPath
from mixfeed.fields._conventions import KINDS
from mixfeed.fields._plain import NO_LABEL, Plain
from mixfeed.sources._dataset import check_fields
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments
from mixfeed.sources._mask_survey import look_at_masks
from mixfeed.sources._mask_values import mask_kind
from mixfeed.sources._tar.members import key_of, read_members
from mixfeed.sources._tar.samples import USUAL_ENDINGS, Roles, Samples, group
from mixfeed.sources._texts import Captions, Json

_CLASS_NAME = re.compile(r"n\d{8}|(?!.*(?<![a-z])(train(ing)?|val(id|idation)?|test|shard|part)(?![a-z]))\D+", re.I)
# Compressed ones are refused, not missed.
_SHARDS = _shards.Kind("Tar's shards", ".tar file", re.compile(r".*\.(tar(\.(gz|bz2|xz|zst))?|tgz)", re.I))


@with_storage_arguments
class Tar(Indexed):
    """Uncompressed tar archives, read in place at any offset.

    Members that share a name but for the ending make a sample. It has ``image`` and ``id`` (that name), and, where
    there are such members, ``label`` (``.cls``), ``captions`` (a list of the ``.txt``) and ``json`` (parsed).
    Where a sample has several images, such as ``0.image.jpg`` and ``0.mask.png``, name them by what follows the first
    dot, with or without the ending.

    Args:
        shards: A file, a folder, a glob, a brace pattern, or a list of these. Each may be a URL.
        label_from: ``"cls"`` members, each ``"archive"``'s name, each image's ``"folder"``, or ``"none"``. ``"auto"``
            takes ``cls`` if there is any, else the names of several archives of images alone, such as ``cat.tar``.
        classes: Names whose places are the labels. The default is the archives' or folders' names, sorted.
        image: The member that is the image, such as ``"image"`` or ``"jpg"``.
        mask: The member that is a mask of classes. Samples then have ``mask``, int64 ``(H, W)``.
        label: The member that holds the label, in place of ``cls``.
        caption: The member that holds the caption, in place of ``txt``.
        fields: Kinds of further members, by name: ``Image``, ``Mask`` or ``Dense`` for pictures, or ``Plain`` for JSON.
        label_map: For ``mask``: stored value -> label.
        ignore_index: For ``mask``: the label of padding.
        {storage}

    Example:
        ``Tar("s3://bucket/imagenet/train-{0000..1023}.tar")``
    """

    def __init__(
        self,
        shards: PathsOrUrls,
        *,
        label_from: str = "auto",
        classes: Classes | None = None,
        image: str | None = None,
        mask: str | None = None,
        label: str | None = None,
        caption: str | None = None,
        fields: FieldKinds | None = None,
        label_map: ByNumber[int] | None = None,
        ignore_index: int = 255,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        check_choice("label_from", label_from, ("auto", "cls", "archive", "folder", "none"))
        space = check_classes(classes)
        kinds = _check_member_kinds(fields)
        members = {name: name for name in kinds}
        if mask is not None:
            self.ignore_index = check_int("ignore_index", ignore_index)
            kinds["mask"] = mask_kind(self.ignore_index, label_map)
            members["mask"] = mask
        pictures = {name: members.pop(name) for name, kind in kinds.items() if kind._covers_image}
        roles = Roles(image, label, pictures, {"captions": caption, "json": None} | members)
        for called in (image, mask, label, caption):
            if not isinstance(called, (str, type(None))):
                raise SourceError(f"A member is named by what follows its key, such as 'mask.png', not {called!r}.")

        self._shards = _shards.find_shards(shards, self._locations, _SHARDS)
        if any(isinstance(shard, ZipPath) for shard in self._shards):
            raise SourceError("Tar's shards cannot lie in a zip. Unpack it; or, if it holds images, use ImageFolder.")
        key = ["Tar", self._shards, label_from, space, roles]
        self._open(some(self._shards, 1), key, lambda build_log: self._build(roles, label_from, space, build_log))

        self._versions = [
            None if storage.is_remote(shard) else Version(*version)
            for shard, version in zip(self._shards, self._index.columns["versions"].tolist())
        ]
        labels = ["label"] if "labels" in self._index.columns else []
        self._members: list[str] = self._index.facts["members"]
        kinds = {name: kinds.get(name) or KINDS[name] for name in self._members}
        self._schema = Schema(schema_of(*labels, **kinds), [name for name in kinds if name not in pictures])
        if mask is not None:
            look_at_masks(self)

    def _build(
        self, roles: Roles, label_from: str, space: LabelSpace | None, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        abandoned = threading.Event()

        def samples_of(shard: str) -> Samples:
            return group(shard, read_members(shard, roles.label, build_log, abandoned), roles, build_log)

        each = storage.concurrently if self._locations.any_remote else map
        try:
            contents: list[Samples] = list(track(each(samples_of, self._shards), "Indexing shards", len(self._shards)))
        finally:
            abandoned.set()
        names = [name for shard in contents for name in shard.names]
        if not names:
            called = f" called {roles.image!r}. Check image=" if roles.image else ""
            raise SourceError(f"it holds no images{called}. If it is an archive of archives, unpack the outer one.")

        columns = pack_strings("names", names)
        homes = np.repeat(np.arange(len(contents)), [len(shard.names) for shard in contents])
        columns["images"] = np.column_stack([homes, np.concatenate([shard.images for shard in contents])])
        columns["has_named_members"] = np.array([shard.has_named_members for shard in contents])
        columns["versions"] = np.array([shard.version for shard in contents], np.int64)
        members = []
        for name, ending in roles.members.items():
            spans = np.concatenate([shard.members[name] for shard in contents])
            if (spans >= 0).any():
                columns[f"member {name}"] = spans
                members.append(name)
            elif ending:
                raise SourceError(f"no sample has a member called {ending!r}. Check its spelling.")

        labels = np.concatenate([shard.labels for shard in contents])
        if roles.label and labels.max() < 0:
            raise SourceError(f"no sample has a member called {roles.label!r}. Check label=.")
        archives = [stem(storage.name_of(shard)) for shard in self._shards]
        if label_from == "auto":
            by_class = len(archives) > 1 and all(map(_CLASS_NAME.fullmatch, archives)) and not members
            label_from = "cls" if labels.max() >= 0 else "archive" if by_class else "none"
        classes = space.names if space else numbered_classes(None, int(labels.max()) + 1 if label_from == "cls" else 0)
        if label_from == "archive":
            labels, classes = _numbered(archives, space, build_log)
            labels = labels[homes]
        elif label_from == "folder":
            loose = next((name for name in names if "/" not in name), None)
            if loose:
                raise SourceError(f"its member {loose} lies in no folder. Choose another label_from.")
            labels, classes = _numbered([name.split("/")[-2] for name in names], space, build_log)
        if label_from != "none":
            columns["labels"] = labels
            build_log.note("samples have no label", names[labels.argmin()], int((labels < 0).sum()))
        return columns, {"identity": identity_of(columns, "names", "labels"), "classes": classes, "members": members}

    def _record(self, row: int) -> Record:
        columns = self._index.columns
        name = self._names.string(row)
        number, start, stop, checksum = columns["images"][row].tolist()
        shard = self._shards[number]
        version = self._versions[number]
        key = key_of(name) if columns["has_named_members"].item(number) else name.rpartition(".")[0]
        record: Record = {"image": PictureFile(Extent(shard, name, start, stop, version or checksum)), "id": key}
        if "labels" in columns:
            label = columns["labels"].item(row)
            record["label"] = label if label >= 0 else NO_LABEL
        for field in self._members:
            start, stop, checksum = columns[f"member {field}"][row].tolist()
            blob = Extent(shard, f"{key}.{USUAL_ENDINGS.get(field, field)}", start, stop, version or checksum)
            if field not in self._schema.texts:
                record[field] = PictureFile(blob)
            elif start >= 0:
                record[field] = TextFile(blob, (Captions if field == "captions" else Json)(self._encoding))
        return record


def _check_member_kinds(fields: Any) -> dict[str, Kind]:
    kinds = check_fields(fields)
    for name, kind in kinds.items():
        if kind._per_object or not (kind._covers_image or isinstance(kind, Plain)) or name in ("image", "id", "label"):
            raise SourceError(f"Tar reads further members as Image, Mask, Dense or Plain, so not {name!r} as {kind!r}.")
    return kinds


def _numbered(names: list[str], space: LabelSpace | None, build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
    own = sorted(set(names))
    if space is None:
        note_misplaced_numbers(own, build_log)
        space = LabelSpace.of(own)
    places = dict(zip(own, space.labels_of(own, range(len(own)))))
    return np.array([places[name] for name in names], np.int64), space.names
