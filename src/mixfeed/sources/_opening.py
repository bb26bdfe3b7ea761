"""A record to a lazy sample. Its files are read and their headers parsed, but no pixel is decoded."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile, MixfeedError
from mixfeed._decode.cache import entry_key
from mixfeed._decode.encoded import Decoding, EncodedPicture
from mixfeed._decode.picture import Picture
from mixfeed._sample.adoption import adopt, make_grey_rgb
from mixfeed._sample.sample import Sample
from mixfeed._storage.files import Read, reader_of
from mixfeed.fields import Raster
from mixfeed.fields._arrays import fits
from mixfeed.fields._infer import Use
from mixfeed.fields._items import read_planes
from mixfeed.fields._rasters import Misfit
from mixfeed.sources._records import Entry, FieldMistake, LocatedFile

_NO_BYTES = np.empty(0, np.uint8)

_Files = Mapping[str, LocatedFile]


def open_record(entry: Entry, read: Read, decoding: Decoding) -> Sample:
    """The sample of a record, which it consumes."""
    record = entry.record
    schema = entry.schema
    files = entry.files()
    if files:
        _read_files(entry, files, read, decoding)
    if entry.complete:
        entry.complete(record, files)
    name = schema.image_name
    try:
        if name not in files:
            record[name] = schema.images[name].picture(name, record[name])
        image = record[name]
        if entry.needs_checks or len(schema.images) > 1 or schema.targets:
            return _sample_with_targets(entry, files, name)
    except BadFile:
        raise
    except MixfeedError as error:
        raise FieldMistake(str(error)) from error
    return Sample(schema, record, image.height, image.width)


def _read_files(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> None:
    """Put each file's picture or parsed value in its place in the record."""
    cache = entry.cache
    picture_files = entry.picture_files(files)
    if entry.disk_cache:
        read = functools.partial(read, cache=entry.disk_cache)  # type: ignore[call-arg]
    key = entry_key(entry.row, decoding.reduces)
    if len(files) > 1:
        read = reader_of(entry.blobs_to_read(cache is not None and cache.holds(key)), read)
    if cache is None:
        pictures = _open_pictures(entry, picture_files, read, decoding)
    elif decoding.reduces:
        kept = cache.pictures(key, lambda: _with_files(_open_pictures(entry, picture_files, read, decoding)))
        kept_bytes = kept[len(picture_files) :]
        pictures = [_reducible(*each, decoding) for each in zip(kept, kept_bytes, picture_files.values())]
    else:
        pictures = cache.pictures(key, lambda: _open_pictures(entry, picture_files, read, decoding))
    entry.record.update(zip(picture_files, pictures))
    if len(picture_files) == len(files):
        return
    for name, file in files.items():
        if file.parse:
            entry.record[name] = file.parse(read(file.blob).tobytes(), str(file.blob))
        elif name not in picture_files:
            entry.record[name] = read_planes(entry.schema.rasters[name], read(file.blob), file.blob)


def _open_pictures(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> list[Picture]:
    pictures: list[Picture] = []
    mask_size = None
    for name, file in reversed(list(files.items())):  # a mask's size tells whether its image is to be turned upright
        is_mask = not entry.schema.rasters[name].is_image
        labels = file.to_values or is_mask
        size = mask_size or file.annotated_size
        picture = EncodedPicture(read(file.blob), file.blob, labels, size, decoding, None, entry.interpretation)
        if is_mask:
            mask_size = picture.height, picture.width
        pictures.append(picture)
    return pictures[::-1]


def _with_files(pictures: list[Any]) -> list[Picture]:
    """The pictures, and then each one's bytes as a line of values. A reduced decode cannot be had from the pixels."""
    return pictures + [Picture((picture.data if picture.is_reducible else _NO_BYTES)[None]) for picture in pictures]


def _reducible(picture: Picture, data: Picture, file: LocatedFile, decoding: Decoding) -> Picture:
    if type(picture) is EncodedPicture or not data.width:
        return picture
    return EncodedPicture(data.whole()[0].copy(), file.blob, decoding=decoding, pixels=picture.whole())


def _sample_with_targets(entry: Entry, files: _Files, image_name: str) -> Sample:
    """A user's values are checked as a dataset's declared fields are. A format's were when its index was built."""
    record = entry.record
    schema = entry.schema
    size = record[image_name].height, record[image_name].width
    image_file = files.get(image_name)
    shown_name = str(image_file.blob) if image_file else f"The {image_name}"
    if schema.leaders and image_file and image_file.annotated_size not in (None, size):
        raise _other_size(shown_name, size, image_file.annotated_size)
    for name in files.keys() & schema.rasters.keys():
        kind = schema.rasters[name]
        picture = record[name]
        upscale = max(1, picture.height // size[0]) if entry.needs_checks and kind.is_image else kind.upscale
        if not fits((picture.height, picture.width), size, upscale):
            raise BadFile(str(files[name].blob), _misfit(picture, size, kind, shown_name))
    try:
        if entry.needs_checks:
            sample = adopt(record, schema.as_declared, Use())
            make_grey_rgb(sample)
            return sample
        for name, target in schema.targets.items():
            if name in record:
                record[name] = target.convert(name, record[name], size)
    except Misfit as misfit:
        raise _other_size(shown_name, size, misfit.size) from None
    return Sample(schema, record, *size)


def _other_size(image_name: str, size: tuple[int, int], annotated: Any) -> BadFile:
    height, width = annotated
    return BadFile(image_name, f"is {size[1]} x {size[0]}, but its annotations were made on {width} x {height}")


def _misfit(picture: Picture, size: tuple[int, int], kind: Raster, image_name: str) -> str:
    own = f"is {picture.width} x {picture.height}"
    if kind.is_image:
        return f"{own}, not {kind.upscale} times the {size[1]} x {size[0]} of {image_name}"
    return f"{own}, but its image is {size[1]} x {size[0]}"
