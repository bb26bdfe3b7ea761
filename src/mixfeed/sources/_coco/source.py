"""COCO, LVIS and the many files in their format. ``rows`` always holds numbers of annotations."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_choice, check_flag, check_int
from mixfeed._base.errors import BadFile, SourceError, counted, with_remedy
from mixfeed._base.log import track
from mixfeed._index.classes import doubt_shifted_labels
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import training_sibling
from mixfeed._storage import files as storage
from mixfeed.sources._annotated import Annotated, Choices, build_index, check_field_names
from mixfeed.sources._coco.clips import IMAGE_KEYS, OBJECT_KEYS, Videos, clip_kinds, lay_out_tracks, track_labels
from mixfeed.sources._coco.file import (
    File,
    Tables,
    captions_of,
    class_lists_of,
    classes_of,
    extra_field,
    images_of,
    read_detections,
    read_file,
)
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._frame_folders import frames_in
from mixfeed.sources._labels import LabelLists
from mixfeed.sources._objects import (
    TURNED_NOTE,
    BadObjects,
    BoxFormat,
    BoxStyle,
    BoxUnits,
    Crowds,
    Objects,
    around_turned,
    box_around,
    read_boxes,
    read_segmentation,
)
from mixfeed.sources._records import Record
from mixfeed.sources._source import Storage

_LARGEST_COMPARED = 64 << 20  # bytes. Reading a larger training file would slow the opening of its validation file.

_MOST_CROWDS = 0.1  # as a share of the objects. COCO has 0.01
_FEW_CROWDS = 2
_decode_keypoints = msgspec.json.Decoder(list[list[float] | float] | None).decode


class Coco(Annotated):
    """A file in the COCO format: instances, keypoints, captions, LVIS, or image tags alone.

    Images come in id order, and classes count from 0 in category-id order. Samples have ``image`` and ``id``, and
    whichever of these the file has: ``boxes`` (float32 ``(n, 4)`` XYXY pixels) with ``classes`` (int64 ``(n,)``), and
    the lists ``tags``, ``captions``, ``negative_classes`` and ``non_exhaustive_classes``.

    Args:
        annotations: The JSON file.
        images: The folder that its file names are relative to. The default is the JSON file's own.
        detections: A detector's results: a JSON list of ``image_id``, ``category_id``, ``bbox`` and ``score``. They
            are the objects in place of the annotations, with ``scores``, float32 ``(n,)``.
        masks: Add ``instance_masks``, bool ``(n, H, W)``.
        keypoints: Add ``keypoints``, float32 ``(n, K, 3)``: x, y and visibility.
        clips: Each video is a sample, as in YouTube-VIS, OVIS, COCO-VID and TAO, with all its frames. Objects have a
            row for each track and an entry for each frame, such as ``(n, T, 4)``, beside ``visible`` and ``tracks``.
            The other arguments then leave out whole videos, and further fields have an entry for each frame.
        min_keypoints: Leave out images with fewer labelled keypoints than this.
        min_object_keypoints: Leave out objects with fewer than this. Top-down pose training takes 1.
        keep_empty: Keep images that have no object, tag or caption. By default, only an ``EvalLoader`` does.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent, and annotations of unlisted ones.
        crowds: ``"skip"`` leaves out objects with ``iscrowd``, and ``"keep"`` makes them targets. ``"auto"`` skips
            them, but raises if they are so many, or so written, that they may be ordinary objects.
        classes: Names whose places are the classes. Sources that are given the same list share a label space.
        swap: Pairs of keypoints' names or numbers that change places in a mirror, where the names do not tell.
        object_fields: Further keys of the annotations to deliver, such as ``["area", "iscrowd"]``; or a mapping that
            renames them. Each is filtered with the boxes.
        image_fields: Likewise, of the images.
        box_format: ``"xywh"``, as COCO has it; or ``"xyxy"`` or ``"cxcywh"``, for a file that was written wrongly.
            The default is ``"xywh"``, and raises if the boxes fit their images only in another format.
        box_units: ``"pixels"``, ``"fractions"`` or ``"percent"``. ``"auto"`` takes fractions if all lie within 0 to 1.
        bad_objects: For an object with a malformed box, or with no outline under ``masks=True``. ``"auto"`` raises,
            ``"skip_image"`` leaves its image out, and ``"skip"`` the object alone, as it does a reversed box.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Attributes:
        classes: The name of each class.
        category_ids: The file's own id for each class, which COCO's evaluation needs; None for one that it lacks.

    Example:
        ``Coco("coco/annotations/instances_train2017.json", images="coco/train2017", masks=True)``
    """

    def __init__(
        self,
        annotations: PathOrUrl,
        *,
        images: PathOrUrl | None = None,
        detections: PathOrUrl | None = None,
        masks: bool = False,
        keypoints: bool = False,
        clips: bool = False,
        min_keypoints: int = 0,
        min_object_keypoints: int = 0,
        keep_empty: bool | None = None,
        missing: Missing = "error",
        crowds: Crowds = "auto",
        classes: Classes | None = None,
        swap: Sequence[Sequence[str | int]] | None = None,
        object_fields: Sequence[str] | Mapping[str, str] | None = None,
        image_fields: Sequence[str] | Mapping[str, str] | None = None,
        box_format: BoxFormat | None = None,
        box_units: BoxUnits = "auto",
        bad_objects: BadObjects = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("Coco's annotation file", annotations)
        self._root = storage.parent(path) if images is None else self._locations.folder("Coco's images", images)
        min_keypoints = check_int("min_keypoints", min_keypoints, least=0)
        min_object_keypoints = check_int("min_object_keypoints", min_object_keypoints, least=0)
        self._detections = None if detections is None else self._locations.file("Coco's detections", detections)
        scores = {"score": "scores"} if self._detections else {}
        options = ObjectOptions(
            masks=check_flag("masks", masks),
            keypoints=check_flag("keypoints", keypoints) or min_keypoints > 0 or min_object_keypoints > 0,
            crowds=check_choice("crowds", crowds, ("auto", "skip", "keep")),
            style=BoxStyle.checked(box_format, box_units),
            fields=scores | check_field_names("object_fields", object_fields),
            least_keypoints=min_object_keypoints,
        )
        if self._detections and (options.masks or options.keypoints or clips):
            raise SourceError("detections are boxes in stills. Leave out the arguments for masks, keypoints and clips.")
        if clips and min_object_keypoints:
            raise SourceError("min_object_keypoints would leave gaps in a clip's tracks. Use min_keypoints.")
        own_fields = check_field_names("image_fields", image_fields)
        choices = Choices.checked(keep_empty, missing, classes, bad_objects)
        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")
        for name in set(options.fields.values()) & set(own_fields.values()):
            raise SourceError(f"object_fields and image_fields both give {name!r}. Rename one, with a mapping.")

        self._caches_frames = self._gives_clips = check_flag("clips", clips)
        for name in {*options.fields.values(), *own_fields.values()} & {"frames", "visible", "tracks"} if clips else ():
            raise SourceError(f"A clip has {name!r} already. Rename that field, with a mapping.")

        self._path = path
        self._options = options
        self._image_fields = own_fields
        self._gives_keypoints = bool(keypoints)
        self._min_keypoints = min_keypoints
        key = ["Coco", path, self._root, options, own_fields, bool(keypoints), min_keypoints]
        key += ["clips"] if clips else []
        key += [self._detections] if self._detections else []
        self._open_annotations(path, key, choices, swap)
        self.category_ids: list[int | str | None] = list(self._index.facts["category_ids"])
        if clips:
            self.schema = clip_kinds(self.schema, self._index)

    def record(self, index: int) -> Record:
        record = super().record(index)
        if self._gives_clips:
            names = frames_in(self._rows["frames"], index)
            size = self._index.columns["sizes"][index]
            blob_of = functools.partial(storage.file_in, self._root)
            record["image"] = FrameFiles.named(names, blob_of, size, annotated_size=record["image"].annotated_size)
            lay_out_tracks(record, self.schema, self._index, index)
        return record

    def column(self, name: str) -> Any:
        labels = track_labels(self._index.columns) if name == "labels" else None
        return super().column(name) if labels is None else LabelLists(labels)

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        options = self._options
        file = _read(self._path, build_log, self._gives_clips, list(options.fields), list(self._image_fields))
        if file.is_panoptic:
            raise SourceError("it is a panoptic file, with `segments_info`. Read it with sources.CocoPanoptic.")
        if self._detections:
            file.annotations = read_detections(self._detections, build_log, list(options.fields))
        tables = Tables(file, build_log)
        if self._choices.missing == "error":
            tables.doubt_strays()
        if self._choices.space is None:
            _compare_with_training(self._path, classes_of(tables).names or [], self._gives_clips, build_log)
        boxes = boxes_of(tables, options.style)
        images = images_of(tables, self._root)
        images.class_lists = class_lists_of(tables, boxes.is_object)
        images.fields = extra_fields(tables.images, self._image_fields, "image")
        captions = captions_of(tables)
        if captions:
            images.fields["captions"] = captions
        describes_whole_images = not boxes.is_object.any() and (captions or "tags" in images.class_lists)
        videos = Videos(tables, images, self._interpretation.exif) if self._gives_clips else None
        images = videos.as_images() if videos else images
        has_objects = not describes_whole_images or self._min_keypoints
        objects = objects_of(tables, boxes, options, videos) if has_objects else None
        columns, facts = build_index(images, objects, classes_of(tables), self._choices, build_log, self._min_keypoints)
        if not self._gives_keypoints:
            columns.pop("keypoints", None)
        if videos:
            videos.add_frames(columns)
        return columns, facts | {"lists_videos": bool(file.videos)}


def _read(path: str, build_log: BuildLog, clips: bool, object_keys: list[str], image_keys: list[str]) -> File:
    if not clips:
        return read_file(path, build_log, object_keys, image_keys)
    return read_file(path, build_log, [*object_keys, *OBJECT_KEYS], [*image_keys, *IMAGE_KEYS], clips=True)


def _compare_with_training(path: str, names: list[str], clips: bool, build_log: BuildLog) -> None:
    """Some tools list in each split's file only the categories that it uses, and labels count those that are listed."""
    training = training_sibling(path)
    stamp = training and storage.kind_of(training) == "file" and build_log.watch(training)
    if training and stamp and stamp.size <= _LARGEST_COMPARED:
        with contextlib.suppress(SourceError, BadFile):  # which opening that file reports
            own_log = BuildLog(build_log.encoding)
            theirs = classes_of(Tables(_read(training, own_log, clips, [], []), own_log)).names or []
            doubt_shifted_labels(names, theirs, training, build_log)


