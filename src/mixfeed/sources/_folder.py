"""Images with at most one label each: in a folder tree, or named by a list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixfeed._base.annotations import PathOrUrl
from mixfeed._base.checks import check_choice
from mixfeed._base.errors import SourceError
from mixfeed._index.classes import check_classes, shared_labels
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import Finder, handle_missing, list_images, subfolders
from mixfeed._index.lists import read_image_list
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed._storage.locations import Locations
from mixfeed.sources import _lazy as lazy
from mixfeed.sources._base import Source

if TYPE_CHECKING:
    from mixfeed._pixels.decode.picture import Picture
    from mixfeed._sample.draft import Draft


class _Images(Source):
    _root: str

    def _extents(self, row: int) -> Sequence[Extent]:
        return (Extent(storage.join(self._root, self._names.string(row))),)

    def _compose(self, row: int, pictures: list[Picture]) -> Draft:
        fields = {"id": self._names.string(row)}
        if (labels := self._index.columns.get("labels")) is not None:
            fields["label"] = labels.item(row)
        return lazy.Draft(pictures[0], fields)


def _indexed(names: Sequence[str], labels: Sequence[int] | None, **facts: Any) -> tuple[Columns, dict[str, Any]]:
    columns = pack_strings("names", names)
    if labels is not None:
        columns["labels"] = np.array(labels, np.int64)
    return columns, {"identity": identity_of(columns, "names", "labels"), **facts}


class ImageFolder(_Images):
    """A folder with a subfolder for each class, or a flat folder of images without labels.

    Samples have ``image``, ``label`` and ``id``, which is the path relative to ``root``.

    Args:
        root: The folder. A class's images may lie at any depth in its subfolder.
        classes: Names whose places are the labels. The default is the subfolders' names, sorted.
        cache: Bytes of memory for decoded images, which this process's workers share.
        storage_options: fsspec's options for URLs, such as credentials.
        disk_cache: Bytes of local disk for what is read from URLs.

    Example:
        ``ImageFolder("imagenet/train")[0]["image"].shape`` is ``(3, 250, 250)``.
    """

    def __init__(
        self,
        root: PathOrUrl,
        *,
        classes: Sequence[str] | None = None,
        cache: float = 0,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: float = 0,
    ) -> None:
        self._locations = locations = Locations(storage_options)
        self._root = locations.folder("ImageFolder's root", root)
        shared = check_classes(classes)
        self._open(
            self._root,
            ["ImageFolder", self._root, shared],
            lambda build_log: self._build(shared, build_log),
            cache,
            disk_cache,
        )
        self.classes: list[str] = list(self._index.facts["classes"])

    def _build(self, shared: list[str] | None, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        folders, images = subfolders(self._root, build_log), list_images(self._root, build_log)
        if not images:
            raise SourceError("it holds no images. Give the folder that holds the images, or their class folders.")
        names = [name for name in images if "/" in name]
        if not names:
            return _indexed(images, None, classes=shared or [])
        build_log.note("images outside any class folder were left out", images[0], len(images) - len(names))

        places = {folder: place for place, folder in enumerate(folders)}
        labels = [places[name.partition("/")[0]] for name in names]
        used = set(labels)
        for place in sorted(set(places.values()) - used):
            build_log.note("class folders hold no image", folders[place])
        if shared is not None:
            labels = np.array(shared_labels(folders, shared, used))[labels].tolist()
        return _indexed(names, labels, classes=folders if shared is None else shared)


class ImageList(_Images):
    """A text file with a line for each image: ``path``, or ``path label``. Paths may hold spaces.

    Samples come in the order of the lines, and have ``image``, ``id`` (the path) and, if the lines do, ``label``.

    Args:
        file: The list.
        root: The folder that paths are relative to. The default is the list's own.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        cache: Bytes of memory for decoded images, which this process's workers share.
        storage_options: fsspec's options for URLs, such as credentials.
        disk_cache: Bytes of local disk for what is read from URLs.

    Example:
        ``ImageList("imagenet/meta/train.txt", root="imagenet/train")``
    """

    def __init__(
        self,
        file: PathOrUrl,
        *,
        root: PathOrUrl | None = None,
        missing: str = "error",
        cache: float = 0,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: float = 0,
    ) -> None:
        self._locations = locations = Locations(storage_options)
        path = locations.file("ImageList's file", file)
        self._root = storage.parent(path) if root is None else locations.folder("ImageList's root", root)
        check_choice("missing", missing, ("error", "skip"))
        self._open(
            path,
            ["ImageList", path, self._root, missing],
            lambda build_log: self._build(path, missing, build_log),
            cache,
            disk_cache,
        )

    def _build(self, path: str, missing: str, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        finder = Finder(self._root, build_log)
        names, labels, absent = [], [], []
        for entry in read_image_list(path, finder, build_log):
            if found := finder.find(entry.name):
                names.append(found.removeprefix("./"))
                labels.append(entry.label or 0)
            else:
                absent.append(f"{entry.name!r} (line {entry.number})")
        handle_missing(absent, len(names) + len(absent), self._root, missing, "root", build_log)
        return _indexed(names, None if entry.label is None else labels)
