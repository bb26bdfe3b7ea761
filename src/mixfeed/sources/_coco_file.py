"""The COCO JSON format, read loosely enough for what labelling tools really write."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from mixfeed._base import text as _text
from mixfeed._base.errors import SourceError

Id = int | float | str
_ABSENT = msgspec.Raw(b"null")
_NOT_A_NUMBER = re.compile(rb"([:,\[]\s*)-?(?:NaN|Infinity)(?=\s*[,\]}])")
_FARTHEST = 1e6  # pycocotools allocates in proportion to a polygon's perimeter
_PLAIN_POLYGONS = re.compile(rb"\[(?:\[,(?:,,){2,}\],?)+\]")  # three points or more each, with the numbers taken out
_NUMBER_BYTES = b"0123456789.- \t\r\n"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789[- \t\r\n", b"000000000,,,,,,")


class Image(msgspec.Struct, gc=False):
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
    id: Id
    name: str | int | None = None
    keypoints: list[str | int] | None = None


class File(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_read_file = msgspec.json.Decoder(File, strict=False).decode
_read_segmentation = msgspec.json.Decoder(list[list[float] | float] | _Runs | None).decode
read_keypoints = msgspec.json.Decoder(list[list[float] | float] | None).decode


def parse(data: bytes) -> File:
    failure: Exception | None = None
    for attempt in _repairs(data):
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
            failure, data = error, attempt
    raise SourceError(f"it is not valid JSON: {_explain(failure, data)}. Mend it, or export it again.") from failure


def _repairs(data: bytes) -> Iterator[bytes]:
    if _text.encoding_of(data) == "utf-8":
        yield data
    # Python's own json module writes NaN, which JSON does not have.
    yield _NOT_A_NUMBER.sub(rb"\1null", _text.decode(data).encode())


def _explain(error: Exception | None, data: bytes) -> str:
    if not data.strip():
        return "the file is empty"
    if not (place := re.search(r"\(byte (\d+)\)", str(error))):
        return str(error)
    at = int(place[1])
    line, near = data.count(b"\n", 0, at) + 1, data[max(0, at - 30) : at + 30].decode(errors="replace")
    return f"{error}, on line {line:,}, near {near!r}"


def canonical(id: Id) -> int | str:
    """One spelling for 7, 7.0 and "7"."""
    if isinstance(id, str):
        return int(id) if id.isascii() and id.isdigit() and len(id) < 100 else id
    return int(id) if id == int(id) else str(id)


def in_id_order(id: int | str) -> tuple[bool, Any]:
    return isinstance(id, str), id


def need_a_look(raws: Sequence[Any]) -> list[int]:
    """The places of the segmentations that are not plainly good polygons. Parsing all would take five times as long."""
    joined = b"\0".join(raws)
    if b",0000000" in joined.translate(_DIGITS_AS_ZEROS):  # a number may be past _FARTHEST
        return list(range(len(raws)))
    skeletons = joined.translate(None, _NUMBER_BYTES).split(b"\0")
    odd = {skeleton for skeleton in set(skeletons) if not _PLAIN_POLYGONS.fullmatch(skeleton)}
    return [place for place, skeleton in enumerate(skeletons) if skeleton in odd] if odd else []


def read_shape(raw: Any) -> tuple[list[list[float]] | dict[str, Any] | None, int]:
    """A segmentation as polygons or compressed runs (None if nothing of it is usable), and its unusable pieces."""
    from pycocotools import mask as coco_mask

    try:
        shape: Any = _read_segmentation(raw)
    except msgspec.ValidationError:
        return None, 1
    if isinstance(shape, _Runs):
        (height, width), counts = shape.size, shape.counts
        runs: Any = {"size": [height, width], "counts": counts}
        if min(height, width) < 1 or height * width >= 2**31 or not counts:
            return None, 1
        if isinstance(counts, str):
            return (runs, 0) if _covers(counts, height * width) else (None, 1)
        if min(counts) < 0 or sum(counts) != height * width:
            return None, 1
        return {**runs, "counts": coco_mask.frPyObjects(runs, height, width)["counts"].decode()}, 0
    if not shape:
        return None, 0
    polygons = [shape] if isinstance(shape[0], float) else shape  # some tools leave out the outer list
    usable = [polygon for polygon in polygons if _is_polygon(polygon)]
    return usable or None, len(polygons) - len(usable)


def _is_polygon(points: Any) -> bool:
    if not isinstance(points, list) or len(points) < 6 or len(points) % 2:
        return False
    try:
        return min(points) > -_FARTHEST and max(points) < _FARTHEST
    except TypeError:  # numbers and lists side by side
        return False


def _covers(counts: str, area: int) -> bool:
    """Whether compressed runs add up to the image's area. pycocotools' C code takes that on trust."""
    runs: list[int] = []
    value = shift = 0
    for code in counts.encode():
        if not 48 <= code < 112 or shift > 30:
            return False
        value, shift = value | ((code - 48) & 31) << shift, shift + 5
        if not (code - 48) & 32:  # the last group of five bits, whose top one is the sign
            value -= ((code - 48) & 16) << (shift - 4)
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return not shift and min(runs) >= 0 and sum(runs) == area
