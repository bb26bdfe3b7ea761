"""Images in tar archives: WebDataset shards, or one archive for each class."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import ByNumber, Classes, FieldKinds, Missing, PathsOrUrls, check_choice, check_int
from mixfeed._base.errors import SourceError, counted, some
from mixfeed._base.log import track
from mixfeed._index import shards as _shards
from mixfeed._index.classes import (
    LabelSpace,
    check_classes_or_order,
    check_no_label,
    doubt_near_twins,
    numbered_classes,
    sorted_classes,
    whole_labels,
)
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import doubt_unreadable, has_video_ending, split_named, stem
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent, Version
from mixfeed.fields import Plain, Raster
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.fields._labels import NO_LABEL
from mixfeed.sources._annotated import check_field_names
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._masks import look_at_masks, mask_kind
from mixfeed.sources._records import Captions, Json, LocatedFile, Record, check_fields
from mixfeed.sources._source import Storage
from mixfeed.sources._tar.objects import (
    Look,
    ObjectMembers,
    ObjectOptions,
    OtherJson,
    look_at,
    refuse_unread_objects,
    settle_objects,
    with_json,
)
from mixfeed.sources._tar.samples import USUAL_ENDINGS, Roles, Samples, group, key_of, note_unused_videos, read_members

# Compressed ones are refused, not missed.
_SHARDS = _shards.FileType("Tar's shards", ".tar file", re.compile(r".*\.(tar(\.(gz|bz2|xz|zst))?|tgz)", re.I))

_CLASS_NAME = re.compile(r"n\d{8}|(?!.*(?<![a-z])(train(ing)?|val(id|idation)?|test|shard|part)(?![a-z]))\D+", re.I)


class Tar(Indexed):
    """Uncompressed tar archives, read in place at any offset.

    Members that share a name but for the ending make a sample. It has ``image`` and ``id`` (that name), and, where
    there are such members, ``label`` (``.cls``), ``captions`` (a list of the ``.txt``) and ``json`` (parsed).
    Where a sample has several images, such as ``0.image.jpg`` and ``0.mask.png``, name them by what follows the first
    dot, with or without the ending. Shards that have no images give their video files, as does ``image="mp4"``.
    JSON members that list objects, as SA-1B's do, give ``boxes``, ``classes`` and ``instance_masks`` for ``json``.

    Of such objects, masks that lie inside others stay, while empty masks and crowds are left out. An object's
    ``category_id`` is its class: with ``categories``, classes count in the order of those ids, or go by name into
    ``classes``. Objects without one have class 0, named ``object``.

    Args:
        shards: A file, a folder, a glob, a brace pattern, or a list of these. Each may be a URL.
        label_from: ``"cls"`` members, each ``"archive"``'s name, each image's ``"folder"``, or ``"none"``. ``"auto"``
            takes ``cls`` if there is any, else the names of several archives of images alone, such as ``cat.tar``.
        classes: Names whose places are the labels. The default is the archives' or folders' names, sorted. If
            they are numbers, ``"numeric"`` puts 2 before 10, and ``"text"`` puts it after.
        no_label: Numbers in ``cls`` that mean that a sample has no label.
        split: Where an archive has folders such as ``train/`` and ``val/``: the one to read, or ``"all"``.
        missing: ``"error"``, or ``"skip"`` to leave out images that are links, that Pillow needs a plug-in for, or
            that a later member of the same name replaces; and, with objects, images that have no JSON member.
        image: The member that is the image, such as ``"image"`` or ``"jpg"``.
        mask: The member that is a mask of classes. Samples then have ``mask``, int64 ``(H, W)``.
        label: The member that holds the label, in place of ``cls``.
        caption: The member that holds the caption, in place of ``txt``.
        fields: Kinds of further members, by name: a raster such as ``Image`` or ``Depth``, or ``Plain`` for JSON.
        objects: What JSON members give: ``"boxes"``, ``"masks"`` and boxes, or ``"none"``, which keeps ``json``.
            ``"auto"`` goes by each shard's first members.
        object_fields: Further keys of the objects to deliver, such as ``["predicted_iou", "stability_score", "area"]``;
            or a mapping that renames them. Each is filtered with the boxes.
        label_map: For ``mask``: stored value -> label.
        ignore_index: For ``mask``: the label of padding.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Tar("s3://bucket/imagenet/train-{0000..1023}.tar")``
    """

    _answers = dict(Indexed._answers) | {
        "masks": (
            "For the masks that JSON members list, write objects='masks'. For a member that is a mask, name it in mask."
        ),
        "boxes": "Write objects='boxes'.",
    }

    def __init__(
        self,
        shards: PathsOrUrls,
        *,
        label_from: Literal["auto", "cls", "archive", "folder", "none"] = "auto",
        classes: Classes | None = None,
        no_label: int | Sequence[int] | None = None,
        split: str | None = None,
        missing: Missing = "error",
        image: str | None = None,
        mask: str | None = None,
        label: str | None = None,
        caption: str | None = None,
        fields: FieldKinds | None = None,
        objects: Literal["auto", "boxes", "masks", "none"] = "auto",
        object_fields: Sequence[str] | Mapping[str, str] | None = None,
        label_map: ByNumber[int] | None = None,
        ignore_index: int = 255,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        check_choice("label_from", label_from, ("auto", "cls", "archive", "folder", "none"))
        check_choice("missing", missing, ("error", "skip"))
        if not isinstance(split, (str, type(None))):
            raise SourceError(f"split must be the name of a folder in the archives, such as 'train', not {split!r}.")
        labelling = Labelling(label_from, *check_classes_or_order(classes), check_no_label(no_label))
        kinds = _check_member_kinds(fields)
        check_choice("objects", objects, ("auto", "boxes", "masks", "none"))
        is_json_declared = objects == "auto" and "json" in kinds
        self._object_options = ObjectOptions(
            "none" if is_json_declared else objects, check_field_names("object_fields", object_fields)
        )
        members = {name: name for name in kinds}
        if mask is not None:
            self.ignore_index = check_int("ignore_index", ignore_index)
            kinds["mask"] = mask_kind(self.ignore_index, label_map)
            members["mask"] = mask
        pictures = {name: members.pop(name) for name, kind in kinds.items() if isinstance(kind, Raster)}
        roles = Roles(image, label, pictures, {"captions": caption, "json": None} | members)
        for called in (image, mask, label, caption):
            if not isinstance(called, (str, type(None))):
                raise SourceError(f"A member is named by what follows its key, such as 'mask.png', not {called!r}.")

        self._shards = _shards.find_shards(shards, self._locations, _SHARDS)
        if any(map(storage.is_in_archive, self._shards)):
            raise SourceError("Tar's shards cannot lie in a zip. Unpack it; or, if it holds images, use ImageFolder.")
        key = ["Tar", self._shards, labelling, roles, split, missing, self._object_options]
        self._open(
            some(self._shards, 1), key, lambda build_log: self._build(roles, labelling, split, missing, build_log)
        )

        self._versions = [
            None if storage.is_remote(shard) else Version(*version)
            for shard, version in zip(self._shards, self._index.columns["versions"].tolist())
        ]
        labels = ["label"] if "labels" in self._index.columns else []
        self._members: list[str] = self._index.facts["members"]
        kinds = {name: kinds.get(name) or KINDS[name] for name in self._members}
        self._objects: ObjectMembers | None = None
        if facts := self._index.facts["objects"]:
            self._objects = ObjectMembers(facts, self._object_options.fields, self._encoding)
            for name in kinds.keys() & self._objects.kinds.keys():
                raise SourceError(f"{self._title}'s objects give {name!r}, and so does a member. Rename one.")
            del kinds["json"]
            kinds |= self._objects.kinds
        self.schema = schema_of(*labels, **kinds)
        self._optional_fields = [name for name in kinds if name not in pictures]
        if mask is not None:
            look_at_masks(self, lambda row: Tar.record(self, row)["mask"])

    def _build(
        self, roles: Roles, labelling: Labelling, split: str | None, missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        abandoned = threading.Event()
        looks: dict[str, Look | None] = {}

        def samples_of(shard: str) -> Samples:
            members = read_members(shard, roles.label, build_log, abandoned)
            samples = group(shard, members if split in (None, "all") else members.under(str(split)), roles, build_log)
            looks[shard] = None if self._object_options.objects == "none" else look_at(shard, samples, self._encoding)
            return samples

        each = storage.concurrently if self._locations.any_remote else map
        try:
            contents: list[Samples] = list(track(each(samples_of, self._shards), "Indexing shards", len(self._shards)))
        finally:
            abandoned.set()
        if any(shard.names and not shard.are_videos for shard in contents):
            contents = [_without_videos(path, shard, build_log) for path, shard in zip(self._shards, contents)]
        seen = [look for path, shard in zip(self._shards, contents) if shard.names and (look := looks[path])]
        has_objects = bool(seen) or self._object_options.objects in ("boxes", "masks")
        if has_objects:
            contents = with_json(self._shards, contents, missing, build_log)
        elif self._object_options.fields:
            raise SourceError(
                "object_fields needs members that are valid JSON and list `annotations`, and "
                "objects= other than 'none'."
            )
        names = [name for shard in contents for name in shard.names]
        if not names:
            called = f" called {roles.image!r}. Check image=" if roles.image else ""
            called = called or (f" in a folder {split!r}. Check split=" if split not in (None, "all") else "")
            raise SourceError(f"it holds no images{called}. If it is an archive of archives, unpack the outer one.")

        _doubt_losses(contents, missing, build_log)
        if split is None:
            _doubt_split_folders(names, build_log)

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

        written = np.concatenate([shard.labels for shard in contents])
        if roles.label and np.isnan(written).all():
            raise SourceError(f"no sample has a member called {roles.label!r}. Check label=.")
        found = Found(self._shards, homes, names, written, has_other_members=bool(members))
        labels, classes = label_samples(found, labelling, build_log)
        if labels is not None:
            columns["labels"] = labels
            build_log.note("samples have no label", names[labels.argmin()], int((labels < 0).sum()))
        names_videos = any(map(has_video_ending, names))
        objects = None
        if has_objects:
            example = seen[0].name if seen else names[0]
            if names_videos:
                refuse_unread_objects(example, "those of videos are not read. Use Coco(clips=True).")
            if labels is not None:
                refuse_unread_objects(example, "its images have classes of their own. Pass label_from='none'.")
            objects = settle_objects(seen, self._object_options, labelling.space)
            classes = objects["classes"]
        facts = {"classes": classes, "members": members, "names_videos": names_videos, "objects": objects}
        return columns, facts | {"identity": identity_of(columns, "names", "labels")}

    def record(self, index: int) -> Record:
        columns = self._index.columns
        name = self._names.string(index)
        number, start, stop, checksum = columns["images"][index].tolist()
        shard = self._shards[number]
        version = self._versions[number]
        key = key_of(name) if columns["has_named_members"].item(number) else name.rpartition(".")[0]
        record: Record = {"image": LocatedFile(Extent(shard, name, start, stop, version or checksum)), "id": key}
        if "labels" in columns:
            label = columns["labels"].item(index)
            record["label"] = label if label >= 0 else NO_LABEL
        for field in self._members:
            start, stop, checksum = columns[f"member {field}"][index].tolist()
            blob = Extent(shard, f"{key}.{USUAL_ENDINGS.get(field, field)}", start, stop, version or checksum)
            if field == "json" and self._objects:
                record["boxes"] = LocatedFile(blob, parse=self._objects)
            elif field not in self._optional_fields:
                record[field] = LocatedFile(blob)
            elif start >= 0:
                may_list_objects = field == "json" and self._object_options.objects == "auto"
                parser = Captions if field == "captions" else OtherJson if may_list_objects else Json
                record[field] = LocatedFile(blob, parse=parser(self._encoding))
        return record


def _check_member_kinds(fields: Any) -> dict[str, Kind]:
    kinds = check_fields(fields)
    for name, kind in kinds.items():
        if kind.per_object or not isinstance(kind, (Raster, Plain)) or name in ("image", "id", "label"):
            raise SourceError(f"Tar reads further members as rasters or as Plain, so not {name!r} as {kind!r}.")
    return kinds


def _without_videos(path: str, shard: Samples, build_log: BuildLog) -> Samples:
    """For a shard beside others that have images."""
    if not shard.are_videos:
        return shard
    note_unused_videos([f"{path}:{name}" for name in shard.names], build_log)
    return shard.only(np.zeros(len(shard.names), bool))._replace(hidden=[], links=[])


def _doubt_losses(contents: list[Samples], missing: Missing, build_log: BuildLog) -> None:
    doubt_unreadable([name for shard in contents for name in shard.unreadable], missing, build_log)
    hidden = [name for shard in contents for name in shard.hidden]
    links = [name for shard in contents for name in shard.links]
    for names, what, advice in (
        (hidden, "members are replaced by later ones of the same name", "Give each sample its own name"),
        (links, "images are links, or otherwise not plain files", "Pack them with `tar --dereference`"),
    ):
        if names and missing == "skip":
            build_log.note(f"{what}, and were left out", names[0], len(names))
        elif names:
            build_log.doubt(
                f"{counted(len(names), what)}: {some(names)}. {advice}, or pass missing='skip' to leave them out."
            )


def _doubt_split_folders(names: list[str], build_log: BuildLog) -> None:
    folders = {name.rpartition("/")[0] for name in names}
    splits = sorted({part for folder in folders for part in folder.split("/") if split_named(part)})
    # The class `train` lies in both `train/` and `val/`, so only a folder's first such name counts.
    firsts = {next(filter(None, map(split_named, folder.split("/"))), None) for folder in folders}
    if len(firsts - {None}) > 1:
        training = next((name for name in splits if split_named(name) == "train"), None)
        build_log.doubt(
            f"its images lie in the folders of several splits: {some(splits)}. Choose one with split=, or pass "
            "split='all'.",
            **({"split": training} if training else {}),
        )


class Labelling(NamedTuple):
    """The arguments of ``Tar`` that say how samples are labelled."""

    label_from: str
    space: LabelSpace | None
    order: str | None
    no_label: list[str]


class Found(NamedTuple):
    """The samples of all archives."""

    shards: list[str]
    homes: np.ndarray
    """Each sample's place in ``shards``."""
    names: list[str]
    written: np.ndarray
    """What each sample's ``cls`` says, or NaN."""
    has_other_members: bool


