"""YOLO datasets, as Ultralytics, Darknet, Roboflow and CVAT write them."""

from __future__ import annotations

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_flag
from mixfeed._base.errors import SourceError, counted, with_remedy
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, ending, has_image_ending, images_among, list_files
from mixfeed._index.lists import read_lines, read_small_files, unquote
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed.sources._annotated import Annotated, Choices, Images, OwnClasses, build_index
from mixfeed.sources._objects import BadObjects, BoxFormat, BoxStyle
from mixfeed.sources._source import Storage
from mixfeed.sources._yolo.config import (
    NAMES_FILE,
    Config,
    agreed_names,
    exists,
    files_of_names,
    read_config,
    relocate_all,
)
from mixfeed.sources._yolo.labels import Lines, Wanted

_IMAGES_FOLDER = re.compile(r"(.*/)(images|jpegimages)(/.*)", re.I)
_LABEL_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+[-\d.e]+){4}", re.M)

_FILE_ENDINGS = ("yaml", "yml", "data", "txt")


class Pair(NamedTuple):
    """Paths from the dataset's base."""

    image: str
    """As the dataset gives it. It may be absent."""
    label: str | None


class Split:
    """Finds the pairs under ``base``.

    Args:
        has_images: False if the images lie elsewhere, so that the label files say which there are.
        missing: The argument of that name.
    """

    def __init__(self, base: str, has_images: bool, missing: Missing, build_log: BuildLog) -> None:
        self.finder = Finder(base, build_log)
        self._base = base
        self._has_images = has_images
        self._missing = missing
        self._build_log = build_log
        self._labels_folder = functools.cache(self._find_labels_folder)

    def pairs(self, entry: str) -> list[Pair]:
        if ending(entry) == "txt":
            pairs = [Pair(image, self._label_of(image)) for image in self._listed(entry)]
            if self._has_images and not all(pair.label for pair in pairs):
                self._settle_strays(pairs, self._unlisted_strays(pairs))
            return pairs
        prefix = "" if entry == "." else f"{entry}/"
        if not self._has_images:
            folder = self._labels_folder(prefix)
            labels = self._labels_in(folder if exists(self._base, folder.rstrip("/"), self._build_log) else prefix)
            return [Pair(label[: -len(".txt")], label) for label in labels]

        folder = storage.join(self._base, entry) if prefix else self._base
        files = list_files(folder, self._build_log)
        names = images_among(files, folder, self._build_log, _is_of_labels, self._missing)
        if not names:
            error = SourceError(f"{folder} holds no images. If they lie elsewhere, set images= to their folder.")
            raise with_remedy(error, images=None)
        pairs = [Pair(prefix + name, self._label_of(prefix + name)) for name in names]
        _check_one_image_each(pairs)
        apart = self._labels_folder(prefix)
        present = {*self._labels_beside(pairs), *(self._labels_in(apart) if apart != prefix else ())}
        self._settle_strays(pairs, present - {pair.label for pair in pairs if pair.label})
        return pairs

    def _listed(self, entry: str) -> list[str]:
        """Lines are relative to the list, to the dataset, or to wherever the trainer ran."""
        lines = read_lines(storage.join(self._base, entry), self._build_log)
        paths = [posixpath.split(unquote(line).replace("\\", "/")) for _, line in lines]
        moved = relocate_all(self._base, [folder or "." for folder, _ in paths], self._build_log)

        @functools.cache
        def folder_of(written: str) -> str:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(entry), written))
            if not exists(self._base, beside, self._build_log):
                beside = moved.get(written or ".", beside)
            return "" if beside == "." else f"{beside.removeprefix(f'{self._base}/')}/"

        return [folder_of(folder) + name for folder, name in paths]

    def _find_labels_folder(self, folder: str) -> str:
        """The folder with ``labels`` for the last ``images`` in its path, which may lie above the base."""
        base = "/" + self._base.split("://")[-1].lstrip("/")
        found = _IMAGES_FOLDER.fullmatch(posixpath.normpath(posixpath.join(base, folder)) + "/")
        if found is None:
            return folder
        labels = f"{found[1]}labels{found[3]}"
        return labels if folder.startswith("/") else posixpath.relpath(labels, base) + "/"

    def _label_of(self, image: str) -> str | None:
        folder, slash, name = image.rpartition("/")
        folder += slash
        file = f"{bare(name)}.txt"
        return self.finder.find(self._labels_folder(folder) + file, folder + file, f"{folder}labels/{file}")

    def _labels_in(self, folder: str) -> list[str]:
        names = list_files(storage.join(self._base, folder.rstrip("/")) if folder else self._base, self._build_log)
        return [folder + name for name in names if _is_label(name)]

    def _files_beside(self, paths: Iterable[str]) -> list[str]:
        """All the files in these files' folders."""
        files = []
        for folder in sorted({path[: path.rfind("/") + 1] for path in paths}):
            names = self._build_log.files_in(storage.join(self._base, folder.rstrip("/")) if folder else self._base)
            files += [folder + name for name in names or ()]
        return files

    def _labels_beside(self, pairs: list[Pair]) -> set[str]:
        return set(filter(_is_label, self._files_beside(pair.label for pair in pairs if pair.label)))

    def _unlisted_strays(self, pairs: list[Pair]) -> set[str]:
        """A list leaves out other splits' images, whose label files are no strays."""
        images = filter(has_image_ending, self._files_beside(pair.image for pair in pairs))
        owned = {*map(self._label_of, images), *(pair.label for pair in pairs)}
        return {label for label in self._labels_beside(pairs) if label not in owned}

    def _settle_strays(self, pairs: list[Pair], strays: set[str]) -> None:
        """Label files with no image are ordinary, and so are images with none. Together, their names are amiss."""
        self._build_log.note("label files have no image, and were left out", min(strays, default=""), len(strays))
        unlabelled = [pair.image for pair in pairs if pair.label is None]
        if not (strays and unlabelled) or self._missing == "skip":
            return
        names = sorted(strays)
        contents = read_small_files([storage.join(self._base, name) for name in names], self._build_log)
        with_objects = [name for name, data in zip(names, contents) if _LABEL_LINE.search(data.replace(b"\0", b""))]
        if with_objects:
            self._build_log.doubt(
                f"{counted(len(with_objects), 'label files have')} no image, such as {with_objects[0]}, while "
                f"{counted(len(unlabelled), 'images have')} no label file, such as {unlabelled[0]}. Name each as its "
                "image is named; or, if those images are backgrounds, pass missing='skip'."
            )


