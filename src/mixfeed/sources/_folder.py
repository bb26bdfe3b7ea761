"""Images with at most one label each: in a folder tree, or named by a list."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_choice, check_flag
from mixfeed._base.errors import SourceError, counted, some, with_remedy
from mixfeed._index.classes import (
    LabelSpace,
    check_classes,
    check_classes_or_order,
    classes_argument,
    doubt_near_twins,
    doubt_shifted_labels,
    in_order_of_numbers,
    numbered_classes,
    sorted_classes,
)
from mixfeed._index.columns import Columns, RaggedBuilder, identity_of, pack_strings
from mixfeed._index.index import Build, BuildLog
from mixfeed._index.listing import (
    bare,
    composed,
    has_video_ending,
    list_images,
    splits_among,
    subfolder,
    subfolders,
    training_sibling,
)
from mixfeed._index.lists import read_image_list
from mixfeed._index.matching import Absences, Finder, check_template
from mixfeed._storage import files as storage
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._frame_folders import find_videos, frame_columns, frames_in, measure_videos
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._records import Captions, LocatedFile, Record
from mixfeed.sources._source import Storage


class _Images(Indexed):
    _root: str

    def _open(self, place: str, key: list[Any] | None, build: Build) -> None:
        super()._open(place, key, build)
        labels = ["label"] if "labels" in self._index.columns else []
        texts = ["captions"] if "captions" in self._index.columns else []
        self.schema = schema_of(*labels, *texts)

    def record(self, index: int) -> Record:
        name = self._names.string(index)
        record: Record = {"image": LocatedFile(storage.file_in(self._root, name)), "id": name}
        labels = self._index.columns.get("labels")
        if labels is not None:
            record["label"] = labels.item(index)
        if "captions" in self._rows:
            file = storage.file_in(self._root, self._rows["captions"].string(index))
            record["captions"] = LocatedFile(file, parse=Captions(self._encoding))
        return record


def _indexed(columns: Columns, labels: Any, classes: Sequence[str]) -> tuple[Columns, dict[str, Any]]:
    if labels is not None:
        columns["labels"] = np.asarray(labels, np.int64)
    return columns, {"identity": identity_of(columns, "names", "labels", "lengths"), "classes": classes}


class ImageFolder(_Images):
    """A folder with a subfolder for each class, or a flat folder of images without labels.

    Samples have ``image``, ``label`` and ``id``, which is the path relative to ``root``.

    If one folder holds all the class folders, it is entered.

    Args:
        root: The folder. A class's images may lie at any depth in its subfolder.
        classes: Names whose places are the labels, or a mapping from names to labels. The default is the subfolders'
            names, sorted. If they are numbers, ``"numeric"`` puts 2 before 10, and ``"text"`` puts it after.
        clips: Each folder of frames is a sample, as in ``class/video/1.jpg``, or ``video/1.jpg`` without labels.
            Frames are in the order of the numbers in their names, and ``id`` is the folder's path.
        template: With ``clips``, a frame's name with ``{}`` for its number, such as ``"img_{}"``, if the folders hold
            other images too.
        captions: An ending, such as ``".txt"``. Samples then have ``captions``, from the file beside each image.
        missing: ``"error"``, or ``"skip"`` to leave out images that have no such file, that lie beside the class
            folders, or that Pillow needs a plug-in for.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``ImageFolder("imagenet/train")[0]["image"].shape`` is ``(3, 250, 250)``.
    """

    _folders_above_frames = 2
    _noun = "image"
    """What messages call a sample."""

    def __init__(
        self,
        root: PathOrUrl,
        *,
        classes: Classes | None = None,
        clips: bool = False,
        template: str = "{}",
        captions: str | None = None,
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._root = self._locations.folder(f"{type(self).__name__}'s root", root)
        space, order = check_classes_or_order(classes)
        if not isinstance(captions, (str, type(None))) or captions == "":
            raise SourceError(f"captions must be the ending of the captions' files, such as '.txt', not {captions!r}.")
        ending = captions and (captions if "." in captions else f".{captions}")
        check_choice("missing", missing, ("error", "skip"))
        self._caches_frames = self._gives_clips = check_flag("clips", clips)
        if clips:
            self._noun = "video"
        self._template = check_template("template", template)
        if self._template != "{}" and not clips:
            raise SourceError("template names a video's frames, so it needs clips=True.")
        key: list[Any] = ["ImageFolder", self._root, space, order, ending, missing]
        key += [self._noun, self._gives_clips, self._template] if self._noun != "image" else []
        self._open(self._root, key, lambda build_log: self._build(space, order, ending, missing, build_log))

    def _build(
        self, space: LabelSpace | None, order: str | None, ending: str | None, missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        def is_caption(name: str) -> bool:
            return ending is not None and name.lower().endswith(ending.lower())

        images = self._list_files(is_caption, missing, build_log)
        if not images:
            hint = "".join(f" {counted(count, what)}." for what, (count, _) in build_log.notes.items())
            raise SourceError(
                f"it holds no {self._noun}s.{hint} Give the folder that holds them, or their class folders."
            )
        videos = find_videos(self._root, images, "template", self._template, build_log) if self._gives_clips else {}
        names = in_class_folders(list(videos) or images, missing, build_log, self._noun)
        columns = {}
        if ending:
            captions = self._find_captions(names, ending, missing, build_log)
            names = list(captions)
            columns = pack_strings("captions", captions.values())
        columns |= pack_strings("names", names)
        if videos:
            frames = [videos[name] for name in names]
            columns |= frame_columns(
                frames, measure_videos(frames, self._blob_of, self._interpretation.exif, build_log)
            )
        if "/" not in names[0]:
            return _indexed(columns, None, space.names if space else [])

        return _indexed(columns, *label_by_folder(self._root, names, space, order, build_log, self._noun))

    def record(self, index: int) -> Record:
        record = super().record(index)
        if self._gives_clips:
            names = frames_in(self._rows["frames"], index)
            record["image"] = FrameFiles.named(names, self._blob_of, self._index.columns["sizes"][index])
        return record

    def _list_files(self, is_expected: Callable[[str], bool], missing: Missing, build_log: BuildLog) -> list[str]:
        return list_images(self._root, build_log, is_expected, missing)

    def _blob_of(self, name: str) -> storage.Blob:
        return storage.file_in(self._root, name)

    def _find_captions(self, names: list[str], ending: str, missing: Missing, build_log: BuildLog) -> dict[str, str]:
        """The caption's file of each image that has one: ``a.txt``, or else ``a.jpg.txt``."""
        finder = Finder(self._root, build_log)
        found = {name: finder.find(bare(name) + ending, name + ending) for name in names}
        lacking = [name for name, file in found.items() if file is None]
        if len(lacking) == len(names):
            raise SourceError(f"none of its {self._noun}s has a {ending} file beside it. Check captions=.")
        if lacking and missing == "error":
            problem = f"{len(lacking):,} {self._noun}s have no {ending} file: {some(lacking)}."
            raise with_remedy(SourceError(f"{problem} Pass missing='skip' to leave them out."), missing="skip")
        build_log.note(f"{self._noun}s without a caption were left out", lacking[0] if lacking else "", len(lacking))
        return {name: file for name, file in found.items() if file}


