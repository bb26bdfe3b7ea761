"""The COCO JSON format, read loosely enough for what labelling tools really write."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec

from mixfeed._base import text as _text
from mixfeed._base.errors import SourceError

Id = int | float | str
_ABSENT = msgspec.Raw(b"null")
_NOT_A_NUMBER = re.compile(rb"([:,\[]\s*)-?(?:NaN|Infinity)(?=\s*[,\]}])")


class Image(msgspec.Struct, gc=False):
    """An entry of ``images``, with the fields that LVIS and Detic add."""

    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    height: float | None = None
    width: float | None = None
    pos_category_ids: list[Id] | None = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None
    captions: list[str] | None = None


class Annotation(msgspec.Struct, gc=False):
    """An entry of ``annotations``: an object, a tag or a caption. ``bbox`` is x, y, width and height."""

    image_id: Id
    id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    caption: str | None = None
    # These are most of a file, and are parsed only if they are wanted.
    segmentation: msgspec.Raw = _ABSENT
    keypoints: msgspec.Raw = _ABSENT


class Category(msgspec.Struct):
    """An entry of ``categories``."""

    id: Id
    name: str | int | None = None
    keypoints: list[str | int] | None = None


class File(msgspec.Struct):
    """What is read of a whole file."""

    images: list[Image]
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None


_read_file = msgspec.json.Decoder(File, strict=False).decode


def parse(data: bytes, name: str = "The COCO file") -> File:
    """The content of a file, which a warning would call ``name``."""
    for attempt in _repairs(data, name):
        try:
            return _read_file(attempt)
        except msgspec.ValidationError as error:
            raise SourceError(
                f"it is JSON, but not in the COCO format: {error}. "
                "A COCO file is an object with `images`, `annotations` and `categories`."
            ) from error
        except RecursionError as error:
            raise SourceError("it is nested far more deeply than any COCO file. Check the path.") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            failure = error
    raise SourceError(f"it is not valid JSON: {_explain(failure, attempt)}. Mend it, or export it again.") from failure


def _repairs(data: bytes, name: str) -> Iterator[bytes]:
    """The bytes as they are, which costs no copy, and then as standard JSON in UTF-8."""
    if _text.encoding_of(data) == "utf-8":
        yield data
    # Python's own json module writes NaN, which JSON does not have.
    yield _NOT_A_NUMBER.sub(rb"\1null", _text.decode(data, name).encode())


def _explain(error: Exception, data: bytes) -> str:
    if not data.strip():
        return "the file is empty"
    where = re.search(r"\(byte (\d+)\)", str(error))
    if not where:
        return str(error)
    offset = int(where[1])
    line = data.count(b"\n", 0, offset) + 1
    near = data[max(0, offset - 30) : offset + 30].decode(errors="replace")
    return f"{error}, on line {line:,}, near {near!r}"
