"""Checking the record of a user's source, and locating its files."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import nearest
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob, Extent
from mixfeed._storage.locations import Locations
from mixfeed._storage.url import is_url, split_credentials
from mixfeed.fields import Raster
from mixfeed.fields._frames import clip_of_images
from mixfeed.fields._kind import Kind
from mixfeed.fields._schema import Schema
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._records import FieldMistake, File, InMemory, LocatedFile, Record

_FILES = (File, str, os.PathLike, bytes, bytearray, memoryview)


def check_record(record: Any, schema: Schema, locations: Locations, optional: Collection[str] = ()) -> Record:
    """A copy of a user's record, in the schema's order and with its files located. It may lack ``optional`` fields."""
    kinds = schema.kinds
    if not isinstance(record, Mapping):
        raise FieldMistake(f"A record must be a dict with the schema's fields, not a {type(record).__name__}.")
    if record.keys() != kinds.keys():
        leader = schema.points.get(schema.leaders.get("", ""))
        _check_names(record, kinds, [*optional, "boxes"] if leader and leader.sets_boxes else optional)
    image_name = next(iter(schema.images))
    if record[image_name] is None:
        raise FieldMistake(f"The record's {image_name!r} is None, but every sample needs its image.")
    return {name: _located(name, record[name], kind, locations) for name, kind in kinds.items() if name in record}


def _check_names(record: Mapping[Any, Any], kinds: Mapping[str, Kind], optional: Collection[str]) -> None:
    lacking = [name for name in kinds if name not in record and name not in optional]
    for name in record:
        if name not in kinds:
            advice = nearest(name, lacking) if lacking else "Give it a kind there, if only fields.Plain()."
            raise FieldMistake(f"The record has {name!r}, which the source's schema lacks. {advice}")
    if lacking:
        raise FieldMistake(f"The record lacks {lacking[0]!r}, which is in the schema. Give None if a sample has none.")


def _located(name: str, value: Any, kind: Kind, locations: Locations) -> Any:
    """Each form of a file as a ``LocatedFile``, and a list of them as a clip. Any other value is returned."""
    if type(value) is LocatedFile:
        return value
    if kind.per_object or not isinstance(kind, Raster):
        if isinstance(value, File):
            raise FieldMistake(f"{name!r} is a File, but {kind!r} reads no files. Give its values.")
        return value
    if isinstance(value, (list, tuple)) and any(isinstance(frame, _FILES) for frame in value):
        return _frame_files(name, value, kind, locations)
    if kind.is_image and (frames := clip_of_images(value)):
        return frames
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
        value = value["bytes"] or value["path"]
    if isinstance(value, (bytes, bytearray, memoryview)):
        return LocatedFile(InMemory(value, f"The encoded {name}"))
    if isinstance(value, (str, os.PathLike)):
        value = File(value)
    return LocatedFile(_blob_of(name, value, locations)) if isinstance(value, File) else value


def _frame_files(name: str, frames: Sequence[Any], kind: Raster, locations: Locations) -> FrameFiles:
    """A map may have None for a frame. Of the files, only the first is located before it is picked."""
    for frame in frames:
        if not (isinstance(frame, _FILES) or (frame is None and not kind.is_image)):
            raise FieldMistake(f"{name!r} lists a file for each frame, so it cannot also hold {type(frame).__name__}.")
    clip = FrameFiles(len(frames), lambda place: _located(name, frames[place], kind, locations))
    clip.first_file()  # which tells the locations of a server
    return clip


def _blob_of(name: str, file: File, locations: Locations) -> Blob:
    if not isinstance(file.path, (str, os.PathLike)):
        raise FieldMistake(f"The File of {name!r} needs a path or a URL, not a {type(file.path).__name__}.")
    path = _locate(f"The path of {name!r}", os.fspath(file.path), locations)
    start = file.start
    stop = file.stop
    if stop is None and start == 0:
        return storage.file_at(path)
    are_whole = all(isinstance(offset, (int, np.integer)) for offset in (start, 0 if stop is None else stop))
    if not are_whole or start < 0 or (stop is not None and stop <= start):
        raise FieldMistake(f"{name!r} is {file!r}, but start and stop must be byte offsets, with start below stop.")
    return Extent(path, start=int(start), stop=None if stop is None else int(stop))


def _locate(what: str, path: str, locations: Locations) -> str:
    if ".zip/" in path.lower() or path.startswith("file:"):
        return locations.enter(what, path)
    if not is_url(path):
        return path if path.startswith("/") else locations.locate(what, path)
    # Locations remembers each URL that it is given, so it is given only the server's.
    public, user, query = split_credentials(path)
    scheme, _, rest = public.partition("://")
    server = locations.locate(what, f"{scheme}://{user}{rest.partition('/')[0]}{query}")
    return storage.beside(server, public)
