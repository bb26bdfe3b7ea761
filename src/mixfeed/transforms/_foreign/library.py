"""What the adapters of transform libraries share: every kind of field, as the few things that libraries move."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._base.seeding import seed_generators
from mixfeed._sample.kind import Kind
from mixfeed._sample.render import render
from mixfeed._sample.sample import LazySample
from mixfeed.fields import Boxes, Dense, Keypoints
from mixfeed.fields._arrays import as_array, torchvision_type
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.function import Foreign

# Libraries move only some dtypes. Each of these holds all the values of the other.
_STAND_IN_DTYPES = {
    torch.bool: torch.uint8,
    torch.uint16: torch.int32,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}


@dataclass
class Targets:
    """What goes through a library's transform beside the image."""

    boxes: Any = None
    """(n, 4) XYXY. These are the boxes by which the library may drop objects."""
    kept: Any = None
    """After the transform: the objects that are left, if some may be gone."""
    bitmaps: list[Any] = field(default_factory=list)
    """(n, H, W) uint8 each, with a row for each box."""
    planes: list[Any] = field(default_factory=list)
    """(H, W) each."""
    points: Any = None
    """(m, 2) x and y, with pixel centres at whole numbers."""

    def __bool__(self) -> bool:
        return self.boxes is not None or self.points is not None or bool(self.bitmaps or self.planes)


class Library(Foreign):
    """A library knows nothing of pairs, so it is run on each further image again with the same seed."""

    _needs_rgb = True  # or it may
    _moves = True

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        raise NotImplementedError

    def _moves_nothing(self, sample: LazySample) -> bool:
        return not self._moves

    def _run(self, sample: LazySample, draw: Draw) -> LazySample:
        key = draw.bits()
        if self._moves:
            sample.prepare_to_move()
        values = render(sample, nested=False)
        kinds = {name: kind._as_delivered() for name, kind in sample.schema.kinds.items() if name in values}
        first, *others = sample.schema.images
        packing = _Packing(sample, kinds if self._moves else {}, values)
        boxes = packing.targets.boxes  # some crops are chosen by them
        for name in others:
            seed_generators(key)
            values[name], _ = self._move(
                values[name], Targets(None if boxes is None else boxes * kinds[name]._scale), key
            )
        seed_generators(key)
        image, moved = self._move(values[first], packing.targets, key)
        if getattr(image, "mode", None) == "L" and len(values[first]) == 1 and not kinds[first]._inferred:
            image = as_array(image)  # a declared image keeps its channels
        values[first] = picture = kinds[first]._picture(first, image)  # type: ignore[attr-defined]
        result = LazySample.empty(picture.height, picture.width)
        result.follow(sample, in_place=self._moves_nothing(sample))
        result.held = sample.held
        result.conventions = sample.conventions
        packing.unpack(moved, result)
        for name, kind in kinds.items():
            _enter(kind, result, name, values[name])
        if result.scale != sample.scale:
            raise MixfeedError(f"{self!r} changed the pair's scale. Crop and resize pairs with mixfeed's own.")
        result.check_objects()
        return result


def _enter(kind: Kind, sample: LazySample, name: str, value: Any) -> None:
    is_converted = torchvision_type(value) == "BoundingBoxes" and value.format.name != "XYXY"
    if is_converted:  # which the user asked for, and so is delivered
        kind._hold(sample, name, value)
    else:
        kind._enter(sample, name, value)


