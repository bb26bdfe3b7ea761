"""Label files that no source reads. They are named, so that their images are not taken for unlabelled ones."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mixfeed._base.errors import SourceError
from mixfeed._cli.layouts.tree import Node

_FORMATS = {  # the endings that each has, and what its start holds
    "Open Images": ("csv", r"(?i)^.*ImageID\W.*LabelName"),
    "ODVG": ("jsonl json", r'"(detection|grounding)"\s*:\s*\{\s*"(instances|caption|regions)"'),
    "CVAT XML": ("xml", r"<annotations[\s>]"),
    "LabelMe": ("json", r'"shapes"\s*:\s*\['),
    "Label Studio JSON": ("json", r'"from_name"\s*:|"rectanglelabels"\s*:'),
    "VGG Image Annotator": ("json csv", r"shape_attributes|_via_img_metadata"),
    "Create ML": ("json", r'"annotations?"\s*:\s*\[\s*\{[^\]]*"coordinates"'),
    "Supervisely": ("json", r'"geometryType"\s*:'),
    "KITTI": ("txt", r"\A[A-Za-z_]+( +[-\d.]+){14}"),
    "DOTA": ("txt", r"(?m)^([-\d.]+ +){8}[A-Za-z][\w-]* +\d\s*$"),
    "unpacked SA-1B": ("json", r'"image"\s*:\s*\{[^{}]*\}\s*,\s*"annotations"\s*:|"predicted_iou"\s*:'),
    "optical flow": ("flo pfm", ""),
    "TFRecord": ("tfrecord tfrecords record", ""),
    "MXNet RecordIO": ("rec", ""),
    "Arrow": ("arrow", ""),
    "spreadsheet": ("xlsx xls ods", ""),
}
_ADVICE = {
    "Arrow": "Open it with datasets.load_from_disk, and give that to sources.Table",
    "DOTA": "Put such files in a folder labelTxt beside the folder `images`, and give init the folder above them",
    "spreadsheet": "Save it as CSV",
    "unpacked SA-1B": "Give init its tar shards; or pack this folder, as in `tar -cf ../shard.tar *`, and give that",
    "optical flow": (
        "List the pairs in a CSV file with the columns image, image2 and flow, and write the source yourself: "
        "{type: Table, path: pairs.csv, fields: {image2: Image, flow: Flow}}"
    ),
}
_LABEL_ENDINGS = ("json", "jsonl", "xml", "csv", "tsv", "txt", "mat", "parquet", "pkl", "odgt")
_NOT_LABELS = re.compile(r"readme|licen[cs]e|copying|citation|requirements|info|meta|synset|words|class|names|wnids")
_KITTI_FLOW = re.compile(r"/flow_(gt|occ|noc)(/[^/]+)?\.png$")
_FILES_LOOKED_AT = 8


def format_of(file: Node) -> str | None:
    if _KITTI_FLOW.search(file.path):
        return "optical flow"
    formats = [name for name, (endings, _) in _FORMATS.items() if file.ending in endings.split()]
    start = file.start() if formats else ""
    return next((name for name in formats if re.search(_FORMATS[name][1], start)), None)


def refuse(file: Node) -> None:
    """Raise if the file is in one of these formats."""
    name = format_of(file)
    if name:
        advice = _ADVICE.get(name, "Export or convert it to COCO, YOLO or Pascal VOC")
        raise SourceError(f"{file} is in the {name} format, which mixfeed does not read as it is. {advice}.")


def label_files(top: Node) -> Iterator[Node]:
    """A few files of each folder that may hold labels, in any format."""
    endings = {*_LABEL_ENDINGS, *(ending for own, _ in _FORMATS.values() for ending in own.split())}
    for folder in top.walk():
        files = [file for file in folder.files if file.ending in endings or _KITTI_FLOW.search(file.path)]
        yield from files[:_FILES_LOOKED_AT]


def refuse_any(top: Node, *, images_are_labelled: bool) -> None:
    """Raise for a file in one of these formats; or, if the images would have no labels, for any that may hold them."""
    files = list(label_files(top))
    for file in files:
        refuse(file)
    unknown = [file for file in files if not _NOT_LABELS.search(file.name.lower())]
    if unknown and not images_are_labelled:
        raise SourceError(
            f"{unknown[0]} may hold labels, but its format was not recognised. Give init that file to learn why; or, "
            "to train without labels, add --as folders."
        )
