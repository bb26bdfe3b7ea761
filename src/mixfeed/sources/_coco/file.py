"""The COCO JSON format, read loosely enough for what labelling tools really write."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from mixfeed._base import text as _text
from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import read_annotations

Id = int | float | str
_ABSENT = msgspec.Raw(b"null")
_EMPTY = msgspec.Raw()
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
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    caption: str | None = None
    # These are most of a file, and are parsed only if they are wanted.
    segmentation: msgspec.Raw = _ABSENT
    keypoints: msgspec.Raw = _ABSENT
    attributes: msgspec.Raw = _EMPTY
    segments_info: msgspec.Raw = _EMPTY


class Category(msgspec.Struct):
    """An entry of ``categories``."""

    id: Id
    name: str | int | None = None
    keypoints: list[str | int] | None = None
    isthing: bool | float | None = None


class File(msgspec.Struct):
    """What is read of a whole file."""

    images: list[Image]
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None

    @property
    def is_panoptic(self) -> bool:
        return bool(self.annotations and self.annotations[0].segments_info)


def read_file(path: str, build_log: BuildLog, object_keys: Sequence[str] = (), image_keys: Sequence[str] = ()) -> File:
    """The content of a file, with these further keys kept for ``extra_field``."""
    fields = [
        ("images", list[_with_keys(Image, image_keys)]),  # type: ignore[misc]
        ("annotations", list[_with_keys(Annotation, object_keys)] | None, None),  # type: ignore[misc]
    ]
    decoder = msgspec.json.Decoder(msgspec.defstruct("File", fields, bases=(File,)), strict=False)  # type: ignore[arg-type]
    for attempt in _repairs(read_annotations(path, build_log), path, build_log.encoding):
        try:
            return decoder.decode(attempt)  # type: ignore[return-value]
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


def extra_field(entry: Image | Annotation, key: str) -> Any:
    """The value of one of the keys that ``read_file`` was given, or None."""
    value = getattr(entry, key if key in entry.__struct_fields__ else _attribute_for(key))
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value) if value else None
    return value


def _with_keys(base: type[msgspec.Struct], keys: Sequence[str]) -> type:
    added = {_attribute_for(key): key for key in keys if key not in base.__struct_fields__}
    fields = [(attribute, Any, msgspec.field(default=None, name=key)) for attribute, key in added.items()]
    return msgspec.defstruct(base.__name__, fields, bases=(base,), gc=False)


def _attribute_for(key: str) -> str:
    return f"key_{key.encode().hex()}"  # a key need not be an identifier


def _repairs(data: bytes, name: str, encoding: str | None) -> Iterator[bytes]:
    """The bytes as they are, which costs no copy, and then as standard JSON in UTF-8."""
    if encoding is None and json.detect_encoding(data) == "utf-8":
        yield data
    # Python's own json module writes NaN, which JSON does not have.
    yield _NOT_A_NUMBER.sub(rb"\1null", _text.decode(data, name, encoding).encode())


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
