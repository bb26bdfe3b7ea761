"""Which folders of a tree are its classes, and which label each has."""

from __future__ import annotations

import numpy as np

from mixfeed._base.errors import some
from mixfeed._index.classes import (
    LabelSpace,
    classes_argument,
    doubt_near_twins,
    doubt_shifted_labels,
    in_order_of_numbers,
    sorted_classes,
)
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import composed, splits_among, subfolder, subfolders, training_sibling


def in_class_folders(images: list[str], missing: str, build_log: BuildLog) -> list[str]:
    """Those that lie in a subfolder, or all if none does."""
    inside = [name for name in images if "/" in name]
    outside = [name for name in images if "/" not in name]
    if not inside or not outside:
        return images
    if missing == "skip":
        build_log.note("images outside any class folder were left out", outside[0], len(outside))
    else:
        build_log.doubt(
            f"{len(outside):,} of its {len(images):,} images lie outside any class folder: {some(outside)}. Move them "
            "into one, or move the subfolders away; or pass missing='skip' to leave those images out.",
            **({"missing": "skip"} if len(outside) < len(inside) else {}),
        )
    return inside


def label_by_folder(
    root: str, names: list[str], space: LabelSpace | None, order: str | None, build_log: BuildLog
) -> tuple[np.ndarray, list[str]]:
    """The labels and the classes. ``names`` are the images' paths, each in some folder under ``root``."""
    wrapper = _wrapper(names, space)
    folders = subfolders(subfolder(root, wrapper), build_log)
    homes = [name[len(wrapper) :].partition("/")[0] for name in names]
    used = set(homes)
    for empty in (folder for folder in folders if folder not in used):
        build_log.note("class folders hold no image", empty)

    if space is None:
        folders = sorted_classes(folders, order, build_log)
        _doubt_classes(root, wrapper, folders, order, build_log)
        if len(used) == 1:
            _doubt_lone_class(names, build_log)
        labels = list(range(len(folders)))
    else:
        labels = space.labels_of(folders, [place for place, folder in enumerate(folders) if folder in used])
    label_of = dict(zip(folders, labels))
    if wrapper:
        build_log.earlier_readings.add(classes_argument(subfolders(root, build_log), "the root's own folders"))
    return np.array([label_of[home] for home in homes]), space.names if space else folders


def _wrapper(names: list[str], space: LabelSpace | None) -> str:
    """The lone folders around several class folders, such as ``"pets/"``. One that ``space`` names is a class."""
    wrapper = ""
    while True:
        folder = names[0][len(wrapper) :].partition("/")[0]
        inner = f"{wrapper}{folder}/"
        if (space and composed(folder) in space.labels) or not all(name.startswith(inner) for name in names):
            return wrapper
        if any(name.find("/", len(inner)) < 0 for name in names):
            return ""  # it holds images itself, so there is only one class
        wrapper = inner


def _doubt_classes(root: str, wrapper: str, folders: list[str], order: str | None, build_log: BuildLog) -> None:
    if splits := splits_among(folders):
        build_log.doubt(
            f"its folders {some([wrapper + name for name in splits])} are named like splits. Give one of them as "
            "root; or, if they are classes, list them in classes=."
        )
    doubt_near_twins(folders, build_log)
    if training := training_sibling(root):
        theirs = subfolders(subfolder(training, wrapper), build_log)
        if order == "numeric":
            theirs = in_order_of_numbers(theirs) or theirs
        doubt_shifted_labels(folders, theirs, training, build_log)


def _doubt_lone_class(names: list[str], build_log: BuildLog) -> None:
    """A stray image keeps a folder around the class folders from being entered."""
    inner = [name.split("/")[1] for name in names if name.count("/") > 1]
    if len(set(inner)) > 1 and len(inner) > len(names) / 2:
        folder = names[0].partition("/")[0]
        build_log.doubt(
            f"{folder!r} would be its only class, though most images lie in folders within that. Give it as root, or "
            f"pass classes={[folder]!r}."
        )
