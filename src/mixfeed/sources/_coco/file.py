"""A COCO file, read loosely enough for what labelling tools really write, with its ids turned into row numbers."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from mixfeed._base import text as _text
from mixfeed._base.errors import SourceError, counted, with_remedy
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import read_annotations
from mixfeed._index.matching import Finder
from mixfeed.sources._annotated import Images, OwnClasses
from mixfeed.sources._coco.tracks import read_track_file, with_frames_as_images
from mixfeed.sources._objects import LONGEST_SIDE

Id = int | float | str
_Content = TypeVar("_Content")
_ABSENT = msgspec.Raw(b"null")
_EMPTY = msgspec.Raw()
_NOT_A_NUMBER = re.compile(rb"([:,\[]\s*)-?(?:NaN|Infinity)(?=\s*[,\]}])")

_LVIS_KEYS = {
    "tags": "pos_category_ids",
    "negative_classes": "neg_category_ids",
    "non_exhaustive_classes": "not_exhaustive_category_ids",
}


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


class Detection(Annotation, kw_only=True, gc=False):
    """An entry of a detector's results."""

    category_id: Id
    bbox: tuple[float | None, ...]
    score: float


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
    videos: Any = None

    @property
    def is_panoptic(self) -> bool:
        return bool(self.annotations and self.annotations[0].segments_info)


def read_file(
    path: str, build_log: BuildLog, object_keys: Sequence[str] = (), image_keys: Sequence[str] = (), clips: bool = False
) -> File:
    """The content of a file, with these further keys kept for ``extra_field``. With ``clips``, images are frames."""
    fields = [
        ("images", list[_with_keys(Image, image_keys)]),  # type: ignore[misc]
        ("annotations", list[_with_keys(Annotation, object_keys)] | None, None),  # type: ignore[misc]
        *([("videos", list[Image] | None, None)] if clips else []),
    ]
    decoder = msgspec.json.Decoder(msgspec.defstruct("File", fields, bases=(File,)), strict=False)  # type: ignore[arg-type]
    form = "A COCO file is an object with `images`, `annotations` and `categories`."
    return _read_json(path, build_log, lambda data: _decode(decoder, data, clips), "it", form)


def read_detections(path: str, build_log: BuildLog, keys: Sequence[str]) -> list[Annotation]:
    """A detector's results, with these further keys kept for ``extra_field``."""
    decoder = msgspec.json.Decoder(list[_with_keys(Detection, keys)], strict=False)  # type: ignore[misc]
    form = "Detections are a list of objects with `image_id`, `category_id`, `bbox` and `score`."
    detections = _read_json(path, build_log, decoder.decode, path, form)
    if not detections:
        raise SourceError(f"{path} lists no detections. Check detections=.")
    for number in (number for number, detection in enumerate(detections) if not detection.bbox):
        raise SourceError(f"detection {number} of {path} has an empty `bbox`. {form}")
    return detections


def _read_json(path: str, build_log: BuildLog, decode: Callable[[bytes], _Content], name: str, form: str) -> _Content:
    """Messages call the file ``name``, and say with ``form`` what it should hold."""
    for attempt in _repairs(read_annotations(path, build_log), path, build_log.encoding):
        try:
            return decode(attempt)
        except msgspec.ValidationError as error:
            raise SourceError(f"{name} is JSON, but not in the COCO format: {error}. {form}") from error
        except RecursionError as error:
            raise SourceError(f"{name} is nested far more deeply than any COCO file. Check the path.") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            failure = error
    raise SourceError(
        f"{name} is not valid JSON: {_explain(failure, attempt)}. Mend it, or export it again."
    ) from failure


def _decode(decoder: msgspec.json.Decoder[Any], data: bytes, clips: bool) -> File:
    try:
        file = decoder.decode(data)
    except msgspec.ValidationError:
        tracks = read_track_file(data)
        if tracks is None:
            raise
        if not clips:
            problem = "it lists videos and their tracks, as YouTube-VIS does."
            advice = "Pass clips=True; for a still of each frame, then call as_frames()."
            raise with_remedy(SourceError(f"{problem} {advice}"), clips=True) from None
        file = decoder.decode(with_frames_as_images(tracks))
    if clips and file.videos:
        _inherit(file.images, file.videos)
    return file


