"""CSV, JSON Lines and Parquet."""

from __future__ import annotations

import re

from mixfeed._cli.layouts import foreign
from mixfeed._cli.layouts.tree import Guess, Layout, Node, by_split, named, pattern_for
from mixfeed._index.listing import TEST, TRAIN, VALIDATION

_ENDINGS = r"\.(csv|tsv|jsonl|ndjson|parquet|pq)$"
_NO_DATA = r"submission|^class|label_?map|categor|synset|split|^names"


def from_file(file: Node) -> Layout | None:
    return _layout([file], []) if named(_ENDINGS, [file]) or file.ending == "json" else None


def tables(folder: Node) -> Layout | None:
    places = [folder, *named(f"^data$|^meta|^annotations$|^labels$|{TRAIN}|{VALIDATION}", folder.folders)]
    places += [split for data in named("^data$", places) for split in data.folders]
    files = [
        file for place in places for file in named(_ENDINGS, place.files) if not re.search(_NO_DATA, file.name.lower())
    ]
    train, val = by_split(files, folder)
    chosen = train or [file for file in files if file not in val and not re.search(TEST, file.name.lower())] or files
    has_class_folders = len([inner for inner in folder.folders if inner.images and inner not in places]) > 2
    if not chosen or (has_class_folders and not re.search(r"(?i)\.(jpe?g|png|webp|tiff?)\b", chosen[0].start())):
        return None
    if foreign.format_of(chosen[0]):
        return None  # labels that can be read may yet be found
    return _layout(_same_table(chosen), _same_table(val) if train and val else [])


def _same_table(files: list[Node]) -> list[Node]:
    """The first file, and the other shards of it."""
    return [file for file in files if re.sub(r"\d+", "", file.path) == re.sub(r"\d+", "", files[0].path)]


def _layout(train: list[Node], val: list[Node]) -> Layout:
    return Layout("a table", "classification", _guesses(train), _guesses(val) if val else [])


def _guesses(files: list[Node]) -> list[Guess]:
    """One for each folder that might hold the images."""
    source: Guess = {"type": "Table", "path": pattern_for(files)}
    beside = files[0].parent
    is_for_val = bool(re.search(VALIDATION, files[0].name.lower()))
    folders = [*beside.image_folders(), *beside.parent.folders[:8], beside.parent]
    folders.sort(key=lambda folder: not re.search(VALIDATION if is_for_val else TRAIN, folder.name.lower()))
    return [source] + [source | {"root": folder} for folder in dict.fromkeys(folders) if folder != beside]
