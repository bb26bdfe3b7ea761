"""COCO, LVIS and the many files in their format."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, PathOrUrl, check_choice, check_flag, check_int
from mixfeed._base.errors import BadFile, SourceError
from mixfeed._index.classes import doubt_shifted_labels
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import training_sibling
from mixfeed._storage import files as storage
from mixfeed.sources._coco.file import read_file
from mixfeed.sources._coco.images import captions_of, class_lists_of, classes_of, images_of
from mixfeed.sources._coco.objects import ObjectOptions, boxes_of, extra_fields, objects_of
from mixfeed.sources._coco.tables import Tables
from mixfeed.sources._indexed import Storage, with_storage_arguments
from mixfeed.sources._objects.boxes import BoxStyle
from mixfeed.sources._objects.builder import Choices, build_index
from mixfeed.sources._objects.source import Annotated, check_field_names

_LARGEST_COMPARED = 64 << 20  # bytes. Reading a larger training file would slow the opening of its validation file.


@with_storage_arguments
class Coco(Annotated):
    """A file in the COCO format: instances, keypoints, captions, LVIS, or image tags alone.

    Images come in id order, and classes count from 0 in category-id order. Samples have ``image`` and ``id``, and
    whichever of these the file has: ``boxes`` (float32 ``(n, 4)`` XYXY pixels) with ``classes`` (int64 ``(n,)``), and
    the lists ``tags``, ``captions``, ``negative_classes`` and ``non_exhaustive_classes``.

    Args:
        annotations: The JSON file.
        images: The folder that its file names are relative to. The default is the JSON file's own.
        masks: Add ``instance_masks``, bool ``(n, H, W)``.
        keypoints: Add ``keypoints``, float32 ``(n, K, 3)``: x, y and visibility.
        min_keypoints: Leave out images with fewer labelled keypoints than this.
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
        {storage}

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
        masks: bool = False,
        keypoints: bool = False,
        min_keypoints: int = 0,
        keep_empty: bool | None = None,
        missing: str = "error",
        crowds: str = "auto",
        classes: Classes | None = None,
        swap: Sequence[Sequence[str | int]] | None = None,
        object_fields: Sequence[str] | Mapping[str, str] | None = None,
        image_fields: Sequence[str] | Mapping[str, str] | None = None,
        box_format: str | None = None,
        box_units: str = "auto",
        bad_objects: str = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("Coco's annotation file", annotations)
        self._root = storage.parent(path) if images is None else self._locations.folder("Coco's images", images)
        min_keypoints = check_int("min_keypoints", min_keypoints, least=0)
        options = ObjectOptions(
            masks=check_flag("masks", masks),
            keypoints=check_flag("keypoints", keypoints) or min_keypoints > 0,
            crowds=check_choice("crowds", crowds, ("auto", "skip", "keep")),
            style=BoxStyle.checked(box_format, box_units),
            fields=check_field_names("object_fields", object_fields),
        )
        own_fields = check_field_names("image_fields", image_fields)
        choices = Choices.checked(keep_empty, missing, classes, bad_objects)
        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")
        for name in set(options.fields.values()) & set(own_fields.values()):
            raise SourceError(f"object_fields and image_fields both give {name!r}. Rename one, with a mapping.")

        self._path = path
        self._options = options
        self._image_fields = own_fields
        self._gives_keypoints = bool(keypoints)
        self._min_keypoints = min_keypoints
        key = ["Coco", path, self._root, options, own_fields, bool(keypoints), min_keypoints]
        self._open_annotations(path, key, choices, swap)
        self.category_ids: list[int | str | None] = list(self._index.facts["category_ids"])

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        options = self._options
        file = read_file(self._path, build_log, list(options.fields), list(self._image_fields))
        if file.is_panoptic:
            raise SourceError("it is a panoptic file, with `segments_info`. Read it with sources.CocoPanoptic.")
        tables = Tables(file, build_log)
        if self._choices.missing == "error":
            tables.doubt_strays()
        if self._choices.space is None:
            _compare_with_training(self._path, classes_of(tables).names or [], build_log)
        boxes = boxes_of(tables, options.style)
        images = images_of(tables, self._root)
        images.class_lists = class_lists_of(tables, boxes.is_object)
        images.fields = extra_fields(tables.images, self._image_fields, "image")
        captions = captions_of(tables)
        if captions:
            images.fields["captions"] = captions
        describes_whole_images = not boxes.is_object.any() and (captions or "tags" in images.class_lists)
        objects = None if describes_whole_images and not self._min_keypoints else objects_of(tables, boxes, options)
        columns, facts = build_index(images, objects, classes_of(tables), self._choices, build_log, self._min_keypoints)
        if not self._gives_keypoints:
            columns.pop("keypoints", None)
        return columns, facts


def _compare_with_training(path: str, names: list[str], build_log: BuildLog) -> None:
    """Some tools list in each split's file only the categories that it uses, and labels count those that are listed."""
    training = training_sibling(path)
    stamp = training and storage.kind_of(training) == "file" and build_log.watch(training)
    if training and stamp and stamp.size <= _LARGEST_COMPARED:
        with contextlib.suppress(SourceError, BadFile):  # which opening that file reports
            own_log = BuildLog(build_log.encoding)
            theirs = classes_of(Tables(read_file(training, own_log), own_log)).names or []
            doubt_shifted_labels(names, theirs, training, build_log)