class ObjectOptions(NamedTuple):
    """The arguments of ``Coco`` that bear on objects."""

    masks: bool
    keypoints: bool
    crowds: str
    style: BoxStyle
    fields: dict[str, str]
    least_keypoints: int = 0


class Boxes(NamedTuple):
    """Each sequence has a row for each annotation."""

    corners: np.ndarray
    """NaN where it is not four numbers."""
    is_object: np.ndarray
    in_fractions: bool


def boxes_of(tables: Tables, style: BoxStyle) -> Boxes:
    absent = (np.nan,) * 4
    rows = (box if box and len(box) == 4 else absent for box in map(attrgetter("bbox"), tables.annotations))
    written = np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(tables.annotations)).reshape(-1, 4)
    corners, in_fractions = read_boxes(written, tables.sizes[tables.image_rows], style, tables.build_log)
    has_box = tables.column("bbox")
    if has_box.any() and all(len(each.bbox) == 5 for each in tables.annotations if each.bbox):
        raise SourceError("its boxes have five numbers, so they are rotated. Give their corners as `segmentation`.")
    _turn_boxes(tables, corners)

    outlined = []
    for row in np.flatnonzero(~has_box & (tables.classes >= 0)).tolist():
        shape = read_segmentation(tables.annotations[row].segmentation).shape
        if shape:
            corners[row] = box_around(shape)
            has_box[row] = True
            outlined.append(row)
    tables.note("objects without a box got the one around their mask", np.array(outlined))

    is_object = has_box & (tables.image_rows >= 0)
    unclassed = np.flatnonzero(is_object & (tables.classes < 0))
    if unclassed.size:
        raise SourceError(f"{tables.describe(unclassed[0])} has a box but no category_id. Give every object one.")
    return Boxes(corners, is_object, in_fractions)


