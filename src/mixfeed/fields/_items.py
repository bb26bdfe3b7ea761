"""Finding the image in what user code returns."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile, MixfeedError
from mixfeed._base.log import warn
from mixfeed._decode.clip import Clip
from mixfeed._decode.encoded import Decoding, EncodedPicture
from mixfeed._decode.picture import Picture, Planes
from mixfeed._decode.video import HEAD_SIZE, VideoIndex, is_video, open_video, scan_video
from mixfeed._storage.files import Extent, read_start
from mixfeed._storage.url import is_url
from mixfeed.fields._arrays import dtype_of, is_raster, shape_of, torchvision_type
from mixfeed.fields._frames import clip_of_images
from mixfeed.fields._infer import IMAGE, NAMED_MAPS
from mixfeed.fields._kind import Kind, Raster
from mixfeed.fields._rasters import Image, Mask

_OTHER_IMAGE_KEYS = ("img", "jpg", "jpeg", "png", "webp", "picture", "photo", "rgb")
_UNNAMED = "The encoded image"
_MASK = Mask()
_FILES = (str, os.PathLike, bytes, bytearray, memoryview)


def image_key(values: Mapping[str, Any], kinds: Mapping[str, Kind]) -> str | None:
    """The key of the image that gives a sample its size."""
    views = values.get("views")
    if isinstance(views, (list, tuple)) and views and all(map(is_picture, views)):
        return "views"
    if is_picture(values.get("image")):
        return "image"
    return next((name for name, kind in kinds.items() if type(kind) is Image and is_picture(values.get(name))), None)


def is_picture(value: Any) -> bool:
    return is_raster(value) or isinstance(value, (Picture, Clip))


def as_values(item: Any, kinds: Mapping[str, Kind] = {}) -> dict[str, Any] | None:
    """A dict with an image, an image, or ``(image, label)``, as a dict of fields. None for anything else."""
    if type(item) is not tuple and isinstance(item, Mapping):
        return dict(item) if image_key(item, kinds) else None
    if not isinstance(item, (tuple, list)) or len(item) != 2 or not is_picture(item[0]):
        return {"image": item} if is_picture(item) else None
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
        if is_picture(image) and is_raster(item[1]) and as_values((image, item[1])) is None:
            return {"image": image, "mask" if _is_mask(item[1]) else "target": item[1]}
        return image, item[1]
    if not isinstance(item, Mapping):
        return _opened(item, IMAGE, decoding)

    values = dict(item)
    if "image" not in values and not any(isinstance(kind, Image) for kind in kinds.values()):
        others = [key for key in values if str(key).lower() in ("image", *_OTHER_IMAGE_KEYS)]
        if len(others) == 1:
            values["image"] = values.pop(others[0])
            warn(
                f"Its items have no 'image', so {others[0]!r} is taken for it and delivered as 'image'. "
                f"To say so yourself, use sources.Dataset(rename={{{others[0]!r}: 'image'}}).",
                once=True,
            )
    by_name = {"image": IMAGE, "mask": _MASK, **NAMED_MAPS, "target": IMAGE}
    for name, kind in {**by_name, **kinds}.items():
        if name in values and isinstance(kind, Raster) and not kind.per_object:
            takes_text = name == "image" or name in kinds or (name in NAMED_MAPS and _has_ending(values[name]))
            values[name] = _opened(values[name], kind, decoding, takes_text)
    return values


def with_frames(item: Any) -> Any:
    """What a function made of a clip, with its frames as a ``Clip`` again."""
    if not isinstance(item, Mapping):
        return item
    if isinstance(item.get("views"), (list, tuple)):
        return {**item, "views": [clip_of_images(view) or view for view in item["views"]]}
    return {**item, "image": clip_of_images(item["image"]) or item["image"]} if "image" in item else item


def _has_ending(value: Any) -> bool:
    return isinstance(value, str) and os.path.splitext(value)[1][1:].isalpha()


def _is_mask(raster: Any) -> bool:
    return dtype_of(raster).kind != "f" and (len(shape_of(raster)) == 2 or 1 in shape_of(raster))


def _opened(value: Any, kind: Raster, decoding: Decoding | None, takes_text: bool = True) -> Any:
    """A file's bytes or path as a picture, and a video or frames as a clip. Any other value is returned."""
    if isinstance(value, (list, tuple)) and any(isinstance(frame, _FILES) for frame in value):
        return _clip_of_files(value, kind, decoding) if takes_text or not isinstance(value[0], str) else value
    if kind.is_image and (isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 4):
        return clip_of_images(value) or value
    name = _UNNAMED
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
        name = value["path"] or name
        value = value["bytes"] or value["path"]
    if isinstance(value, (bytes, bytearray, memoryview)):
        data = np.frombuffer(bytearray(value), np.uint8)
        if _is_read_as_video(kind) and is_video(data[:HEAD_SIZE].tobytes()):
            return _video_of_bytes(data, "The encoded video" if name is _UNNAMED else name, decoding)
        return _picture(data, name, kind, decoding)
    if isinstance(value, os.PathLike) or (isinstance(value, str) and takes_text):
        path = os.fsdecode(value)
        if is_url(path):
            raise MixfeedError("A dataset of your own can give a local path or bytes, but not a URL. Fetch it first.")
        if _is_read_as_video(kind) and _is_video_file(path):
            return _video_of_file(path, decoding)
        return _picture(Extent(path).read(), path, kind, decoding)
    return value


