"""One row's masks, boxes and keypoints, drawn over its picture."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

_MASK_OPACITY = 0.45
_LEAST_NAMED_SHARE = 1 / 50  # of the picture; a smaller region would vanish under its name
_TAG_HEIGHT = 13
_KEYPOINT_RADIUS = 3
_LUMA_WEIGHTS = (0.3, 0.59, 0.11)
_GOLDEN_RATIO = 0.618034  # steps of it around the hues keep neighbouring numbers apart


class _Tag(NamedTuple):
    """Where a class's name goes."""

    left: float
    top: float
    label: int


def class_name(names: Sequence[str], label: int) -> str:
    """The label itself, if it has no name."""
    return names[label] if 0 <= label < len(names) else str(label)


def zoomed(pixels: np.ndarray, zoom: float, resampling: Image.Resampling | None = None) -> Image.Image:
    """By default, pixels that are much enlarged stay sharp squares."""
    height, width = pixels.shape[:2]
    if resampling is None:
        resampling = Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BILINEAR
    return Image.fromarray(pixels).resize((max(1, round(width * zoom)), max(1, round(height * zoom))), resampling)


def draw_targets(panel: Image.Image, zoom: float, fields: Mapping[str, Any], names: Sequence[str]) -> None:
    """Draw on ``panel``, which is the row's image enlarged ``zoom`` times."""
    labels = [int(label) for label in rows_of(fields, "classes", "labels")]
    for number, region in enumerate(rows_of(fields, "instance_masks", "masks")):
        _tint(panel, zoom, region, labels[number] if labels else number)
    tags = _draw_mask(panel, zoom, fields["mask"], len(names) or 255) if "mask" in fields else []
    tags += _draw_boxes(panel, zoom, fields.get("boxes", ()), labels)
    for tag in tags:
        _draw_tag(panel, tag, class_name(names, tag.label))
    for points in fields.get("keypoints", ()):
        _draw_keypoints(panel, zoom, points)


def rows_of(fields: Mapping[str, Any], ours: str, torchvisions: str) -> Any:
    """A row's per-object field, under whichever of its two names has it."""
    rows = fields.get(ours, ())
    return rows if len(rows) or "boxes" not in fields else fields.get(torchvisions, rows)


def _colour(number: int) -> tuple[int, ...]:
    hue = (0.02 + number * _GOLDEN_RATIO) % 1
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.85, 1))


def _tint(panel: Image.Image, zoom: float, region: torch.Tensor, label: int) -> Image.Image:
    """Returns the region at the panel's size."""
    opacity = region.cpu().numpy().astype(np.uint8) * round(255 * _MASK_OPACITY)
    cover = zoomed(opacity, zoom, Image.Resampling.NEAREST)
    panel.paste(_colour(label), mask=cover)
    return cover


def _draw_mask(panel: Image.Image, zoom: float, mask: torch.Tensor, class_count: int) -> list[_Tag]:
    tags = []
    for label in mask.unique().tolist():
        if not 0 <= label < class_count:
            continue
        inside = np.argwhere(np.asarray(_tint(panel, zoom, mask == label, label)))
        if len(inside) > panel.width * panel.height * _LEAST_NAMED_SHARE:
            distances_to_centre = np.abs(inside - inside.mean(axis=0)).sum(axis=1)
            top, left = inside[distances_to_centre.argmin()]
            tags.append(_Tag(left, top, label))
    return tags


def _draw_boxes(panel: Image.Image, zoom: float, boxes: Sequence[torch.Tensor], labels: list[int]) -> list[_Tag]:
    pen = ImageDraw.Draw(panel)
    tags = []
    for number, box in enumerate(boxes):
        left, top, right, bottom = (box * zoom).tolist()
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        pen.rectangle(corners, outline=_colour(labels[number] if labels else 0), width=2)
        if labels:
            tags.append(_Tag(left, top - _TAG_HEIGHT, labels[number]))
    return tags


def _draw_tag(panel: Image.Image, tag: _Tag, text: str) -> None:
    pen = ImageDraw.Draw(panel)
    font = ImageFont.load_default(11)
    width = pen.textlength(text, font) + 4
    left = max(0, min(tag.left, panel.width - width))
    top = max(0, min(tag.top, panel.height - _TAG_HEIGHT))
    colour = _colour(tag.label)
    is_dark = np.dot(colour, _LUMA_WEIGHTS) < 120
    pen.rectangle((left, top, left + width, top + _TAG_HEIGHT - 1), fill=colour)
    pen.text((left + 2, top - 1), text, "white" if is_dark else "black", font)


def _draw_keypoints(panel: Image.Image, zoom: float, points: torch.Tensor) -> None:
    pen = ImageDraw.Draw(panel)
    for number, (x, y, visibility) in enumerate(points.tolist()):
        if visibility:
            top_left = (x * zoom - _KEYPOINT_RADIUS, y * zoom - _KEYPOINT_RADIUS)
            bottom_right = (x * zoom + _KEYPOINT_RADIUS, y * zoom + _KEYPOINT_RADIUS)
            pen.ellipse((*top_left, *bottom_right), _colour(number), "black")