def label_samples(found: Found, labelling: Labelling, build_log: BuildLog) -> tuple[np.ndarray | None, list[str]]:
    """Each sample's label, or -1, and the classes. None if there are no labels."""
    archives = [stem(storage.name_of(shard)) for shard in found.shards]
    label_from = _likely_origin(found, archives, build_log) if labelling.label_from == "auto" else labelling.label_from
    if label_from == "none":
        return None, numbered_classes(labelling.space, 0)
    if label_from == "cls":
        marks = [int(mark) for mark in labelling.no_label if re.fullmatch(r"-?[0-9]+", mark)]
        written = np.where(np.isin(found.written, marks), np.nan, found.written)
        labels = whole_labels(written, "its member for labels", build_log)
        return labels, numbered_classes(labelling.space, int(labels.max()) + 1)
    if label_from == "archive":
        labels, classes = _numbered(archives, labelling, build_log)
        return labels[found.homes], classes
    for loose in (name for name in found.names if "/" not in name):
        raise SourceError(f"its member {loose} lies in no folder. Choose another label_from.")
    return _numbered([name.split("/")[-2] for name in found.names], labelling, build_log)


def _likely_origin(found: Found, archives: list[str], build_log: BuildLog) -> str:
    if (found.written >= 0).any():
        return "cls"
    if len(archives) < 2 or found.has_other_members or not all(map(_CLASS_NAME.fullmatch, archives)):
        return "none"
    folders = {name.split("/")[-2] for name in found.names if "/" in name}
    if len(folders) > 1 and not folders <= set(archives):
        build_log.doubt(
            f"its classes could be the archives ({some(archives)}) or the folders in them ({some(sorted(folders))}). "
            "Pass label_from='folder' or label_from='archive'.",
            label_from="folder",
        )
    return "archive"


def _numbered(names: list[str], labelling: Labelling, build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
    own = sorted(set(names))
    space = labelling.space
    if space is None:
        doubt_near_twins(own, build_log)
        space = LabelSpace.of(sorted_classes(own, labelling.order, build_log))
    places = dict(zip(own, space.labels_of(own, range(len(own)))))
    return np.array([places[name] for name in names], np.int64), space.names
