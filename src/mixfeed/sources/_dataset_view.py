"""A user's dataset, narrowed or relabelled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.kind import Kind
from mixfeed.fields._arrays import has_rows, is_raster, torchvision_type
from mixfeed.fields._conventions import KINDS, PER_IMAGE_MEMBERS, count_objects
from mixfeed.fields._per_object import PerObject
from mixfeed.fields._plain import did_not_follow
from mixfeed.sources._dataset import Dataset, KeyMistake
from mixfeed.sources._relabelling import Relabelling, view_identity

_ROWS = PerObject()
_PER_OBJECT = dict.fromkeys(("masks", "keypoints", "area", "iscrowd"), _ROWS)
_HOLD_CLASSES = ("label", "tags", "classes", "labels", "mask")


class DatasetView(Dataset):
    """``rows`` of ``whole``, with their classes changed."""

    def __init__(self, title: str, whole: Dataset, rows: np.ndarray | None, relabelling: Relabelling | None) -> None:
        super().__init__(whole)
        self._title = title
        self._is_declared = whole._is_declared
        self._chosen = rows
        self._relabelling = relabelling

    def __len__(self) -> int:
        return len(self.dataset if self._chosen is None else self._chosen)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[self._origin(index)]
        if self._relabelling is None:
            return item
        is_pair = isinstance(item, (tuple, list)) and len(item) == 2
        if is_pair and isinstance(item[1], Mapping):
            return item[0], self._relabelled(item[1], self._relabelling, is_target=True)
        if is_pair and np.ndim(item[1]) == 0:
            changed = self._relabelled({"image": item[0], "label": item[1]}, self._relabelling)
            return (item[0], changed["label"]) if "label" in changed else changed
        return self._relabelled(item, self._relabelling)

    def _relabelled(self, item: Any, relabelling: Relabelling, is_target: bool = False) -> dict[str, Any]:
        """``is_target`` says that this is the second of ``(image, target)``."""
        if not isinstance(item, Mapping) or not any(key in item for key in _HOLD_CLASSES):
            raise KeyMistake(f"map_classes needs items with one of {_HOLD_CLASSES}. Name theirs with Dataset(rename=).")
        kinds, doubtful = self._kinds_of(item, is_target)
        try:
            changed = relabelling.of_record(dict(item), kinds)
        except IndexError as error:
            raise KeyMistake("map_classes met a label that `classes` does not name. Name them all.") from error
        except MixfeedError as error:
            raise KeyMistake(str(error)) from error
        if "label" in changed and int(np.min(changed["label"])) < 0 <= int(np.min(item["label"])):
            raise KeyMistake(
                "map_classes can drop samples only if the dataset has the attribute `labels`. Give it one."
            )
        if count_objects(changed, kinds) != count_objects(item, kinds):
            _restore_types(changed, item, kinds)
            for name in doubtful:
                warn(f"{self._title}: {did_not_follow(name)}", once=True)
        return changed

    def _kinds_of(self, item: Mapping[str, Any], is_target: bool) -> tuple[dict[str, Kind], list[str]]:
        """The kinds that a loader would read, and the other fields that have a row for each object."""
        conventions = self._conventions
        prefix = "label." if is_target else ""
        declared = {name.removeprefix(prefix): kind for name, kind in conventions.kinds.items()}
        declared = {name: kind for name, kind in declared.items() if name not in _HOLD_CLASSES}
        kinds: dict[str, Kind] = {**KINDS, "mask": conventions.mask, "labels": KINDS["tags"]}
        count = count_objects(item, declared)
        with_rows = [name for name, value in item.items() if has_rows(value) and len(value) == count]
        if "boxes" in item or "labels" in with_rows:
            kinds |= {**_PER_OBJECT, "labels": KINDS["classes"]}
        kinds |= declared
        doubtful = []
        for name in with_rows:
            value = item[name]
            is_typed = torchvision_type(value) == "BoundingBoxes" or (
                torchvision_type(value) in ("KeyPoints", "Mask") and value.ndim == 3
            )
            may_be_picture = is_raster(value) and getattr(value, "ndim", 0) == 3
            if name in kinds or name in PER_IMAGE_MEMBERS or (may_be_picture and not is_typed):
                continue
            if is_typed or is_target:
                kinds[name] = _ROWS
            else:
                doubtful.append(name)
        return kinds, doubtful

    def _origin(self, row: int) -> int:
        return row if self._chosen is None else self._chosen.item(row)

    @property
    def classes(self) -> Any:  # type: ignore[override]
        return self._relabelling.classes if self._relabelling else self.dataset.classes

    @property
    def _identity(self) -> str:
        return view_identity(self.dataset._identity, self._chosen, self._relabelling)

    @property
    def _former_identities(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(view_identity(whole, self._chosen, self._relabelling) for whole in self.dataset._former_identities)

    @property
    def _has_one_label(self) -> bool:
        return self.dataset._has_one_label and not (self._relabelling and self._relabelling.table is None)

    def _column(self, name: str) -> Any:
        column = self.dataset._column(name)
        if column is None:
            return None
        if name == "sizes":
            return column if self._chosen is None else np.asarray(column)[self._chosen]
        column = column if self._chosen is None else column.of_images(self._chosen)
        return self._relabelling.of_column(column) if self._relabelling else column

    def _id(self, row: int) -> Any:
        id = self.dataset._id(self._origin(row))
        return self._origin(row) if id is None else id

    def _file(self, row: int) -> str | None:
        return self.dataset._file(self._origin(row))


def _restore_types(changed: dict[str, Any], item: Mapping[str, Any], kinds: Mapping[str, Kind]) -> None:
    """Some rows of a ``tv_tensor`` are a plain tensor, which no longer tells its boxes' format."""
    for name, kind in kinds.items():
        if kind._per_object and torchvision_type(item.get(name)):
            from torchvision import tv_tensors  # it is installed, since it made them

            changed[name] = tv_tensors.wrap(changed[name], like=item[name])
