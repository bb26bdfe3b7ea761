"""A COCO file's images as the frames of videos, and its objects as tracks.

In the index a video stands where an image would, and has every object of every frame. A record lays those out by track.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._decode.clip import Clip
from mixfeed._index.columns import Columns, RaggedColumn
from mixfeed._index.index import Index
from mixfeed._plan.factors import Labels
from mixfeed._storage import files as storage
from mixfeed.fields import PerFrame, PerObject
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.sources._annotated import Images
from mixfeed.sources._coco.file import Tables, canonical, extra_field
from mixfeed.sources._frame_folders import frame_columns, measure_videos, natural_key
from mixfeed.sources._objects import Objects
from mixfeed.sources._records import Record

IMAGE_KEYS = ("video_id", "frame_id", "frame_index")
OBJECT_KEYS = ("instance_id", "track_id")

_PLACE = "place in video"
_TRACK = "track in file"
_SHAPES = "shapes in frames"


class Videos:
    """The videos in the order of their ids.

    Args:
        tables: The file.
        frames: Its images.
        exif: The source's argument.
    """

    def __init__(self, tables: Tables, frames: Images, exif: bool) -> None:
        self._tables = tables
        self._frames = frames
        self._ids, self._rows = _group(tables)
        self._video_of = np.empty(len(tables.images), np.int64)
        self._place_of = np.empty(len(tables.images), np.int64)
        for video, rows in enumerate(self._rows):
            self._video_of[rows] = video
            self._place_of[rows] = range(len(rows))
        self._sizes = self._measure(exif)
        self._found: dict[int, list[str]] = {}

    def as_images(self) -> Images:
        """A video that lacks a frame is absent, since a gap would misplace its tracks."""
        frames = self._frames

        def find(video: int) -> str | None:
            paths: list[Any] = [*map(frames.find, self._rows[video])]
            if not all(paths):
                return None
            self._found[video] = paths
            return paths[0]

        def written(video: int) -> str:
            return frames.written(next(row for row in self._rows[video] if not frames.find(row)))

        class_lists = {
            name: [_of_whole_video(name, [lists[row] for row in rows]) for rows in self._rows]
            for name, lists in frames.class_lists.items()
        }
        fields: dict[str, Sequence[Any]] = {
            name: [[values[row] for row in rows] for rows in self._rows] for name, values in frames.fields.items()
        }
        if "captions" in fields:
            fields["captions"] = [_of_whole_video("captions", lists) for lists in fields["captions"]]
        return Images(self._ids, self._sizes, frames.root, find, written, class_lists, fields)

    def own_objects(self, objects: Objects, annotations: np.ndarray) -> Objects:
        """``annotations`` has each object's row in the file."""
        videos = self._video_of[objects.images]
        places = self._place_of[objects.images]
        ids = _track_ids(self._tables, annotations)
        keys = np.stack([videos, ids, objects.classes], axis=1)
        distinct, tracks = np.unique(keys, axis=0, return_inverse=True)
        tracks = tracks.ravel()
        changes_class = (distinct[1:, :2] == distinct[:-1, :2]).all(axis=1)
        for video, id, _ in distinct[1:][changes_class].tolist():
            example = f"track {id} of video {self._ids[video]!r}"
            self._tables.build_log.note("tracks change their class, and have a row for each", example)

        order = np.lexsort((places, tracks))
        is_twice = (np.diff(tracks[order]) == 0) & (np.diff(places[order]) == 0)
        for first in np.flatnonzero(is_twice)[:1].tolist():
            one, other = map(objects.describe, order[first : first + 2])
            raise SourceError(f"{one} and {other} are both track {ids[order[first]]}. Give each object its own.")
        fields = {**objects.fields, "tracks": ids.tolist(), _TRACK: tracks.tolist(), _PLACE: places.tolist()}
        return dataclasses.replace(objects, images=videos, fields=fields)

    def add_frames(self, columns: Columns) -> None:
        """Complete what ``build_index`` has made of the videos."""
        columns |= frame_columns(list(self._found.values()), self._sizes[list(self._found)].astype(np.int32))
        for suffix in ("", ".offsets") if "shapes" in columns else ():  # so that a record does not parse them all
            columns[_SHAPES + suffix] = columns.pop(f"shapes{suffix}")

    def _measure(self, exif: bool) -> np.ndarray:
        """From the file, or else from the first frame."""
        frames = self._frames
        sizes = np.array([frames.sizes[rows[0]] for rows in self._rows])
        firsts = {video: frames.find(self._rows[video][0]) for video in np.flatnonzero(sizes[:, 0] == 0).tolist()}
        paths = {video: [path] for video, path in firsts.items() if path}
        sizes[list(paths)] = measure_videos(
            list(paths.values()), lambda path: storage.file_in(frames.root, path), exif, self._tables.build_log
        )
        return sizes


