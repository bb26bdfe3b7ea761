"""A parsed COCO file to index columns, with everything that is repaired or left out counted."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError, with_remedy
from mixfeed._base.progress import track
from mixfeed._index.build_log import BuildLog
from mixfeed._index.classes import shared_labels
from mixfeed._index.columns import Columns, identity_of, offsets_of, pack_bytes, pack_lists, pack_strings
from mixfeed._index.listing import Finder, handle_missing
from mixfeed.sources._coco_file import (
    Annotation,
    File,
    Id,
    Image,
    canonical,
    in_id_order,
    need_a_look,
    read_keypoints,
    read_shape,
)

CLASS_LISTS = {
    "tags": "pos_category_ids",
    "negative_classes": "neg_category_ids",
    "non_exhaustive_classes": "not_exhaustive_category_ids",
}
_BORDER_SLACK = 0.011  # COCO rounds x and width to two decimals each
_SHAPES_AT_ONCE = 256


@dataclass(frozen=True)
class Options:
    images: str
    masks: bool
    keypoints: bool
    min_keypoints: int
    keep_empty: bool
    missing: str
    crowds: str
    classes: list[str] | None


class _Places(dict):
    """Id -> place in id order, whichever way an id is spelt. An unknown id gives -1."""

    def __missing__(self, id: Id | None) -> int:
        self[id] = place = -1 if id is None else self.get(canonical(id), -1)
        return place


def _by_id(entries: Sequence[Any], kind: str, field: str, build_log: BuildLog) -> tuple[list[Any], _Places]:
    unique: dict[int | str, Any] = {}
    for entry in entries:
        if (first := unique.setdefault(canonical(entry.id), entry)) is not entry:
            if getattr(first, field) != getattr(entry, field):
                raise SourceError(
                    f"two {kind} have the id {entry.id!r}: {getattr(first, field)!r} and {getattr(entry, field)!r}. "
                    "Give each an id of its own."
                )
            build_log.note(f"repeated entries among the {kind} were merged", f"id {entry.id}")
    ids = sorted(unique, key=in_id_order)
    return [unique[id] for id in ids], _Places(zip(ids, range(len(ids))))


class Builder:
    def __init__(self, file: File, options: Options, build_log: BuildLog) -> None:
        self._options, self._build_log = options, build_log
        self._annotations = file.annotations or []
        self._images, image_places = _by_id(file.images, "images", "file_name", build_log)
        self._categories, self._category_places = _by_id(file.categories or [], "categories", "name", build_log)
        self._sizes = np.array([(i.height or 0, i.width or 0) for i in self._images], np.float64).reshape(-1, 2)
        self._sizes = np.where((self._sizes > 0).all(axis=1, keepdims=True), self._sizes, 0).clip(0, 2**30).round()
        self._owners = self._column("image_id", image_places.__getitem__, np.int64)
        self._classes = self._column("category_id", self._category_places.__getitem__, np.int64)

    def build(self) -> tuple[Columns, dict[str, Any]]:
        if not self._images:
            raise SourceError("it lists no images.")
        self._check_references()
        boxes = self._read_boxes()
        has_box = self._column("bbox")
        outlined = self._outline_boxes(boxes, has_box)
        is_object = (has_box | outlined) & (self._owners >= 0)
        if (unclassed := np.flatnonzero(is_object & (self._classes < 0))).size:
            raise SourceError(f"{self._name(unclassed[0])} has a box but no category_id. Give every object one.")
        lists, captions = self._image_lists(tagging=(self._classes >= 0) & ~is_object & (self._owners >= 0))

        objects = self._usable_boxes(self._targets(np.flatnonzero(is_object)), boxes)
        if self._options.masks:
            objects = self._usable_shapes(objects)
        objects = objects[np.argsort(self._owners[objects], kind="stable")]
        keypoints = self._read_keypoints(objects) if self._options.keypoints or self._options.min_keypoints else None

        rows, names = self._locate(self._wanted_images(objects, keypoints, lists.get("tags"), captions))
        kept = np.isin(self._owners[objects], rows)
        objects = objects[kept]
        columns = {**pack_strings("names", names), "sizes": self._sizes[rows].astype(np.int32)}
        columns |= pack_bytes("ids", [msgspec.json.encode(self._images[row].id) for row in rows])
        if is_object.any() or not (captions or "tags" in lists):
            columns["classes"], columns["boxes"] = self._classes[objects], boxes[objects].astype(np.float32)
            columns["classes.offsets"] = offsets_of(
                np.bincount(self._owners[objects], minlength=len(self._images))[rows]
            )
            if self._options.masks:
                columns |= pack_bytes("shapes", [self._annotations[i].segmentation for i in objects.tolist()])
            if self._options.keypoints and keypoints is not None:
                columns["keypoints"] = keypoints[kept]
        for name, per_image in lists.items():
            columns |= pack_lists(name, [per_image[row] for row in rows])
        if captions:
            columns |= pack_bytes("captions", [msgspec.json.encode(captions[row]) for row in rows])
        facts = self._label_space(columns)
        return columns, {**facts, "identity": identity_of(columns, "ids", "classes", "tags")}

    def _column(self, field: str, convert: Callable[[Any], Any] = bool, dtype: Any = bool) -> np.ndarray:
        return np.fromiter(map(convert, map(attrgetter(field), self._annotations)), dtype, len(self._annotations))

    def _name(self, place: int) -> str:
        annotation = self._annotations[place]
        name = f"annotation {annotation.id!r}" if annotation.id is not None else f"annotations[{place}]"
        return f"{name} of image {annotation.image_id!r}"

    def _note(self, what: str, places: np.ndarray) -> None:
        if len(places):
            self._build_log.note(what, self._name(places[0]), len(places))

    def _class_of(self, id: Id, where: str) -> int:
        if (place := self._category_places[id]) < 0:
            raise SourceError(f"{where} has the category id {id!r}, which `categories` does not list. Add it there.")
        return place

    def _check_references(self) -> None:
        self._note("annotations of images that are not listed were left out", np.flatnonzero(self._owners < 0))
        for place in np.flatnonzero((self._classes < 0) & (self._owners >= 0)).tolist():
            if (id := self._annotations[place].category_id) is not None:
                self._class_of(id, self._name(place))
        ids = [annotation.id for annotation in self._annotations if annotation.id is not None]
        if repeats := len(ids) - len(set(ids)):
            seen: set[Id] = set()
            first = next(id for id in ids if id in seen or seen.add(id))  # type: ignore[func-returns-value]
            self._build_log.note("annotations repeat another's id, and were kept", f"id {first}", repeats)

    def _read_boxes(self) -> np.ndarray:
        """XYXY for each annotation; NaN where there are not four numbers."""
        absent = (np.nan,) * 4
        rows = (box if box and len(box) == 4 else absent for box in map(attrgetter("bbox"), self._annotations))
        boxes = np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(self._annotations)).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def _outline_boxes(self, boxes: np.ndarray, has_box: np.ndarray) -> np.ndarray:
        """Give objects that have only a segmentation the box around it."""
        from pycocotools import mask as coco_mask

        outlined = np.zeros(len(boxes), bool)
        for place in np.flatnonzero(~has_box & (self._classes >= 0)).tolist():
            shape: Any = read_shape(self._annotations[place].segmentation)[0]
            if isinstance(shape, list):
                points = np.concatenate(shape).reshape(-1, 2)
                boxes[place] = *points.min(axis=0), *points.max(axis=0)
            elif shape:
                x, y, width, height = coco_mask.toBbox(shape)
                boxes[place] = x, y, x + width, y + height
            outlined[place] = bool(shape)
        self._note("objects without a box got the one around their mask", np.flatnonzero(outlined))
        return outlined

    def _image_lists(self, tagging: np.ndarray) -> tuple[dict[str, list[list[int]]], list[list[str]]]:
        """The lists of classes that the file has, and the captions (empty if it has none), for each image."""
        lists = {}
        for name, field in CLASS_LISTS.items():
            if any(getattr(image, field) is not None for image in self._images) or (name == "tags" and tagging.any()):
                lists[name] = [
                    [self._class_of(id, f"`{field}` of image {image.id!r}") for id in getattr(image, field) or ()]
                    for image in self._images
                ]
        for place in np.flatnonzero(tagging).tolist():
            lists["tags"][self._owners[place]].append(self._classes[place])
        if "tags" in lists:
            lists["tags"] = [list(dict.fromkeys(tags)) for tags in lists["tags"]]

        captions = [list(image.captions or ()) for image in self._images]
        for annotation, owner in zip(self._annotations, self._owners.tolist()):
            if annotation.caption is not None and owner >= 0:
                captions[owner].append(annotation.caption)
        return lists, captions if any(captions) else []

    def _targets(self, objects: np.ndarray) -> np.ndarray:
        ignored, crowds = self._column("ignore")[objects], self._column("iscrowd")[objects]
        if self._options.crowds == "keep":
            crowds[:] = False
        elif len(objects) and crowds.all() and self._options.crowds == "auto":
            error = SourceError(
                f"all its {len(objects):,} objects have iscrowd=1, and crowds are not targets. Some tools, such as "
                "CVAT, mark every run-length mask so. Pass crowds='keep' to train on them, or crowds='skip'."
            )
            raise with_remedy(error, crowds="keep")
        self._note("crowd regions were left out", objects[crowds])
        self._note("objects marked `ignore` were left out", objects[ignored & ~crowds])
        return objects[~(crowds | ignored)]

    def _usable_boxes(self, objects: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Clip ``boxes`` in place, and return the objects that still have an area."""
        limits = np.tile(self._sizes[self._owners[objects], ::-1], 2)
        written = boxes[objects]
        boxes[objects] = clipped = written.clip(0, np.where(limits > 0, limits, 2**30))
        usable = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        crossing = (abs(clipped - written) > _BORDER_SLACK).any(axis=1)
        self._note("objects whose box is malformed or has no area were left out", objects[~usable])
        self._note("boxes that cross the border were clipped", objects[usable & crossing])
        return objects[usable]

    def _usable_shapes(self, objects: np.ndarray) -> np.ndarray:
        """Repair segmentations in place, and return the objects that have a usable one."""
        unusable = []
        for start in track(range(0, len(objects), _SHAPES_AT_ONCE), "Checking masks"):
            places = objects[start : start + _SHAPES_AT_ONCE].tolist()
            doubtful = need_a_look([self._annotations[place].segmentation for place in places])
            unusable += [places[i] for i in doubtful if not self._repair_shape(places[i])]
        if unusable and len(unusable) == len(objects):
            raise SourceError("masks=True, but none of its objects has a usable `segmentation`. Pass masks=False.")
        self._note("objects without a usable mask were left out", np.array(unusable))
        return objects[~np.isin(objects, unusable)]

    def _repair_shape(self, place: int) -> bool:
        annotation, size = self._annotations[place], self._sizes[self._owners[place]]
        shape, unusable = read_shape(annotation.segmentation)
        if shape is None or (isinstance(shape, dict) and size.any() and shape["size"] != size.tolist()):
            return False
        if unusable:
            self._build_log.note("polygons with too few or wrong numbers were left out", self._name(place), unusable)
        annotation.segmentation = msgspec.Raw(msgspec.json.encode(shape))
        return True

    def _read_keypoints(self, objects: np.ndarray) -> np.ndarray:
        def read(place: int, annotation: Annotation) -> np.ndarray:
            try:
                return np.array(read_keypoints(annotation.keypoints) or (), np.float32).reshape(-1, 3)
            except (msgspec.ValidationError, ValueError) as error:
                raise SourceError(f"the keypoints of {self._name(place)} are not x, y, visibility triples.") from error

        per_object = [read(place, self._annotations[place]) for place in track(objects.tolist(), "Reading keypoints")]
        if per_object and not any(map(len, per_object)):
            raise SourceError("keypoints are asked for, but none of its objects has any. Use a keypoints file.")
        count = max([0, *map(len, per_object), *(len(category.keypoints or ()) for category in self._categories)])
        keypoints = np.zeros((len(objects), count, 3), np.float32)
        for row, points in enumerate(per_object):
            keypoints[row, : len(points)] = points
        keypoints[..., :2] += 0.5  # COCO gives a pixel's index; we give its centre
        keypoints[keypoints[..., 2] <= 0] = 0
        return keypoints

    def _wanted_images(
        self, objects: np.ndarray, keypoints: np.ndarray | None, tags: list | None, captions: list
    ) -> list[int]:
        count, options = len(self._images), self._options
        wanted = (np.bincount(self._owners[objects], minlength=count) > 0) | options.keep_empty
        for per_image in filter(None, (tags, captions)):
            wanted |= np.fromiter(map(bool, per_image), bool)
        if not wanted.any():
            raise SourceError(
                f"none of its {count:,} images has a usable annotation. Pass keep_empty=True to use them."
            )
        self._note_images("images without annotations were left out", ~wanted)
        if options.min_keypoints and keypoints is not None:
            visible = np.bincount(self._owners[objects], (keypoints[..., 2] > 0).sum(axis=1), minlength=count)
            self._note_images("images with too few keypoints were left out", wanted & (visible < options.min_keypoints))
            wanted &= visible >= options.min_keypoints
            if not wanted.any():
                raise SourceError(f"no image has {options.min_keypoints} keypoints. Lower min_keypoints.")
        return np.flatnonzero(wanted).tolist()

    def _note_images(self, what: str, which: np.ndarray) -> None:
        self._build_log.note(what, f"image {self._images[int(which.argmax())].id!r}", which.sum())

    def _locate(self, rows: list[int]) -> tuple[list[int], list[str]]:
        """Those of the images at ``rows`` that exist, and their paths."""
        finder = Finder(self._options.images, self._build_log)
        bare_names = [posixpath.basename(_written_paths(image)[0].replace("\\", "/")) for image in self._images]
        bare_names_differ = len(set(bare_names)) == len(bare_names)  # else one could find another image's file
        found, absent = {}, []
        for row in track(rows, "Finding images"):
            spellings = _written_paths(self._images[row])
            if bare_names_differ:
                spellings += [bare_names[row], f"images/{bare_names[row]}"]
            if name := finder.find(*spellings):
                found[row] = name
            else:
                absent.append(spellings[0])
        handle_missing(absent, len(rows), self._options.images, self._options.missing, "images", self._build_log)
        return list(found), list(found.values())

    def _label_space(self, columns: Columns) -> dict[str, Any]:
        """Move the columns' classes into the shared list, if there is one, and describe the classes."""
        names = [str(category.id if category.name is None else category.name) for category in self._categories]
        ids: list[Any] = [category.id for category in self._categories]
        points = [[str(name) for name in category.keypoints or ()] for category in self._categories]
        if (shared := self._options.classes) is None:
            return {"classes": names, "category_ids": ids, "keypoint_names": points}

        labelled = [name for name in ("classes", *CLASS_LISTS) if name in columns]
        used = set(np.unique(np.concatenate([[], *(columns[name] for name in labelled)])).astype(int).tolist())
        places = shared_labels(names, shared, used)
        for name in labelled:
            columns[name] = np.array(places, np.int64)[columns[name]]
        own = {place: number for number, place in enumerate(places)}
        return {
            "classes": shared,
            "category_ids": [ids[own[place]] if place in own else None for place in range(len(shared))],
            "keypoint_names": [points[own[place]] if place in own else [] for place in range(len(shared))],
        }


def _written_paths(image: Image) -> list[str]:
    """LVIS has no file name, or an outdated one, and its URL ends in the path within COCO."""
    paths = [image.file_name] if image.file_name else []
    if image.coco_url:
        parts = image.coco_url.split("/")
        paths += ["/".join(parts[-2:]), parts[-1]]
    if not paths:
        raise SourceError(f"image {image.id!r} has neither `file_name` nor `coco_url`.")
    return paths