def _turn_boxes(tables: Tables, corners: np.ndarray) -> None:
    """CVAT writes a rotated box as if it were upright, with its angle in degrees among the ``attributes``."""
    angles = {}
    for row in np.flatnonzero(tables.column("attributes", len)).tolist():
        attributes = msgspec.json.decode(tables.annotations[row].attributes)
        angle = attributes.get("rotation") if isinstance(attributes, dict) else None
        if isinstance(angle, (int, float)) and angle % 180:
            angles[row] = angle
    rows = np.array(list(angles), np.int64)
    corners[rows] = around_turned(corners[rows], np.radians(list(angles.values())))
    tables.note(TURNED_NOTE, rows)


def objects_of(tables: Tables, boxes: Boxes, options: ObjectOptions, videos: Videos | None = None) -> Objects:
    if boxes.in_fractions and (options.masks or options.keypoints):
        raise SourceError("its boxes are not in pixels, so its masks and keypoints may not be. Convert all to pixels.")
    rows = _without_crowds(tables, np.flatnonzero(boxes.is_object), options.crowds)
    keypoints = _read_keypoints(tables, rows) if options.keypoints else None
    if keypoints is not None and options.least_keypoints:
        has_enough = (keypoints[..., 2] > 0).sum(axis=1) >= options.least_keypoints
        tables.note("objects with too few keypoints were left out", rows[~has_enough])
        rows = rows[has_enough]
        keypoints = keypoints[has_enough]
    annotations = [tables.annotations[row] for row in rows.tolist()]
    objects = Objects(
        images=tables.image_rows[rows],
        classes=tables.classes[rows],
        boxes=boxes.corners[rows],
        describe=lambda number: tables.describe(rows[number]),
        in_fractions=boxes.in_fractions,
        shapes=[annotation.segmentation for annotation in annotations] if options.masks else None,
        keypoints=keypoints,
        fields=extra_fields(annotations, options.fields, "object"),
        is_malformed=~np.isfinite(boxes.corners[rows]).all(axis=1),
    )
    return videos.own_objects(objects, rows) if videos else objects


