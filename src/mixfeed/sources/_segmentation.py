"""Images with a class for every pixel: folders of masks, and Cityscapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import ByNumber, Classes, Missing, PathOrUrl, check_choice, check_flag, check_int
from mixfeed._base.errors import SourceError
from mixfeed._index.classes import check_classes
from mixfeed._index.columns import Columns, identity_of, offsets_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, list_images
from mixfeed._index.lists import read_lines, unquote
from mixfeed._index.matching import Match, Side, check_template, complete, fill, list_sides, strip
from mixfeed._storage import files as storage
from mixfeed.fields import Mask
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._frame_folders import (
    Listed,
    find_videos,
    frame_columns,
    frames_in,
    listed_videos,
    measure_videos,
    pack_frames,
)
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._masks import look_at_masks, mask_kind, mask_reader
from mixfeed.sources._records import LocatedFile, Record
from mixfeed.sources._source import Storage

_CLASSES = {  # stored id: name and colour, in the order of the training labels
    7: ("road", (128, 64, 128)),
    8: ("sidewalk", (244, 35, 232)),
    11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)),
    13: ("fence", (190, 153, 153)),
    17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)),
    20: ("traffic sign", (220, 220, 0)),
    21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)),
    23: ("sky", (70, 130, 180)),
    24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)),
    26: ("car", (0, 0, 142)),
    27: ("truck", (0, 0, 70)),
    28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)),
    32: ("motorcycle", (0, 0, 230)),
    33: ("bicycle", (119, 11, 32)),
}
_ARCHIVES = {  # the folders that the official downloads unpack to
    "leftImg8bit": ("leftImg8bit_trainvaltest", "leftImg8bit_trainextra"),
    "gtFine": ("gtFine_trainvaltest",),
    "gtCoarse": ("gtCoarse",),
}


class Masked(Indexed):
    """Images under one folder, and their masks under another."""

    _images: str
    _masks: str
    ignore_index: int

    @staticmethod
    def _indexed(pairs: Sequence[tuple[str, str]]) -> tuple[Columns, dict[str, Any]]:
        images, masks = zip(*pairs)
        columns = pack_strings("names", images) | pack_strings("masks", masks)
        return columns, {"identity": identity_of(columns, "names")}

    def _set_labels(self, kind: Mask) -> None:
        self.ignore_index = kind.ignore_index
        self.schema = schema_of(mask=kind)

    def record(self, index: int) -> Record:
        name = self._names.string(index)
        image = storage.file_in(self._images, name)
        mask = storage.file_in(self._masks, self._rows["masks"].string(index))
        return {"image": LocatedFile(image), "mask": LocatedFile(mask, to_values=self._to_values), "id": name}


class MaskFolder(Masked):
    """A folder of images and a folder of masks with the same names, as in Pascal VOC and ADE20K.

    Samples have ``image``, ``id`` (the image's relative path) and ``mask``, int64 ``(H, W)``. Palette, grey and 16-bit
    masks all give the values that they store. Masks that are only black and white, as JPEGs or with soft edges too,
    give 0 and 1.

    Args:
        images: The folder of images, at any depth.
        masks: The folder of masks. It may be the images' own, if the templates tell them apart.
        names: A text file with a line for each image to use, such as VOC's ``ImageSets/Segmentation/train.txt``.
        clips: Each folder of frames is a sample, as in DAVIS and YouTube-VOS, and ``names`` lists folders. ``mask`` is
            ``(T, H, W)``, and is all ``ignore_index`` in a frame that has none.
        template: A mask's name, with ``{}`` for its image's. Endings are left out of both.
        image_template: The part of an image's name that stands for ``{}``, such as ``"{}_sat"``.
        colours: For masks that are painted: each label's ``(red, green, blue)`` or ``"#rrggbb"``, as a list; or a
            mapping from colours to labels, or from classes' names to colours. Any other colour is an error.
        channel: ``"red"``, ``"green"``, ``"blue"`` or ``"alpha"``, for masks that lie in one channel.
        threshold: Values from this up become 1, and the others 0.
        label_map: Stored value -> label. Values that it lacks are unchanged, so ``{}`` keeps them all.
        reduce_zero_label: Ignore the value 0 and lower the others by one, as ADE20K needs. ``label_map`` comes first.
        ignore_index: The label of padding.
        classes: The name of each label.
        missing: ``"error"``, or ``"skip"`` to leave out unpaired files.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``MaskFolder("JPEGImages", "SegmentationClass", names="ImageSets/Segmentation/val.txt")``
    """

    _folders_above_frames = 1

    def __init__(
        self,
        images: PathOrUrl,
        masks: PathOrUrl,
        *,
        names: PathOrUrl | None = None,
        clips: bool = False,
        template: str = "{}",
        image_template: str = "{}",
        colours: Any = None,
        channel: Literal["red", "green", "blue", "alpha"] | None = None,
        threshold: int | None = None,
        label_map: ByNumber[int] | None = None,
        reduce_zero_label: bool = False,
        ignore_index: int = 255,
        classes: Classes | None = None,
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._images = self._locations.folder("MaskFolder's images", images)
        self._masks = self._locations.folder("MaskFolder's masks", masks)
        listing = None if names is None else self._locations.file("MaskFolder's names", names)
        templates = check_template("image_template", image_template), check_template("template", template)
        check_choice("missing", missing, ("error", "skip"))
        self._caches_frames = self._gives_clips = check_flag("clips", clips)
        space = check_classes(classes)
        self._to_values, painted_classes = mask_reader(colours, channel)
        kind = mask_kind(
            check_int("ignore_index", ignore_index),
            label_map,
            check_flag("reduce_zero_label", reduce_zero_label),
            None if threshold is None else check_int("threshold", threshold, least=1),
        )
        self._set_labels(kind)

        key = ["MaskFolder", self._images, self._masks, listing, templates, missing, *(["clips"] if clips else [])]
        self._open(self._images, key, lambda build_log: self._build(listing, templates, missing, build_log))
        self.classes = space.names if space else painted_classes
        if clips:
            look_at_masks(self, self._mask_among_all, self._index.columns["first masks"].item(-1))
        else:
            look_at_masks(self, lambda row: Masked.record(self, row)["mask"])

    def record(self, index: int) -> Record:
        if not self._gives_clips:
            return super().record(index)
        frames, masks = (frames_in(self._rows[name], index) for name in ("frames", "masks"))
        size = self._index.columns["sizes"][index]
        return {
            "image": FrameFiles.named(frames, functools.partial(storage.file_in, self._images), size),
            "mask": FrameFiles.named(masks, functools.partial(storage.file_in, self._masks), to_values=self._to_values),
            "id": self._names.string(index),
        }

    def _mask_among_all(self, number: int) -> LocatedFile:
        """Counting through every video's masks."""
        firsts = self._index.columns["first masks"]
        row = int(firsts.searchsorted(number, "right")) - 1
        names = [name for name in frames_in(self._rows["masks"], row) if name]
        return LocatedFile(storage.file_in(self._masks, names[number - firsts[row]]), to_values=self._to_values)

    def _build(
        self, listing: str | None, templates: tuple[str, str], missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        images, masks = sides = list_sides((self._images, self._masks), templates, missing, build_log)
        image_template, template = templates
        if images.names is masks.names:
            raise SourceError("its images and its masks are the same files. Tell them apart with template='{}_mask'.")

        def mask_of(image: str | None) -> str | None:
            core = image and strip(image_template, bare(image))
            return core and masks.find(fill(template, core), ".png")

        if self._gives_clips:
            return self._build_clips(sides, listing, image_template, mask_of, missing, build_log)
        chosen = _chosen(images, listing, image_template, build_log)
        matches = (Match(image, mask_of(image), called) for image, called in chosen)
        advice = "Check template=, or name the images to use with names="
        if all("/" in name for name in images.names):
            advice = f"If the folders are videos, pass clips=True. {advice}"
        pairs = complete(matches, sides, listed=bool(listing), missing=missing, advice=advice, build_log=build_log)
        return self._indexed(pairs)

    def _build_clips(
        self,
        sides: tuple[Side, Side],
        listing: str | None,
        image_template: str,
        mask_of: Callable[[str], str | None],
        missing: Missing,
        build_log: BuildLog,
    ) -> tuple[Columns, dict[str, Any]]:
        """A frame needs no mask, but a video needs one, and each mask needs its frame."""
        images, masks = sides
        videos = find_videos(images.place, images.names, "image_template", image_template, build_log)
        chosen = [Listed(video, None, f"{images.place}/{video}") for video in videos]
        if listing:
            chosen = listed_videos(listing, Side(images.place, list(videos)), build_log)
        own_masks = {video: [mask_of(frame) or "" for frame in videos[video]] for video, _, _ in chosen if video}
        claimed = {mask for own in own_masks.values() for mask in own}

        def matches() -> Iterator[Match]:
            for video, _, called in chosen:
                yield Match(video, video if video and any(own_masks[video]) else None, called)
            for mask in masks.names:
                if mask not in claimed and (not listing or mask.rpartition("/")[0] in own_masks):
                    yield Match(None, mask, f"{masks.place}/{mask}")

        advice = "Check template=, or name the videos to use with names="
        pairs = complete(matches(), sides, listed=True, missing=missing, advice=advice, build_log=build_log)
        names = [video for video, _ in pairs]
        frames = [videos[name] for name in names]
        blob_of = functools.partial(storage.file_in, self._images)
        columns = pack_strings("names", names) | pack_frames("masks", map(own_masks.__getitem__, names))
        columns["first masks"] = offsets_of(sum(map(bool, own_masks[name])) for name in names)
        columns |= frame_columns(frames, measure_videos(frames, blob_of, self._interpretation.exif, build_log))
        return columns, {"identity": identity_of(columns, "names", "lengths")}


def _chosen(images: Side, listing: str | None, template: str, build_log: BuildLog) -> list[tuple[str | None, str]]:
    """Each image that is wanted, or None if it is absent, and what a message calls it."""
    if listing is None:
        return [(name, f"{images.place}/{name}") for name in images.names]
    lines = [(number, unquote(line)) for number, line in read_lines(listing, build_log)]
    return [
        (images.find(bare(line), line) or images.find(fill(template, line)), f"{line!r} (line {number})")
        for number, line in lines
    ]


class Cityscapes(Masked):
    """Cityscapes, whether or not each download was unpacked into a folder of its own.

    Samples have ``image``, ``id`` and ``mask``, int64 ``(1024, 2048)``, with labels from 0 to 18.

    Args:
        root: The folder that holds ``leftImg8bit`` and ``gtFine``, or ``leftImg8bit_trainvaltest`` and the like.
        split: ``"train"``, ``"val"``, ``"test"`` or, with coarse labels, ``"train_extra"``.
        mode: ``"fine"`` or ``"coarse"``.
        ignore_index: The label of all other ids, and of padding.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Attributes:
        classes: The 19 names.
        colors: The official (red, green, blue) of each.

    Example:
        ``Cityscapes("cityscapes", split="val")``
    """

    def __init__(
        self,
        root: PathOrUrl,
        *,
        split: Literal["train", "val", "test", "train_extra"] = "train",
        mode: Literal["fine", "coarse"] = "fine",
        ignore_index: int = 255,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        root = self._locations.folder("Cityscapes' root", root)
        check_choice("split", split, ("train", "val", "test", "train_extra"))
        labels = "gtFine" if check_choice("mode", mode, ("fine", "coarse")) == "fine" else "gtCoarse"
        self._images = _split_folder(root, "leftImg8bit", split)
        self._masks = _split_folder(root, labels, split)
        classes = [name for name, _ in _CLASSES.values()]
        self.colors = [colour for _, colour in _CLASSES.values()]
        ignore_index = check_int("ignore_index", ignore_index)
        if 0 <= ignore_index < len(_CLASSES):
            raise SourceError(f"ignore_index={ignore_index} is the label of {classes[ignore_index]!r}. Use another.")
        table = np.full(256, ignore_index, np.int64)
        table[list(_CLASSES)] = range(len(_CLASSES))
        self._set_labels(Mask(ignore_index).replace(table=table))

        def build(build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
            def side(folder: str, template: str) -> Side:
                return Side(folder, [name for name in list_images(folder, build_log) if strip(template, bare(name))])

            image_name, mask_name = "{}_leftImg8bit", f"{{}}_{labels}_labelIds"
            images, masks = sides = side(self._images, image_name), side(self._masks, mask_name)
            frames = ((name, strip(image_name, bare(name)) or "") for name in images.names)
            matches = (
                Match(name, masks.find(fill(mask_name, frame)), f"{images.place}/{name}") for name, frame in frames
            )
            advice = "Unpack the missing files, or remove their partners"
            return self._indexed(
                complete(matches, sides, listed=False, missing=None, advice=advice, build_log=build_log)
            )

        self._open(root, ["Cityscapes", self._images, self._masks], build)
        self.classes = classes


def _split_folder(root: str, kind: str, split: str) -> str:
    candidates = [f"{kind}/{split}", *(f"{archive}/{kind}/{split}" for archive in _ARCHIVES[kind])]
    for candidate in candidates:
        if storage.kind_of(folder := storage.join(root, candidate)):
            return folder
    raise SourceError(f"Cityscapes({root}) has no folder {' or '.join(candidates)}. Check root, split and mode.")
