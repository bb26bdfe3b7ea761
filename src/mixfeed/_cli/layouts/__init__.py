"""Recognising how a dataset is laid out, for ``mixfeed init``.

Every recogniser is asked, and yields a reading for each set of labels that it finds. Readings whose paths differ only
in the name of a split make one layout.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mixfeed._base.errors import SourceError
from mixfeed._cli.layouts import classification, detection, foreign, pictures, restoration, segmentation, tables
from mixfeed._cli.layouts.opening import open_best
from mixfeed._cli.layouts.tree import PREDICTIONS, Node, Reading
from mixfeed._index.archives import ZipDirectory
from mixfeed._index.listing import TEST, TRAIN, VALIDATION
from mixfeed._storage.locations import Locations

_RECOGNISERS = [
    detection.coco,
    detection.yolo,
    detection.voc,
    detection.dota,
    segmentation.cityscapes,
    segmentation.masks,
    restoration.pairs,
    classification.shards,
    tables.tables,
]
_DESCRIPTIONS = {
    "coco": "COCO",
    "panoptic": "COCO panoptic",
    "yolo": "YOLO",
    "voc": "Pascal VOC",
    "dota": "DOTA",
    "cityscapes": "Cityscapes",
    "masks": "images with masks",
    "masked-frames": "folders of frames with masks",
    "pairs": "low- and high-quality pairs",
    "paired-frames": "low- and high-quality folders of frames",
    "tar": "tar shards",
    "table": "a table",
    "list": "a list of images",
    "folders": "an image folder",
    "frames": "folders of frames",
    "videos": "a folder of videos",
}
_IMAGES_ARGUMENT = dict.fromkeys(("coco", "panoptic", "yolo", "dota", "voc"), "images")
_IMAGES_ARGUMENT |= {"table": "root", "list": "root"}
_PREDICTED = re.compile(r"(?<![a-z])(preds?|predict(ed|ions?)?|inference)(?![a-z])")
_BY_FOLDERS = {"folders", "frames", "videos"}
_MOST_IMAGE_FOLDERS = 12


@dataclass
class Layout:
    """One way to read a dataset."""

    train: Reading
    val: Reading | None
    name: str = ""
    """What ``--as`` takes."""

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self.train.format]


@dataclass
class Survey:
    layouts: list[Layout]
    unread: list[str]
    """A sentence for each set of labels that is in no layout."""


def locate(path: str) -> Node:
    node = Node(Locations(None, ZipDirectory).enter("The dataset", path))
    if node.kind is None:
        raise SourceError(f"{node} does not exist. Check the path.")
    return node


def survey(node: Node, images: Node | None, asked: list[str]) -> Survey:
    """Every layout that fits. ``images`` and ``asked`` are the user's ``--images`` and ``--as``."""
    is_file = node.kind == "file" and not node.files
    top = node.parent if is_file else node
    found = _file(node) if is_file else (reading for recognise in _RECOGNISERS for reading in recognise(top))
    readings = [_with_images(reading, top, images) for reading in found]
    if is_file and not readings:
        raise SourceError(f"{node} holds no labels: it lacks COCO's `images` or `annotations`. Give init another file.")
    if images is not None and not readings:
        readings = list(segmentation.masks_alone(top, images))
    if is_file or images is not None:
        return _grouped(readings, top)

    unread, errors = _drop_tables_that_do_not_open(readings)
    wants_folders = bool(_BY_FOLDERS & {name.partition(":")[0] for name in asked})
    if wants_folders or all(reading.doubt not in ("", PREDICTIONS) for reading in readings):
        by_folders = list(classification.folders(top))
        readings += by_folders
        is_labelled = classification.gives_labels(by_folders[0])
        for table, error in [] if wants_folders else errors:
            if not is_labelled or re.search(tables.PICTURE_NAME, table.start()):
                raise SourceError(f"{error} To read the folders without that file, add --as folders.") from error
        if not wants_folders:
            foreign.refuse_any(top, images_are_labelled=is_labelled)
    read = {reading.labels for reading in readings if reading.format == "dota"}
    files = (file for file in foreign.label_files(top) if file.parent not in read)
    others = {name: file for file in files if (name := foreign.format_of(file))}
    unread += [f"{file.below(top)}: mixfeed has no source for the {name} format." for name, file in others.items()]
    grouped = _grouped(readings, top)
    return Survey(grouped.layouts, grouped.unread + unread)


def _file(file: Node) -> Iterable[Reading]:
    foreign.refuse(file)
    if file.ending in ("npy", "npz"):
        raise SourceError(f"{file} holds arrays. In a recipe, write: {{type: Arrays, images: x.npy, labels: y.npy}}.")
    if file.ending == "json" and not file.start().lstrip().startswith("["):
        return detection.coco_file(file)
    if file.ending in ("yaml", "yml", "data"):
        return detection.yolo_config(file)
    if file.ending == "txt" and detection.is_yolo_list(file):
        return [Reading("yolo", file, [{"type": "Yolo", "path": file}])]
    if file.ending == "xml":
        return detection.voc(file.parent)
    if file.ending == "json" or re.search(tables.TABLE_ENDINGS, file.name.lower()):
        return [tables.table([file])]
    if ".tar" in file.name.lower() or file.ending == "tgz":
        return [Reading("tar", file, [{"type": "Tar", "shards": file}])]
    return [tables.image_list(file)]


