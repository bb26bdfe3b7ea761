"""A COCO file's images and categories, in the terms of the index's builder."""

from __future__ import annotations

import posixpath

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.matching import Finder
from mixfeed.sources._coco.file import Image
from mixfeed.sources._coco.tables import Tables
from mixfeed.sources._objects.builder import Images, OwnClasses

_LVIS_KEYS = {
    "tags": "pos_category_ids",
    "negative_classes": "neg_category_ids",
    "non_exhaustive_classes": "not_exhaustive_category_ids",
}


def images_of(tables: Tables, root: str) -> Images:
    finder = Finder(root, tables.build_log)
    bare_names = [posixpath.basename(_written_paths(image)[0].replace("\\", "/")) for image in tables.images]
    bare_names_differ = len(set(bare_names)) == len(bare_names)  # else one could find another image's file

    def find(row: int) -> str | None:
        spellings = _written_paths(tables.images[row])
        if bare_names_differ and not finder.is_of_another_split(spellings[0]):
            spellings += [bare_names[row], f"images/{bare_names[row]}"]
        return finder.find(*spellings)

    ids = [image.id for image in tables.images]
    return Images(ids, tables.sizes, root, find, written=lambda row: _written_paths(tables.images[row])[0])


def classes_of(tables: Tables) -> OwnClasses:
    categories = tables.categories
    names = [str(category.id if category.name is None else category.name) for category in categories]
    keypoint_names = [[str(name) for name in category.keypoints or ()] for category in categories]
    return OwnClasses(
        names, {"category_ids": [category.id for category in categories], "keypoint_names": keypoint_names}
    )


def class_lists_of(tables: Tables, is_object: np.ndarray) -> dict[str, list[list[int]]]:
    """The lists of classes that the file has, for each image. An annotation with a class alone is a tag."""
    is_tag = (tables.classes >= 0) & (tables.image_rows >= 0) & ~is_object
    lists = {}
    for name, key in _LVIS_KEYS.items():
        if any(getattr(image, key) is not None for image in tables.images) or (name == "tags" and is_tag.any()):
            lists[name] = [
                [tables.class_of(id, f"`{key}` of image {image.id!r}") for id in getattr(image, key) or ()]
                for image in tables.images
            ]
    if "tags" in lists:
        for row, label in zip(tables.image_rows[is_tag].tolist(), tables.classes[is_tag].tolist()):
            lists["tags"][row].append(label)
        lists["tags"] = [list(dict.fromkeys(tags)) for tags in lists["tags"]]
    return lists


def captions_of(tables: Tables) -> list[list[str]] | None:
    """Each image's captions, or None if the file has none."""
    captions = [list(image.captions or ()) for image in tables.images]
    for annotation, row in zip(tables.annotations, tables.image_rows.tolist()):
        if annotation.caption is not None and row >= 0:
            captions[row].append(annotation.caption)
    return captions if any(captions) else None


def _written_paths(image: Image) -> list[str]:
    """LVIS has no file name, or an outdated one, and its URL ends in the path within COCO."""
    paths = [image.file_name] if image.file_name else []
    if image.coco_url:
        parts = image.coco_url.split("/")
        paths += ["/".join(parts[-2:]), parts[-1]]
    if not paths:
        raise SourceError(f"image {image.id!r} has neither `file_name` nor `coco_url`.")
    return paths
