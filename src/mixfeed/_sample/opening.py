"""A record to a lazy sample. Its files are read and their headers parsed, but no pixel is decoded."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._decode.cache import entry_key
from mixfeed._decode.encoded import Decoding, EncodedPicture
from mixfeed._decode.picture import Picture
from mixfeed._sample.kind import Misfit
from mixfeed._sample.record import Entry, PictureFile, TextFile, blobs_to_read
from mixfeed._sample.sample import LazySample
from mixfeed._sample.window import fits
from mixfeed._storage.files import Read, reader_of

_NO_BYTES = np.empty(0, np.uint8)


def open_record(entry: Entry, read: Read, decoding: Decoding) -> LazySample:
    """The sample of a record, which it consumes."""
    record = entry.record
    schema = entry.schema
    cache = entry.cache
    image = record[schema.pictures[0]]
    if type(image) is not PictureFile:  # its source holds it decoded
        return LazySample(schema, record, image.height, image.width)
    files = {name: record[name] for name in schema.pictures}
    if entry.disk_cache:
        read = functools.partial(read, cache=entry.disk_cache)  # type: ignore[call-arg]
    key = entry_key(entry.row, decoding.reduces)
    if schema.texts:
        read = reader_of(blobs_to_read(record, cache is not None and cache.holds(key)), read)
    if cache is None:
        pictures = _open_pictures(entry, files, read, decoding)
    elif decoding.reduces:
        kept = cache.pictures(key, lambda: _with_files(_open_pictures(entry, files, read, decoding)))
        pictures = [_reducible(*each, decoding) for each in zip(kept, kept[len(files) :], files.values())]
    else:
        pictures = cache.pictures(key, lambda: _open_pictures(entry, files, read, decoding))
    record.update(zip(files, pictures))
    if entry.complete:
        entry.complete(record)

    image = pictures[0]
    sample = LazySample(schema, record, image.height, image.width)
    if len(schema.moving) > 1:
        _open_targets(sample, files)
    for name in schema.texts:
        file = record.get(name)
        if type(file) is TextFile:
            record[name] = file.parse(read(file.blob).tobytes(), str(file.blob))
    return sample


def _open_pictures(entry: Entry, files: dict[str, PictureFile], read: Read, decoding: Decoding) -> list[Picture]:
    pictures: dict[str, Picture] = {}
    mask_size = None
    for name, file in reversed(files.items()):  # a mask's size tells whether its image is to be turned upright
        is_mask = not entry.schema.kinds[name]._is_image
        labels = file.to_values or is_mask
        size = mask_size or file.annotated_size
        picture = EncodedPicture(read(file.blob), file.blob, labels, size, decoding, None, entry.interpretation)
        if is_mask:
            mask_size = picture.height, picture.width
        pictures[name] = picture
    return list(reversed(pictures.values()))


def _with_files(pictures: list[Any]) -> list[Picture]:
    """The pictures, and then each one's bytes as a line of values. A reduced decode cannot be had from the pixels."""
    return pictures + [Picture((picture.data if picture.is_reducible else _NO_BYTES)[None]) for picture in pictures]


def _reducible(picture: Picture, data: Picture, file: PictureFile, decoding: Decoding) -> Picture:
    if type(picture) is EncodedPicture or not data.width:
        return picture
    return EncodedPicture(data.whole()[0].copy(), file.blob, decoding=decoding, pixels=picture.whole())


def _open_targets(sample: LazySample, files: dict[str, PictureFile]) -> None:
    """Check that all that moves with the image fits it, and hand it to its kind."""
    size = sample.size
    image_file = next(iter(files.values()))
    try:
        if sample.schema.leaders and image_file.annotated_size not in (None, size):
            raise Misfit(image_file.annotated_size)
        for name, kind in sample.schema.moving:
            value = sample.values[name]
            if name in files and not fits((value.height, value.width), size, kind._scale):
                raise BadFile(str(files[name].blob), _misfit(value, size, kind, image_file))
            sample.values[name] = kind._open(value, size)
            sample.scale = max(sample.scale, kind._scale)
    except Misfit as misfit:
        height, width = misfit.args[0]
        problem = f"is {size[1]} x {size[0]}, but its annotations were made on {width} x {height}"
        raise BadFile(str(image_file.blob), problem) from None


def _misfit(picture: Picture, size: tuple[int, int], kind: Any, image_file: PictureFile) -> str:
    own = f"is {picture.width} x {picture.height}"
    if kind._is_image:
        return f"{own}, not {kind._scale} times the {size[1]} x {size[0]} of {image_file.blob}"
    return f"{own}, but its image is {size[1]} x {size[0]}"
