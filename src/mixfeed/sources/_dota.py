"""DOTA's text files of oriented boxes, as its devkit, MMRotate's tiles and Roboflow write them."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_flag
from mixfeed._base.errors import BadFile, SourceError, counted, some
from mixfeed._base.text import decode
from mixfeed._index.classes import check_classes_or_order, doubt_near_twins, doubt_shifted_labels, sorted_classes
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import (
    bare,
    casefolded,
    composed,
    ending,
    list_files,
    list_images,
    split_named,
    stem,
    subfolders,
    training_sibling,
)
from mixfeed._index.lists import meaningful_lines, read_small_files
from mixfeed._storage import files as storage
from mixfeed.sources._annotated import Annotated, Choices, Images, OwnClasses, build_index
from mixfeed.sources._objects import BadObjects, Objects, are_fractions
from mixfeed.sources._source import Storage

_LABEL_FOLDERS = re.compile(r"labeltxt.*|annfiles")
_COORDINATES = 8
_DIFFICULTIES = ("0", "1", "2")  # MMRotate's tiles have 2 for an object that was cut
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
_FORM = "A DOTA line is `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`"


class _Object(NamedTuple):
    corners: list[float]
    name: str
    difficulty: int
    line: int


class Dota(Annotated):
    """A text file of oriented boxes for each image, in DOTA's format.

    Samples have ``image``, ``id`` (the text file's name, without its ending), ``oriented_boxes`` (float32
    ``(n, 4, 2)``, the corners in pixels), ``boxes`` (the upright box around each) and ``classes``.

    A line is ``x1 y1 x2 y2 x3 y3 x4 y4 class difficult``. Its last number may be absent, and both 1 and 2, which marks
    objects that a tile cuts, mean difficult. Lines such as ``imagesource:GoogleEarth`` are passed over.

    Args:
        root: One split's folder, which holds ``images`` and ``labelTxt``. MMRotate calls the second ``annfiles``.
        difficult: Keep the objects that are marked difficult, and add ``difficult``, int64 ``(n,)``.
        images: The folder of images, if it is elsewhere.
        labels: The folder of text files, if it is elsewhere.
        keep_empty: Keep images whose file has no object. By default, only an ``EvalLoader`` does.
        missing: ``"error"``, or ``"skip"`` to leave out images with no text file, and text files with no image.
        classes: Names whose places are the classes. The default is the names in the files, sorted. For names that are
            numbers, ``"numeric"`` or ``"text"`` says how to sort them.
        bad_objects: For an object whose corners are not finite. ``"auto"`` raises, ``"skip_image"`` leaves its image
            out, and ``"skip"`` the object alone.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Dota("DOTA/val", classes=Dota("DOTA/train"))``
    """

    def __init__(
        self,
        root: PathOrUrl,
        difficult: bool = False,
        *,
        images: PathOrUrl | None = None,
        labels: PathOrUrl | None = None,
        keep_empty: bool | None = None,
        missing: Missing = "error",
        classes: Classes | None = None,
        bad_objects: BadObjects = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._folder = self._locations.folder("Dota's root", root)
        self._given_images = None if images is None else self._locations.folder("Dota's images", images)
        self._given_labels = None if labels is None else self._locations.folder("Dota's labels", labels)
        self._difficult = check_flag("difficult", difficult)
        space, self._order = check_classes_or_order(classes)
        choices = Choices.checked(keep_empty, missing, None, bad_objects)._replace(space=space)
        key = ["Dota", self._folder, self._given_images, self._given_labels, self._difficult, self._order]
        self._open_annotations(self._folder, key, choices)
        self._root = self._given_images or storage.join(self._folder, self._index.facts["images"])

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        labels_folder = self._given_labels or _labels_folder(self._folder, build_log)
        files = _read(labels_folder, build_log)
        if not files:
            raise SourceError(f"{labels_folder} holds no .txt files. Check labels=.")
        names = list(files)
        images_name = "" if self._given_images else _images_folder(self._folder, build_log)
        root = self._given_images or storage.join(self._folder, images_name)
        found = self._find_images(root, names, build_log)

        in_files = _classes_in(files)
        class_names = sorted(in_files) if self._choices.space else self._own_classes(in_files, labels_folder, build_log)
        objects = _objects(files, class_names, self._difficult, build_log)
        ids = [stem(name) for name in names]
        images = Images(ids, np.zeros((len(ids), 2)), root, found.__getitem__, ids.__getitem__)
        columns, facts = build_index(images, objects, OwnClasses(class_names), self._choices, build_log)
        return columns, facts | {"images": images_name}

    def _find_images(self, root: str, names: list[str], build_log: BuildLog) -> list[str | None]:
        """Each text file's image. The official downloads unpack into further folders, so a unique bare name will do."""
        missing = self._choices.missing
        images = list_images(root, build_log, _is_label_file, missing)
        for twin, count in Counter(map(bare, images)).most_common(1):
            if count > 1:
                raise SourceError(f"{count} images in {root} would share the text file {twin}.txt. Remove all but one.")
        by_path = {casefolded(bare(image)): image for image in images} | {bare(image): image for image in images}
        bare_names = [casefolded(posixpath.basename(bare(image))) for image in images]
        counts = Counter(bare_names)
        by_name = {name: image for name, image in zip(bare_names, images) if counts[name] == 1}

        def find(name: str) -> str | None:
            return (
                by_path.get(name) or by_path.get(casefolded(name)) or by_name.get(casefolded(posixpath.basename(name)))
            )

        found = [find(stem(name)) for name in names]
        shared = [image for image, count in Counter(found).items() if image and count > 1]
        if shared:
            raise SourceError(f"several text files describe {some(shared)}. Name the folder of one set with labels=.")
        unlabelled = sorted(set(images) - set(found))
        if unlabelled and missing == "error":
            build_log.doubt(
                f"{counted(len(unlabelled), f'of its {len(images):,} images have')} no text file: {some(unlabelled)}. "
                "Give each "
                "one, which may be empty, or pass missing='skip' to leave them out.",
                missing="skip",
            )
        elif unlabelled:
            build_log.note("images have no text file, and were left out", unlabelled[0], len(unlabelled))
        return found

    def _own_classes(self, names: set[str], labels_folder: str, build_log: BuildLog) -> list[str]:
        classes = sorted_classes(names, self._order, build_log)
        doubt_near_twins(classes, build_log)
        if training := training_sibling(labels_folder):
            with contextlib.suppress(SourceError, BadFile):  # which opening that split reports
                theirs = sorted_classes(_classes_in(_read(training, build_log)), self._order, BuildLog())
                doubt_shifted_labels(classes, theirs, training, build_log)
        return classes


