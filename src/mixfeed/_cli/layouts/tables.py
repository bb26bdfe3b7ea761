"""CSV, JSON Lines, Parquet, and lists of paths with labels."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mixfeed._cli.layouts import foreign
from mixfeed._cli.layouts.tree import PREDICTIONS, Guess, Node, Reading, named, pattern_for

TABLE_ENDINGS = r"\.(csv|tsv|jsonl|ndjson|parquet|pq)$"
PICTURE_NAME = r"(?i)\.(jpe?g|png|bmp|webp|tiff?|mp4|avi|mkv|mov|webm)\b"

_NO_DATA = r"submission|^class|label_?map|categor|synset|split|^names"
_LIST_LINE = re.compile(rf"(?m)^.*{PICTURE_NAME.removeprefix('(?i)')}[\"']?[\s,;]+\d+\s*$", re.I)
_FILES_LOOKED_AT = 8


def tables(top: Node) -> Iterator[Reading]:
    for folder in top.walk(3):
        shards: dict[str, list[Node]] = {}
        for file in named(TABLE_ENDINGS, folder.files):
            if not re.search(_NO_DATA, file.name.lower()):
                shards.setdefault(re.sub(r"\d+(-of-\d+.*)?(?=\.\w+$)", "", file.name), []).append(file)
        for files in list(shards.values())[:_FILES_LOOKED_AT]:
            if not foreign.format_of(files[0]) and not files[0].start().lower().startswith("pixel value"):
                yield table(files)
        lists = named(r"\.txt$", folder.files)[:_FILES_LOOKED_AT]
        yield from (image_list(file) for file in lists if _LIST_LINE.match(file.start()))


def table(files: list[Node]) -> Reading:
    source: Guess = {"type": "Table", "path": pattern_for(files)}
    beside = files[0].parent
    roots = [*beside.folders[:8], *beside.parent.folders[:8], beside.parent]
    keys = set(re.findall(r"\w+", files[0].start()[:1000].lower()))
    has_scored_boxes = keys & {"score", "scores", "confidence", "conf"} and keys & {"bbox", "xmin", "x_min", "x1"}
    guesses = [source] + [source | {"root": root} for root in roots if root != beside]
    return Reading("table", files[0], guesses, doubt=PREDICTIONS if has_scored_boxes else "")


def image_list(file: Node) -> Reading:
    beside, above = file.parent, file.parent.parent
    roots = dict.fromkeys([beside, beside / file.stem, above / file.stem, above, *named("image|img", beside.folders)])
    guesses = [{"type": "ImageList", "file": file, "root": root} for root in roots if root.kind == "folder"]
    return Reading("list", file, guesses)
