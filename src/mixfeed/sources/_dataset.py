"""A user's own map-style dataset, as a source."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from mixfeed._base.arguments import FieldKinds, NestedSource
from mixfeed._base.errors import SourceError, nearest
from mixfeed._decode.encoded import EncodedPicture
from mixfeed._index.index import BuildLog
from mixfeed.fields._items import with_image
from mixfeed.fields._kind import Kind
from mixfeed.fields._schema import Declared
from mixfeed.sources._labels import as_label_column
from mixfeed.sources._reading import as_size_column, declarations_of
from mixfeed.sources._records import FieldMistake, check_fields
from mixfeed.sources._source import Source
from mixfeed.sources._surveys import doubt_depth, may_be_deep, spread_rows

_DEPTH_ADVICE = (
    "Scale them in the dataset. Or give arrays or PIL images, and keep their values with "
    "sources.Dataset(fields={'image': fields.Image()})."
)


class Dataset(Source):
    """Any map-style dataset, with the kinds of its fields declared.

    A loader takes a dataset without this too, and reads the usual keys. Wrap one to name its other fields, or to have
    its images decoded from ``bytes`` or paths when it has no transform.

    Args:
        dataset: Anything with ``__len__`` and ``__getitem__``. An item is a dict, an image or a tuple.
        fields: Kinds from ``mixfeed.fields``, by each field's new name. ``"objects.bbox"`` names a nested member.
        rename: The dataset's key -> the batch's. For tuples, each position, from 0, needs a name.

    Attributes:
        classes: The dataset's own, if it has them.

    Example:
        ``Dataset(mine, rename={"img": "image"}, fields={"heat": fields.Dense(), "track": fields.PerObject()})``
    """

    schema = None
    _is_declared = True

    def __init__(
        self, dataset: NestedSource, fields: FieldKinds | None = None, rename: Mapping[Any, str] | None = None
    ) -> None:
        if not is_map_style(dataset):
            raise SourceError(f"Dataset needs an object with __len__ and __getitem__, not a {type(dataset).__name__}.")
        self.dataset = dataset
        self._rename = _check_rename(rename)
        self._fields = check_fields(fields)
        self._inner = dataset if isinstance(dataset, Source) else None
        self._title = type(dataset).__name__ if self._inner is None else self._inner._title
        self._former_identities = ("",) if self._inner is None else self._inner._former_identities
        self._declared = _declarations_of(dataset, self._fields)

    def __len__(self) -> int:
        return len(self.dataset)

    def record(self, index: int) -> Any:
        """The dataset's item, with its fields renamed. A loader seeds this call, and makes it in a worker process."""
        item = self.dataset[index]
        if self._rename:
            item = self._renamed(item)
        for name in self._fields if isinstance(item, Mapping) else ():
            _check_declared(name, item)
        return item

    def column(self, name: str) -> Any:
        """The dataset's attribute ``sizes``, or its ``labels`` or ``targets``, if that has an entry for each item."""
        if name == "sizes":
            if self._inner is not None:
                return self._inner._size_column()
            return as_size_column(getattr(self.dataset, "sizes", None), len(self))
        if name != "labels":
            return None
        if self._inner is not None:
            return self._inner._label_column()
        labels = getattr(self.dataset, "labels", None)
        return as_label_column(getattr(self.dataset, "targets", None) if labels is None else labels, len(self))

    @property
    def classes(self) -> Any:  # type: ignore[override]
        return getattr(self.dataset, "classes", [])

    @cached_property
    def identity(self) -> str:
        """A digest of the dataset's labels, if it has them."""
        if self._inner is not None:
            return self._inner.identity
        labels = self._sampled_labels()
        if labels is None:
            return ""
        return hashlib.sha256(np.concatenate([labels.values, labels.offsets]).astype("<i8").data).hexdigest()[:16]

    def _renamed(self, item: Any) -> dict[Any, Any]:
        if isinstance(item, (tuple, list)):
            # A recipe in JSON or TOML can write a position only as a string.
            item = {place if place in self._rename else str(place): value for place, value in enumerate(item)}
            if not item.keys() <= self._rename.keys():
                raise FieldMistake(f"The item is a tuple of {len(item)}, so rename= must name each position, from 0.")
        if not isinstance(item, Mapping):
            raise FieldMistake(f"rename= needs items that are dicts or tuples, not {type(item).__name__}.")
        for old in self._rename:
            if old not in item:
                raise FieldMistake(f"rename= has {old!r}, which the item lacks. {nearest(old, [*map(str, item)])}")
        renamed = {self._rename.get(key, key): value for key, value in item.items()}
        if len(renamed) < len(item):
            raise FieldMistake(f"rename= gives two of the item's keys, {list(item)}, one name. Rename the other too.")
        return renamed

    def _id_of(self, row: int) -> Any:
        return self._file_of(row) if self._inner is None else self._inner._id_of(row)

    def _file_of(self, row: int) -> str | None:
        if self._inner is not None:
            return self._inner._file_of(row)
        listed = getattr(self.dataset, "samples", None)  # torchvision's folders have (path, label) pairs
        entry = listed[row] if isinstance(listed, list) and row < len(listed) else None
        return entry[0] if isinstance(entry, tuple) and entry and isinstance(entry[0], str) else None


def is_map_style(dataset: Any) -> bool:
    return not isinstance(dataset, (str, bytes)) and hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")


def deep_image_in(item: Any, declared: Mapping[str, Kind]) -> EncodedPicture | Image.Image | None:
    """An item's image, if that is to become 8-bit RGB and may have more bits."""
    image: Any = item.get("image") if isinstance(item, dict) else item[0] if type(item) is tuple and item else item
    becomes_rgb = isinstance(image, EncodedPicture) or (isinstance(image, Image.Image) and "image" not in declared)
    return image if becomes_rgb and may_be_deep(image) else None


def check_depth_of_items(source: Source) -> None:
    """A few fixed items stand for the dataset, so every worker comes to the same verdict."""
    from mixfeed._base.seeding import generators_kept  # which needs torch

    declared = source._declared.kinds
    images = []
    with generators_kept():
        for row in spread_rows(len(source)):
            with contextlib.suppress(Exception):  # a sample that fails is reported when it is drawn
                image = deep_image_in(with_image(source[row], declared, None), declared)
                images += [] if image is None else [(f"sample {row}", image)]
    build_log = BuildLog()
    doubt_depth(images, build_log, _DEPTH_ADVICE)
    for doubt in build_log.doubts:
        raise SourceError(f"{source._title}: {doubt.message}")


def _declarations_of(dataset: Any, declared: Mapping[str, Kind]) -> Declared:
    while type(dataset).__module__ == "torch.utils.data.dataset" and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    if not isinstance(dataset, Source):
        return declarations_of(dataset, declared)
    inner = dataset._declared
    return Declared({**inner.kinds, **declared}, inner.mask, inner.keypoints)


def _check_declared(name: str, item: Mapping[Any, Any]) -> None:
    keys: Any = item
    key = name
    parent, _, member = name.partition(".")
    if name not in item and parent in item and member:
        target = item[parent]
        keys = target[0] if isinstance(target, (list, tuple)) and target else target
        key = member
    if isinstance(keys, Mapping) and key not in keys:
        raise FieldMistake(f"fields= declares {name!r}, which the item lacks. {nearest(key, [*map(str, keys)])}")


def _check_rename(rename: Any) -> dict[Any, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping) or not all(isinstance(new, str) for new in rename.values()):
        raise SourceError(f"rename must map the dataset's keys to names, such as {{'img': 'image'}}, not {rename!r}.")
    return dict(rename)
