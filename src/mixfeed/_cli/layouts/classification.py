"""Class folders of images, videos or frames; and tar shards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from mixfeed._cli.layouts import foreign, pictures
from mixfeed._cli.layouts.tree import Guess, Node, Reading, named, pattern_for
from mixfeed._index.listing import bare, split_in

_CAPTION_ENDINGS = ("txt", "caption")
_MOST_FOLDERS_THAT_PAIR = 4
_NO_CLASSES = r"(?<![a-z])(depths?|disparity|normals|flow|thermal|infrared|masks|labels|annotations)(?![a-z])"


def shards(top: Node) -> Iterator[Reading]:
    for folder in top.walk(2):
        found = named(r"\.tar$", folder.files)
        splits = dict.fromkeys(split_in(file.name) for file in found)
        for split in splits:
            files = [file for file in found if split_in(file.name) == split]
            told = split if len(splits) > 1 else folder.split_below(top) or split
            yield Reading("tar", folder, [{"type": "Tar", "shards": pattern_for(files)}], told)


def folders(top: Node) -> Iterator[Reading]:
    """The readings of last resort, in which the folders' names are the labels."""
    inner = top
    while len(inner.folders) == 1 and not (inner.images or inner.videos):
        inner = inner.folders[0]
    splits = [folder for folder in inner.folders if split_in(folder.name)]
    train = [folder for folder in splits if split_in(folder.name) == "train"]
    # Among many classes, "train" is a vehicle.
    is_split = train and (len(inner.folders) <= 4 or not (train[0].images or train[0].videos))
    for root in splits if is_split else [inner if inner.folders or inner is top else inner.parent]:
        yield from _readings(root)


def gives_labels(reading: Reading) -> bool:
    with_pictures = (own for own in reading.labels.folders if any(each.images or each.videos for each in own.walk(3)))
    return len(list(itertools.islice(with_pictures, 2))) > 1 or "captions" in reading.guesses[0]


def _readings(root: Node) -> Iterator[Reading]:
    videos = next((folder for folder in root.walk() if folder.videos), None)
    if videos:
        yield Reading("videos", root, [{"type": "VideoFolder", "root": root} | _captions(videos, videos.videos)])
    images = root.first_images()
    if videos and not images:
        return
    source: Guess = {"type": "ImageFolder", "root": root}
    stills = Reading("folders", root, [source | (_captions(images[0].parent, images) if images else {})])
    stills.doubt = _pairs_among(root.folders)
    yield stills

    frames = pictures.frame_folders(root)
    if not frames:
        return
    clips = source | {"clips": True}
    prefixes = {image.stem.rstrip("0123456789") for image in frames[0].images}
    if len(prefixes) > 1:  # such as img_1.jpg beside flow_x_1.jpg
        clips["template"] = min(prefixes, key=lambda prefix: ("flow" in prefix, prefix)) + "{}"
    if frames[0].parent != root:  # class/video/frame
        stills.is_variant = pictures.are_surely_frames(frames)
        yield Reading("frames", root, [clips])
    else:  # classes' images are often numbered too, but do not look like one another
        is_video = pictures.move_slowly(frames)
        yield Reading("frames", root, [clips], is_variant=not is_video)


def _pairs_among(classes: list[Node]) -> str:
    """Equal names alone do not make pairs, since many classes have a 1.jpg."""
    for first, second in itertools.permutations(classes if len(classes) <= _MOST_FOLDERS_THAT_PAIR else [], 2):
        paired = pictures.pairing(first.first_images(), second.first_images())
        if paired and (named(_NO_CLASSES, [second]) or pictures.show_versions(paired.pairs)):
            return (
                f"the files of {first.name} and {second.name} pair up, so those may be no classes. To read pairs, name "
                "the folders input and target; for other fields, list the files in a table"
            )
    return ""


def _captions(folder: Node, files: list[Node]) -> Guess:
    names = {bare(file.name) for file in files}
    captions = next((file for file in folder.files if file.ending in _CAPTION_ENDINGS and file.stem in names), None)
    return {"captions": f".{captions.ending}"} if captions and not foreign.format_of(captions) else {}
