"""A record to a lazy sample. Its files are read and their headers parsed, but no pixel is decoded."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from mixfeed._base.errors import BadFile, MixfeedError, SourceError
from mixfeed._decode.cache import entry_key
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import Picture
from mixfeed._sample.adoption import adopt, clip_sample, make_grey_rgb
from mixfeed._sample.sample import Sample
from mixfeed._storage.files import Read, reader_of
from mixfeed.fields import Raster
from mixfeed.fields._arrays import fits
from mixfeed.fields._infer import Use
from mixfeed.fields._items import read_planes
from mixfeed.fields._rasters import Misfit
from mixfeed.sources._pictures import open_pictures
from mixfeed.sources._records import Annotations, ClipFiles, Entry, FieldMistake, LocatedFile

_Files = Mapping[str, LocatedFile]


def open_record(entry: Entry, read: Read, decoding: Decoding) -> Sample:
    """The sample of a record, which it consumes."""
    record = entry.record
    schema = entry.schema
    if entry.cuts:
        sample = open_record(entry._replace(cuts=()), read, decoding)
        for cut in entry.cuts:
            cut(sample)
        return sample
    if entry.disk_cache:
        read = functools.partial(read, cache=entry.disk_cache)  # type: ignore[call-arg]
    files = entry.files()
    if files:
        _read_files(entry, files, read, decoding)
    if entry.complete:
        entry.complete(record, files)
    name = schema.image_name
    try:
        if name not in files or entry.needs_checks:
            if clips := entry.clips():
                return _sample_of_clips(entry, clips, read, decoding)
            record[name] = schema.images[name].picture(name, record[name])
        image = record[name]
        if entry.needs_checks or len(schema.images) > 1 or schema.targets:
            return _sample_with_targets(entry, files, name)
    except (BadFile, SourceError):
        raise
    except MixfeedError as error:
        raise FieldMistake(str(error)) from error
    return Sample(schema, record, image.height, image.width)


def _read_files(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> None:
    """Put each file's picture or parsed value in its place in the record."""
    cache = entry.cache
    rasters = entry.schema.rasters
    picture_files = entry.picture_files(files)
    if len(files) > 1:
        is_cached = cache is not None and cache.holds(entry_key(entry.row, decoding.reduces))
        read = reader_of(entry.blobs_to_read(is_cached), read)
    for name, file in files.items():
        if file.parse:
            value = file.parse(read(file.blob).tobytes(), str(file.blob))
            entry.record.update(value.fields if type(value) is Annotations else {name: value})
            if type(value) is Annotations and entry.schema.image_name in files:
                files[entry.schema.image_name].annotated_size = value.size
        elif name not in picture_files:
            entry.record[name] = read_planes(rasters[name], read(file.blob), file.blob)
    with_kinds = [(rasters[name], file) for name, file in picture_files.items()]
    entry.record.update(zip(picture_files, open_pictures(entry, entry.row, with_kinds, read, decoding)))


def _sample_of_clips(entry: Entry, clips: Mapping[str, ClipFiles], read: Read, decoding: Decoding) -> Sample:
    record = entry.record
    schema = entry.schema
    if not entry.is_clip:
        raise FieldMistake(f"{next(iter(clips))!r} has a file for each frame, so {schema.image_name!r} needs one too.")
    for name, clip in clips.items():
        record[name] = clip.open(schema.rasters[name], entry, read, decoding)
    if not entry.needs_checks:
        return clip_sample(schema, record)
    sample = adopt(record, schema.as_declared, Use())
    make_grey_rgb(sample)
    return sample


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
