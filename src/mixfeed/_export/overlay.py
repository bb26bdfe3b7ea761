"""One row's masks, boxes, keypoints and class names, drawn over its picture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

from mixfeed._export.colours import class_colour
from mixfeed._export.lettering import lettering
from mixfeed._sample.geometry import Affine, Rectangle

_MASK_OPACITY = 0.45
_LEAST_NAMED_SHARE = 1 / 50  # of the picture; a smaller region would vanish under its name
_KEYPOINT_RADIUS = 3

TAG_HEIGHT = 13
_MOST_HIDDEN_SHARE = 0.1  # of any box
_LUMA_WEIGHTS = (0.3, 0.59, 0.11)
_FONT_SIZE = 11
_GAP = 2


Names = Sequence[str] | Mapping[int, str]
"""By label."""


class Panel(NamedTuple):
    """An image of ``size``, which is its height and width, enlarged ``zoom`` times."""

    picture: Image.Image
    size: tuple[int, ...]
    zoom: float


def zoomed(pixels: np.ndarray, zoom: float, resampling: Image.Resampling | None = None) -> Image.Image:
    """By default, pixels that are much enlarged stay sharp squares."""
    height, width = pixels.shape[:2]
    if resampling is None:
        resampling = Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BILINEAR
    return Image.fromarray(pixels).resize((max(1, round(width * zoom)), max(1, round(height * zoom))), resampling)


def draw_targets(panel: Panel, fields: Mapping[str, Any], names: Names) -> list[int]:
    """Returns the classes that found no room for their names."""
    labels = [int(label) for label in _rows_of(fields, "classes", "labels")]
    affine = fields.get("affine")
    for number, region in enumerate(_rows_of(fields, "instance_masks", "masks")):
        _tint(panel, region, labels[number] if labels else number, affine)
    tags = []
    if fields.get("mask") is not None:
        tags += _draw_mask(panel, fields["mask"], len(names) or 255, affine)
    boxes = [Rectangle(*(box * panel.zoom).tolist()) for box in fields.get("boxes", ())]
    polygons = [(corners * panel.zoom).tolist() for corners in fields.get("oriented_boxes", ())]
    if polygons:
        tags += _draw_polygons(panel.picture, polygons, labels)
    else:
        tags += _draw_boxes(panel.picture, boxes, labels)
    unnamed = draw_tags(panel.picture, tags, boxes, names)
    for points in fields.get("keypoints", ()):
        _draw_keypoints(panel, points)
    return unnamed


def _rows_of(fields: Mapping[str, Any], ours: str, torchvisions: str) -> Any:
    """A row's per-object field, under whichever of its two names has it."""
    rows = fields.get(ours, ())
    return rows if len(rows) or "boxes" not in fields else fields.get(torchvisions, rows)


def _tint(panel: Panel, region: torch.Tensor, label: int, affine: torch.Tensor | None) -> Image.Image:
    """Returns the region at the panel's size."""
    opacity = region.cpu().numpy().astype(bool).astype(np.uint8) * round(255 * _MASK_OPACITY)
    if opacity.shape != panel.size:
        opacity = _from_original(opacity, panel.size, affine)
    cover = zoomed(opacity, panel.zoom, Image.Resampling.NEAREST)
    panel.picture.paste(class_colour(label), mask=cover)
    return cover


def _from_original(opacity: np.ndarray, size: tuple[int, ...], affine: torch.Tensor | None) -> np.ndarray:
    """Move a mask that ``original_masks`` has left behind. Without a map, it has no place in the picture."""
    matrix = [math.nan] if affine is None else affine.flatten().tolist()
    if not all(map(math.isfinite, matrix)):
        return np.zeros(size, np.uint8)
    height, width = size
    back = Affine(*matrix).inverse()
    return np.asarray(Image.fromarray(opacity).transform((width, height), Image.Transform.AFFINE, back))


def _draw_mask(panel: Panel, mask: torch.Tensor, class_count: int, affine: torch.Tensor | None) -> list[Tag]:
    tags = []
    for label in mask.unique().tolist():
        if not 0 <= label < class_count:
            continue
        inside = np.argwhere(np.asarray(_tint(panel, mask == label, label, affine)))
        if len(inside) > panel.picture.width * panel.picture.height * _LEAST_NAMED_SHARE:
            distances_to_centre = np.abs(inside - inside.mean(axis=0)).sum(axis=1)
            top, left = inside[distances_to_centre.argmin()]
            tags.append(Tag(left, top, label))
    return tags


