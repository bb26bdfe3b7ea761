"""Images with at most one label each: in a folder tree, or named by a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.annotations import PathOrUrl
from mixfeed._base.checks import check_choice
from mixfeed._base.errors import SourceError
from mixfeed._index.classes import check_classes, shared_labels
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import Build, BuildLog
from mixfeed._index.listing import Finder, handle_missing, list_images, subfolders
from mixfeed._index.lists import read_image_list
from mixfeed._sample.record import PictureFile, Record
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments


class _Images(Indexed):
    _root: str

    def _open(self, place: str, key: list[Any], build: Build) -> None:
        super()._open(place, key, build)
        self._schema = schema_of("label") if "labels" in self._index.columns else schema_of()

    def _record(self, row: int) -> Record:
        name = self._names.string(row)
        record: Record = {"image": PictureFile(Extent(storage.join(self._root, name))), "id": name}
        labels = self._index.columns.get("labels")
        if labels is not None:
            record["label"] = labels.item(row)
        return record


def _indexed(names: Sequence[str], labels: Sequence[int] | None, **facts: Any) -> tuple[Columns, dict[str, Any]]:
    columns = pack_strings("names", names)
    if labels is not None:
        columns["labels"] = np.array(labels, np.int64)
    return columns, {"identity": identity_of(columns, "names", "labels"), **facts}


@with_storage_arguments
class ImageFolder(_Images):
    """A folder with a subfolder for each class, or a flat folder of images without labels.

    Samples have ``image``, ``label`` and ``id``, which is the path relative to ``root``.

    Args:
        root: The folder. A class's images may lie at any depth in its subfolder.
        classes: Names whose places are the labels. The default is the subfolders' names, sorted.
        {storage}

    Example:
        ``ImageFolder("imagenet/train")[0]["image"].shape`` is ``(3, 250, 250)``.
    """

    def __init__(
        self,
        root: PathOrUrl,
        *,
        classes: Sequence[str] | None = None,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._root = self._locations.folder("ImageFolder's root", root)
        shared = check_classes(classes)
        self._open(self._root, ["ImageFolder", self._root, shared], lambda build_log: self._build(shared, build_log))
        self.classes: list[str] = list(self._index.facts["classes"])

    def _build(self, shared: list[str] | None, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        folders = subfolders(self._root, build_log)
        images = list_images(self._root, build_log)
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


@with_storage_arguments
class ImageList(_Images):
    """A text file with a line for each image: ``path``, or ``path label``. Paths may hold spaces.

    Samples come in the order of the lines, and have ``image``, ``id`` (the path) and, if the lines do, ``label``.

    Args:
        file: The list.
        root: The folder that paths are relative to. The default is the list's own.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        {storage}

    Example:
        ``ImageList("imagenet/meta/train.txt", root="imagenet/train")``
    """

    def __init__(
        self,
        file: PathOrUrl,
        *,
        root: PathOrUrl | None = None,
        missing: str = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("ImageList's file", file)
        self._root = storage.parent(path) if root is None else self._locations.folder("ImageList's root", root)
        check_choice("missing", missing, ("error", "skip"))
        self._open(
            path, ["ImageList", path, self._root, missing], lambda build_log: self._build(path, missing, build_log)
        )

    def _build(self, path: str, missing: str, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        finder = Finder(self._root, build_log)
        names = []
        labels = []
        absent = []
        for entry in read_image_list(path, finder, build_log):
            found = finder.find(entry.name)
            if found:
                names.append(found.removeprefix("./"))
                labels.append(entry.label or 0)
            else:
                absent.append(f"{entry.name!r} (line {entry.number})")
        handle_missing(absent, len(names) + len(absent), self._root, missing, "root", build_log)
        return _indexed(names, None if entry.label is None else labels)
