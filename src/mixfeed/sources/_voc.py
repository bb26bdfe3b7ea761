"""Pascal VOC's XML files, as labelImg, CVAT and Roboflow write them too."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree
from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl, check_flag, check_int
from mixfeed._base.errors import SourceError, nearest, some, with_remedy
from mixfeed._base.text import decode
from mixfeed._index.classes import check_classes_or_order, doubt_near_twins, doubt_shifted_labels, sorted_classes
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import (
    bare,
    casefolded,
    composed,
    ending,
    has_image_ending,
    list_files,
    split_named,
    stem,
    subfolders,
)
from mixfeed._index.lists import read_lines, read_small_files, unquote
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter
from mixfeed.sources._annotated import Annotated, Choices, Images, OwnClasses, build_index
from mixfeed.sources._objects import (
    LONGEST_SIDE,
    TURNED_NOTE,
    BadObjects,
    Objects,
    are_fractions,
    around_turned,
)
from mixfeed.sources._source import Storage

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_EVERY_SPLIT = "all"
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([A-Za-z][\w.-]*)["']""")


class _Object(NamedTuple):
    name: str
    box: list[float]
    radians: float
    is_difficult: bool


class _File(NamedTuple):
    image: str
    """The name that it gives its image, without any folder."""
    size: tuple[float, float]
    objects: list[_Object]