def _group(tables: Tables) -> tuple[list[Any], list[list[int]]]:
    """Each video's id, and the rows of its frames in order."""
    by_id: dict[int | str, list[int]] = {}
    for row, image in enumerate(tables.images):
        id = extra_field(image, "video_id")
        if not isinstance(id, (int, float, str)):
            raise SourceError(
                f"image {image.id!r} has no `video_id`, which clips=True needs. Without it, it is a still."
            )
        by_id.setdefault(canonical(id), []).append(row)
    ids = sorted(by_id, key=lambda id: (isinstance(id, str), id))
    videos = [_in_order(tables, by_id[id]) for id in ids]
    return [extra_field(tables.images[rows[0]], "video_id") for rows in videos], videos


def _in_order(tables: Tables, rows: list[int]) -> list[int]:
    """By the frames' numbers, or else by their files' names."""
    images = [tables.images[row] for row in rows]
    numbers = ([extra_field(image, key) for image in images] for key in IMAGE_KEYS[1:])
    written = next((own for own in numbers if None not in own), [image.file_name for image in images])
    keyed = sorted((natural_key(str(canonical(value or 0))), row) for value, row in zip(written, rows))
    for (key, row), (next_key, next_row) in itertools.pairwise(keyed):
        if key == next_key:
            raise SourceError(
                f"the images {tables.images[row].id!r} and {tables.images[next_row].id!r} are at the same place in "
                "their video. Give each its own `frame_id`."
            )
    return [row for _, row in keyed]


def _of_whole_video(name: str, per_frame: list[list[Any]]) -> list[Any]:
    """A class is known to be absent only if that is so in every frame."""
    of_any = dict.fromkeys(itertools.chain(*per_frame))
    return [one for one in of_any if name != "negative_classes" or all(one in own for own in per_frame)]


def _track_ids(tables: Tables, rows: np.ndarray) -> np.ndarray:
    """Ids that are not all whole numbers are numbered as they come."""
    ids = []
    for row in rows.tolist():
        given = (extra_field(tables.annotations[row], key) for key in OBJECT_KEYS)
        id = next((canonical(id) for id in given if isinstance(id, (int, float, str))), -1)
        if id == -1:
            raise SourceError(f"{tables.describe(row)} is of no track. Give it an `instance_id` or a `track_id`.")
        ids.append(id)
    if not all(isinstance(id, int) and abs(id) < 2**63 for id in ids):
        numbers = {id: number for number, id in enumerate(dict.fromkeys(ids))}
        ids = [numbers[id] for id in ids]
    return np.array(ids, np.int64)


def clip_kinds(kinds: Mapping[str, Kind], index: Index) -> dict[str, Kind]:
    """A video's fields, from those that it would have as an image."""
    own = {name: kind for name, kind in kinds.items() if name not in (_PLACE, _TRACK)}
    for name in index.facts.get("object_fields", ()):
        if name in own:
            own[name] = PerObject() if name == "tracks" else PerFrame(per_object=True)
    own |= {name: PerFrame() for name in index.facts["fields"] if name != "captions"}
    return own | ({"instance_masks": KINDS["instance_masks"]} if _SHAPES in index.columns else {})


def lay_out_tracks(record: Record, kinds: Mapping[str, Kind], index: Index, video: int) -> None:
    """Turn the record's row for each object in each frame into a row for each track."""
    columns = index.columns
    size = tuple(columns["sizes"][video].tolist())
    for name in index.facts["fields"]:
        record[name] = kinds[name].convert(name, record[name], size)
    if _TRACK not in record:
        return
    _, firsts, tracks = np.unique(record.pop(_TRACK), return_index=True, return_inverse=True)
    objects = np.full((len(firsts), columns["lengths"][video]), -1)
    objects[tracks, record.pop(_PLACE)] = range(len(tracks))
    for name, values in record.items():
        if name in ("classes", "tracks"):
            record[name] = values[firsts]
        elif kinds[name].per_object and isinstance(values, np.ndarray):
            absent = np.zeros((1, *values.shape[1:]), values.dtype)
            record[name] = np.concatenate([values, absent])[objects]
        elif kinds[name].per_object:
            record[name] = [[None if number < 0 else values[number] for number in row] for row in objects.tolist()]
    if _SHAPES in columns:
        shapes = RaggedColumn(columns, _SHAPES)
        numbers = np.where(objects < 0, -1, objects + columns["classes.offsets"][video])
        record["instance_masks"] = [_outlines(shapes, track, size) for track in numbers.tolist()]


def _outlines(shapes: RaggedColumn, numbers: list[int], size: Any) -> Clip:
    def parse(places: list[int]) -> list[Any]:
        return [None if numbers[place] < 0 else msgspec.json.decode(shapes[numbers[place]]) for place in places]

    return Clip(len(numbers), size, parse)


def track_labels(columns: Columns) -> Labels | None:
    """Each video's tracks' classes. None if there is no track."""
    tracks = columns.get(f"object field {_TRACK}")
    if tracks is None or not len(tracks):
        return None
    _, firsts = np.unique(tracks, return_index=True)  # tracks are numbered video by video
    starts = np.searchsorted(np.sort(firsts), columns["classes.offsets"])
    return Labels(columns["classes"][firsts], starts)
