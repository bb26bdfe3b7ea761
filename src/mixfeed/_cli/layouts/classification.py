"""Class folders, lists and tar shards."""

from __future__ import annotations

import re

from mixfeed._cli.layouts import foreign
from mixfeed._cli.layouts.tree import Guess, Layout, Node, by_split, named, pattern_for
from mixfeed._index.classes import in_order_of_numbers
from mixfeed._index.listing import bare

_CAPTION_ENDINGS = ("txt", "caption")
_LIST_LINE = re.compile(r"(?im)^.*\.(jpe?g|png|bmp|webp|tiff?)[\"']?[\s,;]+\d+\s*$")


def from_file(file: Node) -> Layout:
    if ".tar" in file.name.lower() or file.ending == "tgz":
        return Layout("a tar shard", "classification", [{"type": "Tar", "shards": file}])
    return Layout("a list of images", "classification", _list_guesses(file))


def _list_guesses(file: Node) -> list[Guess]:
    beside, above = file.parent, file.parent.parent
    roots = dict.fromkeys([beside, beside / file.stem, above / file.stem, above, *named("image|img", beside.folders)])
    return [{"type": "ImageList", "file": file, "root": root} for root in roots if root.kind == "folder"]


def folders(inner: Node, top: Node) -> Layout:
    """``inner`` is ``top``, or what its lone folders wrap."""
    train, val = by_split(inner.folders)
    is_split = train and (len(inner.folders) <= 4 or not train[0].images)  # among many classes, "train" is a vehicle
    root = train[0] if is_split else inner if inner.folders or inner is top else inner.parent
    is_labelled = len(root.folders) > 1
    lists = [
        file for folder in top.walk(2) for file in named(r"\.txt$", folder.files)[:8] if _LIST_LINE.match(file.start())
    ]
    if lists and not is_labelled:
        train, val = by_split(lists)
        return Layout("a list of images", "classification", _list_guesses((train or lists)[0]), _first_list(val))

    source = _folder_guess(root)
    foreign.refuse_any(top.walk(), images_are_labelled=is_labelled or "captions" in source)
    held_out = [_folder_guess(val[0])] if is_split and val else []
    return Layout("an image folder", "classification", [source], held_out)


def _first_list(files: list[Node]) -> list[Guess]:
    return _list_guesses(files[0]) if files else []


def _folder_guess(root: Node) -> Guess:
    source: Guess = {"type": "ImageFolder", "root": root}
    ordered = in_order_of_numbers([folder.name for folder in root.folders])
    if ordered:
        source["classes"] = ordered
    home = next((folder for folder in root.walk() if folder.images), root)
    names = {bare(image.name) for image in home.images}
    for file in home.files:
        if file.ending in _CAPTION_ENDINGS and file.stem in names:
            foreign.refuse(file)
            return source | {"captions": f".{file.ending}"}
    return source


def shards(folder: Node) -> Layout | None:
    def guess(files: list[Node]) -> list[Guess]:
        return [{"type": "Tar", "shards": pattern_for(files)}] if files else []

    def shards_in_first(folders: list[Node]) -> list[Node]:
        return named(r"\.tar$", folders[0].files) if folders else []

    found = shards_in_first([folder])
    train, val = by_split(found) if found else map(shards_in_first, by_split(folder.folders))
    if not (train or found):
        return None
    return Layout("tar shards", "classification", guess(train or found), guess(val if train else []))
