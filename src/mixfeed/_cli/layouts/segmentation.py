"""Images with masks."""

from __future__ import annotations

import re

from mixfeed._cli.layouts.tree import Guess, Layout, Node, by_split, named
from mixfeed._index.listing import bare

_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_MASK_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|labels?|gt)$", re.I)
_FILES_LOOKED_AT = 200


def cityscapes(folder: Node) -> Layout | None:
    images = named(r"^leftimg8bit(_trainvaltest)?$", folder.folders)
    if not images:
        return None
    has_val = (images[0] / "val").kind or (images[0] / "leftImg8bit/val").kind
    source: Guess = {"type": "Cityscapes", "root": folder}
    val = [source | {"split": "val"}] if has_val else []
    return Layout("Cityscapes", "segmentation", [source | {"split": "train"}], val)


def voc_masks(folder: Node) -> Layout | None:
    source: Guess = {"type": "MaskFolder", "images": folder / "JPEGImages", "masks": folder / "SegmentationClass"}
    if not (source["images"].kind and source["masks"].kind):
        return None
    if re.fullmatch(r"VOC20\d\d", folder.name):
        source["classes"] = _VOC_CLASSES.split()

    def listed(split: str) -> list[Guess]:
        names = folder / f"ImageSets/Segmentation/{split}.txt"
        return [source | {"names": names}] if names.kind else []

    train = listed("train")
    return Layout("Pascal VOC", "segmentation", train or [source], listed("val") if train else [])


def masks(folder: Node) -> Layout | None:
    """``images`` beside a folder of masks. Splits may lie inside both, as ADE20K's do, or around them."""
    sides = _sides(folder)
    if sides is None:
        train, val = (
            [_guess(*sides) for split in splits if (sides := _sides(split))] for splits in by_split(folder.folders)
        )
        return Layout("images with masks", "segmentation", train, val) if train else None
    images, masks = sides
    is_ade = folder.name.startswith("ADEChallenge") or (folder / "objectInfo150.txt").kind

    def guess(split: str) -> Guess:
        return _guess(images / split, masks / split) | ({"reduce_zero_label": True} if is_ade else {})

    description = "ADE20K" if is_ade else "images with masks"
    training, validation = by_split(masks.folders)
    if not training:
        return Layout(description, "segmentation", [guess("")])
    return Layout(
        description, "segmentation", [guess(training[0].name)], [guess(split.name) for split in validation[:1]]
    )


def masks_beside(top: Node) -> Layout | None:
    """``a.tif`` with ``a_mask.tif``."""

    def guesses(folders: list[Node]) -> list[Guess]:
        return [guess for folder in folders if "template" in (guess := _guess(folder, folder))]

    train, val = map(guesses, by_split(top.folders))
    found = train or guesses([top])
    return Layout("images with masks", "segmentation", found, val if train else []) if found else None


def masks_alone(folder: Node) -> Layout:
    """The images are still to be named."""
    return Layout("images with masks", "segmentation", [{"type": "MaskFolder", "images": folder, "masks": folder}])


def _sides(folder: Node) -> tuple[Node, Node] | None:
    images = named(r"^(images?|imgs?|img_dir)$", folder.folders)
    candidates = named(r"^(masks?|labels?|annotations|ann_dir)$", folder.folders)
    masks = [place for place in candidates if any(inner.images for inner in place.walk(1))]
    return (images[0], masks[0]) if images and masks else None


def _guess(images: Node, masks: Node) -> Guess:
    source: Guess = {"type": "MaskFolder", "images": images, "masks": masks}
    home = next((folder for folder in masks.walk(1) if folder.images), masks)
    names = [bare(file.name) for file in home.images[:_FILES_LOOKED_AT]]
    suffixes = [found[0] for name in names if (found := _MASK_SUFFIX.search(name))]
    if len(suffixes) <= len(names) / 3:
        return source
    source["template"] = "{}" + suffixes[0]
    core = next(name for name in names if name.endswith(suffixes[0])).removesuffix(suffixes[0])
    theirs = (bare(file.name) for folder in images.walk(1) for file in folder.images)
    image = min((name for name in theirs if name.startswith(core) and not name.endswith(suffixes[0])), default=None)
    if image is None:  # the images have the suffix too
        return {key: value for key, value in source.items() if key != "template"}
    return source | ({} if image == core else {"image_template": "{}" + image.removeprefix(core)})
