"""What all detection formats share: building the index of images and objects, and giving it as records."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.arguments import Missing, check_choice, check_flag
from mixfeed._base.errors import SourceError, counted
from mixfeed._base.log import track
from mixfeed._index.classes import LabelSpace, check_classes, numbered_classes
from mixfeed._index.columns import Columns, RaggedColumn, identity_of, pack_bytes, pack_lists, pack_strings
from mixfeed._index.index import BuildLog, Index
from mixfeed._index.matching import Absences
from mixfeed._storage import files as storage
from mixfeed.fields import PerObject
from mixfeed.fields._infer import KINDS, plain_kind
from mixfeed.fields._keypoints import ClassKeypoints
from mixfeed.fields._kind import Kind
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._objects import Objects, UsableObjects
from mixfeed.sources._records import LocatedFile, Record

CLASS_LISTS = ("tags", "negative_classes", "non_exhaustive_classes")

_TAKEN_KEYS = {*KINDS, "mask", "keypoints", "size", "original_size", "content", "affine", "source", "index", "valid"}


class Choices(NamedTuple):
    """The arguments that every detection format takes."""

    keep_empty: bool | None
    """None leaves images with no annotation out of training, but not out of evaluation."""
    missing: Missing
    space: LabelSpace | None
    bad_objects: str

    @classmethod
    def checked(cls, keep_empty: Any, missing: Any, classes: Any, bad_objects: Any) -> Choices:
        missing = check_choice("missing", missing, ("error", "skip"))
        keep_empty = None if keep_empty is None else check_flag("keep_empty", keep_empty)
        bad_objects = check_choice("bad_objects", bad_objects, ("auto", "skip", "skip_image"))
        return cls(keep_empty, missing, check_classes(classes), bad_objects)


@dataclass
class Images:
    """Each sequence has a row for each image."""

    ids: Sequence[Any]
    sizes: np.ndarray
    """The heights and widths that the annotations were made on, or zeros."""
    root: str
    find: Callable[[int], str | None]
    """A row's file under ``root``, or None if it is absent."""
    written: Callable[[int], str]
    """What a message calls a row's file."""
    class_lists: dict[str, list[list[int]]] = field(default_factory=dict)
    """Those of ``CLASS_LISTS`` that the dataset has."""
    fields: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Values that JSON can hold, such as ``captions``."""


@dataclass
class OwnClasses:
    """A dataset's own classes. ``names`` is None where it has only numbers."""

    names: list[str] | None
    details: dict[str, list[Any]] = field(default_factory=dict)
    """Facts with an entry for each class."""


def build_index(
    images: Images,
    objects: Objects | None,
    classes: OwnClasses,
    choices: Choices,
    build_log: BuildLog,
    min_keypoints: int = 0,
) -> tuple[Columns, dict[str, Any]]:
    """The columns and the facts. All that is repaired or left out is counted in the build log."""
    usable = None if objects is None else UsableObjects(objects, images.sizes, build_log, choices.bad_objects)
    is_wanted = _annotated(images, usable, bool(choices.keep_empty), build_log)
    omits_empty = not is_wanted.all()
    if usable and usable.spoilt_images:
        is_spoilt = np.isin(np.arange(len(is_wanted)), usable.spoilt_images)
        _note_images("images with a bad object were left out", is_spoilt, images, build_log)
        is_wanted &= ~is_spoilt
        if not is_wanted.any():
            raise SourceError("every image has a bad object. Mend them, or pass bad_objects='skip'.")
    if min_keypoints and objects and usable and objects.keypoints is not None:
        has_enough = usable.per_image((objects.keypoints[..., 2] > 0).sum(axis=1)) >= min_keypoints
        _note_images("images with too few keypoints were left out", is_wanted & ~has_enough, images, build_log)
        is_wanted &= has_enough
        if not is_wanted.any():
            raise SourceError(f"no image has {min_keypoints} keypoints. Lower min_keypoints.")
    paths = _find_images(images, np.flatnonzero(is_wanted).tolist(), choices.missing, build_log)
    rows = list(paths)

    columns, facts = usable.index(rows) if usable else ({}, {})
    columns |= pack_strings("names", paths.values())
    columns |= pack_bytes("ids", (msgspec.json.encode(images.ids[row]) for row in rows))
    if images.sizes.any():
        columns["sizes"] = images.sizes[rows].astype(np.int32)
    for name, per_image in images.class_lists.items():
        columns |= pack_lists(name, [per_image[row] for row in rows])
    for name, values in images.fields.items():
        columns |= pack_bytes(f"field {name}", (msgspec.json.encode(values[row]) for row in rows))
    facts |= _move_into(choices.space, columns, classes)
    facts["omits_empty"] = omits_empty
    written = usable.written_classes(rows) if usable else {}
    if choices.space:
        _move_into(choices.space, written, classes)
    identity = identity_of(columns | written, "ids", "classes", "tags")
    return columns, facts | {"fields": list(images.fields), "identity": identity}


