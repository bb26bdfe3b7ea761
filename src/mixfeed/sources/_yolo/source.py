"""YOLO datasets, as Ultralytics, Darknet, Roboflow and CVAT write them."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.annotations import Classes, PathOrUrl
from mixfeed._base.checks import check_flag
from mixfeed._base.errors import SourceError
from mixfeed._index.build_log import BuildLog
from mixfeed._index.columns import Columns
from mixfeed._index.finder import Finder
from mixfeed._index.lists import read_small_files
from mixfeed._index.names import bare, ending
from mixfeed._storage import files as storage
from mixfeed.sources._indexed import Storage, with_storage_arguments
from mixfeed.sources._objects.builder import Choices, Images, OwnClasses, build_index
from mixfeed.sources._objects.source import Annotated
from mixfeed.sources._yolo.config import names_near, read_config
from mixfeed.sources._yolo.files import Pair, Split
from mixfeed.sources._yolo.labels import Lines, Wanted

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
        missing: ``"error"``, or ``"skip"`` to leave out listed images that are absent.
        classes: Names whose places are the classes; or, if the dataset has no names, those of its numbers.
        swap: Pairs of keypoints' numbers that change places in a mirror. The default comes from ``flip_idx``.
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
        choices = Choices.checked(True if keep_empty is None else keep_empty, missing, classes)
        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")

        key = ["Yolo", located, self._images, self._split, self._masks, self._keypoints]
        self._open_annotations(located, key, choices, swap)
        self._root = self._images or self._base_of(self._index.facts["base"])

    def _base_of(self, base: str) -> str:
        return storage.join(self._folder, base) if base else self._folder

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        choices = self._choices
        config = read_config(self._folder, self._file_name, self._split, build_log)
        base = self._base_of(config.base)
        split = Split(base, self._images is None, build_log)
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
        names = config.names
        if names is None:
            nearby = [*map(storage.parent, paths[:1]), base, storage.parent(base)]
            names = names_near(nearby if config.entries == ["."] else nearby[:-1], build_log)
        if names is None and config.file and not choices.space:
            what = "file gives no class names, so classes are named by their numbers: set `names`, or pass classes="
            build_log.note(what, config.file)
        lines = Lines(zip(labels, labels.values(), read_small_files(paths, build_log)), build_log)
        class_count = None if names is None else len(names)
        objects = lines.objects(Wanted(self._masks, self._keypoints, config.keypoint_shape, class_count))

        ids = [pair.image for pair in pairs]
        root = self._images or base
        find = self._finder_of(pairs, split.finder, build_log)
        images = Images(ids, np.zeros((len(pairs), 2)), root, find, ids.__getitem__)
        keypoint_names = [config.keypoint_names.get(label) for label in range(len(names or ()))]
        classes = OwnClasses(names, {"keypoint_names": keypoint_names})
        columns, facts = build_index(images, objects, classes, choices, build_log)
        remedy = lines.remedy(config.keypoint_shape)
        return columns, facts | {"base": config.base, "swap": config.swap, "remedy": remedy}

    def _finder_of(self, pairs: list[Pair], in_base: Finder, build_log: BuildLog) -> Callable[[int], str | None]:
        if self._images is None:
            return lambda row: in_base.find_image(pairs[row].image)
        finder = Finder(self._images, build_log)
        bare_names = Counter(bare(posixpath.basename(pair.image)) for pair in pairs)

        def find(row: int) -> str | None:
            """By ever less of its path. A bare name will do only if no other image has it."""
            parts = pairs[row].image.lstrip("/").split("/")
            least = 1 if bare_names[bare(parts[-1])] == 1 else 2
            tails = ("/".join(parts[first:]) for first in range(len(parts) - least + 1))
            return next(filter(None, map(finder.find_image, tails)), None)

        return find