def _inherit(frames: Sequence[Image], videos: Sequence[Image]) -> None:
    """TAO writes once, for each video, what holds for all of its frames."""
    by_id = {canonical(video.id): video for video in videos}
    for frame in frames:
        id = extra_field(frame, "video_id")
        video = by_id.get(canonical(id)) if isinstance(id, (int, float, str)) else None
        for key in ("height", "width", *_LVIS_KEYS.values()) if video else ():
            if getattr(frame, key) is None:
                setattr(frame, key, getattr(video, key))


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


class Tables:
    """Images and categories are in the order of their ids, and annotations in the file's.

    Attributes:
        sizes: (images, 2) heights and widths. Both are 0 where the file lacks either.
        image_rows: For each annotation, its image's row, or -1.
        classes: For each annotation, its category's row, or -1.
    """

    def __init__(self, file: File, build_log: BuildLog) -> None:
        self.build_log = build_log
        self.annotations = file.annotations or []
        self.images = _in_id_order(file.images, "images", "file_name", build_log)
        self.categories = _in_id_order(file.categories or [], "categories", "name", build_log)
        if not self.images:
            raise SourceError("it lists no images.")
        self.sizes = _sizes(self.images)
        self._category_rows = _RowsById(self.categories)
        self.image_rows = self.column("image_id", _RowsById(self.images).__getitem__, np.int64)
        self.classes = self.column("category_id", self._category_rows.__getitem__, np.int64)
        self._check_references()
        self._note_repeated_ids()

    def column(self, field: str, convert: Callable[[Any], Any] = bool, dtype: Any = bool) -> np.ndarray:
        """One field of every annotation. By default, whether it is set."""
        return np.fromiter(map(convert, map(attrgetter(field), self.annotations)), dtype, len(self.annotations))

    def class_of(self, id: Id, where: str) -> int:
        """A category's row. ``where`` names what refers to it, in an error."""
        row = self._category_rows[id]
        if row < 0:
            raise SourceError(f"{where} has the category id {id!r}, which `categories` does not list. Add it there.")
        return row

    def describe(self, row: int) -> str:
        """An annotation, as a message names it."""
        annotation = self.annotations[row]
        name = f"annotation {annotation.id!r}" if annotation.id is not None else f"annotations[{row}]"
        return f"{name} of image {annotation.image_id!r}"

    def note(self, what: str, rows: np.ndarray) -> None:
        """Count annotations that were repaired or left out."""
        if len(rows):
            self.build_log.note(what, self.describe(rows[0]), len(rows))

    def doubt_strays(self) -> None:
        """Annotations with no image are ordinary, and so are images with no annotation. Together, ids are amiss."""
        strays = np.flatnonzero(self.image_rows < 0)
        if not strays.size:
            return
        bare = np.setdiff1d(np.arange(len(self.images)), self.image_rows)
        if bare.size:
            self.build_log.doubt(
                f"{counted(len(strays), 'annotations are')} of images that it does not list, such as "
                f"{self.describe(strays[0])}, while {counted(len(bare), 'images have')} none, such as image "
                f"{self.images[bare[0]].id!r}. Correct the `image_id`s; or, if those images are empty, pass "
                "missing='skip'."
            )

    def _check_references(self) -> None:
        self.note("annotations of images that are not listed were left out", np.flatnonzero(self.image_rows < 0))
        for row in np.flatnonzero((self.classes < 0) & (self.image_rows >= 0)).tolist():
            category_id = self.annotations[row].category_id
            if category_id is not None:  # a caption has none
                self.class_of(category_id, self.describe(row))

    def _note_repeated_ids(self) -> None:
        ids = [annotation.id for annotation in self.annotations if annotation.id is not None]
        repeats = len(ids) - len(set(ids))
        if not repeats:
            return
        seen: set[Id] = set()
        for id in ids:
            if id in seen:
                self.build_log.note("annotations repeat another's id, and were kept", f"id {id}", repeats)
                return
            seen.add(id)


class _RowsById(dict):
    """Each entry's row, whichever way its id is spelt. An unknown id gives -1."""

    def __init__(self, entries: Sequence[Any]) -> None:
        super().__init__((canonical(entry.id), row) for row, entry in enumerate(entries))

    def __missing__(self, id: Id | None) -> int:
        row = -1 if id is None else self.get(canonical(id), -1)
        self[id] = row
        return row


