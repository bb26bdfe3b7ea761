"""Recognising how a dataset is laid out, for ``mixfeed init``. A guess counts only if its source opens."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixfeed import sources
from mixfeed._base.errors import SourceError, remedy_of
from mixfeed._index.listing import has_image_ending, is_litter

Guess = dict[str, Any]
"""A source, as a recipe has it."""

_TRAIN = r"(?<![a-z])train(ing)?(?![a-z])"
_VAL = r"(?<![a-z])val(id|idation)?(?![a-z])"
_TARGETS = r"(?<![a-z])(hr|gt|hq)(mod\d+)?(?![a-z])"
_INPUTS = r"(?<![a-z])(lr|lq)(bic)?(x\d)?(?![a-z])"
_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


@dataclass
class Layout:
    """What a dataset was taken for, and the sources that might read it."""

    description: str
    task: str
    """``classification``, ``detection``, ``segmentation`` or ``restoration``."""
    train: list[Guess]
    """Guesses, the likeliest first."""
    val: list[Guess]


def recognise(path: Path) -> Layout:
    """The first layout that fits, looking also inside a lone wrapper folder such as ``VOCdevkit``."""
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in (".npy", ".npz"):
        raise SourceError(f"{path} holds arrays. In a recipe, write: {{type: Arrays, images: x.npy, labels: y.npy}}.")
    if path.is_file():
        return _file(path)
    recognisers: list[Callable[[Path], Layout | None]] = [_cityscapes, _voc, _masks, _coco, _pairs, _shards]
    for folder in _unwrapped(path):
        for recogniser in recognisers:
            layout = recogniser(folder)
            if layout:
                return layout
    return _class_folders(path)


def first_that_opens(guesses: Iterable[Guess]) -> tuple[Guess, Any]:
    """The guess, with any option that its error asked for, and its source. Raises the first error if none opens."""
    errors = []
    for guess in guesses:
        try:
            return _open_with_remedies(guess)
        except SourceError as error:
            errors.append(error)
    raise errors[0]


def _open_with_remedies(guess: Guess) -> tuple[Guess, Any]:
    arguments = dict(guess)
    source_class = getattr(sources, arguments.pop("type"))
    try:
        return guess, source_class(**arguments)
    except SourceError as error:
        mended = guess | remedy_of(error)
        if mended == guess:
            raise
    return _open_with_remedies(mended)


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_litter(entry.name)) if folder.is_dir() else []


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _named(pattern: str, paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if re.search(pattern, path.name.lower())]


def _shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)


def _split(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Those named for training, and those named for validation."""
    return _named(_TRAIN, paths), _named(_VAL, paths)


def _unwrapped(folder: Path) -> Iterator[Path]:
    """The folder, and then each lone folder inside it. Of several years of VOC, the last counts as alone."""
    for _ in range(3):
        yield folder
        inner = _named(r"^voc20\d\d$", _folders(folder))[-1:] or _folders(folder)
        if len(inner) != 1:
            return
        folder = inner[0]


def _file(path: Path) -> Layout:
    if path.suffix.lower() == ".json":
        return Layout("a COCO file", "detection", _coco_guesses(path), [])
    if ".tar" in path.suffixes or path.suffix == ".tgz":
        return Layout("a tar shard", "classification", [{"type": "Tar", "shards": path}], [])
    roots = dict.fromkeys([path.parent, path.parent / path.stem, path.parent.parent / path.stem, path.parent.parent])
    guesses = [{"type": "ImageList", "file": path, "root": root} for root in roots if root.is_dir()]
    return Layout("a list of images", "classification", guesses, [])


def _class_folders(folder: Path) -> Layout:
    train, val = _split(_folders(folder))
    if not train:
        train = [folder]
        val = []
    return Layout(
        "an image folder",
        "classification",
        train=[{"type": "ImageFolder", "root": root} for root in train[:1]],
        val=[{"type": "ImageFolder", "root": root} for root in val[:1]],
    )


def _cityscapes(folder: Path) -> Layout | None:
    images = _named(r"^leftimg8bit(_trainvaltest)?$", _folders(folder))
    if not images:
        return None
    has_val = (images[0] / "val").is_dir() or (images[0] / "leftImg8bit/val").is_dir()
    source: Guess = {"type": "Cityscapes", "root": folder}
    train = [source | {"split": "train"}]
    val = [source | {"split": "val"}] if has_val else []
    return Layout("Cityscapes", "segmentation", train, val)


def _voc(folder: Path) -> Layout | None:
    images = folder / "JPEGImages"
    masks = folder / "SegmentationClass"
    if not (images.is_dir() and masks.is_dir()):
        return None
    source: Guess = {"type": "MaskFolder", "images": images, "masks": masks}
    if re.fullmatch(r"VOC20\d\d", folder.name):
        source["classes"] = _VOC_CLASSES.split()

    def listed(split: str) -> list[Guess]:
        names = folder / f"ImageSets/Segmentation/{split}.txt"
        return [source | {"names": names}] if names.is_file() else []

    train = listed("train")
    return Layout("Pascal VOC", "segmentation", train or [source], listed("val") if train else [])


