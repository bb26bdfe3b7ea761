"""COCO, LVIS and the many files in their format."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from mixfeed._base.annotations import PathOrUrl
from mixfeed._base.checks import check_choice, check_flag, check_int
from mixfeed._base.errors import BadFile
from mixfeed._index.classes import check_classes
from mixfeed._index.columns import Columns
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import read_annotations
from mixfeed._plan.factors import Labels
from mixfeed._storage import files as storage
from mixfeed._storage.files import Extent
from mixfeed._storage.locations import Locations
from mixfeed.sources import _lazy as lazy
from mixfeed.sources._base import Source
from mixfeed.sources._coco_file import parse
from mixfeed.sources._coco_index import CLASS_LISTS, Builder, Options

if TYPE_CHECKING:
    from mixfeed._pixels.decode.picture import Picture
    from mixfeed._sample.draft import Draft


class Coco(Source):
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
        cache: Bytes of memory for decoded images, which this process's workers share.
        storage_options: fsspec's options for URLs, such as credentials.
        disk_cache: Bytes of local disk for what is read from URLs.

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
        cache: float = 0,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: float = 0,
    ) -> None:
        self._locations = locations = Locations(storage_options)
        path = locations.file("Coco's annotation file", annotations)
        self._root = storage.parent(path) if images is None else locations.folder("Coco's images", images)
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

        def build(build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
            return Builder(parse(read_annotations(path, build_log)), options, build_log).build()

        self._open(path, ["Coco", path, dataclasses.asdict(options)], build, cache, disk_cache)
        self.classes: list[str] = list(self._index.facts["classes"])
        self.category_ids: list[int | str | None] = list(self._index.facts["category_ids"])

    def _id(self, row: int) -> Any:
        return msgspec.json.decode(self._rows["ids"][row])

    def _extents(self, row: int) -> Sequence[Extent]:
        return (Extent(storage.join(self._root, self._names.string(row))),)

    def _annotated_size(self, row: int) -> tuple[int, int] | None:
        height, width = self._index.columns["sizes"][row].tolist()
        return (height, width) if height else None

    def _compose(self, row: int, pictures: list[Picture]) -> Draft:
        columns, rows = self._index.columns, self._rows
        fields = {"id": self._id(row), **{name: rows[name][row].tolist() for name in CLASS_LISTS if name in rows}}
        if "captions" in rows:
            fields["captions"] = msgspec.json.decode(rows["captions"][row])
        draft = lazy.Draft(pictures[0], fields)
        annotated = [self._annotated_size(row) or draft.size]
        if "boxes" in columns:
            first, stop = columns["classes.offsets"][row : row + 2].tolist()
            shapes = [msgspec.json.decode(rows["shapes"][i]) for i in range(first, stop)] if "shapes" in rows else None
            annotated += [tuple(shape["size"]) for shape in shapes or () if isinstance(shape, dict)]
            keypoints = columns["keypoints"][first:stop] if "keypoints" in columns else None
            boxes, classes = columns["boxes"][first:stop], columns["classes"][first:stop]
            draft.objects = lazy.Objects(boxes, classes, keypoints, shapes, self._mirror_order)
            for height, width in set(annotated) - {draft.size}:
                sizes = f"{draft.size[1]} x {draft.size[0]}, but its annotations were made on {width} x {height}"
                raise BadFile(str(self._extents(row)[0]), f"is {sizes}")
        return draft

    @functools.cached_property
    def _mirror_order(self) -> np.ndarray | None:
        if "keypoints" not in self._index.columns or not self.classes:
            return None
        orders = np.tile(np.arange(self._index.columns["keypoints"].shape[1]), (len(self.classes), 1))
        named = [place for place, names in enumerate(self._index.facts["keypoint_names"]) if names]
        for place in named:
            names = self._index.facts["keypoint_names"][place]
            orders[place, : len(names)] = lazy.mirror_order(names)
        # One order for all is kept where it will do, since it still holds after a function has changed the classes.
        return orders[named[0]] if len(np.unique(orders[named], axis=0)) == 1 else orders

    def _labels(self) -> Labels | None:
        columns = self._index.columns
        name = next((name for name in ("classes", "tags") if len(columns.get(name, ()))), None)
        return Labels(columns[name], columns[f"{name}.offsets"]) if name else None

    def _sizes(self) -> np.ndarray:
        sizes = self._index.columns["sizes"]
        return sizes if sizes.all() else np.where(sizes > 0, sizes, super()._sizes())