def extra_fields(entries: Sequence[Any], names: Mapping[str, str], noun: str) -> dict[str, Sequence[Any]]:
    """Each entry's value for each of the file's keys in ``names``, by the batch's key."""
    fields: dict[str, Sequence[Any]] = {}
    for key, name in names.items():
        fields[name] = [extra_field(entry, key) for entry in entries]
        if key == "iscrowd":  # which LVIS leaves out
            fields[name] = [int(value or 0) for value in fields[name]]
        if entries and all(value is None for value in fields[name]):
            raise SourceError(f"{noun}_fields names {key!r}, which no {noun} has. Check its spelling.")
    return fields


def _without_crowds(tables: Tables, rows: np.ndarray, crowds: str) -> np.ndarray:
    """The objects that are not marked ``ignore``, nor ``iscrowd`` unless ``crowds`` is ``"keep"``."""
    is_ignored = tables.column("ignore")[rows]
    is_crowd = tables.column("iscrowd")[rows] & (crowds != "keep")
    if crowds == "auto" and _may_be_targets(tables, rows[is_crowd], len(rows)):
        share = "all" if is_crowd.all() else f"{is_crowd.sum():,} of"
        error = SourceError(
            f"{share} its {counted(len(rows), 'objects have')} iscrowd=1, and crowds are not targets. Some tools, such "
            "as CVAT, mark every run-length mask so. Pass crowds='keep' to train on them, or crowds='skip'."
        )
        are_masks = any(read_segmentation(tables.annotations[row].segmentation).shape for row in rows[is_crowd])
        raise with_remedy(error, crowds="keep" if are_masks or is_crowd.all() else "skip")
    tables.note("crowd regions were left out", rows[is_crowd])
    tables.note("objects marked `ignore` were left out", rows[is_ignored & ~is_crowd])
    return rows[~(is_crowd | is_ignored)]


def _may_be_targets(tables: Tables, crowds: np.ndarray, object_count: int) -> bool:
    """Whether these crowds are many, or have the attribute that CVAT gives to every shape."""
    are_many = len(crowds) > max(_FEW_CROWDS, _MOST_CROWDS * object_count) or 0 < len(crowds) == object_count
    return are_many or any(b'"occluded"' in bytes(tables.annotations[row].attributes) for row in crowds.tolist())


def _read_keypoints(tables: Tables, rows: np.ndarray) -> np.ndarray:
    """(objects, keypoints, 3) x, y and visibility. A keypoint that is not labelled is all zeros."""
    per_object = [_keypoints_of(tables, row) for row in track(rows.tolist(), "Reading keypoints")]
    most_given = max(map(len, per_object), default=0)
    if per_object and not most_given:
        raise SourceError("keypoints are asked for, but none of its objects has any. Use a keypoints file.")
    most_named = max((len(category.keypoints or ()) for category in tables.categories), default=0)
    keypoints = np.zeros((len(rows), max(most_given, most_named), 3), np.float32)
    for number, points in enumerate(per_object):
        keypoints[number, : len(points)] = points
    keypoints[..., :2] += 0.5  # COCO gives a pixel's index; we give its centre
    keypoints[keypoints[..., 2] <= 0] = 0
    return keypoints


def _keypoints_of(tables: Tables, row: int) -> np.ndarray:
    try:
        return np.array(_decode_keypoints(tables.annotations[row].keypoints) or (), np.float32).reshape(-1, 3)
    except (msgspec.ValidationError, ValueError) as error:
        raise SourceError(f"the keypoints of {tables.describe(row)} are not x, y, visibility triples.") from error