def _move_into(space: LabelSpace | None, columns: Columns, classes: OwnClasses) -> dict[str, Any]:
    """Put the columns' classes into the shared ``space``, if there is one, and return the facts about classes."""
    names = [name for name in ("classes", *CLASS_LISTS) if name in columns]
    used = {label for name in names for label in np.unique(columns[name]).tolist()}
    if classes.names is None:
        return {"classes": numbered_classes(space, max(used, default=-1) + 1)}
    if space is None:
        return {"classes": classes.names, **classes.details}
    labels = space.labels_of(classes.names, used)
    for name in names:
        columns[name] = np.array(labels, np.int64)[columns[name]]
    by_label = {fact: dict(zip(labels, values)) for fact, values in classes.details.items()}
    details = {fact: [*map(values.get, range(len(space.names)))] for fact, values in by_label.items()}
    return {"classes": space.names, "shared_labels": labels, **details}


def _annotated(images: Images, objects: UsableObjects | None, keep_empty: bool, build_log: BuildLog) -> np.ndarray:
    """Whether each image has an object, a tag or a caption, or is kept without one."""
    is_wanted = np.full(len(images.ids), keep_empty)
    if objects:
        is_wanted |= objects.per_image() > 0
    for per_image in (images.class_lists.get("tags"), images.fields.get("captions")):
        if per_image:
            is_wanted |= np.fromiter(map(bool, per_image), bool)
    if not is_wanted.any():
        raise SourceError(
            f"none of its {counted(len(is_wanted), 'images')} has a usable annotation. Pass keep_empty=True to use "
            "them." + "".join(f" {counted(count, what)}." for what, (count, _) in build_log.notes.items())
        )
    _note_images("images without annotations were left out", ~is_wanted, images, build_log)
    return is_wanted


def _note_images(what: str, is_affected: np.ndarray, images: Images, build_log: BuildLog) -> None:
    build_log.note(what, f"image {images.ids[int(is_affected.argmax())]!r}", is_affected.sum())


def _find_images(images: Images, rows: list[int], missing: Missing, build_log: BuildLog) -> dict[int, str]:
    """The path of each of these images that exists, by row."""
    paths = {}
    absences = Absences(images.root, "images")
    for row in track(rows, "Finding images"):
        path = images.find(row)
        if path:
            paths[row] = path
        else:
            absences.add(images.written(row))
    absences.settle(len(paths), missing, build_log)
    return paths


