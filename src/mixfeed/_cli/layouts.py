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

_TRAIN, _VAL = r"(?<![a-z])train(ing)?(?![a-z])", r"(?<![a-z])val(id|idation)?(?![a-z])"
_TARGETS, _INPUTS = r"(?<![a-z])(hr|gt|hq)(mod\d+)?(?![a-z])", r"(?<![a-z])(lr|lq)(bic)?(x\d)?(?![a-z])"
_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


@dataclass
class Layout:
    description: str
    job: str
    """``classification``, ``detection``, ``segmentation`` or ``restoration``."""
    train: list[Guess]
    """Guesses, the likeliest first."""
    val: list[Guess]


def recognise(path: Path) -> Layout:
    """The first layout that fits, looking also inside a lone wrapper folder such as ``VOCdevkit``."""
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if path.is_file():
        return _file(path)
    recognisers: list[Callable[[Path], Layout | None]] = [_cityscapes, _voc, _masks, _coco, _pairs, _shards]
    for folder in _unwrapped(path):
        for recogniser in recognisers:
            if layout := recogniser(folder):
                return layout
    train, val = ([{"type": "ImageFolder", "root": root} for root in roots[:1]] for roots in _split(_folders(path)))
    whole = [{"type": "ImageFolder", "root": path}]
    return Layout("an image folder", "classification", train or whole, val if train else [])


def first_that_opens(guesses: Iterable[Guess]) -> tuple[Guess, Any]:
    """The guess, with any option that its error asked for, and its source. Raises the first error if none opens."""
    errors = []
    for guess in guesses:
        while True:
            try:
                return guess, getattr(sources, guess["type"])(**{k: v for k, v in guess.items() if k != "type"})
            except SourceError as error:
                mended = guess | remedy_of(error)
                if mended == guess:
                    errors.append(error)
                    break
                guess = mended
    raise errors[0]


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_litter(entry.name)) if folder.is_dir() else []


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _named(pattern: str, paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if re.search(pattern, path.name.lower())]


def _shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)


def _split(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    return _named(_TRAIN, paths), _named(_VAL, paths)


def _unwrapped(folder: Path) -> Iterator[Path]:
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


def _cityscapes(folder: Path) -> Layout | None:
    if not (images := _named(r"^leftimg8bit(_trainvaltest)?$", _folders(folder))):
        return None
    has_val = (images[0] / "val").is_dir() or (images[0] / "leftImg8bit/val").is_dir()
    train, val = ([{"type": "Cityscapes", "root": folder, "split": split}] for split in ("train", "val"))
    return Layout("Cityscapes", "segmentation", train, val if has_val else [])


def _voc(folder: Path) -> Layout | None:
    images, masks = folder / "JPEGImages", folder / "SegmentationClass"
    if not (images.is_dir() and masks.is_dir()):
        return None
    source: Guess = {"type": "MaskFolder", "images": images, "masks": masks}
    source |= {"classes": _VOC_CLASSES.split()} if re.fullmatch(r"VOC20\d\d", folder.name) else {}
    lists = (folder / "ImageSets/Segmentation" / name for name in ("train.txt", "val.txt"))
    train, val = ([source | {"names": file}] if file.is_file() else [] for file in lists)
    return Layout("Pascal VOC", "segmentation", train or [source], val if train else [])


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

    train, val = ([guess(split.name) for split in splits[:1]] for splits in _split(_folders(masks[0])))
    return Layout(
        "ADE20K" if is_ade else "images with masks", "segmentation", train or [guess("")], val if train else []
    )


def _coco(folder: Path) -> Layout | None:
    def splits(file: Path) -> str:
        return (file.name if file.parent == folder else f"{file.parent.name}/{file.name}").lower()

    places = [folder, *_named(f"^annotations$|{_TRAIN}|{_VAL}", _folders(folder))]
    files = [file for place in places for file in _named(r"\.json$", _entries(place)) if _looks_like_coco(file)]
    if not files:
        return None
    files.sort(key=lambda file: not re.search("instances|lvis", file.name))
    train, val = ([file for file in files if re.search(pattern, splits(file))] for pattern in (_TRAIN, _VAL))
    held_out = [file for file in val if train and file != train[0]]
    return Layout(
        "COCO", "detection", _coco_guesses((train or files)[0]), _coco_guesses(held_out[0]) if held_out else []
    )


def _looks_like_coco(file: Path) -> bool:
    with open(file, "rb") as opened:
        start = opened.read(1 << 16).replace(b"\0", b"")
    return bool(re.search(rb'"(images|annotations|categories)"\s*:\s*\[', start))


def _coco_guesses(file: Path) -> list[Guess]:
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
    source: Guess = {"type": "Paired", "lq": lq, "gt": gt}
    if target := next(_image_names(gt), None):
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

    if shards := _named(r"\.tar$", _entries(folder)):
        train, val = _split(shards)
    else:
        train, val = (_named(r"\.tar$", _entries(found[0])) if found else [] for found in _split(_folders(folder)))
    if not (train or shards):
        return None
    return Layout("tar shards", "classification", guess(train or shards), guess(val if train else []))
