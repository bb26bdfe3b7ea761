"""YOLO datasets, as Ultralytics, Darknet, Roboflow and CVAT write them."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, PathOrUrl, check_flag
from mixfeed._base.errors import SourceError
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, ending
from mixfeed._index.lists import read_small_files
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed.sources._indexed import Storage, with_storage_arguments
from mixfeed.sources._objects.boxes import BoxStyle
from mixfeed.sources._objects.builder import Choices, Images, OwnClasses, build_index
from mixfeed.sources._objects.source import Annotated
from mixfeed.sources._yolo.config import Config, read_config
from mixfeed.sources._yolo.files import Pair, Split
from mixfeed.sources._yolo.labels import Lines, Wanted
from mixfeed.sources._yolo.names import agreed_names, files_of_names

_FILE_ENDINGS = ("yaml", "yml", "data", "txt")


@with_storage_arguments
class Yolo(Annotated):
    """A text file of objects for each image, in YOLO's format.

    Samples have ``image``, ``id`` (the image's path in the dataset), ``boxes`` (float32 ``(n, 4)`` XYXY pixels) and
    ``classes``, which keep the files' numbers. A polygon or a rotated box gives the upright box around it.

    Args:
        path: A ``data.yaml``; Darknet's ``.data`` file or its list of images; or a folder with one of those, with
            ``images`` and ``labels``, or with labels beside their images.
        split: A key of the YAML file, or a subfolder. ``"val"`` also finds ``valid`` and ``val2017``.
        masks: Add ``instance_masks``, bool ``(n, H, W)``, from polygons.
        keypoints: Add ``keypoints``, float32 ``(n, K, 3)``: x, y and visibility.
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
        {storage}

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
        images: PathOrUrl | None = None,
        keep_empty: bool | None = None,
        missing: str = "error",
        classes: Classes | None = None,
        swap: Sequence[Sequence[str | int]] | None = None,
        names: Sequence[str] | None = None,
        box_format: str | None = None,
        bad_objects: str = "auto",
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
        self._style = BoxStyle.checked(box_format, "fractions", usual="cxcywh")
        self._given_names = _check_names(names)
        choices = Choices.checked(True if keep_empty is None else keep_empty, missing, classes, bad_objects)
        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")

        key: list[Any] = ["Yolo", located, self._images, self._split, self._masks, self._keypoints]
        key += [self._style, self._given_names]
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
                f"none of its {len(pairs):,} images has a label file. That of images/a.jpg is labels/a.txt, or "
                "images/a.txt. If the images lie elsewhere, give the labels' folder, and set images=."
            )
        unlabelled = [pair.image for pair in pairs if pair.label is None]
        fate = "are backgrounds" if choices.keep_empty else "count as empty"
        build_log.note(f"images have no label file, and {fate}", min(unlabelled, default=""), len(unlabelled))

        paths = [storage.join(base, label) for label in labels.values()]
        lines = Lines(zip(labels, labels.values(), read_small_files(paths, build_log)), build_log)
        objects = lines.objects(Wanted(self._masks, self._keypoints, config.keypoint_shape, self._style))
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
