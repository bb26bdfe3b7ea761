"""YouTube-VIS's form of COCO, with an annotation for each track, rewritten with one for each object in each frame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from mixfeed._base.errors import SourceError, counted

_Entry = dict[str, msgspec.Raw]
"""Outlines are most of a file, so values are copied as the text that they are."""

_PER_FRAME = {"bboxes": "bbox", "segmentations": "segmentation", "areas": "area"}
_NULL = msgspec.Raw(b"null")


class TrackFile(msgspec.Struct):
    videos: list[_Entry]
    annotations: list[_Entry] | None = None
    categories: msgspec.Raw = _NULL


def read_track_file(data: bytes) -> TrackFile | None:
    """None for JSON of any other form."""
    try:
        file = msgspec.json.decode(data, type=TrackFile)
    except msgspec.ValidationError:
        return None
    return file if file.videos and "file_names" in file.videos[0] else None


def with_frames_as_images(file: TrackFile) -> bytes:
    """The same dataset as COCO-VID writes it."""
    images = []
    lengths: dict[str, int] = {}
    for row, video in enumerate(file.videos):
        id = _spelt(_value(video, "id", int | float | str, f"videos[{row}]"))
        names = _value(video, "file_names", list[str], f"video {id}")
        if id in lengths:
            raise SourceError(f"two videos have the id {id}. Give each an id of its own.")
        lengths[id] = len(names)
        shared = {key: value for key, value in video.items() if key != "file_names"} | {"video_id": video["id"]}
        for place, name in enumerate(names):
            images.append(shared | {"id": f"frame {place} of video {id}", "frame_id": place, "file_name": name})

    annotations: list[dict[str, Any]] = []
    seen = set()
    for row, track in enumerate(file.annotations or ()):
        written = _value(track, "id", int | float | str | None, f"annotations[{row}]")
        track_id = row if written is None else written
        id = _spelt(_value(track, "video_id", int | float | str, f"annotation {track_id!r}"))
        if (id, track_id) in seen:
            raise SourceError(f"two tracks of video {id} have the id {track_id!r}. Give each an id of its own.")
        seen.add((id, track_id))
        annotations += _appearances(track, track_id, id, lengths.get(id))
    return msgspec.json.encode({"images": images, "annotations": annotations, "categories": file.categories})


def _appearances(track: _Entry, id: Any, video_id: str, length: int | None) -> Iterator[dict[str, Any]]:
    """A track's own ``length`` is 1, whatever its video's."""
    lists = {
        name: _value(track, key, list[msgspec.Raw] | None, f"annotation {id!r}") for key, name in _PER_FRAME.items()
    }
    lists = {name: entries for name, entries in lists.items() if entries}
    if not lists.keys() & {"bbox", "segmentation"}:
        raise SourceError(f"annotation {id!r} has neither `bboxes` nor `segmentations`. Give one entry for each frame.")
    length = min(map(len, lists.values())) if length is None else length  # its video is not listed
    for key, name in _PER_FRAME.items():
        if name in lists and len(lists[name]) != length:
            raise SourceError(
                f"annotation {id!r} has {len(lists[name]):,} `{key}`, but video {video_id} has "
                f"{counted(length, 'frames')}. Give one for each frame, with null where the object is absent."
            )
    shared = {key: value for key, value in track.items() if key not in _PER_FRAME} | {"instance_id": id}
    for place in range(length):
        own = {name: entries[place] for name, entries in lists.items()}
        if own.get("bbox", _NULL) != _NULL or own.get("segmentation", _NULL) != _NULL:
            image_id = f"frame {place} of video {video_id}"
            yield shared | own | {"id": f"{id} ({image_id})", "image_id": image_id}


def _value(entry: _Entry, key: str, kind: Any, called: str) -> Any:
    try:
        return msgspec.json.decode(entry.get(key, _NULL), type=kind)
    except msgspec.ValidationError as error:
        raise SourceError(f"`{key}` of {called} is not as YouTube-VIS writes it: {error}.") from error


def _spelt(id: float | str) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(id).removesuffix(".0") if isinstance(id, float) else str(id)