class Voc(Annotated):
    """An XML file for each image, in Pascal VOC's format.

    Samples have ``image``, ``id`` (the XML file's name, without its ending), ``boxes`` (float32 ``(n, 4)`` XYXY
    pixels) and ``classes``.

    A file is read in the encoding that it declares.

    Args:
        root: The folder that holds ``Annotations`` and ``JPEGImages``, or XML files beside their images.
        split: A list in ``ImageSets/Main``, such as ``"trainval"``, or a subfolder. ``"all"`` is every file, and so is
            the default where there are no splits.
        difficult: Keep the objects that are marked difficult, and add ``difficult``, int64 ``(n,)``.
        images: The folder of images, if it is elsewhere.
        keep_empty: Keep images whose file has no object. By default, only an ``EvalLoader`` does.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        classes: Names whose places are the classes. The default is the names in all splits, sorted. For names that are
            numbers, ``"numeric"`` or ``"text"`` says how to sort them.
        first_pixel: 1, as in VOC, takes 1 off ``xmin`` and ``ymin``. 0, as in CVAT, leaves them. The default is 0 if
            they are 0 more often than 1, or if most boxes have decimals.
        bad_objects: For an object whose box is not finite. ``"auto"`` raises, ``"skip_image"`` leaves its image out,
            and ``"skip"`` the object alone, as it does a reversed box.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Voc("VOCdevkit/VOC2012", "trainval")``
    """

    def __init__(
        self,
        root: PathOrUrl,
        split: str | None = None,
        difficult: bool = False,
        *,
        images: PathOrUrl | None = None,
        keep_empty: bool | None = None,
        missing: Missing = "error",
        classes: Classes | None = None,
        first_pixel: Literal[0, 1] | None = None,
        bad_objects: BadObjects = "auto",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._folder = self._locations.folder("Voc's root", root)
        given = None if images is None else self._locations.folder("Voc's images", images)
        self._root = given or self._folder
        self._split = None if split is None else str(split)
        self._difficult = check_flag("difficult", difficult)
        self._first_pixel = None if first_pixel is None else check_int("first_pixel", first_pixel, least=0)
        if (self._first_pixel or 0) > 1:
            raise SourceError(f"first_pixel must be 0 or 1, not {first_pixel!r}.")
        space, self._order = check_classes_or_order(classes)
        choices = Choices.checked(keep_empty, missing, None, bad_objects)._replace(space=space)
        key = ["Voc", self._folder, self._root, self._split, self._difficult, self._first_pixel, self._order]
        self._open_annotations(self._folder, key, choices)

    def _build(self, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        space = self._choices.space
        home, names = _xml_files(self._folder, build_log)
        if not names:
            raise SourceError(
                f"{home} holds no XML files. Give the folder that holds Annotations, or the files. For VOC's "
                "segmentation masks, use MaskFolder."
            )
        if self._split is None:
            self._refuse_splits(names, build_log)
        chosen = names if self._split is None else self._in_split(self._split, names, build_log)
        read = _read(home, chosen if space else names, build_log)  # so that all splits have the same classes
        class_names = sorted(_classes_in(read)) if space else self._own_classes(_classes_in(read), build_log)

        files = [read[name] for name in chosen]
        first_pixel = _first_pixel_of(list(read.values())) if self._first_pixel is None else self._first_pixel
        if self._first_pixel is None and first_pixel == 0:
            build_log.earlier_readings.add("first_pixel=1")
        objects = _objects(files, chosen, class_names, self._difficult, first_pixel, build_log)
        found = self._find_images(chosen, [file.image for file in files], chosen is names, build_log)
        sizes = np.array([file.size for file in files]).round()
        images = Images([*map(stem, chosen)], sizes, self._root, found.__getitem__, lambda row: stem(chosen[row]))
        return build_index(images, objects, OwnClasses(class_names), self._choices, build_log)

    def _refuse_splits(self, names: list[str], build_log: BuildLog) -> None:
        folders = {folder for name in names for folder in name.split("/")[:-1]}
        lists = (
            stem(name)
            for place in ("ImageSets/Main", "ImageSets")
            for name in build_log.files_in(storage.join(self._folder, place)) or ()
        )
        splits = sorted(filter(split_named, {*folders, *lists}))
        if len({*map(split_named, splits)}) > 1:
            error = SourceError(
                f"it holds several splits: {some(splits)}. Choose one with split=, or pass split={_EVERY_SPLIT!r}."
            )
            training = [split for split in splits if split_named(split) == "train"]
            raise with_remedy(error, split=training[0]) if training else error

    def _own_classes(self, names: set[str], build_log: BuildLog) -> list[str]:
        classes = sorted_classes(names, self._order, build_log)
        doubt_near_twins(classes, build_log)
        if split_named(storage.name_of(self._folder)) not in ("val", "test"):
            return classes
        above = storage.parent(self._folder)
        for sibling in subfolders(above, build_log):
            if split_named(sibling) == "train":
                folder = storage.join(above, sibling)
                training = _classes_in(_read(*_xml_files(folder, build_log), build_log))
                doubt_shifted_labels(classes, sorted_classes(training, self._order, BuildLog()), folder, build_log)
        return classes

    def _in_split(self, split: str, names: list[str], build_log: BuildLog) -> list[str]:
        listing = Finder(self._folder, build_log).find(f"ImageSets/Main/{split}.txt", f"ImageSets/{split}.txt")
        if listing is None:
            in_folder = [name for name in names if name.startswith(f"{split}/")]
            in_folder = in_folder or [name for name in names if f"/{split}/" in name]
            if in_folder or split == _EVERY_SPLIT:
                return in_folder or names
            lists = [stem(name) for name in list_files(storage.join(self._folder, "ImageSets/Main"), build_log)]
            known = {*lists, *(name.partition("/")[0] for name in names if "/" in name)}
            advice = nearest(split, known) if known else "Leave split= out, and divide it with .split()."
            raise SourceError(f"it has neither ImageSets/Main/{split}.txt nor a folder {split}. {advice}")

        by_stem = {casefolded(stem(name)): name for name in names} | {stem(name): name for name in names}
        chosen = []
        for number, line in read_lines(storage.join(self._folder, listing), build_log):
            name, _, flag = line.rpartition(" ")  # a class's own list says whether each image holds that class
            id = bare(unquote(line if line in by_stem or flag not in ("1", "0", "-1") else name))
            file = by_stem.get(id) or by_stem.get(casefolded(id))
            if file is None:
                raise SourceError(f"line {number} of {listing} names {id!r}, which has no XML file. Remove that line.")
            if flag != "-1":
                chosen.append(file)
        if not chosen:
            raise SourceError(f"{listing} names no images. Write a line for each.")
        return chosen

    def _find_images(self, names: list[str], written: list[str], is_all: bool, build_log: BuildLog) -> list[str | None]:
        """By each file's own name, since the one inside it is often outdated; and else by that."""
        finder = Finder(self._root, build_log)
        places = ["", "JPEGImages/", "images/"]

        def find(name: str, inside: str) -> str | None:
            is_own = casefolded(bare(inside)) == casefolded(stem(posixpath.basename(name)))
            beside = posixpath.join(posixpath.dirname(name), inside)
            bare_names = [] if finder.is_of_another_split(name) else [posixpath.basename(stem(name))]
            spellings = [beside] * is_own + [stem(name), *bare_names] + [beside] * bool(inside)
            found = (finder.find_image(place + spelling) for spelling in spellings for place in places)
            return next(filter(None, found), None)

        found = list(map(find, names, written))
        shared = [image for image, count in Counter(found).items() if image and count > 1]
        if shared and is_all:
            raise SourceError(f"several XML files describe {some(shared)}. Name each as its image is named.")
        if is_all:
            folders = dict.fromkeys(posixpath.dirname(image) for image in found if image)
            beside = {
                posixpath.join(folder, name) for folder in folders for name in _images_in(finder, folder, build_log)
            }
            strays = sorted(beside - set(found))
            build_log.note("images have no XML file, and were left out", strays[0] if strays else "", len(strays))
        return found


def _images_in(finder: Finder, folder: str, build_log: BuildLog) -> list[str]:
    names = build_log.files_in(storage.join(finder.root, folder) if folder else finder.root)
    return [name for name in names or () if has_image_ending(name) and not is_litter(name)]


def _xml_files(root: str, build_log: BuildLog) -> tuple[str, list[str]]:
    """Their folder, and their paths within it."""
    folders = {casefolded(name): name for name in subfolders(root, build_log)}
    home = storage.join(root, folders["annotations"]) if "annotations" in folders else root
    return home, [name for name in list_files(home, build_log) if ending(name) == "xml"]


def _read(home: str, names: list[str], build_log: BuildLog) -> dict[str, _File]:
    paths = [storage.join(home, name) for name in names]
    contents = read_small_files(paths, build_log)
    return {name: _parse(data, path, build_log.encoding) for name, path, data in zip(names, paths, contents)}


def _classes_in(files: dict[str, _File]) -> set[str]:
    return {one.name for file in files.values() for one in file.objects}


def _first_pixel_of(files: list[_File]) -> int:
    """Neither a 0 nor a fraction can be a pixel's number from 1. VOC's own files have a stray few."""
    boxes = np.array([one.box for file in files for one in file.objects]).reshape(-1, 4)
    starts_at_zero = (boxes[:, :2] == 0).sum() > (boxes[:, :2] == 1).sum()
    has_decimals = (boxes != boxes.round()).any(axis=1).sum() > len(boxes) / 2
    return 0 if starts_at_zero or has_decimals else 1


def _objects(
    files: list[_File], names: list[str], classes: list[str], difficult: bool, first_pixel: int, build_log: BuildLog
) -> Objects:
    rows = []
    objects = []
    for row, file in enumerate(files):
        for one in file.objects:
            if one.is_difficult and not difficult:
                build_log.note("difficult objects were left out", names[row])
            else:
                build_log.note(TURNED_NOTE, names[row], bool(one.radians))
                rows.append(row)
                objects.append(one)
    images = np.array(rows, np.int64)
    written = np.array([one.box for one in objects]).reshape(-1, 4)
    in_fractions = are_fractions(written, build_log)
    is_in_order = written[:, :2] - first_pixel <= written[:, 2:]
    is_lesser = np.hstack([is_in_order, ~is_in_order])
    boxes = written if in_fractions else written - first_pixel * is_lesser
    labels = {name: label for label, name in enumerate(classes)}
    return Objects(
        images=images,
        classes=np.array([labels[one.name] for one in objects], np.int64),
        boxes=around_turned(boxes, np.array([one.radians for one in objects])),
        describe=lambda number: f"a {objects[number].name} in {names[rows[number]]}",
        in_fractions=in_fractions,
        fields={"difficult": [one.is_difficult for one in objects]} if difficult else {},
        slack=1,  # a few boxes may count from the other pixel
        is_malformed=~np.isfinite(written).all(axis=1),
    )


def _parse(data: bytes, path: str, encoding: str | None) -> _File:
    declared = _DECLARED_ENCODING.match(data)  # Expat itself refuses those with several bytes to a letter
    if declared and not encoding:
        encoding = declared[1].decode()
    try:
        root = ElementTree.fromstring(decode(data, path, encoding).lstrip())
    except DefusedXmlException as error:
        raise SourceError(f"{path} defines XML entities, which are not expanded. Write their text out.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        advice = "Mend it; or, if it declares the wrong encoding, pass encoding=."
        raise SourceError(f"{path} is not well-formed XML ({error}). {advice}") from error
    if root.tag.lower() != "annotation":
        what = "CVAT's XML" if root.tag == "annotations" else f"XML that begins with <{root.tag}>"
        raise SourceError(f"{path} is {what}, not Pascal VOC's. Export it as Pascal VOC or COCO, or move it away.")
    for element in root.iter():
        element.tag = element.tag.lower()
    image = posixpath.basename(root.findtext("filename", "").strip().replace("\\", "/"))  # so it stays in the dataset
    height, width = (_number(root, f"size/{side}", path, default=0) for side in ("height", "width"))
    size = (height, width) if min(height, width) > 0 and max(height, width) < LONGEST_SIDE else (0, 0)
    return _File(
        image if has_image_ending(image) else "", size, [_object(each, path) for each in root.findall("object")]
    )


def _object(element: Element, path: str) -> _Object:
    name = composed(element.findtext("name", "").strip())
    if not name:
        raise SourceError(f"an object in {path} has no <name>. Give it its class.")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
    if element.find("bndbox") is None and element.find("robndbox") is not None:  # roLabelImg's
        x, y, width, height, radians = (
            _number(element, f"robndbox/{key}", path) for key in ("cx", "cy", "w", "h", "angle")
        )
        return _Object(name, [x - width / 2, y - height / 2, x + width / 2, y + height / 2], radians, is_difficult)
    turn = next((each for each in element.iter("attribute") if each.findtext("name") == "rotation"), None)  # CVAT's
    degrees = 0 if turn is None else _number(turn, "value", path, default=0) % 180
    box = [_number(element, f"bndbox/{corner}", path) for corner in _CORNERS]
    return _Object(name, box, math.radians(degrees), is_difficult)


def _number(element: Element, key: str, path: str, default: float | None = None) -> float:
    text = element.findtext(key, "").strip()
    try:
        return float(text.replace(",", "."))  # no coordinate has a mark between its thousands
    except ValueError as error:
        if default is not None:
            return default
        raise SourceError(f"an object in {path} has {text!r} for {key}, which must be a number.") from error
