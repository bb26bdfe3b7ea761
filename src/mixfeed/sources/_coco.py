"""COCO, LVIS and the many files in their format."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from typing_extensions import Unpack

from mixfeed._base.annotations import PathOrUrl
from mixfeed._base.checks import check_choice, check_flag, check_int
from mixfeed._base.errors import SourceError
from mixfeed._index.classes import check_classes
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import read_annotations
from mixfeed._plan.factors import Labels
from mixfeed._sample.kind import Schema
from mixfeed._sample.record import PictureFile, Record
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed.fields._keypoints import ClassKeypoints
from mixfeed.sources._coco_file import parse
from mixfeed.sources._coco_index import CLASS_LISTS, Builder, Options
from mixfeed.sources._indexed import Indexed, Storage, schema_of, with_storage_arguments


@with_storage_arguments
class Coco(Indexed):
    """A file in the COCO format: instances, keypoints, captions, LVIS, or image tags alone.

    Images come in id order, and classes count from 0 in category-id order. Samples have ``image`` and ``id``, and
    whichever of these the file has: ``boxes`` (float32 ``(n, 4)`` XYXY pixels) with ``classes`` (int64 ``(n,)``), and
    the lists ``tags``, ``captions``, ``negative_classes`` and ``non_exhaustive_classes``.

    Args:
        annotations: The JSON file.
        images: The folder that its file names are relative to. The default is the JSON file's own.
        masks: Add ``instance_masks``, bool ``(n, H, W)``. Objects without a usable mask are left out.
        keypoints: Add ``keypoints``, float32 ``(n, K, 3)``: x, y and visibility.
        min_keypoints: Leave out images with fewer labelled keypoints than this.
        keep_empty: Keep images that have no object, tag or caption.
        missing: ``"error"``, or ``"skip"`` to leave out images that are absent.
        crowds: ``"skip"`` leaves out objects with ``iscrowd``, and ``"keep"`` makes them targets. ``"auto"`` skips
            them, but raises if the file has nothing else.
        classes: Names whose places are the classes. Sources that are given the same list share a label space.
        swap: Pairs of keypoints' names or numbers that change places in a mirror, where the names do not tell.
        {storage}

    Attributes:
        classes: The name of each class.
        category_ids: The file's own id for each class, which COCO's evaluation needs; None for one that it lacks.

    Example:
        ``Coco("coco/annotations/instances_train2017.json", images="coco/train2017", masks=True)``
    """

    def __init__(
        self,
        annotations: PathOrUrl,
        *,
        images: PathOrUrl | None = None,
        masks: bool = False,
        keypoints: bool = False,
        min_keypoints: int = 0,
        keep_empty: bool = False,
        missing: str = "error",
        crowds: str = "auto",
        classes: Sequence[str] | None = None,
        swap: Sequence[Sequence[str | int]] | None = None,
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        path = self._locations.file("Coco's annotation file", annotations)
        self._root = storage.parent(path) if images is None else self._locations.folder("Coco's images", images)
        options = Options(
            self._root,
            check_flag("masks", masks),
            check_flag("keypoints", keypoints),
            check_int("min_keypoints", min_keypoints, least=0),
            check_flag("keep_empty", keep_empty),
            check_choice("missing", missing, ("error", "skip")),
            check_choice("crowds", crowds, ("auto", "skip", "keep")),
            check_classes(classes),
        )

        if swap is not None and not keypoints:
            raise SourceError("swap pairs keypoints, so it needs keypoints=True.")

        def build(build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
            return Builder(parse(read_annotations(path, build_log), path), options, build_log).build()

        self._open(path, ["Coco", path, dataclasses.asdict(options)], build)
        self.classes: list[str] = list(self._index.facts["classes"])
        self.category_ids: list[int | str | None] = list(self._index.facts["category_ids"])
        self._schema = self._make_schema(swap)

    def _make_schema(self, swap: Any) -> Schema:
        columns = self._index.columns
        names = [name for name in ("boxes", "classes", "captions", *CLASS_LISTS) if name in columns]
        if "shapes" in columns:
            names.append("instance_masks")
        if "keypoints" not in columns:
            return schema_of(*names)
        count = columns["keypoints"].shape[1]
        return schema_of(*names, keypoints=ClassKeypoints(count, self._index.facts["keypoint_names"], swap, "classes"))

    def _record(self, row: int) -> Record:
        columns = self._index.columns
        rows = self._rows
        height, width = columns["sizes"][row].tolist()
        file = Extent(storage.join(self._root, self._names.string(row)))
        record: Record = {"image": PictureFile(file, (height, width) if height else None)}
        record["id"] = msgspec.json.decode(rows["ids"][row])
        for name in CLASS_LISTS:
            if name in rows:
                record[name] = rows[name][row].tolist()
        if "captions" in rows:
            record["captions"] = msgspec.json.decode(rows["captions"][row])
        if "boxes" in columns:
            first, stop = columns["classes.offsets"][row : row + 2].tolist()
            for name in ("boxes", "classes", "keypoints"):
                if name in columns:
                    record[name] = columns[name][first:stop]
            if "shapes" in rows:
                record["instance_masks"] = [msgspec.json.decode(rows["shapes"][i]) for i in range(first, stop)]
        return record

    def _labels(self) -> Labels | None:
        columns = self._index.columns
        name = next((name for name in ("classes", "tags") if len(columns.get(name, ()))), None)
        return Labels(columns[name], columns[f"{name}.offsets"]) if name else None

    def _sizes(self) -> np.ndarray:
        sizes = self._index.columns["sizes"]
        return sizes if sizes.all() else np.where(sizes > 0, sizes, super()._sizes())
