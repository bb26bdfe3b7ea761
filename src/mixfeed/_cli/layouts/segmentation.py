"""Images or frames with masks."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from mixfeed._base.errors import SourceError
from mixfeed._base.text import decode
from mixfeed._cli.layouts import pictures
from mixfeed._cli.layouts.tree import Guess, Node, Reading, named
from mixfeed._index.listing import split_in, split_named

_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_IMAGES = r"image|img|photo|frames"
_MASKS = r"mask|label|annot|ann_dir|segm|trimap"
_MASK_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|labels?|gt)$", re.I)
_MOST_UNNAMED_FOLDERS = 6


def cityscapes(top: Node) -> Iterator[Reading]:
    for folder in top.walk(2):
        for images in named(r"^leftimg8bit(_trainvaltest)?$", folder.folders)[:1]:
            if not folder.name.lower().startswith("leftimg8bit"):
                for split in named("^(train|val)$", images.walk(2)):
                    source = {"type": "Cityscapes", "root": folder, "split": split.name}
                    yield Reading("cityscapes", folder, [source], split.name)


def masks(top: Node) -> Iterator[Reading]:
    """A folder of masks beside the images', or ``a_mask.png`` beside ``a.jpg``."""
    for folder in top.walk(3):
        if named("^leftimg8bit", folder.folders):
            continue
        inner = folder.folders
        sides = inner if len(inner) <= _MOST_UNNAMED_FOLDERS else named(f"{_IMAGES}|{_MASKS}", inner)
        for images, labels in itertools.permutations(sides, 2):
            if split_in(images.name) == split_in(labels.name):
                yield from _side_by_side(folder, images, labels)

        suffixed = [file for file in folder.images if _MASK_SUFFIX.search(file.stem)]
        paired = pictures.pairing([file for file in folder.images if not _MASK_SUFFIX.search(file.stem)], suffixed)
        if paired and len(suffixed) > len(folder.images) / 3:
            yield Reading("masks", folder, [_guess(folder, folder, paired) | _legend(folder)])


def masks_alone(top: Node, images: Node) -> Iterator[Reading]:
    """For images that the user has named."""
    while len(top.folders) == 1 and not top.images and not (images / top.folders[0].name).kind:
        top = top.folders[0]
    for own_images, labels in _splits(images, top):
        paired = pictures.pairing(own_images.first_images(), labels.first_images())
        yield from _readings(top.parent, labels, _guess(own_images, labels, paired))


def _side_by_side(home: Node, images: Node, labels: Node) -> Iterator[Reading]:
    is_named = named(_IMAGES, [images]) and not named(_MASKS, [images]) and named(_MASKS, [labels])
    for own_images, own_labels in _splits(images, labels):
        sides = own_images.first_images(), own_labels.first_images()
        are_panoptic = (own_labels.parent / f"{own_labels.name}.json").kind
        if not all(sides) or are_panoptic or not (is_named or pictures.are_masks(sides[1][:1])):
            continue
        paired = pictures.pairing(*sides)
        if is_named or (paired and pictures.are_photos_with_masks(paired.pairs)):
            yield from _readings(home, own_labels, _guess(own_images, own_labels, paired))


def _splits(images: Node, labels: Node) -> list[tuple[Node, Node]]:
    """Splits may lie inside both folders, as ADE20K's do, and so may DAVIS's resolutions."""
    inner = [folder for folder in labels.folders if split_named(folder.name) or named(r"^(480p|full-res)", [folder])]
    return [(images / folder.name, folder) for folder in inner if (images / folder.name).kind] or [(images, labels)]


def _guess(images: Node, labels: Node, paired: pictures.Pairing | None) -> Guess:
    templates = zip(("image_template", "template"), paired.templates if paired else ())
    return {"type": "MaskFolder", "images": images, "masks": labels} | {k: own for k, own in templates if own != "{}"}


def _readings(home: Node, labels: Node, source: Guess) -> Iterator[Reading]:
    """``home`` holds the lists and the legend, if there are any."""
    of_objects = labels.name == "SegmentationObject"
    if not of_objects:
        source |= _legend(home)
    if home.name.startswith("ADEChallenge") or (home / "objectInfo150.txt").kind:
        source["reduce_zero_label"] = True
    lists = named(r"^(segmentation|20\d\d)$", (home / "ImageSets").folders)[-1:]
    names = {file.stem: file for folder in lists for file in named(r"^(train|val)\.txt$", folder.files)}
    frames = pictures.frame_folders(source["images"])
    stills_give_way = of_objects or bool(frames and pictures.are_surely_frames(frames))
    for split, file in names.items() if "train" in names else [(None, None)]:
        listed = source | ({"names": file} if file else {})
        if frames:
            yield Reading("masked-frames", labels, [listed | {"clips": True}], split)
        if not (frames and file):
            yield Reading("masks", labels, [listed], split, is_variant=stills_give_way)


def _legend(home: Node) -> Guess:
    """The classes: from CVAT's labelmap.txt, with their colours; from Roboflow's _classes.csv; or VOC's own."""
    for file in named(r"^(labelmap\.txt|_classes\.csv)$", home.files):
        text = decode(file.read(), file)
        if file.name.lower() == "labelmap.txt":
            return _label_map(file, text)
        numbered = re.findall(r'(?m)^ *"?(\d+)(?:\.0+)?"? *[,;\t|] *("[^"\n]+"|[^,;\t|\n]+)', text)
        if numbered and [int(value) for value, _ in numbered] == list(range(len(numbered))):
            return {"classes": [name.strip('" ') for _, name in numbered]}
    return {"classes": _VOC_CLASSES.split()} if re.fullmatch(r"VOC20\d\d", home.name) else {}


def _label_map(file: Node, text: str) -> Guess:
    """A line that was passed over would shift every later label."""
    classes, colours = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            found = re.match(r"([^:]+): *(\d+) *, *(\d+) *, *(\d+) *(?::|$)", line)
            if found is None:
                raise SourceError(f"Line {number} of {file} is not a name and a colour, as in leaf:20,200,90::.")
            classes.append(found[1].strip())
            colours.append([int(level) for level in found.groups()[1:]])
    return {"classes": classes, "colours": colours} if classes else {}