class ImageList(_Images):
    """A text file with a line for each image or video file: ``path``, or ``path label``. Paths may hold spaces.

    Samples come in the order of the lines, and have ``image``, ``id`` (the path) and, if the lines do, ``label``.

    Args:
        file: The list.
        root: The folder that paths are relative to. The default is the list's own.
        classes: The labels' names. The default is their numbers.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``ImageList("imagenet/meta/train.txt", root="imagenet/train")``
    """

    def __init__(
        self,
        file: PathOrUrl,
        *,
        root: PathOrUrl | None = None,
        classes: Classes | None = None,
        missing: Missing = "error",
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
        self, path: str, space: LabelSpace | None, missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        finder = Finder(self._root, build_log)
        absences = Absences(self._root, "root")
        names = RaggedBuilder()
        labels = array("q")
        names_videos = False
        for entry in read_image_list(path, finder, build_log):
            found = finder.find(entry.name)
            if not found:
                absences.add(f"{entry.name!r} (line {entry.number})")
                continue
            names.add_string(found.removeprefix("./"))
            names_videos |= has_video_ending(found)
            if entry.label is not None:
                labels.append(entry.label)
        absences.settle(len(names), missing, build_log)
        classes = numbered_classes(space, max(labels, default=-1) + 1)
        columns, facts = _indexed(names.columns("names"), labels or None, classes)
        return columns, facts | {"names_videos": names_videos}


def in_class_folders(images: list[str], missing: Missing, build_log: BuildLog, noun: str = "image") -> list[str]:
    """Those that lie in a subfolder, or all if none does."""
    inside = [name for name in images if "/" in name]
    outside = [name for name in images if "/" not in name]
    if not inside or not outside:
        return images
    if missing == "skip":
        build_log.note(f"{noun}s outside any class folder were left out", outside[0], len(outside))
    else:
        build_log.doubt(
            f"{counted(len(outside), f'of its {len(images):,} {noun}s lie')} outside any class folder: "
            f"{some(outside)}. Move them "
            f"into one, or move the subfolders away; or pass missing='skip' to leave those {noun}s out.",
            **({"missing": "skip"} if len(outside) < len(inside) else {}),
        )
    return inside


def label_by_folder(
    root: str, names: list[str], space: LabelSpace | None, order: str | None, build_log: BuildLog, noun: str = "image"
) -> tuple[np.ndarray, list[str]]:
    """The labels and the classes. ``names`` are the images' paths, each in some folder under ``root``."""
    wrapper = _wrapper(names, space)
    folders = subfolders(subfolder(root, wrapper), build_log)
    homes = [name[len(wrapper) :].partition("/")[0] for name in names]
    used = set(homes)
    for empty in (folder for folder in folders if folder not in used):
        build_log.note(f"class folders hold no {noun}", empty)

    if space is None:
        folders = sorted_classes(folders, order, build_log)
        _doubt_classes(root, wrapper, folders, order, build_log)
        if len(used) == 1:
            _doubt_lone_class(names, build_log, noun)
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


def _doubt_lone_class(names: list[str], build_log: BuildLog, noun: str) -> None:
    """A stray image keeps a folder around the class folders from being entered."""
    inner = [name.split("/")[1] for name in names if name.count("/") > 1]
    if len(set(inner)) > 1 and len(inner) > len(names) / 2:
        folder = names[0].partition("/")[0]
        build_log.doubt(
            f"{folder!r} would be its only class, though most {noun}s lie in folders within that. Give it as root, or "
            f"pass classes={[folder]!r}."
        )