def _masks(folder: Path) -> Layout | None:
    """``images`` beside a folder of masks, each with or without splits inside, as ADE20K has."""
    images = _named(r"^(images?|imgs?|img_dir)$", _folders(folder))
    candidates = _named(r"^(masks?|labels?|annotations|ann_dir)$", _folders(folder))
    masks = [place for place in candidates if next(_image_names(place), None)]
    if not (images and masks):
        return None
    is_ade = folder.name.startswith("ADEChallenge") or (folder / "objectInfo150.txt").exists()

    def guess(split: str) -> Guess:
        source = {"type": "MaskFolder", "images": images[0] / split, "masks": masks[0] / split}
        return source | ({"reduce_zero_label": True} if is_ade else {})

    description = "ADE20K" if is_ade else "images with masks"
    train, val = _split(_folders(masks[0]))
    if not train:
        return Layout(description, "segmentation", [guess("")], [])
    return Layout(description, "segmentation", [guess(train[0].name)], [guess(split.name) for split in val[:1]])


def _coco(folder: Path) -> Layout | None:
    def name_with_folder(file: Path) -> str:
        return (file.name if file.parent == folder else f"{file.parent.name}/{file.name}").lower()

    places = [folder, *_named(f"^annotations$|{_TRAIN}|{_VAL}", _folders(folder))]
    files = [file for place in places for file in _named(r"\.json$", _entries(place)) if _looks_like_coco(file)]
    if not files:
        return None
    files.sort(key=lambda file: not re.search("instances|lvis", file.name))
    train = [file for file in files if re.search(_TRAIN, name_with_folder(file))]
    if not train:
        return Layout("COCO", "detection", _coco_guesses(files[0]), [])
    val = [file for file in files if re.search(_VAL, name_with_folder(file)) and file != train[0]]
    return Layout("COCO", "detection", _coco_guesses(train[0]), _coco_guesses(val[0]) if val else [])


def _looks_like_coco(file: Path) -> bool:
    with open(file, "rb") as opened:
        start = opened.read(1 << 16).replace(b"\0", b"")  # UTF-16 then reads as ASCII
    return bool(re.search(rb'"(images|annotations|categories)"\s*:\s*\[', start))


def _coco_guesses(file: Path) -> list[Guess]:
    """One for each folder that might hold the file's images."""
    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    folders = [folder for place in (root, root / "images") for folder in _folders(place)]
    named = [folder for folder in folders if folder.name in file.stem and folder != file.parent]
    pictures = _named("image", folders)
    places = dict.fromkeys([*named, *pictures, root, *folders[:8], root.parent / "coco"])
    return [{"type": "Coco", "annotations": file, "images": place} for place in places if place.is_dir()]


def _pairs(folder: Path) -> Layout | None:
    def guesses(folders: list[Path]) -> list[Guess]:
        targets = _named(_TARGETS, folders)
        inputs = [inner for lq in _named(_INPUTS, folders) for inner in _named(r"^x\d", _folders(lq)) or [lq]]
        inputs.sort(key=lambda lq: "x4" not in lq.name.lower())
        return [guess for gt in targets for lq in inputs if lq.suffix == gt.suffix for guess in _pair_guesses(lq, gt)]

    train, val = _split(_folders(folder))
    found = guesses(train) or guesses(_folders(folder)) or guesses([f for split in train for f in _folders(split)])
    held_out = guesses(val) or guesses([inner for split in val for inner in _folders(split)])
    return Layout("low- and high-quality pairs", "restoration", found, held_out if train else []) if found else None


def _pair_guesses(lq: Path, gt: Path) -> list[Guess]:
    """One for each likely scale. The templates come from the two names that are most alike."""
    source: Guess = {"type": "Paired", "lq": lq, "gt": gt}
    target = next(_image_names(gt), None)
    if target:
        given = max(_image_names(lq), key=lambda name: len(_shared_start([name, target])), default=target)
        shared = len(_shared_start([given, target]))
        templates = {"template": "{}" + given[shared:], "gt_template": "{}" + target[shared:]}
        source |= {key: template for key, template in templates.items() if template != "{}" and shared}
    scales = dict.fromkeys([*map(int, re.findall(r"x([1-9])", lq.name.lower())), 4, 2, 3, 1, 8])
    return [source | {"scale": scale} for scale in scales]


def _image_names(folder: Path) -> Iterator[str]:
    """The names, without endings, of the images in a folder and in those just under it."""
    for place in (folder, *_folders(folder)):
        yield from (entry.stem for entry in _entries(place) if has_image_ending(entry.name))


def _shards(folder: Path) -> Layout | None:
    def guess(shards: list[Path]) -> list[Guess]:
        if not shards:
            return []
        # Only a pattern that takes these shards and no others will do.
        pattern = _shared_start([shard.name for shard in shards]).rstrip("0123456789") + "*.tar"
        exact = sorted(shards[0].parent.glob(pattern)) == shards
        return [{"type": "Tar", "shards": shards[0].parent / pattern if exact else shards}]

    def shards_in_first(folders: list[Path]) -> list[Path]:
        return _named(r"\.tar$", _entries(folders[0])) if folders else []

    shards = shards_in_first([folder])
    if shards:
        train, val = _split(shards)
    else:
        train, val = map(shards_in_first, _split(_folders(folder)))
    if not (train or shards):
        return None
    return Layout("tar shards", "classification", guess(train or shards), guess(val if train else []))