def _is_read_as_video(kind: Raster) -> bool:
    """Compression would blur a mask's values."""
    return kind.is_image and not kind.has_own_files


def _is_video_file(path: str) -> bool:
    """An image's usual endings save it a second read."""
    return not path.lower().endswith((".jpg", ".jpeg", ".png")) and is_video(read_start(Extent(path), HEAD_SIZE))


def _video_of_bytes(data: np.ndarray, name: str, decoding: Decoding | None) -> Clip:
    index = scan_video(io.BytesIO(data.data), name)
    return open_video(index, lambda ranges: [data[start:stop] for start, stop in ranges], name, decoding)


def _video_of_file(path: str, decoding: Decoding | None) -> Clip:
    def read_ranges(ranges: list[tuple[int, int]]) -> list[np.ndarray]:
        return [Extent(path, start=start, stop=stop).read() for start, stop in ranges]

    status = os.stat(path)
    index = _scanned(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return open_video(VideoIndex.from_bytes(index), read_ranges, path, decoding)


@functools.lru_cache(maxsize=1024)
def _scanned(path: str, version: tuple[int, ...]) -> bytes:
    with open(path, "rb") as file:
        return scan_video(file, path).to_bytes()


def _clip_of_files(files: Sequence[Any], kind: Raster, decoding: Decoding | None) -> Clip:
    """Beside the frames that are picked, only the first is read, which tells the size."""
    opened = functools.cache(lambda place: _opened(files[place], kind, decoding))
    first = opened(next(place for place, file in enumerate(files) if isinstance(file, _FILES)))
    return Clip(len(files), (first.height, first.width), lambda places: [opened(place) for place in places])


def _picture(data: np.ndarray, name: str, kind: Raster, decoding: Decoding | None) -> Picture | Planes:
    if kind.has_own_files:
        return read_planes(kind, data, name)
    return EncodedPicture(data, name, labels=not kind.is_image, decoding=decoding)


def read_planes(kind: Raster, data: np.ndarray, file: object) -> Planes:
    """A file's values, as its kind reads them."""
    try:
        values = kind.read(data.tobytes())
    except (ValueError, EOFError) as error:
        raise BadFile(str(file), f"cannot be read as {kind!r}: {error}") from error
    return Planes(values if values.ndim == 3 else values[None])
