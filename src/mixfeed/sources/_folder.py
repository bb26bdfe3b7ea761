"""Images with at most one label each: in a folder tree, or named by a list."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, PathOrUrl, check_choice
from mixfeed._base.errors import SourceError, some, with_remedy
from mixfeed._index.classes import LabelSpace, check_classes, check_classes_or_order, numbered_classes
from mixfeed._index.columns import Columns, RaggedBuilder, identity_of, pack_strings
from mixfeed._index.index import Build, BuildLog
from mixfeed._index.listing import bare, list_images
from mixfeed._index.lists import read_image_list
from mixfeed._index.matching import Absences, Finder
from mixfeed._sample.kind import Schema
from mixfeed._sample.record import PictureFile, Record, TextFile
from mixfeed._storage import files as storage
from mixfeed.sources._class_folders import in_class_folders, label_by_folder
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments
from mixfeed.sources._texts import Captions


class _Images(Indexed):
    _root: str

    def _open(self, place: str, key: list[Any] | None, build: Build) -> None:
        super()._open(place, key, build)
        labels = ["label"] if "labels" in self._index.columns else []
        texts = ["captions"] if "captions" in self._index.columns else []
        self._schema = Schema(schema_of(*labels, *texts), texts)

    def _record(self, row: int) -> Record:
        name = self._names.string(row)
        record: Record = {"image": PictureFile(storage.file_in(self._root, name)), "id": name}
        labels = self._index.columns.get("labels")
        if labels is not None:
            record["label"] = labels.item(row)
        if self._schema.texts:
            file = storage.file_in(self._root, self._rows["captions"].string(row))
            record["captions"] = TextFile(file, Captions(self._encoding))
        return record


def _indexed(columns: Columns, labels: Any, classes: Sequence[str]) -> tuple[Columns, dict[str, Any]]:
    if labels is not None:
        columns["labels"] = np.asarray(labels, np.int64)
    return columns, {"identity": identity_of(columns, "names", "labels"), "classes": classes}


@with_storage_arguments
class ImageFolder(_Images):
    """A folder with a subfolder for each class, or a flat folder of images without labels.

    Samples have ``image``, ``label`` and ``id``, which is the path relative to ``root``.

    Args:
        root: The folder. A class's images may lie at any depth in its subfolder.
        classes: Names whose places are the labels, or a mapping from names to labels. The default is the subfolders'
            names, sorted. If they are numbers, ``"numeric"`` puts 2 before 10, and ``"text"`` puts it after.
        captions: An ending, such as ``".txt"``. Samples then have ``captions``, from the file beside each image.
        missing: ``"error"``, or ``"skip"`` to leave out images that have no such file, that lie beside the class
            folders, or that Pillow needs a plug-in for.
        {storage}

    Example:
        ``ImageFolder("imagenet/train")[0]["image"].shape`` is ``(3, 250, 250)``.
    """

    def __init__(
        self,
        root: PathOrUrl,
        *,
        classes: Classes | None = None,
        captions: str | None = None,
        missing: str = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._root = self._locations.folder("ImageFolder's root", root)
        space, order = check_classes_or_order(classes)
        if not isinstance(captions, (str, type(None))) or captions == "":
            raise SourceError(f"captions must be the ending of the captions' files, such as '.txt', not {captions!r}.")
        ending = captions and (captions if "." in captions else f".{captions}")
        check_choice("missing", missing, ("error", "skip"))
        key = ["ImageFolder", self._root, space, order, ending, missing]
        self._open(self._root, key, lambda build_log: self._build(space, order, ending, missing, build_log))

    def _build(
        self, space: LabelSpace | None, order: str | None, ending: str | None, missing: str, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        def is_caption(name: str) -> bool:
            return ending is not None and name.lower().endswith(ending.lower())

        images = list_images(self._root, build_log, is_caption, missing)
        if not images:
            hint = "".join(f" {count:,} {what}." for what, (count, _) in build_log.notes.items())
            raise SourceError(
                f"it holds no images.{hint} Give the folder that holds the images, or their class folders."
            )
        names = in_class_folders(images, missing, build_log)
        columns = {}
        if ending:
            captions = self._find_captions(names, ending, missing, build_log)
            names = list(captions)
            columns = pack_strings("captions", captions.values())
        columns |= pack_strings("names", names)
        if "/" not in names[0]:
            return _indexed(columns, None, space.names if space else [])

        return _indexed(columns, *label_by_folder(self._root, names, space, order, build_log))

    def _find_captions(self, names: list[str], ending: str, missing: str, build_log: BuildLog) -> dict[str, str]:
        """The caption's file of each image that has one: ``a.txt``, or else ``a.jpg.txt``."""
        finder = Finder(self._root, build_log)
        found = {name: finder.find(bare(name) + ending, name + ending) for name in names}
        lacking = [name for name, file in found.items() if file is None]
        if len(lacking) == len(names):
            raise SourceError(f"none of its images has a {ending} file beside it. Check captions=.")
        if lacking and missing == "error":
            problem = f"{len(lacking):,} images have no {ending} file: {some(lacking)}."
            raise with_remedy(SourceError(f"{problem} Pass missing='skip' to leave them out."), missing="skip")
        build_log.note("images without a caption were left out", lacking[0] if lacking else "", len(lacking))
        return {name: file for name, file in found.items() if file}


@with_storage_arguments
class ImageList(_Images):
    """A text file with a line for each image: ``path``, or ``path label``. Paths may hold spaces.

    Samples come in the order of the lines, and have ``image``, ``id`` (the path) and, if the lines do, ``label``.

    Args:
        file: The list.
        root: The folder that paths are relative to. The default is the list's own.
        classes: The labels' names. The default is their numbers.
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
        classes: Classes | None = None,
        missing: str = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("ImageList's file", file)
        self._root = storage.parent(path) if root is None else self._locations.folder("ImageList's root", root)
        check_choice("missing", missing, ("error", "skip"))
        space = check_classes(classes)
        key = ["ImageList", path, self._root, space, missing]
        self._open(path, key, lambda build_log: self._build(path, space, missing, build_log))

    def _build(
        self, path: str, space: LabelSpace | None, missing: str, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        finder = Finder(self._root, build_log)
        absences = Absences(self._root, "root")
        names = RaggedBuilder()
        labels = array("q")
        for entry in read_image_list(path, finder, build_log):
            found = finder.find(entry.name)
            if not found:
                absences.add(f"{entry.name!r} (line {entry.number})")
                continue
            names.add_string(found.removeprefix("./"))
            if entry.label is not None:
                labels.append(entry.label)
        absences.settle(len(names), missing, build_log)
        return _indexed(names.columns("names"), labels or None, numbered_classes(space, max(labels, default=-1) + 1))
