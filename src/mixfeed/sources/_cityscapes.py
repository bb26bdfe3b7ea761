"""Cityscapes, with its 19 training classes."""

from __future__ import annotations

from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import PathOrUrl, check_choice, check_int
from mixfeed._base.errors import SourceError
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, list_images
from mixfeed._index.matching import Match, Side, complete, fill, strip
from mixfeed._storage import files as storage
from mixfeed.fields import Mask
from mixfeed.sources._indexed import Storage, with_storage_arguments
from mixfeed.sources._segmentation import Masked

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


@with_storage_arguments
class Cityscapes(Masked):
    """Cityscapes, whether or not each download was unpacked into a folder of its own.

    Samples have ``image``, ``id`` and ``mask``, int64 ``(1024, 2048)``, with labels from 0 to 18.

    Args:
        root: The folder that holds ``leftImg8bit`` and ``gtFine``, or ``leftImg8bit_trainvaltest`` and the like.
        split: ``"train"``, ``"val"``, ``"test"`` or, with coarse labels, ``"train_extra"``.
        mode: ``"fine"`` or ``"coarse"``.
        ignore_index: The label of all other ids, and of padding.
        {storage}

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
        split: str = "train",
        mode: str = "fine",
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
        self._set_labels(Mask(ignore_index)._with(_table=table))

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
