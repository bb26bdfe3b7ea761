"""COCO, YOLO, DOTA and Pascal VOC."""

from __future__ import annotations

import re

from mixfeed._cli.layouts import foreign
from mixfeed._cli.layouts.tree import Guess, Layout, Node, by_split, named
from mixfeed._index.listing import TRAIN, VALIDATION

_YOLO_LINE = re.compile(r"\s*\d+(\.0+)?([ \t,;]+[-\d.,e]+){4,}\s*$", re.M)
_FILES_LOOKED_AT = 20


def from_file(file: Node) -> Layout | None:
    if file.ending == "json" and not file.start().lstrip().startswith("["):
        return _coco_layout([file], [])
    if file.ending in ("yaml", "yml", "data"):
        return _yolo_layout(file)
    if file.ending == "txt" and _is_yolo_list(file):
        return Layout("YOLO", "detection", [{"type": "Yolo", "path": file}])
    return voc(file.parent) if file.ending == "xml" else None


def anywhere(top: Node) -> Layout | None:
    """Labels at any depth, with their images anywhere else under ``top``."""
    for recogniser in (coco, yolo, voc):
        layout = next(filter(None, map(recogniser, top.walk())), None)
        if layout:
            for guesses in (layout.train, layout.val):
                guesses += [guess | {"images": folder} for guess in guesses[:1] for folder in top.image_folders()]
            return layout
    return None


def coco(folder: Node) -> Layout | None:
    places = [folder, *named(f"^annotations$|{TRAIN}|{VALIDATION}", folder.folders)]
    candidates = [file for place in places for file in named(r"\.json$", place.files)[:_FILES_LOOKED_AT]]
    files = [file for file in candidates if _looks_like_coco(file)]
    if not files:
        return None
    files.sort(
        key=lambda file: (not re.search("instances|lvis", file.name), not _is_panoptic(file), "info" in file.name)
    )
    train, val = by_split(files, folder)
    return _coco_layout(train or files, val if train else [])


def _looks_like_coco(file: Node) -> bool:
    return bool(re.search(r'"(images|annotations|categories)"\s*:\s*\[', file.start())) and not foreign.format_of(file)


def _is_panoptic(file: Node) -> bool:
    """The annotations may come long after the start, but their PNGs have the file's name."""
    return "segments_info" in file.start() or ("panoptic" in file.name and bool((file.parent / file.stem).images))


def _coco_layout(train: list[Node], val: list[Node]) -> Layout:
    description = "COCO panoptic" if _is_panoptic(train[0]) else "COCO"
    return Layout(description, "detection", _coco_guesses(train[0]), _coco_guesses(val[0]) if val else [])


def _coco_guesses(file: Node) -> list[Guess]:
    """One for each folder that might hold the file's images."""
    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    folders = [folder for place in (root, root / "images") for folder in place.folders if folder.name != file.stem]
    alike = [folder for folder in folders if folder.name in file.stem and folder != file.parent]
    places = dict.fromkeys([*alike, *named("image", folders), root, *folders[:8], root.parent / "coco"])
    source = {"type": "CocoPanoptic" if _is_panoptic(file) else "Coco", "annotations": file}
    return [source | {"images": place} for place in places if place.kind == "folder"]


def yolo(folder: Node) -> Layout | None:
    configs = [file for file in named(r"\.ya?ml$", folder.files) if re.search(r"(?m)^(names|nc)\s*:", file.start())]
    configs = named(r"^data\.", configs) or configs or named(r"\.data$", folder.files)
    if configs:
        return _yolo_layout(configs[0])
    train, _ = by_split(folder.folders)
    homes = [folder, *train, *(labels for home in (folder, *train) for labels in named("^labels$", home.folders))]
    homes += [split for labels in named("^labels$", folder.folders) for split in labels.folders]
    return _yolo_layout(folder) if any(map(_holds_yolo_labels, homes)) else None


def _holds_yolo_labels(folder: Node) -> bool:
    return any(_YOLO_LINE.match(file.start()) for file in named(r"\.txt$", folder.files)[:_FILES_LOOKED_AT])


def _is_yolo_list(file: Node) -> bool:
    """A list of bare paths, near label files."""
    first = file.start().strip().partition("\n")[0].strip()
    return bool(re.search(r"\.[A-Za-z]+$", first)) and any(map(_holds_yolo_labels, file.parent.walk(2)))


def _yolo_layout(path: Node) -> Layout:
    source: Guess = {"type": "Yolo", "path": path}
    if path.kind == "file":
        has_val = bool(re.search(r"(?m)^val(id|idation)?\s*[:=]\s*[^\s#]", path.start()))
    else:
        has_val = any(by_split(folder.folders)[1] for folder in path.walk(1))
    return Layout("YOLO", "detection", [source | {"split": "train"}], [source | {"split": "val"}] * has_val)


def dota(folder: Node) -> Layout | None:
    def holds_dota(place: Node) -> bool:
        return bool(named("^images$", place.folders) and named("^(labeltxt.*|annfiles)$", place.folders))

    train, val = ([split for split in splits if holds_dota(split)] for splits in by_split(folder.folders))
    roots = [folder] if holds_dota(folder) else train
    if not roots:
        return None
    return Layout(
        "DOTA", "detection", [{"type": "Dota", "root": roots[0]}], [{"type": "Dota", "root": root} for root in val[:1]]
    )


def voc(folder: Node) -> Layout | None:
    def holds_voc(place: Node) -> bool:
        return any(re.search(r"<annotation[\s>]", file.start()) for file in named(r"\.xml$", place.files)[:1])

    source: Guess = {"type": "Voc", "root": folder}
    train, val = ([split.name for split in splits if holds_voc(split)] for splits in by_split(folder.folders))
    if any(map(holds_voc, [folder, *named("^annotations$", folder.folders)])):
        lists = {file.stem for file in (folder / "ImageSets/Main").files}
        train = [name for name in ("train", "trainval") if name in lists]
        val = [name for name in ("val", "test") if name in lists and (name == "test" or "train" in lists)]
        if not train:
            return Layout("Pascal VOC", "detection", [source])
    if not train:
        return None
    return Layout(
        "Pascal VOC", "detection", [source | {"split": train[0]}], [source | {"split": name} for name in val[:1]]
    )