class _Packing:
    """Puts the fields of these ``kinds`` into ``targets``, and the moved targets back into ``values``."""

    def __init__(self, sample: LazySample, kinds: dict[str, Kind], values: dict[str, Any]) -> None:
        self._sample = sample
        self._kinds = kinds
        self._values = values
        self._leader = next((name for name, kind in kinds.items() if kind._finds_objects), None)
        self._bitmaps: list[str] = []
        self._planes: dict[str, int] = {}
        self._points: dict[str, int] = {}
        self.targets = Targets(boxes=values.get(self._leader or ""))

        points = []
        for name, kind in kinds.items():
            if isinstance(kind, (Boxes, Keypoints)) and name != self._leader:
                points.append(_points_of(values[name], kind))
                self._points[name] = len(points[-1])
            elif kind._covers_image and kind._per_object and (self._leader is None or self._is_led(kind)):
                self._bitmaps.append(name)
                self.targets.bitmaps.append(values[name].to(torch.uint8))
            elif kind._covers_image and not kind._is_image:
                planes = _planes_of(values[name], kind)
                self._planes[name] = len(planes)
                self.targets.planes += planes.to(_STAND_IN_DTYPES.get(planes.dtype, planes.dtype))
        if points:
            height, width = sample.size
            triangle = (torch.tensor([[0, 0], [1, 0], [0, 1]]) / 8 + 0.5) * torch.tensor([width, height])
            self.targets.points = torch.cat([*points, triangle]) - 0.5  # the triangle will show a mirroring

    def unpack(self, moved: Targets, result: LazySample) -> None:
        values = self._values
        planes = iter(moved.planes)
        for name, count in self._planes.items():
            own = [torch.as_tensor(np.ascontiguousarray(as_array(next(planes)))) for _ in range(count)]
            values[name] = _from_planes(own, values[name], self._kinds[name], result.size)
        if self._points:
            self._unpack_points(as_array(moved.points, np.float32) + 0.5, result)
        if moved.kept is not None:
            kept = as_array(moved.kept)
            for name, kind in self._kinds.items():
                if kind._per_object and self._is_led(kind):
                    rows = values[name]
                    values[name] = [rows[row] for row in kept] if isinstance(rows, list) else rows[kept]
                elif len(kept) < len(self.targets.boxes) and not kind._per_object:
                    kind._objects_dropped(self._sample, name, len(self.targets.boxes))
        if self._leader is not None:
            values[self._leader] = moved.boxes
        values.update(zip(self._bitmaps, moved.bitmaps))

    def _is_led(self, kind: Kind) -> bool:
        return self._leader is not None and kind._group == self._kinds[self._leader]._group

    def _unpack_points(self, points: np.ndarray, result: LazySample) -> None:
        is_mirrored = bool(np.linalg.det(points[-2:] - points[-3]) < 0)
        ends = np.cumsum(list(self._points.values()))
        for name, own in zip(self._points, np.split(points, ends)):
            kind = self._kinds[name]
            if isinstance(kind, Keypoints):
                before = self._values[name].numpy()
                positions = own.reshape(*before.shape[:-1], 2)
                self._values[name] = kind._placed(before, positions, result.window.corners, is_mirrored, self._sample)
            else:
                corners = own.reshape(-1, 4, 2)
                self._values[name] = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def _points_of(value: torch.Tensor, kind: Kind) -> torch.Tensor:
    """(m, 2) continuous coordinates: keypoints, or the four corners of each box."""
    if isinstance(kind, Keypoints):
        return value[..., :2].reshape(-1, 2) + kind._centre
    return value[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)


def _planes_of(value: torch.Tensor, kind: Kind) -> torch.Tensor:
    if value.ndim == 2:
        return value[None]
    return value.permute(2, 0, 1).contiguous() if isinstance(kind, Dense) and kind._axes == "hwc" else value


def _from_planes(planes: list[torch.Tensor], before: torch.Tensor, kind: Kind, size: tuple[int, int]) -> torch.Tensor:
    if not planes:
        return before.new_empty((0, *size))
    axis = 2 if isinstance(kind, Dense) and kind._axes == "hwc" else 0
    return (planes[0] if before.ndim == 2 else torch.stack(planes, axis)).to(before.dtype)


def leaves(transform: Any) -> Iterator[Any]:
    """The transforms inside a library's containers."""
    inner = transform if isinstance(transform, torch.nn.Sequential) else getattr(transform, "transforms", None)
    if inner is None:
        yield transform
    else:
        for child in inner:
            yield from leaves(child)


def to_pillow(image: torch.Tensor) -> Any:
    """The tensor itself, unless it is 8-bit grey or RGB."""
    if image.dtype != torch.uint8 or len(image) not in (1, 3):
        return image
    planes = [Image.fromarray(plane) for plane in image.numpy()]
    return planes[0] if len(planes) == 1 else Image.merge("RGB", planes)
