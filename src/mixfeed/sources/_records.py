"""A record: a sample as its source describes it, before anything is read."""

from __future__ import annotations

import abc
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import PathOrUrl
from mixfeed._base.errors import BadFile, MixfeedError, SourceError
from mixfeed._base.text import decode
from mixfeed._decode.cache import DecodedCache, SharedDecode
from mixfeed._decode.clip import Clip
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import Interpretation, ToValues
from mixfeed._storage.downloads import DiskCache
from mixfeed._storage.files import Blob, Extent, Read
from mixfeed._storage.url import is_url, split_credentials
from mixfeed.fields import Image, PerObject, Plain, Points, Raster
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.fields._schema import Schema

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample

Record = dict[str, Any]
"""Values by field name."""

_RESERVED = ("size", "original_size")


class FieldMistake(MixfeedError):
    """A sample does not fit the fields that were declared for it. No substitute would mend that."""


class File:
    """A picture's file in a record. The loader reads it, and decodes only the part that the transforms keep.

    Args:
        path: A local path or a URL. It may go on inside a zip, as in ``photos.zip/cats/1.jpg``.
        start: The picture's first byte, if the file holds other things too.
        stop: The byte after its last. The default is the file's end.

    Example:
        ``File("s3://bucket/pack.bin", start=4096, stop=70_000)``
    """

    __slots__ = ("path", "start", "stop")

    def __init__(self, path: PathOrUrl, start: int = 0, stop: int | None = None) -> None:
        self.path = path
        self.start = start
        self.stop = stop

    def __repr__(self) -> str:
        path = os.fspath(self.path)
        shown = split_credentials(path)[0] if is_url(path) else str(path)
        span = "" if self.stop is None and not self.start else f", start={self.start}, stop={self.stop}"
        return f"File({shown!r}{span})"


class LocatedFile(File):
    """A file whose way through servers, archives and databases is known.

    Args:
        blob: Reads the bytes.
        annotated_size: The height and width that the record's annotations were made on, if that is known.
        to_values: For a mask that does not simply store its values.
        parse: For a file that is no picture. The field's value is ``parse(data, file_name)``, which may raise
            ``BadFile``.
    """

    __slots__ = ("annotated_size", "blob", "parse", "to_values")

    def __init__(
        self,
        blob: Blob,
        annotated_size: tuple[int, int] | None = None,
        to_values: ToValues | None = None,
        parse: Callable[[bytes, str], Any] | None = None,
    ) -> None:
        if type(blob) is Extent:
            self.path, _, self.start, self.stop, _ = blob
        else:
            super().__init__(str(blob))
        self.blob = blob
        self.annotated_size = annotated_size
        self.to_values = to_values
        self.parse = parse


class ClipFiles(abc.ABC):
    """The files of a raster that has ``length`` frames."""

    length: int

    @abc.abstractmethod
    def open(self, kind: Raster, entry: Entry, read: Read, decoding: Decoding) -> Clip:
        """Read as little as can be. ``read`` uses the disk cache. The record's first image is opened first."""

    @abc.abstractmethod
    def first_file(self) -> Blob:
        """For messages, sizes and surveys."""

    def every_file(self) -> Iterable[Blob]:
        return [self.first_file()]

    def needed_to_open(self, kind: Raster) -> list[Blob]:
        """What ``open`` will read, which may be fetched ahead."""
        return []


@dataclass(frozen=True, eq=False)
class InMemory:
    """A blob whose bytes the record holds itself."""

    data: bytes | bytearray | memoryview
    path: str
    """What messages call the bytes."""

    def __str__(self) -> str:
        return self.path

    def read(self) -> np.ndarray:
        return np.frombuffer(bytearray(self.data), np.uint8)


@dataclass(frozen=True)
class Captions:
    """Parses a text file that holds one caption."""

    encoding: str | None

    def __call__(self, data: bytes, file: str) -> list[str]:
        return [decode(data, file, self.encoding).strip()]


@dataclass(frozen=True)
class Json:
    """Parses a JSON file."""

    encoding: str | None

    def __call__(self, data: bytes, file: str) -> Any:
        try:
            return json.loads(decode(data, file, self.encoding))
        except (ValueError, RecursionError) as error:
            raise BadFile(file, f"is not valid JSON ({error})") from error


class Annotations(NamedTuple):
    """What ``parse`` gives for a file that lists a sample's objects. A record has that file as its ``boxes``."""

    fields: Record
    size: tuple[int, int]
    """The height and width that they were made on."""


