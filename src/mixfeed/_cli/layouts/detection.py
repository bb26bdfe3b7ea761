"""COCO, YOLO, DOTA and Pascal VOC."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import yaml

from mixfeed._cli.layouts import foreign
from mixfeed._cli.layouts.tree import PREDICTIONS, Guess, Node, Reading, named
from mixfeed._index.listing import split_named

_YOLO_LINE = re.compile(r"\s*\d+(\.0+)?([ \t,;]+[-\d.,e]+){4,}\s*$", re.M)
_SCORED_YOLO_LINE = re.compile(r"\s*\d+([ \t]+[-\d.e]+){5}\s*$", re.M)
_COCO_COMPANION = r"^(captions|person_keypoints|panoptic|stuff)_"
_FILES_LOOKED_AT = 20


def coco(top: Node) -> Iterator[Reading]:
    for folder in top.walk():
        for file in named(r"\.json$", folder.files)[:_FILES_LOOKED_AT]:
            if re.search(r'"(images|videos|annotations|categories)"\s*:\s*\[', file.start()):
                yield from coco_file(file)


def coco_file(file: Node) -> Iterator[Reading]:
    """Nothing, for a file that only lists images or only categories."""
    if foreign.format_of(file):
        return
    content = file.read().replace(b"\0", b"")  # the annotations may come long after the start

    def has(key: bytes, value: bytes = b"") -> bool:
        return bool(re.search(rb'"%s"\s*:\s*%s' % (key, value), content))

    if not (
        (has(b"images", rb"\[") or has(b"videos")) and (has(b"annotations", rb"\[\s*\{") or has(b"pos_category_ids"))
    ):
        return
    is_panoptic = has(b"segments_info")
    source: Guess = {"type": "CocoPanoptic" if is_panoptic else "Coco", "annotations": file}
    if has(b"keypoints", rb"\[\s*[-\d]"):
        source["keypoints"] = True
    if has(b"videos", rb"\[\s*\{"):
        source |= {"clips": True} | ({"masks": True} if has(b"segmentations") else {})

    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    folders = [folder for place in (root, root / "images") for folder in place.folders if folder != file.parent]
    alike = [
        folder for folder in folders if folder.name in file.stem and not (is_panoptic and folder.name == file.stem)
    ]
    places = dict.fromkeys([*alike, *named("image", folders), root, root.parent / "coco"])
    yield Reading(
        "panoptic" if is_panoptic else "coco",
        file,
        [source | {"images": place} for place in places if place.kind == "folder"],
        is_variant=bool(re.search(_COCO_COMPANION, file.name) and named("^instances_", file.parent.files)),
        doubt=PREDICTIONS if has(b"score", rb"0\.0*[1-9]") or has(b"confidence", rb"0\.0*[1-9]") else "",
    )


def yolo(top: Node) -> Iterator[Reading]:
    configs = [file for folder in top.walk() for file in named(r"\.(ya?ml|data)$", folder.files) if _is_config(file)]
    for file in configs:
        yield from yolo_config(file)
    for folder in top.walk():
        texts = _yolo_labels(folder)
        if not texts:
            continue
        root = folder
        while root != top and (root.name.lower() in ("labels", "images") or split_named(root.name)):
            root = root.parent
        if any(_describes(file, root) for file in configs):
            continue
        split = folder.split_below(root)
        source = {"type": "Yolo", "path": root, "split": split or "train"}
        yield Reading("yolo", root, [source], split, doubt=_yolo_doubt(texts))


def _describes(config: Node, root: Node) -> bool:
    """Darknet's folders, such as ``obj_train_data``, are named in a list and not in the description itself."""
    is_darknets = config.ending == "data" and config.parent == root.parent
    return root == config.parent or is_darknets or root.name in re.split(r"[\s/\\'\"]", config.start())


def _is_config(file: Node) -> bool:
    return bool(re.search(r"(?m)^\W?(names|nc)\W?\s*[:=]", file.start()))


def yolo_config(file: Node) -> Iterator[Reading]:
    source: Guess = {"type": "Yolo", "path": file}
    texts = next(filter(None, map(_yolo_labels, (file.parent / "labels").walk(1))), [])
    yield Reading("yolo", file, [source | {"split": "train"}, *_undivided(file)], "train", doubt=_yolo_doubt(texts))
    names_val = re.search(r"(?m)^\W?val(id|idation)?\W?\s*[:=]\s*[^\s#]", file.start())
    if names_val or any(split_named(folder.name) == "val" for folder in file.parent.walk(2)):
        yield Reading("yolo", file, [source | {"split": "val"}], "val")


def _undivided(file: Node) -> list[Guess]:
    """For an export whose data.yaml names splits, though its images were never divided."""
    labels, images = file.parent / "labels", file.parent / "images"
    with contextlib.suppress(yaml.YAMLError, KeyError, TypeError, ValueError):
        names = yaml.load(file.read(), yaml.BaseLoader)["names"]
        names = [names[str(label)] for label in range(len(names))] if isinstance(names, dict) else names
        if labels.files and not any(
            split_named(folder.name) for folder in file.parent.walk(2) if folder != file.parent
        ):
            return [{"type": "Yolo", "path": labels, "images": images, "names": names}]
    return []


def _yolo_labels(folder: Node) -> list[str]:
    texts = (file.start() for file in named(r"\.txt$", folder.files)[:_FILES_LOOKED_AT])
    return [text for text in texts if _YOLO_LINE.match(text)]


def _yolo_doubt(texts: list[str]) -> str:
    return PREDICTIONS if texts and all(map(_SCORED_YOLO_LINE.match, texts)) else ""


def is_yolo_list(file: Node) -> bool:
    """A list of bare paths, near label files."""
    first = file.start().strip().partition("\n")[0].strip()
    return bool(re.search(r"\.[A-Za-z]+$", first)) and any(map(_yolo_labels, file.parent.walk(2)))


def dota(top: Node) -> Iterator[Reading]:
    for folder in top.walk():
        candidates = named("^(labeltxt.*|annfiles)$", folder.folders)
        for labels in candidates:
            source: Guess = {"type": "Dota", "root": folder}
            yield Reading("dota", labels, [source | ({"labels": labels} if len(candidates) > 1 else {})])


def voc(top: Node) -> Iterator[Reading]:
    for folder in top.walk():
        texts = [file.start() for file in named(r"\.xml$", folder.files)[:1]]
        if not (texts and re.search(r"<annotation[\s>]", texts[0])):
            continue
        doubt = PREDICTIONS if re.search(r"<(score|confidence)>\s*0\.", texts[0]) else ""
        root = folder.parent if folder.name.lower() == "annotations" else folder
        source: Guess = {"type": "Voc", "root": root}
        lists = {file.stem for file in (root / "ImageSets/Main").files}
        train = [name for name in ("train", "trainval") if name in lists][:1]
        val = [name for name in ("val", "test") if name in lists and (name == "test" or "train" in lists)][:1]
        if not train:
            yield Reading("voc", folder, [source], doubt=doubt)
        for name, split in zip([*train, *val] if train else [], ("train", "val")):
            yield Reading("voc", folder, [source | {"split": name}], split, doubt=doubt)