def _labels_folder(root: str, build_log: BuildLog) -> str:
    folders = subfolders(root, build_log)
    found = [name for name in folders if _LABEL_FOLDERS.fullmatch(casefolded(name))]
    if len(found) > 1:
        raise SourceError(f"it holds several sets of labels: {some(found)}. Name one with labels=.")
    if found:
        return storage.join(root, found[0])
    if splits := [name for name in folders if split_named(name)]:
        raise SourceError(f"it holds the splits {some(splits)}. Give the folder of one as root.")
    raise SourceError("it has no folder labelTxt. Name the text files' folder with labels=, or use ImageFolder.")


def _images_folder(root: str, build_log: BuildLog) -> str:
    name = next((name for name in subfolders(root, build_log) if casefolded(name) == "images"), None)
    if name is None:
        raise SourceError("it has no folder `images`. Name the images' folder with images=.")
    return name


def _is_label_file(name: str) -> bool:
    return ending(name) == "txt"


def _read(folder: str, build_log: BuildLog) -> dict[str, list[_Object]]:
    """The objects in each text file, by its path within ``folder``."""
    names = [name for name in list_files(folder, build_log) if _is_label_file(name)]
    names = [name for name in names if not casefolded(posixpath.basename(name)).startswith(("readme", "classes.txt"))]
    paths = [storage.join(folder, name) for name in names]
    contents = read_small_files(paths, build_log)
    return {name: _parse(data, path, build_log) for name, path, data in zip(names, paths, contents)}


