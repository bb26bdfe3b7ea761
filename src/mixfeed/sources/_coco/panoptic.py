"""COCO's panoptic format: a JSON file of segments, and a PNG for each image whose colours are their ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, cast

import msgspec
import numpy as np
from PIL import Image
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_choice, check_int
from mixfeed._base.errors import SourceError, some
from mixfeed._decode.picture import Picture, Planes
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import stem
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed.fields import Mask
from mixfeed.fields._infer import KINDS
from mixfeed.sources._annotated import Annotated, Choices, build_index
from mixfeed.sources._coco.file import Annotation, File, Id, Tables, classes_of, extra_field, images_of, read_file
from mixfeed.sources._coco.source import ObjectOptions, boxes_of, objects_of
from mixfeed.sources._masks import Palette
from mixfeed.sources._objects import BadObjects, BoxStyle
from mixfeed.sources._records import LocatedFile, Record
from mixfeed.sources._source import Storage

_VOID = 0
_SEGMENTS = "segments"  # the field of each image's PNG, and its segments' ids and classes
_NUMBER = "segment"  # the field of each object's place among them
_STYLE = BoxStyle("xywh", "pixels", is_stated=True)
_STAND_IN = (0.0, 0.0, 1.0, 1.0)  # for an absent box, until the segment's pixels are read


class _Segment(msgspec.Struct):
    id: int
    category_id: Id
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | float | None = None


class CocoPanoptic(Annotated):
    """COCO's panoptic format. Classes count from 0 in category-id order, things and stuff alike.

    Samples have ``image``, ``id``, ``mask`` (int64 ``(H, W)``, the class of each pixel), and each thing as an object:
    ``boxes``, ``classes`` and ``instance_masks``.

    A thing with no box gets the one around its pixels. The PNGs may hold the segments' ids as colours or as grey
    levels.

    Args:
        annotations: The JSON file.
        images: The folder of images. The default is the JSON file's own.
        segments: The folder of PNGs. The default is named as the JSON file is, and lies beside it.
        crowds: ``"skip"`` leaves crowds out of the objects, though ``mask`` has them. ``"keep"`` makes them objects.
        ignore_index: The label of pixels that are in no segment, and of padding.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        classes: Names whose places are the classes.
        bad_objects: For a thing whose box is malformed. ``"auto"`` raises, ``"skip_image"`` leaves its image out, and
            ``"skip"`` leaves it in ``mask`` alone, as it does a thing with no box.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Attributes:
        classes: The name of each class.
        category_ids: The file's own id for each class.
        is_thing: Whether each class is a thing, and not stuff.

    Example:
        ``CocoPanoptic("coco/annotations/panoptic_val2017.json", images="coco/val2017")``
    """

    def __init__(
        self,
        annotations: PathOrUrl,
        *,
        images: PathOrUrl | None = None,
        segments: PathOrUrl | None = None,
        crowds: Literal["skip", "keep"] = "skip",
        ignore_index: int = 255,
        missing: Missing = "error",
        classes: Classes | None = None,
        bad_objects: BadObjects = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("CocoPanoptic's annotation file", annotations)
        folder = storage.parent(path)
        self._root = folder if images is None else self._locations.folder("CocoPanoptic's images", images)
        beside = storage.join(folder, stem(storage.name_of(path)))
        self._segments = self._locations.folder("CocoPanoptic's segments", segments) if segments else beside
        self.ignore_index = check_int("ignore_index", ignore_index)
        self._path = path
        self._crowds = check_choice("crowds", crowds, ("skip", "keep"))
        choices = Choices.checked(True, missing, classes, bad_objects)

        key = ["CocoPanoptic", path, self._root, self._segments, crowds]
        self._open_annotations(path, key, choices)
        facts = self._index.facts
        if 0 <= self.ignore_index < len(self.classes):
            raise SourceError(
                f"ignore_index={ignore_index} is the label of {self.classes[ignore_index]!r}. Use another."
            )
        self.category_ids: list[Id | None] = facts["category_ids"]
        self.is_thing: list[bool | None] = facts["is_thing"]
        kinds = {name: kind for name, kind in self.schema.items() if name not in (_SEGMENTS, _NUMBER)}
        self.schema = kinds | {"instance_masks": KINDS["instance_masks"], "mask": Mask(self.ignore_index)}

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        crowds = self._crowds
        choices = self._choices
        file = read_file(self._path, build_log, object_keys=["file_name"])
        if not file.is_panoptic:
            raise SourceError("its annotations have no `segments_info`, so it is not panoptic. Read it with Coco.")
        if any(category.isthing is None for category in file.categories or ()):
            raise SourceError("its categories do not say `isthing`. Give each one isthing: 1 or 0.")
        by_image = Tables(file, build_log)
        things: list[Annotation] = []
        places = []
        segments: list[Any] = [None] * len(by_image.images)
        for annotation, row in zip(by_image.annotations, by_image.image_rows.tolist()):
            if row < 0:
                continue
            if segments[row] is not None:
                raise SourceError(f"image {annotation.image_id!r} has two annotations. Keep the one that is right.")
            listed = _segments_of(annotation)
            labels = [by_image.class_of(each.category_id, f"image {annotation.image_id!r}") for each in listed]
            segments[row] = [extra_field(annotation, "file_name"), [each.id for each in listed], labels]
            for place, (each, label) in enumerate(zip(listed, labels), 1):
                if by_image.categories[label].isthing:
                    box = each.bbox
                    if not box and choices.bad_objects != "skip":
                        box = _STAND_IN
                        build_log.earlier_readings.add('bad_objects="skip"')
                    things.append(Annotation(annotation.image_id, None, each.category_id, box, each.iscrowd))
                    places.append(place)
        self._find_pngs(segments, by_image)

        tables = Tables(File(by_image.images, things, by_image.categories), build_log)
        boxes = boxes_of(tables, _STYLE)
        tables.note("things have no box, and are in the mask alone", np.flatnonzero(~boxes.is_object))
        objects = objects_of(tables, boxes, ObjectOptions(False, False, crowds, _STYLE, {}))
        is_kept = boxes.is_object & ~(tables.column("iscrowd") & (crowds == "skip"))
        objects.fields[_NUMBER] = np.array(places, np.int64)[is_kept].tolist()
        images = images_of(tables, self._root)
        images.fields[_SEGMENTS] = segments
        classes = classes_of(tables)
        classes.details["is_thing"] = [bool(category.isthing) for category in tables.categories]
        if choices.space:  # stuff must be in it too
            choices.space.labels_of(classes.names or [], {label for *_, labels in segments for label in labels})
        return build_index(images, objects, classes, choices, build_log)

    def _find_pngs(self, segments: list[Any], tables: Tables) -> None:
        unlabelled = [image.id for image, own in zip(tables.images, segments) if own is None]
        if unlabelled:
            raise SourceError(f"it has no annotation for the images {some(unlabelled)}. Remove them from `images`.")
        finder = Finder(self._segments, tables.build_log)
        written = [str(own[0]) for own in segments]
        for own, name in zip(segments, written):
            own[0] = finder.find(name)
        absent = [name for own, name in zip(segments, written) if own[0] is None]
        if absent:
            raise SourceError(f"{len(absent):,} PNGs are not in {self._segments}: {some(absent)}. Check segments=.")

    def record(self, index: int) -> Record:
        record = super().record(index)
        png, ids, labels = record.pop(_SEGMENTS)
        shared = self._index.facts.get("shared_labels")
        labels = [shared[label] for label in labels] if shared else labels
        places = _SegmentIds(ids, [self.ignore_index, *labels])
        record["mask"] = LocatedFile(storage.file_in(self._segments, png), to_values=places)
        record["instance_masks"] = record.pop(_NUMBER)
        return record

    @staticmethod
    def _complete_record(record: Record, files: Mapping[str, LocatedFile]) -> None:
        places = record["mask"].whole()
        labels = cast(_SegmentIds, files["mask"].to_values).labels
        record["mask"] = Picture(np.array(labels, np.int32).take(places))
        masks = [places == place for place in record["instance_masks"].tolist()]
        record["instance_masks"] = [Planes(mask[None]) for mask in masks]
        record["boxes"] = record["boxes"].copy()
        for number in np.flatnonzero((record["boxes"] == _STAND_IN).all(axis=1)):
            record["boxes"][number] = _box_around(masks[number])


class _SegmentIds(Palette):
    """Gives each pixel its segment's place among ``ids``, from 1. ``labels`` has the class of the void, and of each."""

    def __init__(self, ids: list[int], labels: list[int]) -> None:
        super().__init__({_VOID: 0} | {id: place for place, id in enumerate(ids, 1)}, "No segment has it as its id")
        self.labels = labels

    def __call__(self, image: Image.Image) -> np.ndarray:
        # Some tools write the ids as grey levels, and not as colours.
        if image.mode == "L" or image.mode.startswith("I"):
            ids = np.ascontiguousarray(image, "<u4")
            image = Image.fromarray(ids.view(np.uint8).reshape(*ids.shape, 4))
        return super().__call__(image)


def _box_around(mask: np.ndarray) -> tuple[int, int, int, int]:
    rows, columns = np.nonzero(mask)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else (0, 0, 0, 0)


def _segments_of(annotation: Annotation) -> list[_Segment]:
    try:
        segments = msgspec.json.decode(annotation.segments_info, type=list[_Segment], strict=False)
    except msgspec.DecodeError as error:
        raise SourceError(f"the `segments_info` of image {annotation.image_id!r} is malformed: {error}.") from error
    for id, count in Counter(segment.id for segment in segments).most_common(1):
        if count > 1:
            raise SourceError(f"{count} segments of image {annotation.image_id!r} have the id {id}. Give each its own.")
    return segments
