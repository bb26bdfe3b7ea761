"""A parsed COCO file to index columns: which images are samples, where they lie, and what each one has."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._base.progress import track
from mixfeed._index.build_log import BuildLog
from mixfeed._index.classes import shared_labels
from mixfeed._index.columns import Columns, identity_of, offsets_of, pack_bytes, pack_lists, pack_strings
from mixfeed._index.listing import Finder, handle_missing
from mixfeed.sources._coco_file import File, Image
from mixfeed.sources._coco_objects import clip_boxes, read_boxes, read_keypoints, repair_masks, without_crowds
from mixfeed.sources._coco_tables import Tables

CLASS_LISTS = {
    "tags": "pos_category_ids",
    "negative_classes": "neg_category_ids",
    "non_exhaustive_classes": "not_exhaustive_category_ids",
}
"""A sample's lists of classes, and what LVIS calls them."""


@dataclass(frozen=True)
class Options:
    """The arguments of ``Coco`` that its index depends on."""

    images: str
    masks: bool
    keypoints: bool
    min_keypoints: int
    keep_empty: bool
    missing: str
    crowds: str
    classes: list[str] | None


class Builder:
    """Builds one index. Here ``objects`` holds numbers of annotations, and ``rows`` numbers of images."""

    def __init__(self, file: File, options: Options, build_log: BuildLog) -> None:
        self._tables = Tables(file, build_log)
        self._options = options
        self._build_log = build_log

    def build(self) -> tuple[Columns, dict[str, Any]]:
        """The columns and the facts. All that is repaired or left out is counted in the build log."""
        tables = self._tables
        options = self._options
        boxes, is_object = read_boxes(tables)
        class_lists = self._class_lists(is_object)
        captions = self._captions()
        objects = self._usable_objects(is_object, boxes)
        keypoints = read_keypoints(tables, objects) if options.keypoints or options.min_keypoints else None

        is_wanted = self._annotated_images(objects, class_lists.get("tags"), captions)
        if options.min_keypoints and keypoints is not None:
            is_wanted = self._with_enough_keypoints(is_wanted, objects, keypoints)
        paths = self._find_images(np.flatnonzero(is_wanted).tolist())
        rows = list(paths)

        columns = pack_strings("names", paths.values())
        columns["sizes"] = tables.sizes[rows].astype(np.int32)
        columns |= pack_bytes("ids", [msgspec.json.encode(tables.images[row].id) for row in rows])
        describes_whole_images = not is_object.any() and (captions or "tags" in class_lists)
        if not describes_whole_images:
            columns |= self._object_columns(rows, objects, boxes, keypoints)
        for name, per_image in class_lists.items():
            columns |= pack_lists(name, [per_image[row] for row in rows])
        if captions:
            columns |= pack_bytes("captions", [msgspec.json.encode(captions[row]) for row in rows])
        facts = self._label_space(columns)
        return columns, {**facts, "identity": identity_of(columns, "ids", "classes", "tags")}

    def _class_lists(self, is_object: np.ndarray) -> dict[str, list[list[int]]]:
        """Those of ``CLASS_LISTS`` that the file has, for each image. An annotation with a class alone is a tag."""
        tables = self._tables
        is_tag = (tables.classes >= 0) & (tables.image_rows >= 0) & ~is_object
        lists = {}
        for name, field in CLASS_LISTS.items():
            if any(getattr(image, field) is not None for image in tables.images) or (name == "tags" and is_tag.any()):
                lists[name] = [
                    [tables.class_of(id, f"`{field}` of image {image.id!r}") for id in getattr(image, field) or ()]
                    for image in tables.images
                ]
        if "tags" in lists:
            for row, label in zip(tables.image_rows[is_tag].tolist(), tables.classes[is_tag].tolist()):
                lists["tags"][row].append(label)
            lists["tags"] = [list(dict.fromkeys(tags)) for tags in lists["tags"]]
        return lists

    def _captions(self) -> list[list[str]] | None:
        """Each image's captions, or None if the file has none."""
        tables = self._tables
        captions = [list(image.captions or ()) for image in tables.images]
        for annotation, row in zip(tables.annotations, tables.image_rows.tolist()):
            if annotation.caption is not None and row >= 0:
                captions[row].append(annotation.caption)
        return captions if any(captions) else None

    def _usable_objects(self, is_object: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The objects to train on, in the order of their images."""
        tables = self._tables
        objects = without_crowds(tables, np.flatnonzero(is_object), self._options.crowds)
        objects = clip_boxes(tables, objects, boxes)
        if self._options.masks:
            objects = repair_masks(tables, objects)
        return objects[np.argsort(tables.image_rows[objects], kind="stable")]

    def _per_image(self, objects: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each image's number of ``objects``, or the sum of their ``weights``."""
        return np.bincount(self._tables.image_rows[objects], weights, minlength=len(self._tables.images))

    def _annotated_images(self, objects: np.ndarray, tags: list | None, captions: list | None) -> np.ndarray:
        """Whether each image has an object, a tag or a caption, or is kept without one."""
        is_wanted = (self._per_image(objects) > 0) | self._options.keep_empty
        for per_image in (tags, captions):
            if per_image:
                is_wanted |= np.fromiter(map(bool, per_image), bool)
        if not is_wanted.any():
            raise SourceError(
                f"none of its {len(is_wanted):,} images has a usable annotation. Pass keep_empty=True to use them."
            )
        self._note_images("images without annotations were left out", ~is_wanted)
        return is_wanted

    def _with_enough_keypoints(self, is_wanted: np.ndarray, objects: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
        least = self._options.min_keypoints
        labelled = (keypoints[..., 2] > 0).sum(axis=1)
        has_enough = self._per_image(objects, labelled) >= least
        self._note_images("images with too few keypoints were left out", is_wanted & ~has_enough)
        if not (is_wanted & has_enough).any():
            raise SourceError(f"no image has {least} keypoints. Lower min_keypoints.")
        return is_wanted & has_enough

    def _note_images(self, what: str, is_affected: np.ndarray) -> None:
        first = self._tables.images[int(is_affected.argmax())]
        self._build_log.note(what, f"image {first.id!r}", is_affected.sum())

    def _find_images(self, rows: list[int]) -> dict[int, str]:
        """The path of each of these images that exists, by row."""
        images = self._tables.images
        finder = Finder(self._options.images, self._build_log)
        bare_names = [posixpath.basename(_written_paths(image)[0].replace("\\", "/")) for image in images]
        bare_names_differ = len(set(bare_names)) == len(bare_names)  # else one could find another image's file
        paths = {}
        absent = []
        for row in track(rows, "Finding images"):
            spellings = _written_paths(images[row])
            if bare_names_differ:
                spellings += [bare_names[row], f"images/{bare_names[row]}"]
            path = finder.find(*spellings)
            if path:
                paths[row] = path
            else:
                absent.append(spellings[0])
        handle_missing(absent, len(rows), self._options.images, self._options.missing, "images", self._build_log)
        return paths

    def _object_columns(
        self, rows: list[int], objects: np.ndarray, boxes: np.ndarray, keypoints: np.ndarray | None
    ) -> Columns:
        """The objects of these images. Every column has the offsets of ``classes``."""
        tables = self._tables
        is_kept = np.isin(tables.image_rows[objects], rows)
        objects = objects[is_kept]
        columns = {
            "classes": tables.classes[objects],
            "boxes": boxes[objects].astype(np.float32),
            "classes.offsets": offsets_of(self._per_image(objects)[rows]),
        }
        if self._options.masks:
            columns |= pack_bytes("shapes", [tables.annotations[number].segmentation for number in objects.tolist()])
        if self._options.keypoints and keypoints is not None:
            columns["keypoints"] = keypoints[is_kept]
        return columns

    def _label_space(self, columns: Columns) -> dict[str, Any]:
        """Move the columns' classes into the shared list, if there is one, and describe the classes."""
        categories = self._tables.categories
        names = [str(category.id if category.name is None else category.name) for category in categories]
        ids = [category.id for category in categories]
        keypoint_names = [[str(name) for name in category.keypoints or ()] for category in categories]
        shared = self._options.classes
        if shared is None:
            return {"classes": names, "category_ids": ids, "keypoint_names": keypoint_names}

        label_columns = [name for name in ("classes", *CLASS_LISTS) if name in columns]
        used = {label for name in label_columns for label in np.unique(columns[name]).tolist()}
        labels = shared_labels(names, shared, used)
        for name in label_columns:
            columns[name] = np.array(labels, np.int64)[columns[name]]
        id_of = dict(zip(labels, ids))
        keypoint_names_of = dict(zip(labels, keypoint_names))
        return {
            "classes": shared,
            "category_ids": [id_of.get(label) for label in range(len(shared))],
            "keypoint_names": [keypoint_names_of.get(label, []) for label in range(len(shared))],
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
