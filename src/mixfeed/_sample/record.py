"""A record: a sample as its source describes it, before anything is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from mixfeed._storage.blobs import Blob

Record = dict[str, Any]
"""Values by field name. Those that lie in files are a ``PictureFile`` or a ``TextFile``."""


class PictureFile(NamedTuple):
    """An image, a mask or a map of values. The field's kind says which."""

    blob: Blob
    annotated_size: tuple[int, int] | None = None
    """The height and width that the record's annotations were made on, if that is known."""


class TextFile(NamedTuple):
    """The value is ``parse(data, file_name)``, which may raise ``BadFile``."""

    blob: Blob
    parse: Callable[[bytes, str], Any]


def picture_blobs(record: Record) -> list[Blob]:
    """The image's file, and then those of the other pictures."""
    return [value.blob for value in record.values() if type(value) is PictureFile]


def blobs_to_read(record: Record, is_cached: bool) -> list[Blob]:
    """``is_cached`` says that the record's pictures are in memory already."""
    texts = [value.blob for value in record.values() if type(value) is TextFile]
    return texts if is_cached else picture_blobs(record) + texts