def _draw_boxes(picture: Image.Image, boxes: Sequence[Rectangle], labels: list[int]) -> list[Tag]:
    pen = ImageDraw.Draw(picture)
    tags = []
    for number, box in enumerate(boxes):
        corners = (box.left, box.top, max(box.left, box.right - 1), max(box.top, box.bottom - 1))
        is_small = min(box.right - box.left, box.bottom - box.top) < 2 * TAG_HEIGHT
        pen.rectangle(corners, outline=class_colour(labels[number] if labels else 0), width=1 if is_small else 2)
        if labels:
            tags.append(Tag(box.left, box.top - TAG_HEIGHT, labels[number]))
    return tags


def _draw_polygons(picture: Image.Image, polygons: list[list[list[float]]], labels: list[int]) -> list[Tag]:
    """Oriented boxes. A dot marks the first corner of each that is large enough, since that may tell its heading."""
    pen = ImageDraw.Draw(picture)
    tags = []
    for number, corners in enumerate(polygons):
        points = [(x - 0.5, y - 0.5) for x, y in corners]  # Pillow has pixel centres at whole numbers
        colour = class_colour(labels[number] if labels else 0)
        is_small = min(math.dist(*points[:2]), math.dist(*points[1:3])) < TAG_HEIGHT
        pen.line([*points, points[0]], colour, width=1 if is_small else 2)
        if not is_small:
            pen.circle(points[0], _KEYPOINT_RADIUS, colour)
        if labels:
            left, top = min(points, key=lambda point: point[1])
            tags.append(Tag(left, top - TAG_HEIGHT, labels[number]))
    return tags


def _draw_keypoints(panel: Panel, points: torch.Tensor) -> None:
    pen = ImageDraw.Draw(panel.picture)
    for number, (x, y, *visibility) in enumerate(points.reshape(-1, points.shape[-1]).tolist()):
        if all(visibility):
            top_left = (x * panel.zoom - _KEYPOINT_RADIUS, y * panel.zoom - _KEYPOINT_RADIUS)
            bottom_right = (x * panel.zoom + _KEYPOINT_RADIUS, y * panel.zoom + _KEYPOINT_RADIUS)
            pen.ellipse((*top_left, *bottom_right), class_colour(number), "black")


class Tag(NamedTuple):
    """Where a class's name should go."""

    left: float
    top: float
    label: int


def class_name(names: Names, label: int) -> str:
    """The label itself, if it has no name."""
    has_name = label in names if isinstance(names, Mapping) else 0 <= label < len(names)
    return names[label] if has_name else str(label)


def draw_tags(picture: Image.Image, tags: list[Tag], boxes: list[Rectangle], names: Names) -> list[int]:
    """Draw those that cover no other tag, and little of any box. Returns the classes of which none was drawn."""
    taken: list[Rectangle] = []
    named = set()
    for tag in tags:
        text = drawn_name(names, tag.label)
        width = _width_of(text)
        left = max(0, min(tag.left, picture.width - width))
        top = max(0, min(tag.top, picture.height - TAG_HEIGHT))
        place = Rectangle(left, top, left + width, top + TAG_HEIGHT)
        hides_a_box = any(place.within(box).area > _MOST_HIDDEN_SHARE * box.area for box in boxes)
        if not hides_a_box and not any(place.within(other).area for other in taken):
            _draw(picture, Tag(left, top, tag.label), text)
            taken.append(place)
            named.add(tag.label)
    return sorted({tag.label for tag in tags} - named)


def draw_key(labels: list[int], names: Names, width: int) -> Image.Image:
    """Lines of tags on a clear ground. With no labels, it has no height."""
    tags = []
    left, top = 0.0, _GAP
    for label in labels:
        tag_width = _width_of(drawn_name(names, label))
        if left and left + tag_width > width:
            left, top = 0, top + TAG_HEIGHT + _GAP
        tags.append(Tag(left, top, label))
        left += tag_width + _GAP
    key = Image.new("RGBA", (width, top + TAG_HEIGHT if tags else 0))
    for tag in tags:
        _draw(key, tag, drawn_name(names, tag.label))
    return key


def drawn_name(names: Names, label: int, only_font: str | None = None) -> str:
    """A name that must be spelt in Latin letters gets its label too, since several may sound alike."""
    name = lettering(class_name(names, label), _FONT_SIZE, only_font)
    return f"{name.text} [{label}]" if name.is_respelt else name.text


def _width_of(text: str) -> float:
    return lettering(text, _FONT_SIZE).width + 2 * _GAP


def _draw(picture: Image.Image, tag: Tag, text: str) -> None:
    pen = ImageDraw.Draw(picture)
    colour = class_colour(tag.label)
    is_dark = np.dot(colour, _LUMA_WEIGHTS) < 120
    pen.rectangle((tag.left, tag.top, tag.left + _width_of(text) - 1, tag.top + TAG_HEIGHT - 1), fill=colour)
    line = lettering(text, _FONT_SIZE)
    pen.text((tag.left + _GAP, tag.top - 1), line.text, "white" if is_dark else "black", line.font)
