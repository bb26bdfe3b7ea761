"""The fields of clips: values with an entry for each frame, and a user's frames as a ``Clip``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image

from mixfeed._base.errors import MixfeedError, counted
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture, Planes
from mixfeed.fields._arrays import as_array, has_rows, is_array, is_raster, is_tensor, plain_tensor, torchvision_type
from mixfeed.fields._kind import Box, Kind, Motion, Plain, Points, Raster, Size, with_empty_rows


class PerFrame(Plain):
    """A list or an array with an entry for each of a clip's frames. The entries of the frames that are picked stay.

    Args:
        per_object: If True, the value is ``(n, T)``: a row for each track, with an entry for each frame.

    Example:
        ``PerFrame()`` for each frame's action, shape ``(T,)``. A batch then has ``(B, T)``.
    """

    def __init__(self, per_object: bool = False) -> None:
        self.per_object = per_object
        self.frame_axis = int(per_object)

    def convert(self, name: str, value: Any, size: Size) -> Any:
        if not has_rows(value):
            raise MixfeedError(f"{name!r} must have an entry for each frame, but is a {type(value).__name__}.")
        are_numbers = not is_array(value) and all(isinstance(entry, (int, float)) for entry in value)
        return np.array(value) if are_numbers and not self.per_object else value

    def collate(self, values: list[Any], example: Any) -> Any:
        return with_empty_rows(values, example) if self.per_object else values

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, Plain) and other.per_object == self.per_object


class OverFrames(Points):
    """A kind of points in a clip: ``(n, T, ...)``. The kind itself sees each frame of each track as one object."""

    def __init__(self, kind: Points) -> None:
        self.kind = kind
        self.per_object = kind.per_object
        self.group = kind.group
        self.sets_boxes = kind.sets_boxes
        self.frame_axis = int(kind.per_object)

    def convert(self, name: str, value: Any, size: Size) -> np.ndarray:
        """A track is absent from a frame in which it is NaN, None or all zeros."""
        if torchvision_type(value) or not self.per_object:
            given = value
        else:
            given = np.nan_to_num(_with_zeros_for_none(name, value))
        if self.per_object and len(given) and given.ndim < 3:
            raise MixfeedError(
                f"In a clip, {name!r} must be (n, T, ...), with each track in each frame, not {tuple(given.shape)}."
            )
        if not self.per_object:
            return self.kind.convert(name, given, size)
        lead = (len(given), given.shape[1] if given.ndim > 1 else 0)
        flat = self.kind.convert(name, given.reshape(-1, *given.shape[2:]) if len(given) else [], size)
        return flat.reshape(*lead, *flat.shape[1:])

    def check(self, name: str, value: Any, size: Size) -> None:
        self.kind.check(name, self._flat(value), size)

    def to_points(self, value: np.ndarray) -> np.ndarray:
        return self.kind.to_points(self._flat(value))

    def from_points(self, value: np.ndarray, points: np.ndarray, motion: Motion) -> np.ndarray:
        if self.per_object and motion.is_mirrored and "classes" in motion.fields:  # which may tell the sides
            classes = as_array(motion.fields["classes"]).repeat(value.shape[1])
            motion = motion._replace(fields={**motion.fields, "classes": classes})
        return self._like(value, self.kind.from_points(self._flat(value), points, motion))

    def present(self, value: np.ndarray) -> np.ndarray:
        return self._like(value, self.kind.present(self._flat(value)))

    def bounds(self, value: np.ndarray, content: Box) -> np.ndarray:
        return self._like(value, self.kind.bounds(self._flat(value), content))

    def keep(self, value: np.ndarray, content: Box) -> np.ndarray:
        return self._like(value, self.kind.keep(self._flat(value), content))

    def visibility(self, points: np.ndarray, content: Box, earlier: np.ndarray) -> np.ndarray:
        return self.kind.visibility(points, content, earlier.ravel()).reshape(earlier.shape)

    def covered(self, value: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return self._like(value, self.kind.covered(self._flat(value), pixels))

    def join(self, values: Sequence[Any]) -> Any:
        joined = self.kind.join([self._flat(value) for value in values])
        return joined.reshape(sum(map(len, values)), values[0].shape[1], *joined.shape[1:])

    def can_collate(self, other: Kind) -> bool:
        return isinstance(other, OverFrames) and self.kind.can_collate(other.kind)

    def delivered(self) -> Kind:
        return self.kind.delivered()

    @property
    def has_bounds(self) -> bool:
        return self.kind.has_bounds

    def __repr__(self) -> str:
        return repr(self.kind)

    def _flat(self, value: np.ndarray) -> np.ndarray:
        return value.reshape(len(value) * value.shape[1], *value.shape[2:]) if self.per_object else value

    def _like(self, value: np.ndarray, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(*value.shape[:2], *flat.shape[1:]) if self.per_object else flat


def for_stills(kind: Kind) -> Any:
    return kind.kind if isinstance(kind, OverFrames) else kind


def take_frames(value: Any, numbers: Any, axis: int) -> Any:
    """These frames of an array or a list. One number takes the axis away."""
    if is_array(value):
        return value[:, numbers] if axis else value[numbers]
    if axis:
        return [take_frames(row, numbers, 0) for row in value]
    return value[numbers] if isinstance(numbers, int) else [value[number] for number in numbers.tolist()]


def _with_zeros_for_none(name: str, tracks: Any) -> np.ndarray:
    try:
        if is_array(tracks):
            return as_array(tracks, np.float32)
        entries = (entry for track in tracks for entry in track if entry is not None)
        absent = np.zeros_like(as_array(next(entries, []), np.float32))
        return np.array(
            [[absent if entry is None else as_array(entry) for entry in track] for track in tracks], np.float32
        )
    except (TypeError, ValueError) as error:
        raise MixfeedError(f"{name!r} must be an array of numbers, with each track in each frame ({error}).") from error


# A user's frames.


def is_frame(value: Any) -> bool:
    return is_raster(value) or isinstance(value, (Picture, Planes))


def clip_of_images(value: Any) -> Clip | None:
    """From a ``(T, C, H, W)`` tensor, a ``(T, H, W, C)`` array or a list of images. None for anything else."""
    if is_array(value) and value.ndim == 4 and len(value):
        value = plain_tensor(value) if is_tensor(value) else value
    elif not (isinstance(value, (list, tuple)) and value and all(map(is_frame, value))):
        return None
    first = value[0]
    if isinstance(first, (Picture, Planes, PIL.Image.Image)):
        size = first.height, first.width
    else:
        size = tuple(first.shape[-2:] if is_tensor(first) else first.shape[:2])
    return Clip.of(value, size, first)


def clip_of_maps(value: Any, length: int, size: Size) -> Clip | None:
    """From an array or a list with a map of this size for each frame. A list may have None. None for anything else."""
    if not (has_rows(value) and len(value) == length):
        return None
    value = plain_tensor(value) if is_tensor(value) else value
    first = next((frame for frame in value if frame is not None), None)
    if isinstance(first, (Picture, Planes, PIL.Image.Image)):
        return Clip.of(value, (first.height, first.width), first)
    has_size = is_raster(first) and size in (tuple(first.shape[:2]), tuple(first.shape[-2:]))  # type: ignore[union-attr]
    return Clip.of(value, size, first) if has_size else None


def convert_frames(kind: Raster, name: str, value: Any, size: Size, length: int) -> Any:
    """What ``kind.convert`` makes of each frame. A single map holds for all frames."""
    if kind.per_object:
        if not has_rows(value):
            raise MixfeedError(f"In a clip, {name!r} must be (n, T, H, W), not a {type(value).__name__}.")
        return [_track(kind, name, track, size, length) for track in value]
    if not isinstance(value, Clip):
        return repeated(kind.convert(name, value, size), length)
    if value.length != length:
        raise MixfeedError(f"{name!r} has {counted(value.length, 'frames')}, but the clip has {length}.")
    return value.map(lambda frame: kind.convert(name, frame, size))


def _track(kind: Raster, name: str, masks: Any, size: Size, length: int) -> Clip:
    if not isinstance(masks, Clip):
        if not has_rows(masks) or len(masks) != length or getattr(masks, "ndim", 3) != 3:
            raise MixfeedError(f"In a clip, {name!r} must be (n, T, H, W), with each of the {length} frames.")
        masks = Clip.of(masks, size)
    return masks.map(lambda mask: kind.convert(name, [mask], size)[0])


def repeated(picture: Any, length: int) -> Clip:
    """A still, as so many frames."""
    return Clip.of([picture], (picture.height, picture.width)).pick(np.zeros(length, np.int64))