def _classes_in(files: dict[str, list[_Object]]) -> set[str]:
    return {one.name for objects in files.values() for one in objects}


def _parse(data: bytes, path: str, build_log: BuildLog) -> list[_Object]:
    objects = []
    for number, line in meaningful_lines(decode(data, path, build_log.encoding)):
        words = _words_of(line)
        if not _is_heading(line, words):
            objects.append(_object(words, number, f"line {number} of {path} is {line[:80]!r}"))
    return objects


def _words_of(line: str) -> list[str]:
    """Commas part the words only if nothing else does, since they may be decimal."""
    text = line.partition(" #")[0].replace('"', " ").replace("\N{MINUS SIGN}", "-")
    words = [word.strip(",") for word in re.split(r"[\s;|]+", text) if word.strip(",")]
    return words if len(words) > _COORDINATES and _are_numbers(words[:_COORDINATES]) else re.findall(r"[^\s;|,]+", text)


def _are_numbers(words: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, words))


def _is_heading(line: str, words: list[str]) -> bool:
    """Such as ``imagesource:GoogleEarth`` and ``gsd:0.27``. A line with several numbers may be a damaged object."""
    is_fact = re.match(r"\W*[A-Za-z][\w ]*:", line)
    return bool(is_fact) or (not _are_numbers(words[:1]) and sum(map(_are_numbers, zip(words))) < _COORDINATES / 2)


def _object(words: list[str], line: int, shown: str) -> _Object:
    coordinates = words[:_COORDINATES]
    name = words[_COORDINATES:]
    if not name or not _are_numbers(coordinates):
        raise SourceError(f"{shown}. {_FORM}.")
    difficulty = "0"
    if len(name) > 1 and _NUMBER.fullmatch(name[-1]):
        difficulty = re.sub(r"[.,]0+$", "", name.pop())
    if difficulty not in _DIFFICULTIES:
        raise SourceError(f"{shown}, but `difficult` must be 0, 1 or 2. {_FORM}.")
    if _NUMBER.fullmatch(name[0]) and not (len(name) == 1 and name[0].isdecimal()):
        raise SourceError(f"{shown}, which has a number where its class belongs. {_FORM}. For YOLO's labels, use Yolo.")
    corners = [float(word.replace(",", ".")) for word in coordinates]
    return _Object(corners, composed(" ".join(name)), int(difficulty), line)


def _objects(files: dict[str, list[_Object]], classes: list[str], difficult: bool, build_log: BuildLog) -> Objects:
    names = list(files)
    rows = []
    objects = []
    for row, name in enumerate(names):
        for one in files[name]:
            if one.difficulty and not difficult:
                build_log.note("difficult objects were left out", name)
            else:
                rows.append(row)
                objects.append(one)
    written = np.array([one.corners for one in objects]).reshape(-1, _COORDINATES)
    is_malformed = ~np.isfinite(written).all(axis=1)
    written[is_malformed] = np.nan
    corners = written.reshape(-1, 4, 2)
    labels = {name: label for label, name in enumerate(classes)}
    return Objects(
        images=np.array(rows, np.int64),
        classes=np.array([labels[one.name] for one in objects], np.int64),
        boxes=np.hstack([corners.min(axis=1), corners.max(axis=1)]),
        describe=lambda number: f"line {objects[number].line} of {names[rows[number]]}",
        in_fractions=are_fractions(written[~is_malformed], build_log),
        corners=corners,
        fields={"difficult": [one.difficulty for one in objects]} if difficult else {},
        is_malformed=is_malformed,
    )
