"""Moving a sample through another library's transform: each family of kinds as one of the few things libraries move."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._base.seeding import seed_generators
from mixfeed._decode.picture import Planes
from mixfeed._sample.adoption import make_grey_rgb
from mixfeed._sample.drawing import draw_bitmaps, draw_image, draw_values
from mixfeed._sample.frames import put_frames, take_frame
from mixfeed._sample.geometry import Rectangle, Window
from mixfeed._sample.layers import Layer
from mixfeed._sample.pending import mapped
from mixfeed._sample.sample import Sample
from mixfeed.fields._arrays import as_array, fits, torchvision_type
from mixfeed.fields._boxes import Boxes
from mixfeed.fields._infer import AsGiven
from mixfeed.fields._kind import Motion, PerObject
from mixfeed.fields._rasters import Photo
from mixfeed.transforms._draw import Ahead, Draw
from mixfeed.transforms._function import Foreign

# Libraries move only some dtypes. Each of these holds all the values of the other.
_STAND_IN_DTYPES = {
    torch.bool: torch.uint8,
    torch.uint16: torch.int32,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}
# Points that go along with a sample's own, as shares of its size. The first three tell the map, and the rest check it.
_LANDMARKS = np.array([[0.5, 0.5], [0.625, 0.5], [0.5, 0.625], [0.125, 0.125], [0.875, 0.75]])


_NOT_FOR_FRAMES = re.compile("IoU|BBox|NonEmpty|MaskDropout|Temporal")  # these look at the targets, or pick frames
_TRACK_ROWS = "the rows of the tracks"
_ROWS = PerObject()
_CONVERTED_BOXES = AsGiven(np.float32)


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

    moves = True
    needs_rgb = True  # or it may

    def move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        raise NotImplementedError

    def moves_nothing(self, sample: Sample) -> bool:
        return not self.moves

    def run(self, sample: Sample, draw: Draw) -> Sample:
        key = draw.bits()
        if sample.schema.is_clip:
            self._run_on_frames(sample, key, draw.ahead)
        else:
            self._run_on_still(sample, key, draw.ahead)
        return sample

    def _run_on_frames(self, clip: Sample, key: int, ahead: Ahead) -> None:
        """Each frame is a still that gets the same seed."""
        for name in (type(leaf).__name__ for leaf in leaves(self.transform)):
            if _NOT_FOR_FRAMES.search(name):
                raise MixfeedError(f"{name} would not treat a clip's frames alike. Use mixfeed's own transform.")
        stays_in_place = self.moves_nothing(clip)
        size = clip.size
        clip.flush(converts=True)
        clip.draw_now()
        stills = [clip.copy() for _ in range(clip.length)]
        for number, still in enumerate(stills):
            still.put(_TRACK_ROWS, _ROWS, np.arange(clip.count_objects()))
            take_frame(still, number)
            self._run_on_still(still, key, ahead._replace(moves=True))
        tracks = [still.values[_TRACK_ROWS] for still in stills]
        put_frames(clip, stills, tracks)
        clip.earlier_format = None
        clip.place(clip.placement if stays_in_place and clip.size == size else None)
        if "" in clip.schema.leaders:
            clip.move_points(clip.window)

    def _run_on_still(self, sample: Sample, key: int, ahead: Ahead) -> None:
        size = sample.size
        stays_in_place = self.moves_nothing(sample)
        sample.flush(converts=True)
        packing = _Packing(sample) if self.moves and sample.schema.targets else None
        targets = packing.targets if packing else Targets()
        first, *others = sample.schema.images
        for name in others:  # some crops are chosen by the boxes
            boxes = None if targets.boxes is None else targets.boxes * sample.schema.images[name].upscale
            self._move_image(sample, name, Targets(boxes), key)
        moved = self._move_image(sample, first, targets, key)
        sample.window = Window(sample.values[first].height, sample.values[first].width)
        sample.earlier_format = None
        if not stays_in_place or sample.size != size:
            sample.place()
        for name in others:
            picture = sample.values[name]
            if not fits((picture.height, picture.width), sample.size, sample.schema.images[name].upscale):
                raise MixfeedError(f"{self!r} changed the pair's scale. Crop and resize pairs with mixfeed's own.")
        if packing:
            packing.unpack(moved, repr(self), keeps_format=not ahead.moves)
        if ahead.is_built_in:
            make_grey_rgb(sample)

    def _move_image(self, sample: Sample, name: str, targets: Targets, key: int) -> Targets:
        kind = sample.schema.images[name]
        given = draw_image(kind, sample.values[name])
        seed_generators(key)
        image, moved = self.move(given, targets, key)
        if getattr(image, "mode", None) == "L" and len(given) == 1 and type(kind) is not Photo:
            image = as_array(image)  # a declared image keeps its channels
        sample.values[name] = kind.picture(name, image)
        return moved


class _Packing:
    """Puts a flushed sample's targets into ``targets``, and the moved targets back into the sample."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        schema = sample.schema
        values = sample.values
        self.targets = Targets()
        self._leader = schema.leaders.get("")
        if self._leader is not None:
            self.targets.boxes = torch.tensor(sample.boxes, dtype=torch.float32, device="cpu")
        bitmaps = {name: torch.tensor(draw_bitmaps(values[name], sample.size), device="cpu") for name in schema.bitmaps}
        self._bitmaps = {name: own for name, own in bitmaps.items() if not schema[name].group}
        self.targets.bitmaps = [own.to(torch.uint8) for own in self._bitmaps.values()]
        self._planes = {name: draw_values(kind, values[name]) for name, kind in schema.maps.items()}
        self._planes |= {name: own for name, own in bitmaps.items() if name not in self._bitmaps}
        for planes in self._planes.values():
            self.targets.planes += planes.to(_STAND_IN_DTYPES.get(planes.dtype, planes.dtype))
        # Libraries pad every map with one value of their own. A plane of ones will show where they did.
        self._marks_padding = any(kind.fill != 0 for kind in schema.maps.values())
        if self._marks_padding:
            self.targets.planes.append(torch.ones(sample.size, dtype=torch.uint8, device="cpu"))
        self._has_native_boxes = isinstance(schema.get(self._leader or ""), Boxes)
        self._points = {
            name: kind.to_points(values[name])
            for name, kind in schema.points.items()
            if not (name == self._leader and self._has_native_boxes)
        }
        self._landmarks = _LANDMARKS * sample.size[::-1]
        if self._points or any(kind.maps_values for kind in schema.maps.values()):
            points = [own.reshape(-1, 2) for own in (*self._points.values(), self._landmarks)]
            self.targets.points = torch.from_numpy(np.concatenate(points).astype(np.float32)) - 0.5

    def unpack(self, moved: Targets, library: str, keeps_format: bool) -> None:
        """The sample has its new image and size already."""
        sample = self._sample
        content = Rectangle(0, 0, *sample.size[::-1])
        points = None if moved.points is None else as_array(moved.points, np.float64) + 0.5
        self._unpack_planes(moved.planes, points, library)
        if points is not None:
            self._unpack_points(points, content)
        if moved.kept is not None:
            sample.select(as_array(moved.kept), "")
        for name, bitmaps in zip(self._bitmaps, moved.bitmaps):
            sample.values[name] = as_array(bitmaps).astype(bool).reshape(-1, *sample.size)
        if self._leader is not None:
            self._unpack_boxes(self._leader, moved, keeps_format)
        sample.check_objects()

    def _unpack_planes(self, moved: list[Any], points: np.ndarray | None, library: str) -> None:
        sample = self._sample
        planes = iter(torch.as_tensor(np.array(as_array(plane))) for plane in moved)
        stacks = {name: [next(planes) for _ in before] for name, before in self._planes.items()}
        is_padding = next(planes).numpy() != 1 if self._marks_padding else np.zeros((), bool)
        for name, before in self._planes.items():
            kind = sample.schema.rasters[name]
            after = torch.stack(stacks[name]).to(before.dtype) if len(before) else before.new_empty((0, *sample.size))
            if after.shape[1:] != sample.size:
                raise MixfeedError(f"{library} changed the image's size, but not that of {name!r}.")
            if kind.per_object:
                sample.values[name] = after.numpy()
                continue
            picture = Planes(after)
            if kind.maps_values and points is not None:
                picture = mapped(kind, picture, self._linear_map(points, f"{name!r} cannot follow {library}"))
            if kind.fill != 0 and is_padding.any() and not is_padding.all():
                picture = Planes(
                    np.where(is_padding, np.array(kind.fill, as_array(after).dtype), as_array(picture.values))
                )
            sample.values[name] = Layer(picture, Window(*sample.size), fill=kind.fill)

    def _linear_map(self, points: np.ndarray, refusal: str = "") -> np.ndarray:
        """The (2, 2) matrix that the landmarks have gone through. With a ``refusal``, it must hold for all of them."""
        before = self._landmarks[1:] - self._landmarks[0]
        after = points[1 - len(_LANDMARKS) :] - points[-len(_LANDMARKS)]
        matrix = np.linalg.solve(before[:2], after[:2]).T
        if refusal and not np.allclose(before @ matrix.T, after, atol=0.05):
            raise MixfeedError(f"{refusal}, which is no affine map: its values would change differently at each pixel.")
        return matrix.round(5)  # the library has worked in float32

    def _unpack_points(self, points: np.ndarray, content: Rectangle) -> None:
        values = self._sample.values
        motion = Motion(content, bool(np.linalg.det(self._linear_map(points)) < 0), values)
        ends = np.cumsum([before.size // 2 for before in self._points.values()], dtype=int)
        for (name, before), after in zip(self._points.items(), np.split(points, ends)):
            moved = self._sample.schema.points[name].from_points(values[name], after.reshape(before.shape), motion)
            values[name] = np.asarray(moved, np.float32)

    def _unpack_boxes(self, leader: str, moved: Targets, keeps_format: bool) -> None:
        sample = self._sample
        boxes = Boxes().convert(leader, moved.boxes, sample.size)
        if self._has_native_boxes:
            sample.values[leader] = boxes
        # A library empties the box of an object that its crop rejects, and knows nothing of masks that it cuts off.
        stays = np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        touches_edge = ((boxes[:, :2] <= 0) | (boxes[:, 2:] >= sample.size[::-1])).any(axis=1)
        for name, given in list(self._bitmaps.items())[:1]:
            before = given.numpy() if moved.kept is None else given.numpy()[as_array(moved.kept)]
            for number in np.flatnonzero(stays & touches_edge):
                stays[number] = sample.values[name][number].any() or not before[number].any()
        is_converted = torchvision_type(moved.boxes) and moved.boxes.format.name != "XYXY"
        if is_converted and keeps_format and self._has_native_boxes:  # which the user asked for, and so is delivered
            sample.put(leader, _CONVERTED_BOXES, moved.boxes)
        else:
            sample.select(np.flatnonzero(stays), "")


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
