"""Label files that no source reads. They are named, so that their images are not taken for unlabelled ones."""

from __future__ import annotations

import re
from collections.abc import Iterable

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
    "TFRecord": ("tfrecord tfrecords record", ""),
    "MXNet RecordIO": ("rec", ""),
    "Arrow": ("arrow", ""),
    "spreadsheet": ("xlsx xls ods", ""),
}
_ADVICE = {
    "Arrow": "Open it with datasets.load_from_disk, and give that to sources.Table",
    "DOTA": "Put such files in a folder labelTxt beside the folder `images`, and give init the folder above them",
    "spreadsheet": "Save it as CSV",
}
_LABEL_ENDINGS = ("json", "jsonl", "xml", "csv", "tsv", "txt", "mat", "parquet", "pkl", "odgt")
_NOT_LABELS = re.compile(r"readme|licen[cs]e|copying|citation|requirements|info|meta|synset|words|class|names|wnids")
_FILES_LOOKED_AT = 8


def format_of(file: Node) -> str | None:
    formats = [name for name, (endings, _) in _FORMATS.items() if file.ending in endings.split()]
    start = file.start() if formats else ""
    return next((name for name in formats if re.search(_FORMATS[name][1], start)), None)


def refuse(file: Node) -> None:
    """Raise if the file is in one of these formats."""
    name = format_of(file)
    if name:
        advice = _ADVICE.get(name, "Export or convert it to COCO, YOLO or Pascal VOC")
        raise SourceError(f"{file} is in the {name} format, which mixfeed does not read as it is. {advice}.")


def refuse_any(folders: Iterable[Node], *, images_are_labelled: bool) -> None:
    """Raise for such a file; or, if the images would have no labels, for any file that may hold them."""
    unknown = []
    for folder in folders:
        others = [file for file in folder.files if _may_hold_labels(file)]
        for file in others[:_FILES_LOOKED_AT]:
            refuse(file)
        unknown += [file for file in others[:_FILES_LOOKED_AT] if not _NOT_LABELS.search(file.name.lower())]
    if unknown and not images_are_labelled:
        raise SourceError(
            f"{unknown[0]} may hold labels, but its format was not recognised. Give init that file to learn why; or, "
            "to train without labels, write the source yourself: {type: ImageFolder, root: ...}."
        )


def _may_hold_labels(file: Node) -> bool:
    return file.ending in _LABEL_ENDINGS or any(file.ending in endings.split() for endings, _ in _FORMATS.values())