class Annotated(Indexed):
    """Images under one folder, with the index that ``build_index`` makes."""

    _root: str

    def _open_annotations(self, place: str, key: list[Any], choices: Choices, swap: Any = None) -> None:
        self._opened_with = (place, key, swap)
        self._choices = choices
        self._open(place, [*key, choices], self._build)
        columns = self._index.columns
        fields = self._index.facts["fields"]
        lists = [name for name in CLASS_LISTS if name in columns]
        self.schema = schema_of(*lists, **object_kinds(self._index, swap), **{key: plain_kind(key) for key in fields})
        has_other_annotations = "captions" in fields or ("tags" in columns and "classes" in columns)
        self._keeps_empty = bool(choices.keep_empty) or has_other_annotations

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        raise NotImplementedError

    def _for_evaluation(self) -> Annotated:
        """This source with its empty images, where false detections count, unless ``keep_empty`` was written."""
        # A subclass's own code may go by the rows' numbers.
        if self._choices.keep_empty is not None or self._is_users or self._is_overridden("__len__"):
            return self
        whole = copy.copy(self)
        whole._keeps_empty = True
        if self._index.facts["omits_empty"]:
            place, key, swap = self._opened_with
            whole._open_annotations(place, key, self._choices._replace(keep_empty=True), swap)
            whole.classes = self.classes
            whole.schema = self.schema
        return whole

    def record(self, index: int) -> Record:
        columns = self._index.columns
        rows = self._rows
        height, width = columns["sizes"][index].tolist() if "sizes" in columns else (0, 0)
        file = storage.file_in(self._root, self._names.string(index))
        record: Record = {"image": LocatedFile(file, (height, width) if height else None)}
        record["id"] = msgspec.json.decode(rows["ids"][index])
        for name in CLASS_LISTS:
            if name in rows:
                record[name] = rows[name][index].tolist()
        for name in self._index.facts["fields"]:
            record[name] = msgspec.json.decode(rows[f"field {name}"][index])
        if "boxes" in columns:
            record |= objects_of(self._index, rows, index)
        return record


def object_kinds(index: Index, swap: Any = None) -> dict[str, Kind]:
    """The fields that ``objects_of`` gives."""
    columns = index.columns
    facts = index.facts
    if "boxes" not in columns:
        return {}
    placed = {"boxes": KINDS["boxes"]}
    if "oriented_boxes" in columns:
        placed["oriented_boxes"] = KINDS["oriented_boxes"]
    if "shapes" in columns:
        placed["instance_masks"] = KINDS["instance_masks"]
    if "keypoints" in columns:
        names = facts.get("keypoint_names") or [None] * len(facts["classes"])
        pairs = facts.get("swap") if swap is None else swap
        placed["keypoints"] = ClassKeypoints(columns["keypoints"].shape[1], names, pairs, "classes")
    if facts["in_fractions"]:
        placed = {name: kind.replace(in_fractions=True) for name, kind in placed.items()}
    kinds = {"boxes": placed.pop("boxes"), "classes": KINDS["classes"], **placed}
    return kinds | dict.fromkeys(facts["object_fields"], PerObject())


def objects_of(index: Index, rows: Mapping[str, RaggedColumn], row: int) -> Record:
    """One image's objects."""
    columns = index.columns
    first, stop = columns["classes.offsets"][row : row + 2].tolist()

    def values_in(name: str) -> Any:
        if name in rows:
            return [msgspec.json.decode(rows[name][number]) for number in range(first, stop)]
        return columns[name][first:stop]

    shape = "oriented_boxes" if "oriented_boxes" in columns else "boxes"  # a sample rebuilds `boxes` from corners
    record: Record = {name: columns[name][first:stop] for name in (shape, "classes", "keypoints") if name in columns}
    if "shapes" in rows:
        record["instance_masks"] = values_in("shapes")
    for name in index.facts["object_fields"]:
        record[name] = values_in(f"object field {name}")
    return record


def check_field_names(argument: str, given: Any) -> dict[str, str]:
    """A list of a file's keys, or a mapping from them to the batch's, as such a mapping."""
    names = dict(given) if isinstance(given, Mapping) else given and {name: name for name in given}
    if isinstance(given, (str, set, frozenset)) or not all(
        isinstance(name, str) for pair in (names or {}).items() for name in pair
    ):
        raise SourceError(f"{argument} must be a list of keys, such as ['area'], not {given!r}.")
    for written, name in (names or {}).items():
        if name in _TAKEN_KEYS:
            raise SourceError(f"A batch has {name!r} already. Rename it: {argument}={{{written!r}: 'own_{name}'}}.")
    return names or {}