class Entry(NamedTuple):
    """A record whose files are located, with all that its source knows of how to open it."""

    record: Record
    schema: Schema
    row: int
    """The record's key in ``cache``."""
    cache: DecodedCache | SharedDecode | None
    disk_cache: DiskCache | None
    interpretation: Interpretation
    complete: Callable[[Record, Mapping[str, LocatedFile]], None] | None
    """Makes the fields that come out of a picture, once that is open. It is also given the record's files."""
    needs_checks: bool
    """False for a format's own values, which were checked when its index was built."""
    cuts: tuple[Callable[[Sample], None], ...] = ()
    """What makes a piece, such as one frame, of the sample."""

    @property
    def is_clip(self) -> bool:
        return isinstance(self.record[self.schema.image_name], (ClipFiles, Clip))

    def clips(self) -> dict[str, ClipFiles]:
        """In the schema's order, so the first image comes first."""
        values = ((name, self.record.get(name)) for name in self.schema.rasters)
        return {name: value for name, value in values if isinstance(value, ClipFiles)}

    def files(self) -> dict[str, LocatedFile]:
        return {name: value for name, value in self.record.items() if type(value) is LocatedFile}

    def picture_files(self, files: Mapping[str, LocatedFile]) -> dict[str, LocatedFile]:
        """Those of the record's ``files`` that are decoded lazily, and may be cached. The others are parsed whole."""
        own_files = self.schema.own_files
        return {name: file for name, file in files.items() if file.parse is None and name not in own_files}

    def image_blobs(self) -> list[Blob]:
        """The files of the record's images, of which the first sets the sample's size. Of a clip, its first file."""
        images = (self.record.get(name) for name in self.schema.images)
        stored = (image for image in images if isinstance(image, (LocatedFile, ClipFiles)))
        return [image.blob if isinstance(image, LocatedFile) else image.first_file() for image in stored]

    def blobs_to_read(self, is_cached: bool) -> list[Blob]:
        """``is_cached`` says that the record's pictures are in memory already."""
        files = self.files()
        cached = self.picture_files(files) if is_cached else {}
        return [file.blob for name, file in files.items() if name not in cached]


def check_fields(fields: Any, argument: str = "fields") -> dict[str, Kind]:
    """Kinds by field name. A list of names makes each ``Plain``."""
    if isinstance(fields, (list, tuple)) and all(isinstance(name, str) for name in fields):
        fields = dict.fromkeys(fields, Plain())
    if not isinstance(fields, (Mapping, type(None))):
        raise SourceError(f"{argument} must map names to kinds, such as {{'depth': fields.Dense()}}, not {fields!r}.")
    for name, kind in (fields or {}).items():
        if isinstance(kind, type) and issubclass(kind, Kind):
            raise SourceError(f"{argument} takes instances of kinds: write {kind.__name__}(), not {kind.__name__}.")
        if not isinstance(name, str) or not isinstance(kind, Kind):
            raise SourceError(f"{argument} must map names to kinds from mixfeed.fields, not {name!r} to {kind!r}.")
        if name == "boxes" and isinstance(kind, Points) and kind.sets_boxes:
            raise SourceError(f"'boxes' is rebuilt from {kind!r}, so rename that field, such as to 'oriented_boxes'.")
        if name in _RESERVED:
            raise SourceError(f"mixfeed sets {name!r} itself, so {argument} cannot have it. Rename the field.")
    return dict(fields or {})


def check_schema(title: str, schema: Any, is_users: bool) -> Schema:
    """A source's ``schema``, with the image that sets a sample's size first."""
    kinds = check_fields(schema, f"{title}'s schema")
    if is_users:
        kinds = {name: _usual_kind(name, kind) for name, kind in kinds.items()}
    images = [name for name, kind in kinds.items() if isinstance(kind, Image)]
    if not images:
        raise SourceError(f"{title}'s schema has no image. Add one, as in {{'image': fields.Image()}}.")
    first = "image" if "image" in images else images[0]
    return Schema({first: kinds[first]} | kinds)


def _usual_kind(name: str, kind: Kind) -> Kind:
    """``label``, ``tags`` and ``classes`` hold classes, for which users have no kind to write."""
    if type(kind) is Plain and isinstance(KINDS.get(name), Plain):
        return KINDS[name]
    return KINDS["classes"] if type(kind) is PerObject and name == "classes" else kind
