"""Time as one more crop: a sample's frames are picked, a still becomes a clip, and a clip's frame a still."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Planes
from mixfeed._sample.geometry import Window
from mixfeed._sample.layers import Layer, frame_of, with_roots
from mixfeed._sample.pending import Pending
from mixfeed.fields._arrays import has_rows
from mixfeed.fields._frames import for_stills, repeated, take_frames
from mixfeed.fields._kind import Points, Raster
from mixfeed.fields._rasters import Outline, as_drawables


def become_clip(sample: Pending) -> None:
    """A still is a clip of one frame."""
    schema = sample.schema
    values = sample.values
    for name in values.keys() & {"frames", "visible"}:
        raise MixfeedError(f"A clip has {name!r} already. Give the sample's own another name with Dataset(rename=).")
    sample.schema = schema.over_frames
    _change_roots(sample, lambda picture: repeated(picture, 1))
    for name, kind in schema.points.items():
        values[name] = np.expand_dims(values[name], int(kind.per_object))
    if sample.visibility is not None:
        sample.visibility = sample.visibility[:, None]
    sample.begin_frames(1)


def pick(sample: Pending, numbers: np.ndarray) -> None:
    """Keep these frames in every field. A track that is in none of them goes."""
    if not sample.schema.is_clip:
        become_clip(sample)
    schema = sample.schema
    values = sample.values
    length = sample.length
    if length > 1 and not np.array_equal(numbers, np.arange(length)):
        for name in schema.unsure:
            if has_rows(values[name]) and len(values[name]) == length:
                raise MixfeedError(
                    f"Frames are picked, and {name!r} has an entry for each frame. Declare it with sources.Dataset("
                    f"fields={{{name!r}: fields.PerFrame()}}), or as Plain() if it describes the whole clip."
                )
    _change_roots(sample, lambda clip: clip.pick(numbers))
    for name, axis in schema.frame_axes.items():
        values[name] = take_frames(values[name], numbers, axis)
    if sample.visibility is not None:
        sample.visibility = sample.visibility[:, numbers]
    if "visible" in schema.frame_axes:
        sample.select(np.flatnonzero(values["visible"].any(axis=1)), "")


def keep_middle(sample: Pending, name: str) -> None:
    """Put an image's middle frame in all its places, so that no other is read. A batch has it once."""
    if sample.schema.is_clip:
        middle = np.full(sample.length, sample.length // 2)
        sample.values[name] = with_roots(sample.values[name], lambda clip: clip.pick(middle))
    sample.schema = sample.schema.with_kind(name, _of_middle_frame(sample.schema.images[name]))


@functools.lru_cache(maxsize=64)  # rows that get the same kind go on sharing a schema
def _of_middle_frame(kind: Raster) -> Raster:
    return kind.replace(is_of_middle_frame=True)


def check_middle_stays(sample: Pending, numbers: Sequence[int] | np.ndarray) -> None:
    """For frames that are about to be picked."""
    for name, kind in sample.schema.images.items():
        if kind.is_of_middle_frame and numbers[len(numbers) // 2] != sample.length // 2:
            raise MixfeedError(
                f"{name!r} is known only for the middle one of {sample.length} frames, but another would become the "
                f"middle. Pick all {sample.length}, or if the chain has MiddleTarget, put that after the picking."
            )


def lengthen(sample: Pending, length: int) -> None:
    """Repeat the last frame up to this length."""
    if not sample.schema.is_clip or sample.length != length:
        pick(sample, np.minimum(np.arange(length), sample.length - 1))


def take_frame(sample: Pending, number: int) -> None:
    """Make a clip the still of one frame, with the tracks that are in it. ``frame`` is its place in the video."""
    pick(sample, np.array([number]))
    schema = sample.schema
    values = sample.values
    for name, kind in schema.rasters.items():
        if kind.per_object:
            absent = Outline([], *sample.flushed_size)
            values[name] = [frame_of(track, 0) or absent for track in as_drawables(values[name])]
        else:
            values[name] = frame_of(values[name], 0) or _all_fill(values[name], kind.fill, kind.channels)
    for name, axis in schema.frame_axes.items():
        values[name] = take_frames(values[name], 0, axis)
    if sample.visibility is not None:
        sample.visibility = sample.visibility[:, 0]
    values["frame"] = int(values.pop("frames"))
    values.pop("visible", None)
    sample.schema = schema.of_one_frame


def put_frames(clip: Pending, stills: Sequence[Pending], tracks: Sequence[np.ndarray]) -> None:
    """Give a clip the pixels and points of these flushed stills. ``tracks`` has the rows of each one's objects."""
    schema = clip.schema
    size = stills[0].size
    count = clip.count_objects()
    for name, kind in schema.rasters.items():
        frames = [still.values[name] for still in stills]
        if not kind.per_object:
            clip.values[name] = _layer_of(Clip.of(frames, (frames[0].height, frames[0].width)), kind)
            continue
        masks = [dict(zip(rows.tolist(), as_drawables(frame))) for rows, frame in zip(tracks, frames)]
        clip.values[name] = [Clip.of([own.get(row) for own in masks], size) for row in range(count)]
    for name, points in schema.points.items():
        clip.values[name] = _over_frames(for_stills(points), [still.values[name] for still in stills], tracks, count)
    clip.window = Window(*size)


def _over_frames(kind: Points, frames: list[Any], tracks: Sequence[np.ndarray], count: int) -> np.ndarray:
    if not kind.per_object:
        return np.stack(frames)
    joined = kind.join(frames)
    value = np.zeros((count, len(frames), *joined.shape[1:]), np.float32)
    value[np.concatenate(tracks), np.repeat(np.arange(len(frames)), [len(rows) for rows in tracks])] = joined
    return value


def _layer_of(clip: Clip, kind: Any) -> Any:
    """A mask's frames have been through its table already, which only a bare picture is given."""
    return clip if kind.is_image else Layer(clip, Window(clip.height, clip.width), fill=kind.fill)


def _all_fill(drawable: Any, fill: float, channels: int) -> Layer:
    """A map of the drawable's size that shows only padding."""
    window = Window(1, 1)
    window.y.crop(1, drawable.height)
    window.x.crop(1, drawable.width)
    return Layer(Planes(np.zeros((channels, 1, 1), np.float32)), window, fill=fill)


def _change_roots(sample: Pending, change: Any) -> None:
    for name, kind in sample.schema.rasters.items():
        value = sample.values[name]
        if kind.per_object:
            sample.values[name] = [with_roots(drawable, change) for drawable in as_drawables(value)]
        else:
            sample.values[name] = with_roots(value, change)
