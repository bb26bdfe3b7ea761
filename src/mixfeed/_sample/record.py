"""A record: a sample as its source describes it, before anything is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from mixfeed._decode.picture import Interpretation, ToValues
from mixfeed._storage.files import Blob

if TYPE_CHECKING:
    from mixfeed._decode.cache import DecodedCache
    from mixfeed._sample.kind import Schema
    from mixfeed._storage.downloads import DiskCache

Record = dict[str, Any]
"""Values by field name. Those that lie in files are a ``PictureFile`` or a ``TextFile``."""


class PictureFile(NamedTuple):
    """An image, a mask or a map of values. The field's kind says which."""

    blob: Blob
    annotated_size: tuple[int, int] | None = None
    """The height and width that the record's annotations were made on, if that is known."""
    to_values: ToValues | None = None
    """For a mask that does not simply store its values."""


class TextFile(NamedTuple):
    """The value is ``parse(data, file_name)``, which may raise ``BadFile``."""

    blob: Blob
    parse: Callable[[bytes, str], Any]


class Entry(NamedTuple):
    """A record, with all that its source knows of how to open it. ``row`` is its key in ``cache``."""

    record: Record
    schema: Schema
    row: int
    cache: DecodedCache | None
    disk_cache: DiskCache | None
    interpretation: Interpretation
    complete: Callable[[Record], None] | None
    """Makes the fields that come out of a picture, once that is open."""


def picture_blobs(record: Record) -> list[Blob]:
    """The image's file, and then those of the other pictures."""
    return [value.blob for value in record.values() if type(value) is PictureFile]


def blobs_to_read(record: Record, is_cached: bool) -> list[Blob]:
    """``is_cached`` says that the record's pictures are in memory already."""
    texts = [value.blob for value in record.values() if type(value) is TextFile]
    return texts if is_cached else picture_blobs(record) + texts