def canonical(id: Id) -> int | str:
    """One spelling for 7, 7.0 and "7"."""
    if isinstance(id, str):
        return int(id) if id.isascii() and id.isdigit() and len(id) < 100 else id
    return int(id) if id == int(id) else str(id)


def _in_id_order(entries: Sequence[Any], kind: str, field: str, build_log: BuildLog) -> list[Any]:
    """Numbers come before names. Entries that share an id are merged if they agree in ``field``."""
    unique: dict[int | str, Any] = {}
    for entry in entries:
        first = unique.setdefault(canonical(entry.id), entry)
        if first is entry:
            continue
        if getattr(first, field) != getattr(entry, field):
            raise SourceError(
                f"two {kind} have the id {entry.id!r}: {getattr(first, field)!r} and {getattr(entry, field)!r}. "
                "Give each an id of its own."
            )
        build_log.note(f"repeated entries among the {kind} were merged", f"id {entry.id}")
    return [unique[id] for id in sorted(unique, key=lambda id: (isinstance(id, str), id))]


def _sizes(images: Sequence[Image]) -> np.ndarray:
    written = np.array([(image.height or 0, image.width or 0) for image in images], np.float64)
    is_known = (written > 0).all(axis=1, keepdims=True)
    return np.where(is_known, written, 0).clip(0, LONGEST_SIDE).round()


def images_of(tables: Tables, root: str) -> Images:
    finder = Finder(root, tables.build_log)
    bare_names = [posixpath.basename(_written_paths(image)[0].replace("\\", "/")) for image in tables.images]
    bare_names_differ = len(set(bare_names)) == len(bare_names)  # else one could find another image's file

    def find(row: int) -> str | None:
        spellings = _written_paths(tables.images[row])
        if bare_names_differ and not finder.is_of_another_split(spellings[0]):
            spellings += [bare_names[row], f"images/{bare_names[row]}"]
        return finder.find(*spellings)

    ids = [image.id for image in tables.images]
    return Images(ids, tables.sizes, root, find, written=lambda row: _written_paths(tables.images[row])[0])


def classes_of(tables: Tables) -> OwnClasses:
    categories = tables.categories
    names = [str(category.id if category.name is None else category.name) for category in categories]
    keypoint_names = [[str(name) for name in category.keypoints or ()] for category in categories]
    return OwnClasses(
        names, {"category_ids": [category.id for category in categories], "keypoint_names": keypoint_names}
    )


def class_lists_of(tables: Tables, is_object: np.ndarray) -> dict[str, list[list[int]]]:
    """The lists of classes that the file has, for each image. An annotation with a class alone is a tag."""
    is_tag = (tables.classes >= 0) & (tables.image_rows >= 0) & ~is_object
    lists = {}
    for name, key in _LVIS_KEYS.items():
        if any(getattr(image, key) is not None for image in tables.images) or (name == "tags" and is_tag.any()):
            lists[name] = [
                [tables.class_of(id, f"`{key}` of image {image.id!r}") for id in getattr(image, key) or ()]
                for image in tables.images
            ]
    if "tags" in lists:
        for row, label in zip(tables.image_rows[is_tag].tolist(), tables.classes[is_tag].tolist()):
            lists["tags"][row].append(label)
        lists["tags"] = [list(dict.fromkeys(tags)) for tags in lists["tags"]]
    return lists


def captions_of(tables: Tables) -> list[list[str]] | None:
    """Each image's captions, or None if the file has none."""
    captions = [list(image.captions or ()) for image in tables.images]
    for annotation, row in zip(tables.annotations, tables.image_rows.tolist()):
        if annotation.caption is not None and row >= 0:
            captions[row].append(annotation.caption)
    return captions if any(captions) else None


def _written_paths(image: Image) -> list[str]:
    """LVIS has no file name, or an outdated one, and its URL ends in the path within COCO."""
    paths = [image.file_name] if image.file_name else []
    if image.coco_url:
        parts = image.coco_url.split("/")
        paths += ["/".join(parts[-2:]), parts[-1]]
    if not paths:
        raise SourceError(f"image {image.id!r} has neither `file_name` nor `coco_url`.")
    return paths