def _with_images(reading: Reading, top: Node, images: Node | None) -> Reading:
    """Add the other places where the images may lie; or, if the user has named one, look only there."""
    argument = _IMAGES_ARGUMENT.get(reading.format)
    if argument is None:
        if images is not None:
            description = _DESCRIPTIONS[reading.format]
            raise SourceError(f"{top} is {description}, which holds its own images. Leave out --images.")
        return reading

    home = images or top
    split = reading.split or reading.labels.split_below(top)
    places = list(itertools.islice(_image_folders(home, is_named=images is not None), 4 * _MOST_IMAGE_FOLDERS))
    places.sort(key=lambda place: {split: 0, None: 1}.get(place.split_below(home), 2))
    sources = reading.guesses if reading.format == "yolo" else reading.guesses[:1]
    elsewhere = [source | {argument: place} for source in sources for place in places[:_MOST_IMAGE_FOLDERS]]
    guesses = elsewhere if images else reading.guesses + elsewhere
    # Splits often reuse names, so another split's folder is tried last.
    other_splits = {"train", "val", "test"} - {split or "train"}
    guesses.sort(key=lambda guess: guess.get(argument, home).split_below(home) in other_splits)
    reading.guesses = [guess for number, guess in enumerate(guesses) if guess not in guesses[:number]]
    return reading


def _image_folders(top: Node, *, is_named: bool) -> Iterator[Node]:
    """Those that are named for images come first. Masks have their images' names, but are never among them."""
    if is_named:
        yield top
    for folder in sorted(top.walk(), key=lambda folder: not re.search("image|img", folder.name.lower())):
        if (
            re.search("image|img|frames|videos", folder.name.lower())
            or folder.videos
            or (folder.images and not (folder.images[0].ending == "png" and pictures.are_masks(folder.images[:1])))
        ):
            yield folder


def _drop_tables_that_do_not_open(readings: list[Reading]) -> tuple[list[str], list[tuple[Node, SourceError]]]:
    """Any folder may hold a table of something else, so a table counts only if it gives labels."""
    errors = []
    unlabelled = []
    for reading in [reading for reading in readings if reading.format in ("table", "list")]:
        try:
            source = open_best(reading.guesses).source
        except SourceError as error:
            errors.append((reading.labels, error))
            readings.remove(reading)
            continue
        if not set(source.schema) - {"image", "id", "frames"}:
            unlabelled.append(f"{reading.labels}: it lists files without labels.")
            readings.remove(reading)
    return [str(error) for _, error in errors] + unlabelled, errors


def _grouped(readings: list[Reading], top: Node) -> Survey:
    groups: dict[tuple[str, str], dict[str | None, Reading]] = {}
    for reading in readings:
        reading.split = reading.split or reading.labels.split_below(top)
        if reading.format not in _BY_FOLDERS and _PREDICTED.search(reading.labels.below(top).lower()):
            reading.doubt = PREDICTIONS
        path = re.sub(f"{TRAIN}|{VALIDATION}|{TEST}|-\\d+-of-\\d+.*", "", reading.labels.below(top).lower())
        group = groups.setdefault((reading.format, path.strip("/")), {})
        if group.setdefault(reading.split, reading).labels != reading.labels:  # as `train` beside `training`
            groups[reading.format, reading.labels.path] = {reading.split: reading}

    layouts = [
        Layout(own[split], own.get("val")) for own in groups.values() for split in ("train", None) if split in own
    ]
    held_out = [own for own in groups.values() if not own.keys() & {"train", None}]
    if all(layout.train.doubt for layout in layouts):  # the user may have only a split that is named val or test
        layouts += [Layout(own.get("val") or own["test"], None) for own in held_out]
    for layout in layouts:
        spare = [own["val"] for own in held_out if "val" in own and own["val"].format == layout.train.format]
        if not layout.val and len(spare) == 1 and layout.train.split in ("train", None):
            layout.val = spare[0]
        if layout.val and layout.val.doubt == PREDICTIONS:
            layout.val = None

    formats = Counter(layout.train.format for layout in layouts)
    for layout in layouts:
        format = layout.train.format
        layout.name = format if formats[format] == 1 else f"{format}:{layout.train.labels.below(top) or '.'}"
    used = [reading.labels for layout in layouts for reading in (layout.train, layout.val) if reading]
    unread = {
        reading.labels.below(top): reading.doubt or f"it is named as a {reading.split} split"
        for reading in readings
        if reading.labels not in used
    }
    return Survey(layouts, [f"{path}: {reason}." for path, reason in unread.items()])
