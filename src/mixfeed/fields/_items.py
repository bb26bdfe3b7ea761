"""Finding the image in what user code returns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.encoded import Decoding, EncodedPicture
from mixfeed._decode.picture import Picture
from mixfeed._sample.kind import Kind
from mixfeed._storage.files import Extent
from mixfeed._storage.url import is_url
from mixfeed.fields._arrays import is_raster, shape_of, torchvision_type
from mixfeed.fields._conventions import IMAGE, KINDS
from mixfeed.fields._mask import Mask

_OTHER_IMAGE_KEYS = ("img", "jpg", "jpeg", "png", "webp", "picture", "photo", "rgb")
_MASK = Mask()


def image_key(values: Mapping[str, Any], kinds: Mapping[str, Kind]) -> str | None:
    """The key of the image that gives a sample its size."""
    if KINDS["views"]._accepts(values.get("views")):
        return "views"
    declared = [name for name, kind in kinds.items() if kind._is_image and not kind._inferred]
    return next((name for name in ("image", *declared) if IMAGE._accepts(values.get(name))), None)


def as_values(item: Any, kinds: Mapping[str, Kind] = {}) -> dict[str, Any] | None:
    """A dict with an image, an image, or ``(image, label)``, as a dict of fields. None for anything else."""
    if type(item) is not tuple and isinstance(item, Mapping):
        return dict(item) if image_key(item, kinds) else None
    if not isinstance(item, (tuple, list)) or len(item) != 2 or not IMAGE._accepts(item[0]):
        return {"image": item} if IMAGE._accepts(item) else None
    image, second = item
    if type(second) is int:
        return {"image": image, "label": second}
    by_type = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints"}.get(torchvision_type(second) or "")
    if by_type or not is_raster(second):
        return {"image": image, by_type or "label": second}
    return {"image": image, "mask": second} if len(shape_of(second)) == 2 else None


def with_image(item: Any, kinds: Mapping[str, Kind], decoding: Decoding | None) -> Any:
    """The item, after all has been tried that can make ``as_values`` find an image in it. Files are read here."""
    if isinstance(item, (tuple, list)) and len(item) == 2:
        if type(item[1]) is int and is_raster(item[0]):
            return item
        image = _opened(item[0], IMAGE, decoding)
        if IMAGE._accepts(image) and is_raster(item[1]) and as_values((image, item[1])) is None:
            return {"image": image, "mask" if _MASK._accepts(item[1]) else "target": item[1]}
        return image, item[1]
    if not isinstance(item, Mapping):
        return _opened(item, IMAGE, decoding)

    values = dict(item)
    if "image" not in values and not any(kind._is_image for kind in kinds.values()):
        others = [key for key in values if str(key).lower() in ("image", *_OTHER_IMAGE_KEYS)]
        if len(others) == 1:
            values["image"] = values.pop(others[0])
            warn(
                f"Its items have no 'image', so {others[0]!r} is taken for it and delivered as 'image'. "
                f"To say so yourself, use sources.Dataset(rename={{{others[0]!r}: 'image'}}).",
                once=True,
            )
    by_name = {"image": IMAGE, "mask": _MASK} | ({"target": IMAGE} if _is_file(values.get("target")) else {})
    for name, kind in {**by_name, **kinds}.items():
        if name in values and kind._covers_image and not kind._per_object:
            values[name] = _opened(values[name], kind, decoding, takes_text=name == "image" or name in kinds)
    return values


def _is_file(value: Any) -> bool:
    return isinstance(value, (bytes, bytearray, memoryview, os.PathLike))


def _opened(value: Any, kind: Kind, decoding: Decoding | None, takes_text: bool = True) -> Any:
    """A file's bytes or path as a picture. Any other value is returned."""
    name = "The encoded image"
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
        name = value["path"] or name
        value = value["bytes"] or value["path"]
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _picture(np.frombuffer(bytearray(value), np.uint8), name, kind, decoding)
    if isinstance(value, os.PathLike) or (isinstance(value, str) and takes_text):
        path = os.fsdecode(value)
        if is_url(path):
            raise MixfeedError("A dataset of your own can give a local path or bytes, but not a URL. Fetch it first.")
        return _picture(Extent(path).read(), path, kind, decoding)
    return value


def _picture(data: np.ndarray, name: str, kind: Kind, decoding: Decoding | None) -> Picture:
    return EncodedPicture(data, name, labels=not kind._is_image, decoding=decoding)