def _check_one_image_each(pairs: list[Pair]) -> None:
    owners: dict[str, str] = {}
    for image, label in pairs:
        if label and owners.setdefault(label, image) != image:
            raise SourceError(
                f"{owners[label]} and {image} would share the label file {label}. Rename or remove one; or, if it "
                "suits both, give a list of the images."
            )


def _is_label(name: str) -> bool:
    file = posixpath.basename(name)
    return ending(file) == "txt" and not NAMES_FILE.fullmatch(file) and not file.lower().startswith(("readme", "."))


def _is_of_labels(name: str) -> bool:
    return ending(name) in ("txt", "names", "labels", "data", "yaml", "yml", "cache")


class Yolo(Annotated):
    """A text file of objects for each image, in YOLO's format.

    Samples have ``image``, ``id`` (the image's path in the dataset), ``boxes`` (float32 ``(n, 4)`` XYXY pixels) and
    ``classes``, which keep the files' numbers. A polygon or a rotated box gives the upright box around it.

    A relative ``path`` in the YAML file is looked for from that file, and from the three folders above it and their
    ``datasets``. A path that leads elsewhere than the file's others must exist as written. ``nc`` without ``names``
    gives every split that many classes, named by their numbers. An empty line in a file of names is spacing or a class
    with no name, whichever gives every label a name; if both do, it is an error.

    With ``oriented``, a line with an upright box gives that box's corners, a confidence after the corners is not read,
    and any other line is an error.

    Args:
        path: A ``data.yaml``; Darknet's ``.data`` file or its list of images; or a folder with one of those, with
            ``images`` and ``labels``, or with labels beside their images.
        split: A key of the YAML file, or a subfolder. ``"val"`` also finds ``valid`` and ``val2017``.
        masks: Add ``instance_masks``, bool ``(n, H, W)``, from polygons.
        keypoints: Add ``keypoints``, float32 ``(n, K, 3)``: x, y and visibility.
        oriented: Add ``oriented_boxes``, float32 ``(n, 4, 2)``, from YOLO-OBB's lines of four corners.
        images: The folder of images, if they are not where the dataset says.
        keep_empty: Keep images with an empty label file, or none, as backgrounds. That is the default.
        missing: ``"error"``, or ``"skip"`` to leave out listed images that are absent, and label files with none.
        classes: Names whose places are the classes; or, if the dataset has no names, those of its numbers.
        swap: Pairs of keypoints' numbers that change places in a mirror. The default comes from ``flip_idx``.
        names: Those of the classes' numbers, in place of the dataset's own.
        box_format: ``"cxcywh"``, as YOLO has it; or ``"xywh"`` or ``"xyxy"``, for labels that were written wrongly.
            The default is ``"cxcywh"``, and raises if the boxes fit their images only in another format.
        bad_objects: For an object with no polygon under ``masks=True``. ``"auto"`` raises, ``"skip_image"`` leaves
            its image out, and ``"skip"`` the object alone, as it does a reversed box.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Yolo("pallets/data.yaml", "val")``
    """

    def __init__(
        self,
        path: PathOrUrl,
        split: str = "train",
        masks: bool = False,
        keypoints: bool = False,
        *,
        oriented: bool = False,
        images: PathOrUrl | None = None,
        keep_empty: bool | None = None,
        missing: Missing = "error",
        classes: Classes | None = None,
        swap: Sequence[Sequence[str | int]] | None = None,
        names: Sequence[str] | None = None,
        box_format: BoxFormat | None = None,
        bad_objects: BadObjects = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        located = self._locations.enter("Yolo's path", path)
        is_file = ending(located) in _FILE_ENDINGS and storage.kind_of(located) != "folder"
        located = (self._locations.file if is_file else self._locations.folder)("Yolo's path", path)
        self._folder = storage.parent(located) if is_file else located
        self._images = None if images is None else self._locations.folder("Yolo's images", images)
        self._file_name = storage.name_of(located) if is_file else None
        self._split = str(split)
        self._masks = check_flag("masks", masks)
        self._keypoints = check_flag("keypoints", keypoints)
        self._oriented = check_flag("oriented", oriented)
        if oriented and keypoints:
            raise SourceError("A YOLO line has keypoints or four corners, not both. Leave out oriented= or keypoints=.")
        self._style = BoxStyle.checked(box_format, "fractions", usual="cxcywh")
        self._given_names = _check_names(names)
        choices = Choices.checked(True if keep_empty is None else keep_empty, missing, classes, bad_objects)
        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")

        key: list[Any] = ["Yolo", located, self._images, self._split, self._masks, self._keypoints]
        key += [self._oriented, self._style, self._given_names]
        self._open_annotations(located, key, choices, swap)
        self._root = self._images or self._base_of(self._index.facts["base"])

    def _base_of(self, base: str) -> str:
        return storage.join(self._folder, base) if base else self._folder

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        choices = self._choices
        config = read_config(self._folder, self._file_name, self._split, build_log)
        base = self._base_of(config.base)
        split = Split(base, self._images is None, choices.missing, build_log)
        pairs = [pair for entry in config.entries for pair in split.pairs(entry)]
        labels = {row: pair.label for row, pair in enumerate(pairs) if pair.label}
        if not pairs:
            raise SourceError("its split has no images. Check its list, or its folder of labels.")
        if not labels and self._split != "test":
            raise SourceError(
                f"none of its {counted(len(pairs), 'images')} has a label file. That of images/a.jpg is labels/a.txt, "
                "or images/a.txt. If the images lie elsewhere, give the labels' folder, and set images=."
            )
        unlabelled = [pair.image for pair in pairs if pair.label is None]
        fate = "are backgrounds" if choices.keep_empty else "count as empty"
        build_log.note(f"images have no label file, and {fate}", min(unlabelled, default=""), len(unlabelled))

        paths = [storage.join(base, label) for label in labels.values()]
        lines = Lines(zip(labels, labels.values(), read_small_files(paths, build_log)), build_log)
        wanted = Wanted(self._masks, self._keypoints, self._oriented, config.keypoint_shape, self._style)
        objects = lines.objects(wanted)
        names = self._class_names(config, paths, np.unique(objects.classes).tolist(), build_log)
        if names is not None:
            lines.check_classes(len(names))

        ids = [pair.image for pair in pairs]
        root = self._images or base
        find = self._finder_of(pairs, split.finder, build_log)
        images = Images(ids, np.zeros((len(pairs), 2)), root, find, ids.__getitem__)
        keypoint_names = [config.keypoint_names.get(label) for label in range(len(names or ()))]
        classes = OwnClasses(names, {"keypoint_names": keypoint_names})
        columns, facts = build_index(images, objects, classes, choices, build_log)
        remedy = lines.remedy(config.keypoint_shape)
        swap = config.swap() if self._keypoints else None
        return columns, facts | {"base": config.base, "swap": swap, "remedy": remedy}

    def _class_names(self, config: Config, labels: list[str], used: list[int], build_log: BuildLog) -> list[str] | None:
        """None if the classes have only numbers. ``labels`` are the label files' paths."""
        names = self._given_names or config.names
        if names is None:
            files = [config.names_file] if config.names_file else self._names_near(config, labels, build_log)
            names = agreed_names(files, used, config.class_count, build_log) if files else None
        if names is None:
            if self._choices.space or not config.file:
                return None
            what = "file gives no class names, so classes are named by their numbers: set `names`, or pass names="
            build_log.note(what, config.file)
            return [*map(str, range(config.class_count))] if config.class_count else None
        unnamed = [label for label, name in enumerate(names) if not name.strip()]
        what = "classes have no name, and are named by their numbers"
        build_log.note(what, f"class {min(unnamed, default=0)}", len(unnamed))
        return [name if name.strip() else str(label) for label, name in enumerate(names)]

    def _names_near(self, config: Config, labels: list[str], build_log: BuildLog) -> list[str]:
        """The files of names beside the labels, or else the nearest above them."""
        base = self._base_of(config.base)
        above = [base, storage.parent(base)] if config.entries == ["."] else [base]
        beside = list(dict.fromkeys(map(storage.parent, labels)))
        nearest_first = (files_of_names(group, build_log) for group in [beside, *([folder] for folder in above)])
        return next(filter(None, nearest_first), [])

    def _finder_of(self, pairs: list[Pair], in_base: Finder, build_log: BuildLog) -> Callable[[int], str | None]:
        if self._images is None:
            return lambda row: in_base.find_image(pairs[row].image)
        finder = Finder(self._images, build_log)
        bare_names = Counter(bare(posixpath.basename(pair.image)) for pair in pairs)

        def find(row: int) -> str | None:
            """By ever less of its path. A bare name will do only if no other image has it."""
            parts = pairs[row].image.lstrip("/").split("/")
            least = 1 if bare_names[bare(parts[-1])] == 1 else 2
            most_dropped = 0 if finder.is_of_another_split(pairs[row].image) else len(parts) - least
            tails = ("/".join(parts[first:]) for first in range(most_dropped + 1))
            return next(filter(None, map(finder.find_image, tails)), None)

        return find


def _check_names(names: Any) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise SourceError(f"names must be a list with a name for each class's number, not {names!r}.")
    return list(names)
