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
from mixfeed._sample.kind import Kind, Misfit
from mixfeed._sample.sample import LazySample
from mixfeed._sample.window import fits
from mixfeed._storage.files import Read, reader_of
from mixfeed.fields import InstanceMasks
from mixfeed.fields._adoption import adopt
from mixfeed.fields._arrays import is_raster
from mixfeed.fields._conventions import Conventions
from mixfeed.sources._records import Entry, FieldMistake, LocatedFile

_NO_BYTES = np.empty(0, np.uint8)

_Files = Mapping[str, LocatedFile]


def open_record(entry: Entry, read: Read, decoding: Decoding) -> LazySample:
    """The sample of a record, which it consumes."""
    record = entry.record
    schema = entry.schema
    files = entry.files()
    if files:
        _read_files(entry, files, read, decoding)
    if entry.complete:
        entry.complete(record, files)
    name = schema.images[0]
    try:
        if name not in files:
            record[name] = schema.kinds[name]._picture(name, record[name])  # type: ignore[attr-defined]
        if entry.needs_checks:
            return _checked_sample(entry, files)
    except BadFile:
        raise
    except MixfeedError as error:
        raise FieldMistake(str(error)) from error
    sample = LazySample(schema, record, record[name].height, record[name].width)
    if len(schema.moving) > 1:
        record.update(_open_targets(entry, files, schema.moving))
        sample.scale = max(kind._scale for _, kind in schema.moving)
    return sample


def _read_files(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> None:
    """Put each file's picture or parsed value in its place in the record."""
    cache = entry.cache
    picture_files = {name: file for name, file in files.items() if file.parse is None}
    has_texts = len(picture_files) < len(files)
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
    for name, file in files.items() if has_texts else ():
        if file.parse:
            entry.record[name] = file.parse(read(file.blob).tobytes(), str(file.blob))


def _open_pictures(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> list[Picture]:
    pictures: list[Picture] = []
    mask_size = None
    for name, file in reversed(list(files.items())):  # a mask's size tells whether its image is to be turned upright
        is_mask = not entry.schema.kinds[name]._is_image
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


def _checked_sample(entry: Entry, files: _Files) -> LazySample:
    """A user's values are checked as a dataset's declared fields are."""
    record = entry.record
    schema = entry.schema
    first = record[schema.images[0]]
    stored = []
    for name, kind in schema.moving[1:]:
        if name in files and kind._is_image:
            stored.append((name, kind._with(_scale=max(1, record[name].height // first.height))))
        elif name in files or _is_as_indexed(record[name], kind):
            stored.append((name, kind))
    opened = _open_targets(entry, files, stored)
    sample = adopt({name: value for name, value in record.items() if name not in opened}, Conventions(schema.kinds))
    for name, kind in stored:
        sample.add(name, kind, opened[name])
        sample.scale = max(sample.scale, kind._scale)
    sample.check_objects()
    return sample


def _is_as_indexed(value: Any, kind: Kind) -> bool:
    """Whether a subclass of a format has passed on a value in the form that only the index uses."""
    are_outlines = isinstance(kind, InstanceMasks) and type(value) is list and not any(map(is_raster, value))
    return are_outlines or (kind._in_fractions and value is not None)


def _open_targets(entry: Entry, files: _Files, targets: list[tuple[str, Kind]]) -> dict[str, Any]:
    """Check that these fields fit the image, and give each as its kind keeps it."""
    record = entry.record
    image_name = entry.schema.images[0]
    size = record[image_name].height, record[image_name].width
    image_file = files.get(image_name)
    shown_name = str(image_file.blob) if image_file else f"The {image_name}"
    opened = {}
    try:
        if entry.schema.leaders and image_file and image_file.annotated_size not in (None, size):
            raise Misfit(image_file.annotated_size)
        for name, kind in targets:
            value = record[name]
            if name in files and not fits((value.height, value.width), size, kind._scale):
                raise BadFile(str(files[name].blob), _misfit(value, size, kind, shown_name))
            opened[name] = kind._open(value, size)
    except Misfit as misfit:
        height, width = misfit.args[0]
        problem = f"is {size[1]} x {size[0]}, but its annotations were made on {width} x {height}"
        raise BadFile(shown_name, problem) from None
    return opened


def _misfit(picture: Picture, size: tuple[int, int], kind: Kind, image_name: str) -> str:
    own = f"is {picture.width} x {picture.height}"
    if kind._is_image:
        return f"{own}, not {kind._scale} times the {size[1]} x {size[0]} of {image_name}"
    return f"{own}, but its image is {size[1]} x {size[0]}"
