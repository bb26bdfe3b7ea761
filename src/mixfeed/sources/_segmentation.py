"""Images with a class for every pixel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.annotations import ByNumber, PathOrUrl
from mixfeed._base.checks import check_choice, check_flag, check_int
from mixfeed._base.errors import SourceError
from mixfeed._index.classes import check_classes
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import list_images
from mixfeed._index.lists import read_lines, unquote
from mixfeed._index.pairing import Match, Side, bare, check_template, complete, fill
from mixfeed._sample.record import PictureFile, Record
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed.fields import Mask
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments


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

    def _set_labels(self, ignore_index: int, table: np.ndarray | None) -> None:
        """``table`` has the label of each stored value."""
        self.ignore_index = ignore_index
        self._schema = schema_of(mask=Mask(ignore_index)._with(_table=table))

    def _record(self, row: int) -> Record:
        name = self._names.string(row)
        image = Extent(storage.join(self._images, name))
        mask = Extent(storage.join(self._masks, self._rows["masks"].string(row)))
        return {"image": PictureFile(image), "mask": PictureFile(mask), "id": name}


@with_storage_arguments
class MaskFolder(Masked):
    """A folder of images and a folder of masks with the same names, as in Pascal VOC and ADE20K.

    Samples have ``image``, ``id`` (the image's relative path) and ``mask``, int64 ``(H, W)``. Palette, grey and 16-bit
    masks all give the values that they store.

    Args:
        images: The folder of images, at any depth.
        masks: The folder of masks.
        names: A text file with a line for each image to use, such as VOC's ``ImageSets/Segmentation/train.txt``.
        template: A mask's name, with ``{}`` for its image's. Endings are left out of both.
        label_map: Stored value -> label. Values that it lacks are unchanged.
        reduce_zero_label: Ignore the value 0 and lower the others by one, as ADE20K needs. ``label_map`` comes first.
        ignore_index: The label of padding.
        classes: The name of each label.
        missing: ``"error"``, or ``"skip"`` to leave out unpaired files.
        {storage}

    Example:
        ``MaskFolder("JPEGImages", "SegmentationClass", names="ImageSets/Segmentation/val.txt")``
    """

    def __init__(
        self,
        images: PathOrUrl,
        masks: PathOrUrl,
        *,
        names: PathOrUrl | None = None,
        template: str = "{}",
        label_map: ByNumber[int] | None = None,
        reduce_zero_label: bool = False,
        ignore_index: int = 255,
        classes: Sequence[str] | None = None,
        missing: str = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._images = self._locations.folder("MaskFolder's images", images)
        self._masks = self._locations.folder("MaskFolder's masks", masks)
        listing = None if names is None else self._locations.file("MaskFolder's names", names)
        template = check_template("template", template)
        check_choice("missing", missing, ("error", "skip"))
        self.classes = check_classes(classes) or []
        ignore_index = check_int("ignore_index", ignore_index)
        table = _label_table(label_map, check_flag("reduce_zero_label", reduce_zero_label), ignore_index)
        self._set_labels(ignore_index, table)

        def build(build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
            sides = (
                Side(self._images, list_images(self._images, build_log)),
                Side(self._masks, list_images(self._masks, build_log)),
            )
            if listing is None:
                chosen: list[tuple[str | None, str]] = [(name, f"{self._images}/{name}") for name in sides[0].names]
            else:
                lines = ((number, unquote(line)) for number, line in read_lines(listing, build_log))
                chosen = [(sides[0].find(bare(line), line), f"{line!r} (line {number})") for number, line in lines]
            matches = (
                Match(name, name and sides[1].find(fill(template, bare(name)), ".png"), as_) for name, as_ in chosen
            )
            advice = "Check template=, or name the images to use with names="
            return self._indexed(
                complete(matches, sides, listed=bool(listing), missing=missing, advice=advice, build_log=build_log)
            )

        self._open(self._images, ["MaskFolder", self._images, self._masks, listing, template, missing], build)


def _label_table(label_map: Any, reduce_zero_label: bool, ignore_index: int) -> np.ndarray | None:
    if label_map is None and not reduce_zero_label:
        return None
    if label_map is not None and not isinstance(label_map, Mapping):
        raise SourceError(f"label_map must map stored values to labels, not {label_map!r}.")
    table = np.arange(2**16)
    if reduce_zero_label:
        table = np.where((table == 0) | (table == ignore_index), ignore_index, table - 1)
    for value, label in (label_map or {}).items():
        table[check_int("A key of label_map", value, least=0, most=2**16 - 1)] = check_int("A label", label)
    return table
